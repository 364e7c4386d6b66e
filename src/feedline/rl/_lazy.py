"""Stacks that share their frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from feedline.core.errors import OptionError
from feedline.rl._extras import required


class Frame:
    """An immutable copy of one frame, optionally compressed with LZ4."""

    def __init__(self, array: Any, compress: bool) -> None:
        array = np.asarray(array)
        self.dtype: np.dtype[Any] = array.dtype
        self.shape, self._is_compressed = array.shape, compress
        self.data: bytes = required("lz4.block").compress(array.tobytes()) if compress else array.tobytes()

    def array(self) -> NDArray[Any]:
        data = required("lz4.block").decompress(self.data) if self._is_compressed else self.data
        return np.frombuffer(data, self.dtype).reshape(self.shape)


def stacked(arrays: Sequence[NDArray[Any]], layout: str) -> NDArray[Any]:
    """Pictures are joined on their channel axis, as a stream does. Anything else gets a new first axis."""
    return np.concatenate(arrays, 0 if layout == "CHW" else 2) if arrays[0].ndim == 3 else np.stack(arrays)


class LazyFrames(NDArrayOperatorsMixin):
    """A frame stack that shares its frames with neighbouring stacks, and converts to an array on demand.

    `np.asarray` gives a new array each time. `==` between two of them is one bool, as Gymnasium's checker needs.
    """

    __slots__ = ("_frames", "_layout")

    def __init__(self, frames: Sequence[Any], lz4_compress: bool = False, *, layout: str = "HWC") -> None:
        self._frames = tuple(each if isinstance(each, Frame) else Frame(each, lz4_compress) for each in frames)
        self._layout = layout
        if len({(frame.shape, frame.dtype) for frame in self._frames}) != 1:
            raise OptionError("A stack needs at least one frame, and all of one shape and type.")

    @property
    def shape(self) -> tuple[int, ...]:
        shape, count = self._frames[0].shape, len(self._frames)
        if len(shape) != 3:
            return count, *shape
        return (count * shape[0], *shape[1:]) if self._layout == "CHW" else (*shape[:2], count * shape[2])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._frames[0].dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return stacked([frame.array() for frame in self._frames], self._layout).astype(dtype or self.dtype, copy=False)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(isinstance(each, LazyFrames) for each in keywords.get("out", ())):
            del keywords["out"]  # Its frames are shared, so `x /= 255` gives x a new array.
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, LazyFrames) else x for x in inputs), **keywords)

    def __eq__(self, other: object) -> Any:
        return np.array_equal(self, other) if isinstance(other, LazyFrames) else np.asarray(self) == other

    def __ne__(self, other: object) -> Any:
        return not self == other if isinstance(other, LazyFrames) else np.asarray(self) != other

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __repr__(self) -> str:
        return f"<LazyFrames {self.shape} {self.dtype}>"
