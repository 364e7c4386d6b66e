"""Pickling a user's function or dataset together with the user's own code.

The code goes by value even if its module can be imported. Importing would run the module again, and would lose the
globals that the script has set since.
"""

import contextlib
import dataclasses
import mmap
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from feedline.core.errors import OptionError, shown_bytes
from feedline.core.ops import Transform
from feedline.protocol import pickling, tensors
from feedline.protocol.batch_layout import Parts
from feedline.system import machine
from feedline.transforms import long_lists

_Result = TypeVar("_Result")
_SETTINGS = (
    ("PIL.Image", "MAX_IMAGE_PIXELS"),
    ("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"),
    ("PIL.PngImagePlugin", "MAX_TEXT_CHUNK"),
    ("PIL.PngImagePlugin", "MAX_TEXT_MEMORY"),
)
"""Libraries' globals that scripts commonly set for their datasets, and that a forked worker would inherit."""


@dataclasses.dataclass(frozen=True)
class PickledDataset:
    parts: Parts
    classes: pickling.Classes
    has_shared_memory: bool
    """Whether it holds a tensor in shared memory, through which a script may mean to reach its workers."""


def pickled_transform(transform: Transform) -> Parts:
    module = getattr(getattr(transform, "func", transform), "__module__", "")
    try:
        return _with_code_of([module], lambda: pickling.pickled(transform))
    except Exception as error:
        raise OptionError(
            f"transform cannot be handed to the workers: {error}. Have it open files, locks and connections "
            "itself, on its first call."
        ) from None


def pickled_dataset(dataset: object, owners: Iterable[object]) -> PickledDataset:
    """Takes along the modules that define `owners`, and those beside the script. Raises whatever pickling raises."""
    folders = tuple(os.path.join(os.path.abspath(folder), "") for folder in (".", *sys.path[:1]))
    modules = [name for name in list(sys.modules) if _file_of(name).startswith(folders)]
    modules += [getattr(each, "__module__", "") for each in owners]
    settings = [(name, key, vars(sys.modules[name])[key]) for name, key in _SETTINGS if name in sys.modules]

    def dump() -> PickledDataset:
        pickler = _DatasetPickler()
        for each in (settings, dataset):
            pickler.dump(each)
        pickler.dump(list(pickler.classes))
        return PickledDataset(pickler.parts(), pickler.classes, pickler.has_shared_memory)

    with machine.gc_paused():
        pickled = _with_code_of(modules, dump)
    if (size := sum(part.nbytes for part in pickled.parts)) > machine.usable_memory() // 3:
        raise MemoryError(f"their copy of it would take {shown_bytes(size)}, which is over a third of the memory")
    return pickled


def unpickled_dataset(parts: Parts) -> tuple[Any, pickling.Classes]:
    unpickler = pickling.Unpickler(parts)
    for name, key, value in unpickler.load():
        setattr(__import__(name, fromlist=[key]), key, value)
    return unpickler.load(), unpickler.load()


class _DatasetPickler(pickling.Pickler):
    def __init__(self) -> None:
        super().__init__()
        self.classes: list[type] = []
        self.has_shared_memory = False
        self._packed: dict[int, object] = {}
        """What stands in for each long list, by its id. Several attributes may name one list."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, np.ndarray) and (place := _place_in_a_file(thing)):
            return _mapped_again, place
        if tensors.is_ordinary(thing):
            self.has_shared_memory |= thing.is_shared()
        if _is_a_dataset_with_long_lists(thing):
            return _new, (type(thing),), {name: self._compact(each) for name, each in vars(thing).items()}
        reduced = super().reducer_override(thing)
        if isinstance(thing, type) and reduced is not NotImplemented:
            self.classes.append(thing)
        return reduced

    def _compact(self, value: Any) -> object:
        if _is_long(value) and id(value) not in self._packed:
            self._packed[id(value)] = long_lists.packed(value)
        return self._packed.get(id(value), value)


def _is_long(value: object) -> bool:
    return type(value) is list and len(value) >= long_lists.SHORTEST


def _is_a_dataset_with_long_lists(thing: Any) -> bool:
    """A class that pickles in its own way, or has state outside its `__dict__`, is left to do that."""
    kind: Any = type(thing)
    if not (hasattr(kind, "__getitem__") and kind.__new__ is object.__new__ and hasattr(thing, "__dict__")):
        return False
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs__")
    is_plain = all(getattr(kind, name, None) is getattr(object, name, None) for name in hooks)
    return is_plain and any(map(_is_long, vars(thing).values())) and type(thing.__getstate__()) is dict


def _new(kind: type) -> object:
    return object.__new__(kind)


def _place_in_a_file(array: Any) -> tuple[Any, ...] | None:
    """Returns the arguments of `_mapped_again` for a view of a mapped file, which pickling would read whole."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap) and array.size):
        return None
    if whole.mode == "c" or not os.path.exists(whole.filename or ""):  # The file does not have the array's content.
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    mode = "r" if whole.mode == "r" else "r+"
    return type(array), str(whole.filename), mode, array.shape, array.dtype, offset, array.strides


def _mapped_again(kind: Any, path: str, mode: Any, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, mode), offset, strides).view(kind)


def _file_of(name: str) -> str:
    """Does not use `getattr`, at which some libraries' modules import more."""
    return getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""


def _with_code_of(names: Iterable[str], dump: Callable[[], _Result]) -> _Result:
    """Calls `dump` with the user's own among these modules pickled by value, or if that fails, by reference."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    with contextlib.ExitStack() as registered:
        for name in set(filter(None, names)) - cloudpickle.list_registry_pickle_by_value():
            file = _file_of(name)
            is_library = file.startswith(libraries) or "-packages" in file or name.partition(".")[0] == "feedline"
            if file.endswith(".py") and not is_library and sys.modules[name].__name__ == name:
                cloudpickle.register_pickle_by_value(sys.modules[name])
                registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        with contextlib.suppress(Exception):  # A module may hold a lock or a file.
            return dump()
    return dump()
