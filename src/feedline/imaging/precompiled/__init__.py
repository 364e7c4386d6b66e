"""The kernels' modules as their callers import them, which needs neither Numba nor LLVM once they are compiled.

Each name here stands in for a module. It has the module's public kernels, which take arguments only by position, and
its public integer constants. Where saved code cannot be used, as on ARM, it is the module itself.
"""

import contextlib
import importlib
from typing import TYPE_CHECKING, Any

from feedline.imaging.precompiled import loading
from feedline.storage import machine_code

if TYPE_CHECKING:
    from feedline.imaging.jpeg import scan
    from feedline.imaging.kernels import affine, antialias, color_jitter, enhance, frame_stack, hue, render, warp

__all__ = ["affine", "antialias", "color_jitter", "enhance", "frame_stack", "hue", "render", "scan", "warp"]


def stand_in(module: str) -> Any:
    """Loads the kernels of the module with this full name. If they are not saved yet, it compiles and saves them."""
    # A file that is missing, damaged or outdated costs only time, and so does a system that forbids mapping code.
    with contextlib.suppress(Exception):
        return loading.loaded(machine_code.read(module))
    original = importlib.import_module(module)
    with contextlib.suppress(Exception):
        if machine_code.is_supported():
            from feedline.imaging.precompiled.exporting import exported

            loaded = loading.loaded(code := exported(original))
            machine_code.write(module, code)
            return loaded
    return original


def is_saved(name: str) -> bool:
    """Whether importing this name of `__all__` would need no compiler."""
    with contextlib.suppress(Exception):
        return bool(machine_code.read(_module_of(name)))
    return False


def _module_of(name: str) -> str:
    return f"feedline.imaging.{'jpeg' if name == 'scan' else 'kernels'}.{name}"


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, stand_in(_module_of(name)))
