"""Checks for single values. Each returns the value in its standard form, or raises `Invalid` with the rule."""

import contextlib
import dataclasses
import math
import numbers
import re
import reprlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from feedline.core.errors import OptionError

_Value = TypeVar("_Value")
LARGEST = 2**63 - 1
MAX_SIDE = 65_535


class Invalid(Exception):
    """A value failed a check. The message is the broken rule, worded to follow "… must be"."""


class Fixed(dict[Any, Any]):
    """A hashable dict for use inside an option. It is never modified."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def checked(name: str, value: Any, check: Callable[[Any], _Value]) -> _Value:
    try:
        return check(value)
    except Invalid as rule:
        raise OptionError(f"{name} must be {rule}; got {reprlib.repr(value)}.") from None


def option(check: Callable[[Any], Any], default: Any = dataclasses.MISSING, meaning: str = "", **more: Any) -> Any:
    """Declares a dataclass field whose value `standardize` passes through `check`."""
    return dataclasses.field(default=default, metadata={"check": check, "meaning": meaning}, **more)


def standardize(options: Any, prefix: str = "") -> None:
    for each in dataclasses.fields(options):
        if "check" not in each.metadata:
            raise TypeError(f"Declare {prefix}{each.name} with checks.option, which says what values it takes.")
        value = checked(prefix + each.name, getattr(options, each.name), each.metadata["check"])
        object.__setattr__(options, each.name, value)


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_number(value: Any) -> bool:
    """Whether it is a real number that is finite, even as float32. Booleans do not count."""
    return bool(abs(value) < 1e30 if issubclass(type(value), numbers.Real) and type(value) is not bool else False)


def _items(value: Any) -> list[Any]:
    """Returns the members of a list, tuple or array, or an empty list for any other value."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return list(value) if isinstance(value, list | tuple) else []


def whole(low: int, high: int = LARGEST) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if _is_whole(value) and low <= value <= high:
            return int(value)
        if high == LARGEST and not (_is_whole(value) and value > high):
            raise Invalid(f"a whole number, {low} or more")
        raise Invalid(f"a whole number from {low} to {high:,}")

    return check


def flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise Invalid("True or False")
    return bool(value)


def name(value: Any) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= 1000):
        raise Invalid("the name of a column")
    return str(value)


def names(value: Any) -> tuple[str, ...]:
    listed = [value] if isinstance(value, str) else value
    if not (isinstance(listed, list | tuple) and all(isinstance(each, str) for each in listed)):
        raise Invalid("a list of columns' names")
    return tuple(listed)


def weighting(value: Any) -> str | tuple[float, ...]:
    if isinstance(value, list | tuple):
        with contextlib.suppress(Invalid):
            if any(shares := tuple(map(number(0, 1e18), value))):
                return shares
    if not (isinstance(value, str) and value):
        raise Invalid(
            '"balanced", the name of a column (to add one: table["weight"] = values), or a list with a share for each '
            "robot dataset"
        )
    return name(value)


def one_of(*choices: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        if not (isinstance(value, str) and value in choices):
            raise Invalid("one of " + ", ".join(f'"{choice}"' for choice in choices))
        return value

    return check


def optional(check: Callable[[Any], _Value]) -> Callable[[Any], _Value | None]:
    return lambda value: None if value is None else check(value)


def seconds(value: Any) -> float:
    if not (_is_number(value) and value > 0):
        raise Invalid("a finite number of seconds above 0")
    return float(value)


def number(low: float, high: float, hint: str = "") -> Callable[[Any], float]:
    def check(value: Any) -> float:
        if not (_is_number(value) and low <= value <= high):
            raise Invalid(f"a number from {low:g} to {high:g}{hint}")
        return float(value)

    return check


def span(low: float, high: float, around: float | None = None, hint: str = "") -> Callable[[Any], tuple[float, float]]:
    """Returns a check for a (low, high) pair. With `around`, a single number x means `around` ± x."""

    def check(value: Any) -> tuple[float, float]:
        ends = _items(value)
        if around is not None and _is_number(value):
            ends = [max(low, around - value), around + value]
        if len(ends) != 2 or not all(map(_is_number, ends)) or not low <= ends[0] <= ends[1] <= high:
            single = "" if around is None else f"a number from 0 to {high - around:g}, or "
            raise Invalid(f"{single}(low, high) in order, from {low:g} to {high:g}{hint}")
        return float(ends[0]), float(ends[1])

    return check


def fractions(value: Any) -> tuple[float, float]:
    parts = _items(value)
    if len(parts) != 2 or not all(_is_number(part) and 0 <= part <= 1 for part in parts):
        raise Invalid("(x, y), two fractions from 0 to 1")
    return float(parts[0]), float(parts[1])


def function_or_name(value: Any) -> Any:
    if not (callable(value) or (isinstance(value, str) and 0 < len(value) <= 200)):
        raise Invalid(
            'a function of (sample, rng) or (batch, rng), or for connect() a name from "feedline serve --transform"'
        )
    return value


def size(value: Any) -> tuple[int, int]:
    sides = [value] * 2 if _is_whole(value) else _items(value)
    if len(sides) != 2 or not all(_is_whole(side) and 1 <= side <= MAX_SIDE for side in sides):
        raise Invalid(f"(height, width), two whole numbers from 1 to {MAX_SIDE:,} such as (224, 224), or one for both")
    return int(sides[0]), int(sides[1])


def window(value: Any) -> tuple[int, int, int, int]:
    parts = _items(value)
    if len(parts) != 4 or not all(_is_whole(part) and 0 <= part < 2**31 for part in parts) or 0 in parts[2:]:
        raise Invalid("(x, y, width, height) in whole pixels, with x and y from 0 and the others from 1")
    x, y, width, height = map(int, parts)
    return x, y, width, height


def float_type(value: Any) -> str:
    """Also accepts NumPy's and torch's type objects."""
    name = str(getattr(value, "__name__", value)).removeprefix("torch.")
    if name not in ("float32", "float16", "bfloat16"):
        raise Invalid('"float32", "float16" or "bfloat16" (for uint8, pass normalize=None)')
    return name


def device(value: Any) -> str:
    """Also accepts a `torch.device`, and a GPU's number. Whether the device exists is checked where it is used."""
    is_torchs = (type(value).__module__, type(value).__name__) == ("torch", "device")
    name = f"cuda:{value}" if _is_whole(value) else str(value) if is_torchs else value
    if not (isinstance(name, str) and re.fullmatch(r"[a-z]{1,20}(:(0|[1-9][0-9]{0,5}))?", name)):
        raise Invalid('a device of PyTorch, such as "cuda", "cuda:1" or "cpu"')
    return name


def error_limit(value: Any) -> int | float:
    if _is_whole(value) and 0 <= value <= LARGEST:
        return int(value)
    if _is_number(value) and 0 <= value <= 1:
        return float(value)
    raise Invalid("a count of samples such as 100, or a fraction of the dataset such as 0.05")


def normalization(value: Any) -> str | tuple[tuple[float, ...], tuple[float, ...]] | None:
    if value is None:
        return None
    if isinstance(value, str) and value in ("rl", "tf", "imagenet", "image_net", "max"):
        return value.replace("_", "")
    pair = [_items(part) or [part] for part in _items(value)]
    if len(pair) != 2 or not all(len(part) in (1, 3) and all(map(_is_number, part)) for part in pair):
        raise Invalid('"rl", "tf", "imagenet", "max", None, or (mean, std) with one or three numbers in each')
    mean, std = (tuple(map(float, part)) for part in pair)
    if min(std) < 1e-30:
        raise Invalid("(mean, std) with every std above 0")
    if max(map(math.fabs, mean)) > 10:
        raise Invalid("(mean, std) for pixels from 0 to 1, as in torchvision: divide both by 255")
    return mean, std
