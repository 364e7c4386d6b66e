"""A batch as the kind of array that `to=` or `device=` asks for."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from feedline.core.errors import OptionError, warn
from feedline.core.narrowing import needs_64_bits
from feedline.core.spec import Spec

if TYPE_CHECKING:
    from feedline.client.device.sink import Sink

Converter = Callable[[str, NDArray[Any]], Any]
"""Takes a batch's key and its NumPy array. A result that shares that array's memory keeps it alive."""


def converter(to: str, wide: Collection[str] = ()) -> Converter:
    """`wide` names the columns whose values need 64 bits somewhere in the dataset."""
    if to == "numpy":
        return lambda _, array: array
    library = _imported(to, f'to="{to}"')
    return _ToJax(library, wide) if to == "jax" else lambda _, array: library.from_numpy(array)


def sink_for(spec: Spec, pictures: Sequence[str]) -> "Sink | None":
    """Returns None if the spec has no device. `pictures` are the batch's keys that hold 8-bit images."""
    if spec.device is None:
        return None
    _imported("torch", f'device="{spec.device}"')
    from feedline.client.device.preparing import prepared
    from feedline.client.device.sink import Sink

    return Sink(spec.device, functools.partial(prepared, spec, pictures))


def check_device(spec: Spec) -> None:
    """Raises `OptionError` if the spec has a device that this process cannot use."""
    sink_for(spec, ())


def _imported(name: str, option: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        title = "PyTorch" if name == "torch" else "JAX"
        raise OptionError(
            f"{option} needs {title}, which cannot be imported ({error}). Install it with: pip install {name}"
        ) from None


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
