"""An event log as a source. Row t is state t, with the action and the reward that follow it."""

import collections
import contextlib
import dataclasses
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import account, hashing
from feedline.core.catalog import LAST, Catalog, Column, TerminalStates
from feedline.core.errors import DataError, shown
from feedline.core.files import Files, Home
from feedline.core.texts import Texts
from feedline.formats.options import SourceOptions
from feedline.storage import unpacking
from feedline.storage.opening import opened

if TYPE_CHECKING:
    from feedline.formats.events.framing import Record

# A log starts with a record's length, then an event whose first field is a state or one of our columns.
_START = re.compile(rb"(?s)....\n[\x80-\xff]{0,4}[\x00-\x7f](\x12|\xaa\x06)")
Place = tuple[int, int, int, int]


def recognizes(path: str) -> bool:
    with contextlib.suppress(OSError, zlib.error):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                start = file.read(4096)
            return bool(_START.match(start) or _START.match(zlib.decompressobj(31).decompress(start, 64)))
    return False


def is_torn_tail(path: str) -> bool:
    """Whether the file is a torn tail that a writer has cut off its log and saved beside it."""
    return re.search(r"\.torn(-\d+)?$", path) is not None


@dataclasses.dataclass
class _Events:
    """Accumulates the data of all of a log's events, including each episode's terminal one."""

    lengths: list[int] = dataclasses.field(default_factory=list)
    truncated: list[bool] = dataclasses.field(default_factory=list)
    renders: list[list[Place]] = dataclasses.field(default_factory=list)
    """The locations of each event's PNGs, ordered by repeat and then by camera."""
    cameras: tuple[int, ...] = ()
    of_states: dict[str, list[NDArray[Any]]] = dataclasses.field(default_factory=lambda: collections.defaultdict(list))
    of_steps: dict[str, list[Any]] = dataclasses.field(default_factory=lambda: collections.defaultdict(list))
    may_be_integers: bool = True
    """Whether the actions may be integers."""
    declares_integers: bool = True

    def add(self, record: "Record") -> None:
        """Adds an episode. Raises `ValueError` if its layout differs from that of the earlier ones."""
        from feedline.formats.events import schema

        episode, at = record.episode, 0
        if not self.lengths:
            self.cameras = tuple(len(state.render) for state in episode.event[0].state)
        self.lengths.append(len(episode.event) - 1)
        self.truncated.append(episode.truncated)
        self.may_be_integers &= episode.integer_actions or not episode.version
        self.declares_integers &= episode.integer_actions
        first = {column.name for column in episode.event[0].column}
        for number, event in enumerate(episode.event):
            if tuple(len(state.render) for state in event.state) != self.cameras or len(set(self.cameras)) > 1:
                raise ValueError("it has other cameras or repeats than the first")
            places = []
            for png in (render.png_bytes for state in event.state for render in state.render):
                found = record.data.find(png, at)
                at = found if found >= 0 else record.data.find(png)
                places.append((0, record.offset + at, len(png), zlib.crc32(png)))
            self.renders.append(places)
            columns = schema.columns_of(event) if event.column else {}
            if not places and (state := schema.numeric_state(event)) is not None:
                columns["state"] = state
            for name, value in columns.items():
                (self.of_states if name in first or name == "state" else self.of_steps)[name].append(value)
            if number:
                self.of_steps["action"].append(event.action[:])
                self.of_steps["reward"].append(event.reward)


def read(path: str, options: SourceOptions) -> Catalog:
    from feedline.formats.events import framing  # Imported late, since protobuf is slow to import.

    found = _Events()
    numbers = []
    for number, record in enumerate(framing.records(path)):
        if len(record.episode.event) > 1:
            try:
                found.add(record)
            except ValueError as error:
                raise DataError(f"{shown(path)}, episode {number}: {error}. Keep each kind in its own log.") from None
            numbers.append(number)
            account.found(found.lengths[-1])
    if not found.lengths:
        raise DataError(f"{shown(path)} has no episode with a step. Record into it first, and close its writer.")
    lengths = np.array(found.lengths)
    ends, episodes = np.cumsum(lengths) - 1, np.repeat(np.arange(len(lengths)), lengths)
    finals = ends + np.arange(1, len(lengths) + 1)
    rows = np.arange(len(episodes)) + episodes
    states: dict[str, Column] = dict(_images(path, found, numbers))
    states |= _arrays(path, found.of_states, len(found.renders))
    if not states:
        raise DataError(f"{shown(path)} has no states in its events. Check the program that wrote it.")
    steps = _arrays(path, found.of_steps, len(rows))
    steps["action"], steps["reward"] = _actions(steps["action"], found), steps["reward"].astype(np.float32)
    is_last, truncated = np.isin(np.arange(len(rows)), ends), np.array(found.truncated)[episodes]
    steps |= {"terminated": is_last & ~truncated, "truncated": is_last & truncated}
    steps["episode"], steps["step"] = np.array(numbers)[episodes], rows - (finals - lengths)[episodes]
    steps["score"] = np.bincount(episodes, steps["reward"]).astype(np.float32)[episodes]
    name = os.fsencode(os.path.basename(path).removesuffix(".gz"))
    keys = hashing.of_names([[b"%s/%d" % (name, number) for number in numbers]])[episodes]
    events = Catalog(states)
    lasts = {LAST + name: column[finals - 1] for name, column in events.numbers.items()}
    return Catalog(
        events.take(rows).columns | steps,
        [],
        keys,
        TerminalStates(Catalog(events.take(finals).columns | lasts), np.where(is_last, episodes, -1)),
    )


def _arrays(path: str, columns: dict[str, list[Any]], count: int) -> dict[str, NDArray[Any]]:
    arrays = {}
    for name, values in columns.items():
        with contextlib.suppress(ValueError):
            if len(values) == count:
                arrays[name] = np.array(values)
                continue
        problem = f"In {shown(path)}, {name!r} is not there in one shape in every episode"
        if name in ("state", "action"):
            raise DataError(f"{problem}. Copy each kind into a log of its own, with EventLogReader and EventLog.")
        account.doubt(f"{problem}, and is left out.")
    return arrays


def _actions(stored: NDArray[Any], found: _Events) -> NDArray[Any]:
    """The actions as integers or floats. The original format has only floats, so always-whole ones are discrete."""
    is_single = stored.shape[1] == 1
    if found.declares_integers or (
        found.may_be_integers and is_single and np.isfinite(stored).all() and not (stored % 1).any()
    ):
        return (stored[:, 0] if is_single else stored).astype(np.int64)
    return stored.astype(np.float32)


def _images(path: str, found: _Events, numbers: list[int]) -> dict[str, Files]:
    if not any(found.cameras):
        return {}
    home = Home(os.fsencode(os.path.abspath(_decompressed(path))), os.fsencode(os.path.abspath(path)))
    places, repeats = np.array(found.renders, np.int64), len(found.cameras)
    columns = {}
    for repeat in reversed(range(repeats)):
        for camera in range(found.cameras[0]):
            own = f"camera{camera}_repeat{repeat}"
            names = [own] if repeat < repeats - 1 else [*["image"] * (not camera), f"camera{camera}", own]
            texts = (
                [f"ep_{number:05}/c{camera}/e{event:05}_r{repeat}.png" for event in range(length + 1)]
                for number, length in zip(numbers, found.lengths, strict=True)
            )
            own_places = np.ascontiguousarray(places[:, repeat * found.cameras[0] + camera])
            columns[names[0]] = Files((home,), Texts.of(texts), own_places, aliases=tuple(names[1:]))
    return columns


def _decompressed(path: str) -> str:
    """The log's uncompressed path. A log only grows, so its newest copy also serves streams that indexed it earlier."""
    from feedline.formats.events import framing

    def fill(target: Path, tick: Callable[[], None]) -> None:
        with opened(path) as file, open(target, "wb") as plain:
            inflater = framing.Inflater(file)
            while chunk := inflater.read(1 << 20):
                plain.write(chunk)
                tick()

    with opened(path) as file:
        return unpacking.once(path, "log", fill, as_latest=True) if framing.is_gzip(file) else path
