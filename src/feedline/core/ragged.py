"""A column with a varying number of entries in each row, such as the objects of an image."""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.core.texts import Rows

Content = Literal["", "boxes", "keypoints", "outlines"]
Space = Literal["stored", "upright", "fractions"]
_LONG_ROW = 64


@dataclasses.dataclass(frozen=True)
class Ragged:
    values: NDArray[Any]
    """All rows' entries, end to end on the first axis."""
    starts: Rows
    """Where each row starts in `values`, followed by the end of the last."""
    content: Content = ""
    """What a format knows the entries to be. Boxes are float32 xyxy, and keypoints float32 (k, 3). Outlines are the
    bytes that `core/outlines.py` makes of all of a row's instance masks.
    """
    space: Space = "stored"
    """What coordinates count: pixels before EXIF orientation, pixels after it, or fractions of the upright image."""
    is_on_request: bool = False
    """True for a data frame's column. The first release left those out, so they are in neither a default batch nor the
    fingerprint.
    """

    @classmethod
    def of(cls, values: NDArray[Any], counts: ArrayLike, content: Content = "", space: Space = "stored") -> Self:
        return cls(values, _starts(counts), content, space)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The parts must agree in their content and space."""
        values = np.concatenate([part.values for part in parts])
        starts = _starts(np.concatenate([part.counts for part in parts]))
        return dataclasses.replace(parts[0], values=values, starts=starts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def counts(self) -> Rows:
        return np.diff(self.starts)

    @property
    def digest(self) -> str:
        arrays = self.starts.astype("<i8"), np.ascontiguousarray(self.values, self.values.dtype.newbyteorder("<"))
        return hashlib.sha256(b"".join(hashlib.sha256(each.reshape(-1).data).digest() for each in arrays)).hexdigest()

    @property
    def rows_of_entries(self) -> Rows:
        return np.arange(len(self)).repeat(self.counts)

    def take(self, rows: Rows) -> Self:
        firsts, counts = self.starts[rows], self.starts[rows + 1] - self.starts[rows]
        if counts.sum() > _LONG_ROW * len(rows):  # An index for each byte of an outline would take too much memory.
            spans = zip(firsts.tolist(), (firsts + counts).tolist(), strict=True)
            values = np.concatenate([self.values[first:end] for first, end in spans])
        else:
            values = self.values[(firsts + counts - np.cumsum(counts)).repeat(counts) + np.arange(counts.sum())]
        return dataclasses.replace(self, values=values, starts=_starts(counts))

    def tolist(self) -> list[NDArray[Any]]:
        """Returns a view of each row's entries."""
        return [self.values[first:end] for first, end in itertools.pairwise(self.starts.tolist())]


def _starts(counts: ArrayLike) -> Rows:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
