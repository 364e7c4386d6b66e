"""Messages as bytes: one msgpack array of the protocol version, the message's name and its fields.

Whatever arrives is checked against the message's annotations before anything acts on it.
"""

import dataclasses
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import msgpack

VERSION = 2
MAX_REQUEST_BYTES = 1 << 20
"""The largest message that a loader or a worker's pixel socket takes; a longer one ends the connection."""

_Class = TypeVar("_Class", bound=type)
_kinds: dict[str, tuple[Callable[..., Any], Callable[[list[Any]], bool]]] = {}
_parts: dict[type, Callable[[Any], tuple[Any, ...]]] = {}


class Malformed(Exception):
    """The bytes are no message of this protocol."""


class WrongVersion(Malformed):
    pass


def _test_for(hint: Any, value: str) -> str:
    """An expression that is true if `value` fits. One expression for a message is five times faster than calls."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if hint in (int, float):
        return f"(type({value}) is {hint.__name__} and {hint(0)} <= {value} < {hint(2**63)})"
    if origin is types.UnionType:
        return f"({' or '.join(_test_for(part, value) for part in parts)})"
    if origin is list:
        item = "_" * len(value)  # Longer than any name further out.
        misfits = f"[0 for {item} in {value} if not {_test_for(parts[0], item)}]"
        return f"(type({value}) is list and not ({value} and {misfits}))"
    if origin is tuple:
        tests = [_test_for(part, f"{value}[{at}]") for at, part in enumerate(parts)]
        return f"({' and '.join([f'type({value}) is list', f'len({value}) == {len(parts)}', *tests])})"
    return f"({value} is None)" if hint is types.NoneType else f"(type({value}) is {hint.__name__})"


@dataclass_transform()
def message(cls: _Class) -> _Class:
    """Declares a message. A number is from 0 to 2**63 - 1, and a tuple arrives as a list."""
    made: Any = dataclasses.dataclass(slots=True)(cls)
    fields = dataclasses.fields(made)
    hint = types.GenericAlias(tuple, tuple(field.type for field in fields))
    _kinds[cls.__name__] = made, eval(f"lambda fields: {_test_for(hint, 'fields')}")
    values = "".join(f"sent.{field.name}, " for field in fields)
    _parts[made] = eval(f"lambda sent: ({VERSION}, {cls.__name__!r}, {values})")
    return typing.cast(_Class, made)


def encode(sent: object) -> bytes:
    return encoder()(sent)


def encoder() -> Callable[[object], bytes]:
    """An `encode` that keeps its buffer, for one thread that sends much."""
    pack = msgpack.Packer(unicode_errors="surrogatepass").pack  # File and class names need not be valid Unicode.
    return lambda sent: pack(_parts[type(sent)](sent))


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
    make, fits = _kinds[name]
    if not fits(fields):
        raise Malformed(f"the fields do not fit {name}")
    return make(*fields)
