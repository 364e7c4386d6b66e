"""A batch as the kind of array that `to=` asks for."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import OptionError


def converter(to: str) -> Callable[[Any], Any]:
    """A function of one NumPy array. A result that shares that array's memory keeps it alive."""
    if to == "numpy":
        return lambda array: array
    try:
        library = importlib.import_module(to)
    except ImportError as error:
        title = "PyTorch" if to == "torch" else "JAX"
        raise OptionError(
            f'to="{to}" needs {title}, which cannot be imported ({error}). Install it with: pip install {to}'
        ) from None
    from_numpy: Callable[[Any], Any] = library.from_numpy if to == "torch" else lambda array: _to_jax(library, array)
    return from_numpy


def _to_jax(jax: Any, array: NDArray[Any]) -> Any:
    """JAX narrows 64 bits to 32 without a word, which would wrap a timestamp around."""
    if array.dtype.itemsize == 8 and (np.abs(array) >= (2**24 if array.dtype.kind == "f" else 2**31)).any():
        home = jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")
        with home.enable_x64(True):
            return jax.device_put(array)
    return jax.device_put(array)
