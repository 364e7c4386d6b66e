"""Which module defines each op. A spec's JSON names its ops, and the process that reads it imports only those."""

import importlib
from typing import Any

_modules: dict[str, str] = {}
public_names: list[str] = []


def register(name: str, module: str, is_public: bool = True) -> None:
    """`feedline/__init__.py` calls this for each op, so every process knows them all. The name is stored in specs."""
    _modules[name] = module
    public_names.extend([name] * is_public)


def class_named(name: str) -> Any:
    """Returns the op's class, or None if no op has this name."""
    return getattr(importlib.import_module(_modules[name]), name) if name in _modules else None
