"""Reading the structs of Thrift's compact protocol, in which Parquet writes its footer and page headers."""

from collections.abc import Callable
from typing import Any

Read = Callable[[int, int], bytes]
"""Takes a length and an offset, like `os.pread`."""
_BOOLEANS, _INTEGERS, _BINARY, _LIST, _STRUCT = (1, 2), (4, 5, 6), 8, 9, 12
_FIXED_BYTES = {1: 1, 2: 1, 3: 1, 7: 8}
"""The sizes of a boolean in a list, a byte and a double."""
_WINDOW, _MAX_DEPTH, _MAX_FIELDS = 128, 12, 64


class Unexpected(Exception):
    """The bytes are damaged, or use a feature that this parser does not know."""


class Cursor:
    def __init__(self, read: Read, at: int, end: int) -> None:
        self.at, self._read, self._end = at, read, end
        self._window, self._window_at = b"", at

    def take(self, length: int) -> bytes:
        if self.at + length > self._end:
            raise Unexpected
        if self.at + length > self._window_at + len(self._window):
            self._window, self._window_at = self._read(max(length, _WINDOW), self.at), self.at
            if len(self._window) < length:
                raise Unexpected
        start, self.at = self.at - self._window_at, self.at + length
        return self._window[start : start + length]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            [byte] = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise Unexpected

    def _integer(self) -> int:
        zigzag = self.varint()
        return zigzag >> 1 ^ -(zigzag & 1)

    def struct(self, depth: int = 0) -> dict[int, Any]:
        """Returns the fields by number. Only integers, lists and structs are read: a string may be a whole image."""
        fields, number = dict[int, Any](), 0
        for _ in range(_MAX_FIELDS):
            step, kind = divmod(self.take(1)[0], 16)
            if not kind:
                return fields
            number = number + step if step else self._integer()
            if kind not in _BOOLEANS:  # Such a field's value is in its kind.
                fields[number] = self._value(kind, depth)
        raise Unexpected

    def _value(self, kind: int, depth: int) -> Any:
        if kind in _INTEGERS:
            return self._integer()
        if kind == _BINARY:
            length = self.varint()
            self.at += length
        elif kind in _FIXED_BYTES:
            self.take(_FIXED_BYTES[kind])
        elif kind == _STRUCT and depth < _MAX_DEPTH:
            return self.struct(depth + 1)
        elif kind == _LIST and depth < _MAX_DEPTH:
            count, item = divmod(self.take(1)[0], 16)
            return [self._value(item, depth + 1) for _ in range(self.varint() if count == 15 else count)]
        else:
            raise Unexpected
        return None


def number(value: Any, *steps: int) -> int:
    """The count, size or enum that these field numbers and list positions lead to."""
    try:
        for step in steps:
            value = value[step]
    except (LookupError, TypeError):
        raise Unexpected from None
    if not isinstance(value, int) or value < 0:
        raise Unexpected
    return value
