"""Messages as bytes: one msgpack array of the protocol version, the protocol's name and the message.

Whatever arrives is checked against the message's annotations before anything acts on it.
"""

import functools
import operator
from typing import Any, Literal

import msgpack
import msgspec

from feedline.protocol.messages import Message

VERSION = 2
MAX_REQUEST_BYTES = 1 << 20
"""The largest message that a loader or a worker's pixel socket takes; a longer one ends the connection."""

# Every version's messages start with a number and a text, so that a peer of another version can say what is wrong.
_NAME = "feedline"
_ANY_MESSAGE: Any = functools.reduce(operator.or_, Message.__subclasses__())
_ENVELOPE: Any = tuple[Literal[VERSION], Literal[_NAME], _ANY_MESSAGE]  # type: ignore[valid-type]


def _as_builtin_str(value: object) -> str:
    """msgspec takes no subclass of `str`, and a user's key or name may be NumPy's. Anything else is a `TypeError`."""
    return str.__str__(value)


_encode, _decode = msgspec.msgpack.Encoder(enc_hook=_as_builtin_str).encode, msgspec.msgpack.Decoder(_ENVELOPE).decode


class Malformed(Exception):
    """The bytes are not a message of this protocol."""


class WrongVersion(Malformed):
    pass


def encode(message: object) -> bytes:
    envelope = VERSION, _NAME, message
    try:
        return _encode(envelope)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 has lone surrogates. msgspec refuses them, but the slower msgpack does not.
        data: bytes = msgpack.packb(
            msgspec.to_builtins(envelope, builtin_types=[bytes], enc_hook=_as_builtin_str),
            unicode_errors="surrogatepass",
        )
        return data


def decode(data: bytes) -> Any:
    try:
        return _decode(data)[2]
    except (ValueError, msgspec.DecodeError, RecursionError):
        return _decode_in_steps(data)


def _decode_in_steps(data: bytes) -> Any:
    """The slow path: decodes a message that has lone surrogates, or raises an error that says what is malformed."""
    try:
        # msgpack caps every length by that of the data, so a short message cannot claim much memory.
        parts = msgpack.unpackb(data, unicode_errors="surrogatepass", max_map_len=0, max_ext_len=0)
    except (ValueError, TypeError, msgpack.UnpackException):
        raise Malformed("it is not a msgpack array") from None
    if type(parts) is not list or len(parts) < 2 or type(parts[0]) is not int or type(parts[1]) is not str:
        raise Malformed("it does not start with a version and a name")
    if parts[0] != VERSION:
        raise WrongVersion(
            f"one side speaks protocol version {parts[0]} and the other {VERSION}. Install the same Feedline on both"
        )
    try:
        return msgspec.convert(parts, _ENVELOPE, builtin_types=[bytes])[2]
    except ValueError as error:
        raise Malformed(f"its fields do not fit any message ({error!s:.200})") from None
