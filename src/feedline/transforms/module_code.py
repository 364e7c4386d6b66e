"""Comparing the code that the user's modules have in this process with the code in their files.

Workers import those files, and a notebook reloads them. Either way the two can differ after an edit.
"""

import sys
import types
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from typing import Any


def signature(modules: Iterable[str]) -> dict[str, int]:
    """Returns a number for each module that changes when the code of one of its functions is replaced."""
    return {name: hash(frozenset(_in_memory(name))) for name in modules}


def has_been_edited(name: str) -> bool:
    """Whether importing the module now would give other code than this process runs."""
    loader = getattr(vars(sys.modules[name]).get("__spec__"), "loader", None)
    if type(loader) is not SourceFileLoader:  # An import hook may have rewritten the code.
        return False
    try:
        on_disk = set(_nested(loader.get_code(name)))
    except (OSError, SyntaxError, ValueError, ImportError):
        return True
    return not on_disk.issuperset(_in_memory(name))


def _nested(code: Any) -> Iterator[types.CodeType]:
    if isinstance(code, types.CodeType):
        yield code
        for constant in code.co_consts:
            yield from _nested(constant)


def _in_memory(name: str) -> Iterator[types.CodeType]:
    """The code of the module's own functions, and of its classes' methods."""
    values = list(vars(sys.modules[name]).values())
    classes = [each for each in values if issubclass(type(each), type) and each.__module__ == name]
    for value in (*values, *(method for each in classes for method in vars(each).values())):
        function = value.__func__ if type(value) in (staticmethod, classmethod) else value
        if type(function) is types.FunctionType and function.__code__.co_filename == sys.modules[name].__file__:
            yield function.__code__
