"""A batch as the kind of array that `to=` asks for."""

import contextlib
import importlib
from collections.abc import Callable, Collection
from typing import Any

from numpy.typing import NDArray

from feedline.core.errors import OptionError, warn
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
    """Converts arrays for JAX, which silently narrows 64 bits to 32 and so would wrap a timestamp around. Each key's
    width is chosen once, because a type that changed in mid-run would recompile every step.
    """

    def __init__(self, jax: Any, wide: Collection[str]) -> None:
        self._jax, self._is_wide = jax, dict.fromkeys(wide, True)
        self._x64 = (jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")).enable_x64

    def __call__(self, key: str, array: NDArray[Any]) -> Any:
        # A transform's output is not in the dataset, so its first batch decides the width.
        if key not in self._is_wide:
            self._is_wide[key] = needs_64_bits(array)
        elif not (self._is_wide[key] or self._jax.config.jax_enable_x64) and needs_64_bits(array):
            self._is_wide[key] = True
            warn(
                f"The transform's {key!r} has come in 32 bits so far, and now has a value that needs 64. It comes in "
                '64 from here on. To have that from the start, call jax.config.update("jax_enable_x64", True).'
            )
        with self._x64(True) if self._is_wide[key] else contextlib.nullcontext():
            return self._jax.device_put(array)
