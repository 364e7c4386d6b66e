"""The format of a source that is a Python object with `__len__` and `__getitem__`. Only its length is indexed."""

import os
import pkgutil
import re
import traceback
from typing import Any, Protocol

import numpy as np

from feedline.core.catalog import OBJECTS, Catalog
from feedline.core.errors import DataError


class Dataset(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def has_the_methods(source: object) -> bool:
    return hasattr(type(source), "__len__") and hasattr(type(source), "__getitem__")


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
