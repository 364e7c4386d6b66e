"""Messages as bytes: one msgpack array of the protocol version, the message's name and its fields.

Whatever arrives is checked against the message's annotations before anything acts on it.
"""

import dataclasses
import operator
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import msgpack

VERSION = 1
MAX_REQUEST_BYTES = 1 << 20
"""The largest message that a loader or a worker's pixel socket takes; a longer one ends the connection."""

_Class = TypeVar("_Class", bound=type)
_Test = Callable[[Any], bool]
_kinds: dict[str, tuple[Callable[..., Any], list[_Test]]] = {}
_getters: dict[type, list[Callable[[Any], Any]]] = {}


class Malformed(Exception):
    """The bytes are no message of this protocol."""


class WrongVersion(Malformed):
    pass


def _test_for(hint: Any) -> _Test:
    origin, parts = typing.get_origin(hint), [_test_for(part) for part in typing.get_args(hint)]
    if hint is int:
        return lambda value: type(value) is int and 0 <= value < 2**63
    if hint is float:
        return lambda value: type(value) is float and 0 <= value < 2**63
    if origin is types.UnionType:
        return lambda value: any(test(value) for test in parts)
    if origin is list:
        return lambda value: type(value) is list and all(map(parts[0], value))
    if origin is tuple:
        return lambda value: type(value) is list and len(value) == len(parts) and all(map(operator.call, parts, value))
    return lambda value: type(value) is hint


@dataclass_transform()
def message(cls: _Class) -> _Class:
    """Declares a message. A number is from 0 to 2**63 - 1, and a tuple arrives as a list."""
    made: Any = dataclasses.dataclass(slots=True)(cls)
    fields = dataclasses.fields(made)
    _kinds[cls.__name__] = made, [_test_for(field.type) for field in fields]
    _getters[made] = [operator.attrgetter(field.name) for field in fields]
    return typing.cast(_Class, made)


def encode(sent: object) -> bytes:
    parts = [VERSION, type(sent).__name__, *(get(sent) for get in _getters[type(sent)])]
    # File and class names need not be valid Unicode.
    packed: bytes = msgpack.packb(parts, unicode_errors="surrogatepass")
    return packed


def decode(data: bytes) -> Any:
    try:
        # msgpack caps every length by that of the data, so a short message cannot claim much memory.
        parts = msgpack.unpackb(data, unicode_errors="surrogatepass", max_map_len=0, max_ext_len=0)
    except (ValueError, TypeError, msgpack.UnpackException):
        raise Malformed("it is not a msgpack array") from None
    if type(parts) is not list or len(parts) < 2 or type(parts[0]) is not int or type(parts[1]) is not str:
        raise Malformed("it does not start with a version and a name")
    version, name, *fields = parts
    if version != VERSION:
        raise WrongVersion(
            f"one side speaks protocol version {version} and the other {VERSION}. Install the same Feedline on both"
        )
    if name not in _kinds:
        raise Malformed(f"there is no message {name[:40]!r}")
    make, tests = _kinds[name]
    if len(fields) != len(tests) or not all(map(operator.call, tests, fields)):
        raise Malformed(f"the fields do not fit {name}")
    return make(*fields)
