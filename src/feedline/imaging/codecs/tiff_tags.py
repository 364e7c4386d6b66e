"""The few tags that say how a TIFF stores its samples. The libraries take longer to parse them than to decode."""

import operator
import struct

from feedline.core.errors import BadSample
from feedline.imaging.raster import CUT_SHORT

SUBFILE_TYPE, WIDTH, HEIGHT, BITS, COMPRESSION, PHOTOMETRIC, ORIENTATION = 254, 256, 257, 258, 259, 262, 274
BANDS, PLANAR, EXTRA_SAMPLES, SAMPLE_FORMAT = 277, 284, 338, 339
STRIP_OFFSETS, STRIP_LENGTHS, TILE_OFFSETS, TILE_LENGTHS = 273, 279, 324, 325
_WANTED = {SUBFILE_TYPE, WIDTH, HEIGHT, BITS, COMPRESSION, PHOTOMETRIC, ORIENTATION}
_WANTED |= {BANDS, PLANAR, EXTRA_SAMPLES, SAMPLE_FORMAT}
_OFFSETS_AND_LENGTHS = (STRIP_OFFSETS, STRIP_LENGTHS), (TILE_OFFSETS, TILE_LENGTHS)
_WANTED |= {tag for pair in _OFFSETS_AND_LENGTHS for tag in pair}
_INTEGERS = {1: ("B", 1), 3: ("H", 2), 4: ("I", 4), 6: ("B", 1), 8: ("H", 2), 9: ("I", 4), 16: ("Q", 8), 17: ("Q", 8)}
"""The `struct` code and the size of each type of tag."""
_SHORT = 3
_OVERVIEW_OR_MASK = 0b101


class Tags:
    """One page's directory, by default the first. Raises `BadSample` if that is not all within the file."""

    def __init__(self, data: bytes, start: int | None = None) -> None:
        self._data, self._order = data, "<" if data.startswith(b"II") else ">"
        self._offset, size, counter, counter_size = ("Q", 8, "Q", 8) if b"+" in data[2:4] else ("I", 4, "H", 2)
        self.first: dict[int, int] = {}
        """Each tag's first value."""
        self._entries: dict[int, tuple[int, int, str, int]] = {}
        """For each tag: where its entry is, how many values it has, their `struct` code, and where they are."""
        order, unpack = self._order, struct.unpack_from
        try:
            at = unpack(order + self._offset, data, size)[0] if start is None else start
            entry = struct.Struct(f"{order}HH{2 * self._offset}")
            end = at + counter_size + unpack(order + counter, data, at)[0] * entry.size
            # The offset of the next page is missing in some valid files.
            self._next: int = unpack(order + self._offset, data, end)[0] if end + size <= len(data) else 0
            for place in range(at + counter_size, end, entry.size):
                tag, kind, length, offset = entry.unpack_from(data, place)
                if tag in _WANTED and kind in _INTEGERS and length and tag not in self.first:
                    code, width = _INTEGERS[kind]
                    at = place + 4 + size if length * width <= size else offset
                    self.first[tag], self._entries[tag] = unpack(order + code, data, at)[0], (place, length, code, at)
        except (struct.error, OverflowError):
            raise BadSample(CUT_SHORT) from None

    def _all(self, tag: int) -> tuple[int, ...]:
        _, length, code, at = self._entries[tag]
        return struct.unpack_from(f"{self._order}{length}{code}", self._data, at)

    def has_all_pixels(self) -> bool:
        """Whether every strip or tile lies within the file."""
        try:
            for offsets, lengths in _OFFSETS_AND_LENGTHS:
                if offsets in self.first and lengths in self.first:
                    return bool(max(map(operator.add, self._all(offsets), self._all(lengths))) <= len(self._data))
        except struct.error:
            return False
        return True

    def changed(self, values: dict[int, int | None]) -> bytes:
        """Returns the file with a single value, or with none, for each of these tags that it has."""
        changes = [
            tag for tag in values if tag in self.first and (self.first[tag], self._entries[tag][1]) != (values[tag], 1)
        ]
        if not changes:
            return self._data
        parts, start, view = list[bytes | memoryview](), 0, memoryview(self._data)
        for tag in sorted(changes, key=self._entries.__getitem__):
            entry = struct.pack(
                f"{self._order}HH{self._offset}H", tag, _SHORT, values[tag] is not None, values[tag] or 0
            )
            parts += view[start : (place := self._entries[tag][0])], entry
            start = place + len(entry)
        return b"".join([*parts, view[start:]])

    def pages(self) -> int:
        """Counts this page and those that follow, but not a GeoTIFF's overviews and masks."""
        count, at, seen = 1, self._next, {0}
        while at not in seen:
            seen.add(at)
            try:
                page = Tags(self._data, at)
            except BadSample:
                break
            count, at = count + (not page.first.get(SUBFILE_TYPE, 0) & _OVERVIEW_OR_MASK), page._next
        return count
