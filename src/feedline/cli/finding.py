"""One thing that `feedline check` has found, and how it is printed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from feedline.core.errors import shown

_MOST_FAULTS = 20


class Finding(NamedTuple):
    kind: str
    path: bytes
    why: str
    rows: tuple[int, ...] = ()
    """The rows that it affects, rising. There are none for a file that its reader has left out."""
    frames: tuple[int, int] | None = None
    seconds: tuple[float, float] | None = None
    """For a run of frames in a sequence, the numbers and times of the first and the last."""

    @property
    def is_of_one_file(self) -> bool:
        """Whether the path says all about its place."""
        return len(self.rows) < 2 and not self.frames

    def as_json(self) -> dict[str, Any]:
        plain = {"index": self.rows[0] if self.rows else None, "path": os.fsdecode(self.path), "reason": self.why}
        if self.is_of_one_file:
            return plain
        rows = self.rows[0], self.rows[-1]
        return plain | {"samples": len(self.rows), "rows": rows, "frames": self.frames, "seconds": self.seconds}

    def as_line(self) -> str:
        line = f"{self.kind}: {shown(self.path) or f'Row {self.rows[0]}'} {self.why}"
        if self.is_of_one_file:
            return line
        places = [_span("frame", *self.frames)] if self.frames else []
        if self.seconds:
            places.append(" to ".join(dict.fromkeys(f"{each:.2f}" for each in self.seconds)) + " s")
        rows = _span("row", self.rows[0], self.rows[-1])
        places.append(rows if len(self.rows) > self.rows[-1] - self.rows[0] else f"{len(self.rows):,} of the {rows}")
        return f"{line} ({', '.join(places)})"


def _span(noun: str, first: int, last: int) -> str:
    return f"{noun} {first:,}" if first == last else f"{noun}s {first:,} to {last:,}"


def lines(findings: Sequence[Finding]) -> Iterator[str]:
    """A partial download may lack thousands of files, so only the first of those that no row has are shown."""
    faults = [each for each in findings if not each.rows]
    yield from (each.as_line() for each in faults[:_MOST_FAULTS])
    if (more := len(faults) - _MOST_FAULTS) > 0:
        yield f"--json shows {more:,} more like these."
    yield from (each.as_line() for each in findings if each.rows)


def with_faults(findings: list[Finding], faults: Mapping[str, str]) -> list[Finding]:
    """Puts a reader's faults first, except those that decoding has found again, with their rows."""
    known = {(each.path, each.why) for each in findings}
    own = (Finding("bad", os.fsencode(path), why) for path, why in faults.items())
    return [each for each in own if (each.path, each.why) not in known] + findings


def count(findings: Sequence[Finding]) -> int:
    """Counts the findings about single files, and once each row that the others affect."""
    files = [each.path for each in findings if each.is_of_one_file]
    others = [each for each in findings if not each.is_of_one_file]
    with_rows = {each.path for each in others}
    return sum(path not in with_rows for path in files) + len({row for each in others for row in each.rows})
