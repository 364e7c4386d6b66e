"""What a script has set in its own modules, carried over to workers that import those modules afresh.

A worker of torch's is a fork of the trainer, so code that is written for it may rely on `config.ROOT = args.root`.
"""

import argparse
import contextlib
import enum
import importlib
import importlib.abc
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

from feedline.protocol import pickling

Saved = dict[str, dict[tuple[str, str], bytes]]
"""For each module, the pickles of its globals and class attributes. A key has the class's name, or "", first.

The pickle is empty for a value that the dataset's code names, and that cannot be pickled.
"""
_MOST_BYTES = 1 << 20
_CODE = (types.ModuleType, types.BuiltinFunctionType, classmethod, staticmethod, property)
_OF_LIBRARIES = {
    "PIL.Image": ("MAX_IMAGE_PIXELS",),
    "PIL.ImageFile": ("LOAD_TRUNCATED_IMAGES",),
    "PIL.PngImagePlugin": ("MAX_TEXT_CHUNK", "MAX_TEXT_MEMORY"),
}
"""The globals of libraries that scripts commonly set for their datasets."""
left_behind: set[str] = set()
"""In a worker, the globals that the script has set to something that cannot be pickled, and that are unset here."""


def file_of(name: str) -> str:
    """Does not use `getattr`, at which some libraries' modules import more."""
    return getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""


def users_own(names: Iterable[str | None]) -> list[str]:
    """Returns those of the loaded modules that are Python files outside of installed libraries."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    files = {name: file_of(name) for name in names if name and name.partition(".")[0] != "feedline"}
    own = (name for name, file in files.items() if file.endswith(".py") and not file.startswith(libraries))
    return [name for name in own if "-packages" not in files[name] and sys.modules[name].__name__ == name]


def beside_the_script() -> list[str]:
    folders = tuple(os.path.join(os.path.abspath(folder), "") for folder in (".", *sys.path[:1]))
    return users_own(name for name in list(sys.modules) if file_of(name).startswith(folders))


def saved(modules: Iterable[str], owners: Iterable[str]) -> Saved:
    """Leaves out values that cannot be pickled, and large ones unless the code of `owners` names them."""
    named = {name for module in owners for name in _names_in(vars(sys.modules[module]).values(), module)}
    state: Saved = {name: {} for name in (*modules, *_OF_LIBRARIES) if name in sys.modules}
    for module, pickles in state.items():
        for key, value in _values_of(module):
            if (data := _pickle_of(value, None if key[1] in named else _MOST_BYTES)) is not None:
                pickles[key] = data
            elif key[1] in named:
                pickles[key] = b""
    return state


def restore(state: Saved) -> None:
    """Sets the values in the modules that are loaded, and in each of the others once it has been imported."""
    _RESTORER.waiting = dict(state)
    if _RESTORER not in sys.meta_path:
        sys.meta_path.insert(0, _RESTORER)
    _RESTORER.restore_loaded()


def _values_of(module: str) -> Iterator[tuple[tuple[str, str], object]]:
    for name, value in list(vars(sys.modules[module]).items()):
        if module in _OF_LIBRARIES and name not in _OF_LIBRARIES[module]:
            continue
        if isinstance(value, type) and value.__module__ == module and not issubclass(value, enum.Enum):
            yield from (((name, own), each) for own, each in vars(value).items() if _is_data(own, each, module))
        elif _is_data(name, value, module):
            yield ("", name), value


def _is_data(name: str, value: Any, module: str) -> bool:
    """A function or class counts only if the script has defined it, and so has put it there."""
    if (
        (name.startswith("__") and type(value) is not types.FunctionType)
        or isinstance(value, _CODE)
        or not name.isidentifier()
    ):
        return False
    is_code = isinstance(value, type | types.FunctionType) or hasattr(type(value), "__get__")
    return not is_code or getattr(value, "__module__", None) == "__main__"


def _names_in(values: Iterable[Any], module: str) -> Iterator[str]:
    for value in list(values):
        if isinstance(value, types.CodeType):
            yield from (*value.co_names, *_names_in(value.co_consts, module))
        elif isinstance(value, types.FunctionType) and value.__module__ == module:
            yield from _names_in([value.__code__], module)
        elif isinstance(value, type) and value.__module__ == module:
            yield from _names_in((each for each in vars(value).values() if not isinstance(each, type)), module)


def _pickle_of(value: object, most_bytes: int | None) -> bytes | None:
    with contextlib.suppress(Exception):
        return pickling.in_one_part(value, (), most_bytes)
    return None


def _set(module: str, owner_name: str, name: str, data: bytes) -> None:
    owner = getattr(sys.modules[module], owner_name) if owner_name else sys.modules[module]
    present = vars(owner).get(name, _RESTORER)
    if data and present is not _RESTORER and _pickle_of(present, len(data)) == data:
        return  # The object that the import has made stays, so a sentinel keeps its identity.
    if not data:
        if present is None or present is _RESTORER:
            left_behind.add(".".join(filter(None, (module, owner_name, name))))
        return
    value = pickling.unpickled([data])
    present = vars(owner).get(name, _RESTORER)
    # These are changed in place, since a default argument or an instance may refer to them too.
    if type(value) is type(present) and isinstance(value, list):
        present[:] = value
    elif type(value) is type(present) and type(value) in (dict, argparse.Namespace, types.SimpleNamespace):
        entries, new = (each if type(each) is dict else vars(each) for each in (present, value))
        entries.clear()
        entries.update(new)
    else:
        setattr(owner, name, value)


class _Restorer(importlib.abc.MetaPathFinder):
    """Waits for the outermost import to end. Until then, a registry would get the same entry a second time."""

    def __init__(self) -> None:
        self.waiting: Saved = {}
        self.depth = 0

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self.waiting else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec

    def restore_loaded(self) -> None:
        while not self.depth and (module := next((name for name in self.waiting if name in sys.modules), None)):
            for (owner, name), data in self.waiting.pop(module).items():
                try:
                    _set(module, owner, name, data)
                except Exception as error:
                    print(f"feedline: {module}.{name} keeps its value from the import: {error!r}", file=sys.stderr)


class _Loader(SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        _RESTORER.depth += 1
        try:
            super().exec_module(module)
        finally:
            _RESTORER.depth -= 1
        _RESTORER.restore_loaded()


_RESTORER = _Restorer()
