"""An event log's protobuf messages. Fields up to 3 are the original format's; old readers skip ours, from 101 on."""

import zlib
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

FORMAT_VERSION = 1
_MESSAGES = {
    "Render": ["optional int32 height 1", "optional int32 width 2", "optional bytes png_bytes 3"],
    "State": ["repeated float cart_pose 1", "repeated float pole_pose 2", "repeated Render render 3"],
    "Column": ["optional string name 1", "optional string dtype 2", "repeated uint32 shape 3", "optional bytes data 4"],
    "Event": [
        "repeated float action 1",
        "repeated State state 2",
        "optional float reward 3",
        "repeated Column column 101",
    ],
    "Episode": [
        "repeated Event event 1",
        "optional uint32 version 101",
        "optional bool truncated 102",
        "optional bool integer_actions 103",
        "optional fixed32 checksum 104",
    ],
}
_CHECKSUM_TAG = b"\xc5\x06"
_CHECKSUM_BYTES = 6


def _episode_class() -> Any:
    """Builds the message class at run time, so that no generated code ties us to one release of protobuf."""
    file, kinds = descriptor_pb2.FileDescriptorProto(name="event.proto"), descriptor_pb2.FieldDescriptorProto
    for message, fields in _MESSAGES.items():
        made = file.message_type.add(name=message)
        for label, kind, name, number in map(str.split, fields):
            field = made.field.add(name=name, number=int(number), label=getattr(kinds, f"LABEL_{label.upper()}"))
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Episode"))


Episode = _episode_class()


def sealed(episode: Any) -> bytes:
    """Serializes an episode. The last field holds the CRC-32 of all the bytes before it."""
    episode.version = FORMAT_VERSION
    body: bytes = episode.SerializeToString()
    return body + _CHECKSUM_TAG + zlib.crc32(body).to_bytes(4, "little")


def parsed(record: bytes) -> Any:
    """Parses and verifies an episode. Raises `ValueError` with the reason if it is invalid."""
    try:
        episode = Episode.FromString(record)
    except DecodeError:
        raise ValueError("it is no Episode") from None
    if episode.HasField("checksum") or episode.version:
        # Another program may have rewritten the record with its fields in another order, which changes the CRC.
        is_last = record[-_CHECKSUM_BYTES:-4] == _CHECKSUM_TAG
        if not episode.HasField("checksum") or (is_last and episode.checksum != zlib.crc32(record[:-_CHECKSUM_BYTES])):
            raise ValueError("its checksum does not match")
    if not episode.event:
        raise ValueError("it has no events")
    return episode


def add_column(event: Any, name: str, value: NDArray[Any]) -> None:
    stored = value.astype(value.dtype.newbyteorder("<"), copy=False)
    event.column.add(name=name, dtype=stored.dtype.str, shape=stored.shape, data=stored.tobytes())


def columns_of(event: Any) -> dict[str, NDArray[Any]]:
    """An event's extra columns, by name. Raises `ValueError` if a column is not numeric."""
    found = {}
    for column in event.column:
        if column.dtype[:2] not in ("<f", "<i", "<u", "|u", "|i", "|b") or column.dtype[2:] not in ("1", "2", "4", "8"):
            raise ValueError(f"its column {column.name[:40]!r} holds no numbers")
        found[column.name] = np.frombuffer(column.data, column.dtype).reshape(tuple(column.shape))
    return found


def numeric_state(event: Any) -> NDArray[Any] | None:
    """An event's poses as (repeats, 2, 7), or its other numeric state. Raises `ValueError` if that is malformed."""
    if event.state and not event.state[0].render:
        return np.array([[state.cart_pose, state.pole_pose] for state in event.state], np.float32)
    return None if event.state else columns_of(event).get("state")
