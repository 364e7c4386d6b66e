"""The format of a source that is a Python object with `__len__` and `__getitem__`. Only its length is indexed."""

import os
import pkgutil
import re
import traceback
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from feedline.core.catalog import OBJECTS, Catalog
from feedline.core.errors import DataError, OptionError
from feedline.core.files import has_image_extension
from feedline.core.table import Table
from feedline.formats import arrays, columns
from feedline.formats.arrow import in_memory
from feedline.formats.options import SourceOptions

_PATHS = (str, bytes, os.PathLike)


class Dataset(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def has_the_methods(source: object) -> bool:
    return hasattr(type(source), "__len__") and hasattr(type(source), "__getitem__")


def recognizes(source: Any) -> bool:
    """Whether the source is to be read through its own `__getitem__`, rather than as paths, columns or sources."""
    if isinstance(source, (*_PATHS, Table, Mapping)) or not has_the_methods(source):
        return False
    if in_memory.recognizes(source):
        return in_memory.makes_its_own_samples(source)
    if arrays.recognizes(source):
        return False
    if not isinstance(source, Iterable):
        return not (
            columns.recognizes(source) and isinstance(source.columns, list | tuple) and "image" in source.columns
        )
    if columns.recognizes(source):
        return False
    try:
        first = next(iter(source))
    except Exception:  # It is empty, or its first sample is bad, which `on_error` may pass over.
        return not isinstance(source, list | tuple | np.ndarray)
    # An item that names image files is a source, or else a mistake that indexing explains.
    if isinstance(first, Mapping):
        return not (isinstance(_first_of(first.get("image")), _PATHS) or any(map(_names_an_image, first.values())))
    is_a_source = isinstance(first, (*_PATHS, Table)) or columns.recognizes(first) or in_memory.recognizes(first)
    return not (is_a_source or first is None or _names_an_image(first))


def _first_of(value: Any) -> object:
    """Returns a column's first value, or else the value itself."""
    is_a_column = isinstance(value, Collection) and not isinstance(value, _PATHS) and getattr(value, "shape", 1) != ()
    return next(iter(value), None) if is_a_column else value


def _names_an_image(value: object) -> bool:
    return isinstance(first := _first_of(value), _PATHS) and has_image_extension(os.fsdecode(first))


def read(dataset: Any) -> Catalog:
    if not len(dataset):
        raise DataError(f"The {type(dataset).__name__} has a length of 0. Check the path or the filter that made it.")
    return Catalog({OBJECTS: np.arange(len(dataset))})


def is_a_factory(argument: str) -> bool:
    """Whether a command's source is a "module:function", and no path or URL."""
    return bool(re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", argument)) and not os.path.exists(argument)


def made_by(factory: str) -> Any:
    try:
        dataset = pkgutil.resolve_name(factory)()
    except Exception:
        raise DataError(
            f"{factory} is no file or folder, so it was imported and called as module:function, which failed:\n"
            f"{traceback.format_exc(-3)}"
        ) from None
    if not has_the_methods(dataset):
        raise DataError(f"{factory} must return an object with __len__ and __getitem__; got {dataset!r:.60}.")
    return dataset


def refuse(options: SourceOptions) -> None:
    if options.given:
        raise OptionError(f"{options.given[0]} must be left out for a dataset object, which reads its own data.")
