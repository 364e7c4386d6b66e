"""A batch as the kind of array that `to=` asks for."""

import importlib
from collections.abc import Callable, Collection
from typing import Any

from numpy.typing import NDArray

from feedline.core.errors import DataError, OptionError
from feedline.core.narrowing import needs_64_bits

Converter = Callable[[str, NDArray[Any]], Any]
"""Takes a batch's key and its NumPy array. A result that shares that array's memory keeps it alive."""


def converter(to: str, wide: Collection[str] = ()) -> Converter:
    """`wide` names the columns whose values need 64 bits somewhere in the dataset."""
    if to == "numpy":
        return lambda _, array: array
    try:
        library = importlib.import_module(to)
    except ImportError as error:
        title = "PyTorch" if to == "torch" else "JAX"
        raise OptionError(
            f'to="{to}" needs {title}, which cannot be imported ({error}). Install it with: pip install {to}'
        ) from None
    return _ToJax(library, wide) if to == "jax" else lambda _, array: library.from_numpy(array)


class _ToJax:
    """JAX narrows 64 bits to 32 without a word, which would wrap a timestamp around. And a type that changed in
    mid-run would have every step compiled again. So each key's width is chosen once.
    """

    def __init__(self, jax: Any, wide: Collection[str]) -> None:
        self._jax, self._is_wide = jax, dict.fromkeys(wide, True)
        self._x64 = (jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")).enable_x64

    def __call__(self, key: str, array: NDArray[Any]) -> Any:
        is_large = needs_64_bits(array)
        # What a transform makes is not in the dataset, so its first batch decides.
        if self._is_wide.setdefault(key, is_large):
            with self._x64(True):
                return self._jax.device_put(array)
        if is_large and array.dtype.kind != "f" and not self._jax.config.jax_enable_x64:
            raise DataError(
                f"{key!r} has come as 32-bit integers so far, and this batch has a value beyond them. For 64 bits from "
                'the start, call jax.config.update("jax_enable_x64", True).'
            )
        return self._jax.device_put(array)
