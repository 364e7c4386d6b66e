"""Finding the tensors in a batch of any structure."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence
from typing import Any

from feedline.protocol.batch_layout import like

_PLAIN = frozenset({str, bytes, bytearray, int, float, bool, type(None)})


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """Returns `value` with `function` applied to its leaves, in containers of the same types.

    Whatever has a `to` method is a leaf, unless it is a mapping. A `PackedSequence`, for one, is a tuple of tensors
    that do not all belong on the device.
    """
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        return _like_mapping(value, {key: mapped(each, function) for key, each in value.items()})
    if is_movable(value):
        return function(value)
    if type(value) is list or isinstance(value, tuple):
        return like(value, [mapped(each, function) for each in value])
    if isinstance(value, MutableSequence):
        clone: Any = copy.copy(value)
        for at, each in enumerate(value):
            clone[at] = mapped(each, function)
        return clone
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        clone = copy.copy(value)
        for name in (field.name for field in dataclasses.fields(value) if hasattr(value, field.name)):
            object.__setattr__(clone, name, mapped(getattr(value, name), function))
        return clone
    return function(value)


def is_movable(value: object) -> bool:
    return callable(getattr(type(value), "to", None))


def _like_mapping(model: Any, items: dict[Any, Any]) -> Any:
    if type(model) is dict:
        return items
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(items)
        clone = copy.copy(model)  # It may have attributes besides its items.
        for key, each in items.items():
            clone[key] = each
        return clone
    except TypeError:
        return items
