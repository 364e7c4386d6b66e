"""A text file's columns before they have types."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import DataError, shown
from feedline.formats import cells, column_types


@dataclasses.dataclass
class Sheet:
    path: str
    header: list[str] | None
    columns: list[Sequence[Any]]
    """Text cells, or JSON values."""
    lines: NDArray[np.integer[Any]]
    separator: str = ""
    """It is empty for JSON."""
    commas: bool = False
    """Whether the file's numbers have decimal commas."""

    @property
    def is_json(self) -> bool:
        return not self.separator

    def where(self, row: int) -> str:
        return f"{shown(self.path)}, line {self.lines[row]}"

    def texts(self, at: int) -> Sequence[str]:
        return column_types.as_text(list(self.columns[at])) if self.is_json else self.columns[at]

    def kept(self, is_kept: NDArray[np.bool_]) -> Self:
        columns = [cells.kept(column, is_kept) for column in self.columns]
        return dataclasses.replace(self, columns=columns, lines=self.lines[is_kept])

    def names(self) -> list[str]:
        """The columns' names in lower case. An unnamed column is named by its position, as in "column2"."""
        given = self.header or [""] * len(self.columns)
        if not self.is_json:  # JSON's keys are tidied as they are read, since some must keep their letter case.
            given = list(map(tidy, given))
        names = [name or f"column{at + 1}" for at, name in enumerate(given)]
        if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
            raise DataError(f"{shown(self.path)} has two columns named {twice[0]!r} in its header. Rename one.")
        return names


def tidy(name: str) -> str:
    return " ".join(name.lstrip("# ").lower().split())
