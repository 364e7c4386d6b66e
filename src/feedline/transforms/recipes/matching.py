"""Reading a stage's attributes. A value that our kernels might treat differently raises `Unmatched`."""

import dataclasses
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.checks import MAX_SIDE, Invalid
from feedline.core.ops import Span
from feedline.transforms import fills
from feedline.transforms.recipes.geometry import FirstAxis
from feedline.transforms.recipes.recipe import Recipe
from feedline.transforms.recipes.steps import Step

V1, V2 = "torchvision.transforms.transforms.", "torchvision.transforms.v2."
Stages = dict[str, tuple[Callable[[Recipe, Any], Recipe], str]]
"""For each class, what it adds to a recipe, and the attributes that its instances are known to have."""
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


class Unmatched(Exception):
    """The stage must run as written."""


def require(condition: object) -> None:
    if not condition:
        raise Unmatched


def class_name(thing: object) -> str:
    return f"{type(thing).__module__}.{type(thing).__qualname__}"


def is_v2(stage: object) -> bool:
    return class_name(stage).startswith(V2)


def is_plain(stage: object, attributes: str) -> bool:
    """Whether a stage has no forward hooks, and just these attributes besides those of every module."""
    modules, own = sys.modules["torch.nn.modules.module"], vars(stage)
    if not isinstance(stage, modules.Module):
        return own.keys() == set(attributes.split())
    hooks = [own.get(name) or vars(modules)[f"_global{name}"] for name in ("_forward_hooks", "_forward_pre_hooks")]
    return not any(hooks) and own.keys() - vars(modules.Module()).keys() == set(attributes.split())


def with_steps(recipe: Recipe, *steps: Step) -> Recipe:
    require(not recipe.erasings)  # Steps work on uint8, so they cannot follow what has been erased as floats.
    return dataclasses.replace(recipe, steps=(*recipe.steps, *steps))


def sides(value: Any, *lengths: int, least: int = 1) -> tuple[int, ...]:
    found = tuple(value) if type(value) in (list, tuple) else (value,)
    require(len(found) in lengths and all(type(side) is int and least <= side <= MAX_SIDE for side in found))
    return found


def numbers(value: Any, *lengths: int) -> tuple[float, ...]:
    """Reads a number, or a flat list, array or tensor of them."""
    value = _unwrapped(value)
    found = [*map(_unwrapped, value)] if type(value) in (list, tuple) else [value]
    require(len(found) in lengths and all(type(each) in (int, float) and abs(each) < 1e30 for each in found))
    return tuple(map(float, found))


def _unwrapped(value: Any) -> Any:
    is_tensor = class_name(value) == "torch.Tensor" and value.is_cpu and not value.requires_grad
    return value.tolist() if is_tensor or type(value) is np.ndarray or isinstance(value, np.number) else value


def number(value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    require(isinstance(value, int | float) and low <= value <= high)
    return float(value)


def whole(value: Any, least: int = 0) -> int:
    require(type(value) is int and least <= value <= MAX_SIDE)
    return int(value)


def span(value: Any, low: float = -math.inf, high: float = math.inf) -> Span:
    first, last = numbers(value, 2)
    require(low <= first <= last <= high)
    return first, last


def colour(fill: Any) -> fills.Fill:
    try:
        return fills.check(fill)
    except Invalid:
        raise Unmatched from None


def filter_name(mode: Any, takes_names: bool = False) -> str:
    """Reads one of Pillow's or torchvision's constants for an interpolation."""
    if isinstance(mode, int):
        mode = _PILLOW_FILTERS.get(mode)
    elif class_name(mode) == "torchvision.transforms.functional.InterpolationMode":
        mode = mode.value
    else:
        require(takes_names)
    require(type(mode) is str and mode in _PILLOW_FILTERS.values())
    return str(mode)


def padding_mode(stage: Any) -> str:
    require(stage.padding_mode in ("constant", "edge", "reflect", "symmetric"))
    return str(stage.padding_mode)


def require_logarithm(stage: Any) -> None:
    """A v2 stage draws from a copy of `ratio` that its constructor made."""
    if is_v2(stage):
        require(np.allclose(numbers(stage._log_ratio, 2), [*map(math.log, numbers(stage.ratio, 2))], atol=1e-6))


def pillows_first_axis() -> FirstAxis:
    version = tuple(map(int, sys.modules["PIL"].__version__.split(".")[:2]))
    if version >= (13, 0):
        return FirstAxis.CHEAPER
    return FirstAxis.WIDTH_UNLESS_TALL if version >= (12, 2) else FirstAxis.WIDTH
