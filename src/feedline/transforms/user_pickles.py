"""Pickling a user's function or dataset, so that it behaves in a worker as it does in the script."""

import contextlib
import dataclasses
import mmap
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import cloudpickle
import numpy as np

from feedline.core.errors import OptionError, shown_bytes
from feedline.core.ops import Transform
from feedline.protocol import pickling, tensors
from feedline.protocol.batch_layout import Parts
from feedline.system import machine
from feedline.transforms import handover, long_lists, module_code, module_state


@dataclasses.dataclass(frozen=True)
class PickledDataset:
    parts: Parts
    classes: pickling.Classes
    has_shared_memory: bool
    """Whether it holds a tensor in shared memory, through which a script may mean to reach its workers."""
    code: dict[str, int]
    """The signature of each of the user's modules."""
    is_by_value: bool
    """Whether those modules are in the pickle, and so are not imported."""
    suits_running_workers: bool
    """False if a module has been reloaded since the workers' template imported it."""


def pickled_transform(transform: Transform) -> Parts:
    """Its own module goes by value if it can, so that the module does not run again and keeps its present globals."""
    module = getattr(getattr(transform, "func", transform), "__module__", "")
    with contextlib.suppress(Exception), _by_value(module_state.users_own([module])):  # It may hold a lock or a file.
        return pickling.pickled(transform)
    try:
        return pickling.pickled(transform)
    except Exception as error:
        raise OptionError(
            f"transform cannot be handed to the workers: {error}. Have it open files, locks and connections "
            "itself, on its first call."
        ) from None


def pickled_dataset(dataset: object, owners: Iterable[object], running: PickledDataset | None = None) -> PickledDataset:
    """Takes along the globals of the modules that define `owners`, and of those beside the script.

    The workers import those modules, unless a file has been edited since this process imported it. `running` is what
    the workers have now; files that they have imported already may change freely. Raises whatever pickling raises.
    """
    owning = module_state.users_own(getattr(each, "__module__", None) for each in owners)
    modules = dict.fromkeys([*owning, *module_state.beside_the_script()])
    importable = [name for name in modules if _can_be_imported(name)]
    code = module_code.signature(importable)
    is_same_code = running is not None and all(code.get(name, own) == own for name, own in running.code.items())
    is_by_value = running.is_by_value if running and is_same_code else any(map(module_code.has_been_edited, importable))
    importable = [] if is_by_value else importable
    pickler = _DatasetPickler()
    with machine.gc_paused(), _by_value(modules.keys() - importable):
        pickler.dump(module_state.saved(importable, owning))
        pickler.dump(dataset)
        pickler.dump(list(pickler.classes))
    pickled = PickledDataset(
        pickler.parts(), pickler.classes, pickler.has_shared_memory, code, is_by_value, is_same_code
    )
    if (size := sum(part.nbytes for part in pickled.parts)) > machine.usable_memory() // 3:
        raise MemoryError(f"their copy of it would take {shown_bytes(size)}, which is over a third of the memory")
    return pickled


def unpickled_dataset(parts: Parts) -> tuple[Any, pickling.Classes]:
    unpickler = pickling.Unpickler(parts)
    module_state.restore(unpickler.load())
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
        if type(thing) in (long_lists.PackedList, long_lists.PackedNumbers):
            return type(thing), thing.arguments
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
    # With the file's identity in it, the pickle changes when the script has mapped a new file of the same name.
    return (
        type(array),
        str(whole.filename),
        mode,
        array.shape,
        array.dtype,
        offset,
        array.strides,
        os.stat(str(whole.filename)).st_ino,
    )


def _mapped_again(kind: Any, path: str, mode: Any, shape: Any, dtype: Any, offset: int, strides: Any, _: int) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, mode), offset, strides).view(kind)


def _can_be_imported(name: str) -> bool:
    """The main script must not run again, and neither must a module that is still running as a script does."""
    is_running = name == "__main__" or getattr(vars(sys.modules[name]).get("__spec__"), "_initializing", False)
    return not is_running and handover.file_of_module(name, sys.path) == module_state.file_of(name)


@contextlib.contextmanager
def _by_value(names: Iterable[str]) -> Iterator[None]:
    with contextlib.ExitStack() as registered:
        for name in set(names) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield
