"""A dataset's long lists, kept as bytes in the workers.

Reading a Python object writes to its reference count. So each forked worker ends up with its own copy of every page
that holds an item of a list, and a list of a million dicts costs half a gigabyte in each. Bytes stay shared.
"""

import abc
import collections
import enum
import io
import operator
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from feedline.protocol import pickling

SHORTEST = 100_000
_MOST_BYTES_AN_ITEM, _ITEMS_AT_ONCE = 1024, 256
_IMMUTABLE = (str, bytes, int, float)
_in_use: list["PackedList"] = []


class _ItemPickler(pickle.Pickler):
    """Pickles items one by one, so they share nothing afterwards. It refuses an object whose identity could matter."""

    def __init__(self, classes: list[type]) -> None:
        self.file, self.classes = io.BytesIO(), classes
        self.item: object = None
        super().__init__(self.file, 4)
        self.fast = True  # With no memo, equal items have equal bytes.

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, type):
            if thing not in self.classes:
                self.classes.append(thing)
            return pickling.known_class, (self.classes.index(thing),)
        if isinstance(thing, types.FunctionType):  # Only those by which libraries rebuild their objects are known.
            is_allowed = thing.__module__.partition(".")[0] in ("feedline", "numpy", "copyreg")
        else:
            is_allowed = thing is self.item or _is_a_value(thing) or isinstance(thing, enum.Enum)
        if not is_allowed:
            raise pickle.PicklingError
        return NotImplemented

    def add(self, item: object) -> int:
        self.item = item
        self.dump(item)
        return self.file.tell()


def packed(items: list[Any]) -> Sequence[Any]:
    """Returns the list itself if its items are large, or refer to objects that are more than their values."""
    if type(items[0]) in (int, float) and len(set(map(type, items))) == 1:
        numbers = np.array(items)
        return PackedNumbers(numbers) if numbers.dtype.kind == type(items[0]).__name__[0] else items
    pickler, ends = _ItemPickler([]), [0]
    if any(_is_referred_to_elsewhere(items, at) for at in range(0, len(items), len(items) // 64)):
        return items
    for start in range(0, len(items), _ITEMS_AT_ONCE):
        try:
            ends += map(pickler.add, items[start : start + _ITEMS_AT_ONCE])
        except Exception:
            return items
        if ends[-1] > _MOST_BYTES_AN_ITEM * len(ends):
            return items
    return PackedList(np.frombuffer(pickler.file.getvalue(), np.uint8), np.array(ends), pickler.classes)


def _is_a_value(thing: object) -> bool:
    return any("__eq__" in vars(kind) for kind in type(thing).__mro__[:-1])


def _is_referred_to_elsewhere(items: list[Any], at: int) -> bool:
    """Whether the item has an identity that something else may rely on, as a key in a dict does."""
    return not _is_a_value(items[at]) and sys.getrefcount(items[at]) > sys.getrefcount([object()][0]) + 1


class _Packed(collections.UserList[Any]):
    """Reading single items or slices unpacks only those. Any other use turns it into an ordinary list inside."""

    _whole: list[Any] | None = None

    def __init__(self, length: int) -> None:
        self._length = length

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return list

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return list, (self.data,)

    def __copy__(self) -> Any:
        return list(self.data)

    @property
    def data(self) -> list[Any]:
        if self._whole is None:
            self._whole = self._items(slice(None))
        return self._whole

    @data.setter
    def data(self, items: list[Any]) -> None:
        self._whole = items

    def __len__(self) -> int:
        return self._length if self._whole is None else len(self._whole)

    def __iter__(self) -> Any:
        return iter(self.data)

    def __getitem__(self, index: Any) -> Any:
        if self._whole is not None:
            return self._whole[index]
        if isinstance(index, slice):
            return self._items(index)
        if not -self._length <= (at := operator.index(index)) < self._length:
            raise IndexError("list index out of range")
        return self._item(at % self._length)

    @abc.abstractmethod
    def _item(self, at: int) -> Any: ...

    def _items(self, part: slice) -> list[Any]:
        return list(map(self._item, range(self._length)[part]))


class PackedNumbers(_Packed):
    def __init__(self, numbers: NDArray[Any]) -> None:
        super().__init__(len(numbers))
        self.arguments = (numbers,)

    def _item(self, at: int) -> Any:
        return self.arguments[0].item(at)

    def _items(self, part: slice) -> Any:
        return self.arguments[0][part].tolist()


class PackedList(_Packed):
    def __init__(self, pickles: NDArray[np.uint8], ends: NDArray[np.int64], classes: list[type]) -> None:
        super().__init__(len(ends) - 1)
        self.arguments = self._pickles, self._ends, self._classes = pickles, ends, classes
        self._lent: dict[int, Any] = {}
        """The items that the user's code may yet change, or has changed."""
        self._to_check: list[int] = []

    def _item(self, at: int) -> Any:
        if at in self._lent:
            return self._lent[at]
        if not isinstance(item := self._unpacked(at), _IMMUTABLE):
            _in_use.extend([self] * (not self._to_check))
            self._lent[at] = item
            self._to_check.append(at)
        return item

    def _bytes(self, at: int) -> memoryview:
        return self._pickles.data[self._ends.item(at) : self._ends.item(at + 1)]

    def _unpacked(self, at: int) -> Any:
        return pickling.unpickled([self._bytes(at)], self._classes) if self._classes else pickle.loads(self._bytes(at))

    def forget_unchanged(self) -> None:
        pickler = _ItemPickler(list(self._classes))
        while self._to_check and self._whole is None:
            at, start = self._to_check.pop(), pickler.file.tell()
            try:
                pickler.add(self._lent[at])
            except Exception:  # It has been given something that it did not have.
                continue
            if pickler.file.getbuffer()[start:] == self._bytes(at):
                del self._lent[at]


def after_a_batch() -> None:
    """Frees the items that the batch has read. Those that it has changed are kept, as a list would keep them."""
    while _in_use:
        _in_use.pop().forget_unchanged()
