"""A column of a shard's other members, such as captions. It holds where they are, and they are read when asked for."""

import dataclasses
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from feedline.core.files import ABSENT, UNCHECKED, FileList, Home, Locator, located
from feedline.core.texts import Rows, encoded

_ENDINGS = {
    "text": ("txt", "text", "transcript", "caption", "prompt", "md", "xml", "html", "csv"),
    "class": ("cls", "cls2", "index", "inx", "id", "label"),
    "json": ("json", "jsn"),
    "npy": ("npy",),
    "npz": ("npz",),
    "pickle": ("pkl", "pickle", "pyd", "pth", "pt"),
}
_CONTENT = {ending: content for content, endings in _ENDINGS.items() for ending in endings}


def content_of(suffix: str) -> str:
    """What members with this suffix hold: a key of `_ENDINGS`, or else "bytes"."""
    return _CONTENT.get(suffix.rpartition(".")[2], "bytes")


class Extract(NamedTuple):
    """What is taken from a member."""

    path: str = ""
    """The dotted keys that lead to a value inside it, or nothing for all of it."""
    as_text: bool = False


@dataclasses.dataclass(frozen=True)
class Members:
    homes: tuple[Home, ...]
    places: NDArray[np.int64]
    """Each row's home, offset and length. The length is `ABSENT` if the sample lacks the member."""
    suffix: str
    """What follows the first dot of the members' names, in lower case."""
    encoding: str = "utf-8"
    extract: Extract = dataclasses.field(default_factory=Extract)

    @property
    def content(self) -> str:
        return content_of(self.suffix)

    @classmethod
    def joined(cls, parts: Sequence["Members"]) -> "Members":
        firsts = np.cumsum([0, *(len(part.homes) for part in parts[:-1])])
        places = np.concatenate([part.places for part in parts])
        places[:, 0] += firsts.repeat([len(part) for part in parts])
        return dataclasses.replace(parts[0], homes=tuple(home for part in parts for home in part.homes), places=places)

    def absent(self, count: int) -> Self:
        """The column for `count` samples that lack this member."""
        return dataclasses.replace(self, homes=self.homes[:1], places=np.tile([0, 0, ABSENT], (count, 1)))

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Rows) -> Self:
        return dataclasses.replace(self, places=self.places[rows])

    def listed(self, rows: Rows) -> FileList:
        places = np.full((len(rows), 4), UNCHECKED)
        places[:, :3] = self.places[rows]
        used, places[:, 0] = np.unique(places[:, 0], return_inverse=True)
        names = b"\0".join([encoded(f"*.{self.suffix}")] * len(rows))
        return FileList([self.homes[home] for home in used], names, places.tobytes())

    def locators(self, rows: Rows) -> list[Locator]:
        return located(self.listed(rows)) if len(rows) else []

    def read(self, where: Callable[[int], str]) -> list[Any]:
        """Reads every row's value, with None where there is none. `where` names a row's member in an error."""
        # A table reads a column on demand, and this package neither does I/O nor imports those that do.
        values: list[Any] = importlib.import_module("feedline.storage.members").all_values(self, where)
        return values

    def tolist(self) -> list[str]:
        """Reads the column as text."""
        as_text = dataclasses.replace(self, extract=self.extract._replace(as_text=True))
        return [text or "" for text in as_text.read(lambda row: f"The .{self.suffix} member of row {row}")]


def stacked(values: list[Any]) -> NDArray[Any] | list[Any]:
    """Joins arrays of one shape, or numbers, into an array. None among numbers is NaN. Other values stay a list."""
    kinds = set(map(type, values))
    if kinds == {np.ndarray}:
        return np.stack(values) if len({each.shape for each in values}) == 1 else values
    numbers = kinds - {type(None)}
    if numbers and all(issubclass(kind, int | float | np.number | np.bool_) for kind in numbers):
        return np.array(values, None if numbers == kinds else float)
    return values
