"""Which leading stages of a torchvision transform our kernels can run with the same result.

A stage is matched by its exact class, so nothing is imported here: whoever built it has imported torch and Pillow. At
any doubt a stage runs as written, and then torchvision itself raises for a bad argument.
"""

import dataclasses
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.core.checks import MAX_SIDE
from feedline.core.errors import OptionError
from feedline.core.spec import ANTIALIASED
from feedline.transforms.crops import RandomResizedCrop
from feedline.transforms.recipes.geometry import CenterCrop, FirstAxis, Flip, Resize, Step
from feedline.transforms.recipes.recipe import Recipe

_V1, _V2 = "torchvision.transforms.transforms.", "torchvision.transforms.v2."
_PILLOW_FILTERS = {2: "bilinear", 3: "bicubic"}


class _Unmatched(Exception):
    """The stage must run as written."""


def recognized(transform: Any, native: bool = True) -> Recipe:
    """Splits a transform, which may be None, one stage or nested `Compose`s. A `Recipe` is returned as it is."""
    # From a source checkout, cloudpickle sends a worker a copy of the class, which `isinstance` would not know.
    if _class_name(transform) == _class_name(Recipe()):
        return transform  # type: ignore[no-any-return]
    recipe, stages = Recipe(), [] if transform is None else list(_flattened(transform))
    while native and stages:
        try:
            recipe = _extended(recipe, stages[0])
        except _Unmatched:
            break
        del stages[0]
    return dataclasses.replace(recipe, rest=tuple(stages))


def _class_name(thing: object) -> str:
    return f"{type(thing).__module__}.{type(thing).__qualname__}"


def _is_v2(stage: object) -> bool:
    return _class_name(stage).startswith(_V2)


def _require(condition: object) -> None:
    if not condition:
        raise _Unmatched


def _is_plain(stage: object, attributes: str) -> bool:
    """Whether a stage has no forward hooks, and just these attributes besides those of every module."""
    modules, own = sys.modules["torch.nn.modules.module"], vars(stage)
    if not isinstance(stage, modules.Module):
        return own.keys() == set(attributes.split())
    hooks = [own.get(name) or vars(modules)[f"_global{name}"] for name in ("_forward_hooks", "_forward_pre_hooks")]
    return not any(hooks) and own.keys() - vars(modules.Module()).keys() == set(attributes.split())


def _flattened(stage: Any) -> Iterator[Any]:
    is_compose = _class_name(stage) in (f"{_V1}Compose", f"{_V2}_container.Compose")
    if is_compose and _is_plain(stage, "transforms") and type(stage.transforms) in (list, tuple):
        for each in stage.transforms:
            yield from _flattened(each)
    else:
        yield stage


def _extended(recipe: Recipe, stage: Any) -> Recipe:
    _require(_class_name(stage) in _STAGES)
    extend, attributes = _STAGES[_class_name(stage)]
    _require(_is_plain(stage, attributes))
    _require(_is_v2(stage) or not recipe.is_tv_image)  # Whether a v1 stage keeps that subclass depends on the image.
    longer = extend(recipe, stage)
    named = type(stage).__name__, len(longer.steps) - len(recipe.steps)
    return dataclasses.replace(longer, stages=(*recipe.stages, named))


def _sides(value: Any, *lengths: int) -> tuple[int, ...]:
    sides = tuple(value) if type(value) in (list, tuple) else (value,)
    _require(len(sides) in lengths and all(type(side) is int and 0 < side <= MAX_SIDE for side in sides))
    return sides


def _numbers(value: Any, *lengths: int) -> tuple[float, ...]:
    """Reads a number, or a flat list, array or tensor of them."""
    value = _unwrapped(value)
    numbers = [*map(_unwrapped, value)] if type(value) in (list, tuple) else [value]
    _require(len(numbers) in lengths and all(type(each) in (int, float) and abs(each) < 1e30 for each in numbers))
    return tuple(map(float, numbers))


def _unwrapped(value: Any) -> Any:
    is_tensor = _class_name(value) == "torch.Tensor" and value.is_cpu and not value.requires_grad
    return value.tolist() if is_tensor or type(value) is np.ndarray or isinstance(value, np.number) else value


def _with_steps(recipe: Recipe, *steps: Step) -> Recipe:
    return dataclasses.replace(recipe, steps=(*recipe.steps, *steps))


def _resizing(recipe: Recipe, stage: Any, size: tuple[int, ...], max_size: int | None) -> Resize:
    mode = stage.interpolation
    if isinstance(mode, int):
        mode = _PILLOW_FILTERS.get(mode)
    elif _class_name(mode) == "torchvision.transforms.functional.InterpolationMode":
        mode = mode.value
    else:
        _require(_is_v2(stage))
    _require(type(mode) is str and mode in ANTIALIASED and type(stage.antialias) in (bool, type(None)))
    if recipe.dtype is None:  # Pillow always antialiases.
        return Resize(size, max_size, ANTIALIASED[mode], _pillows_first_axis())
    # Of torch's filters, only v2's bilinear one for uint8 is within 1 level of Pillow's. Two such errors could add up.
    _require(_is_v2(stage) and recipe.dtype == "uint8" and mode == "bilinear" and stage.antialias)
    _require(sys.modules["torch"].backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"))
    _require(not any(isinstance(step, Resize) for step in recipe.steps))
    return Resize(size, max_size, ANTIALIASED[mode], FirstAxis.WIDTH)


def _pillows_first_axis() -> FirstAxis:
    version = tuple(map(int, sys.modules["PIL"].__version__.split(".")[:2]))
    if version >= (13, 0):
        return FirstAxis.CHEAPER
    return FirstAxis.WIDTH_UNLESS_TALL if version >= (12, 2) else FirstAxis.WIDTH


def _resize(recipe: Recipe, stage: Any) -> Recipe:
    max_size = stage.max_size
    size = () if stage.size is None and max_size and _is_v2(stage) else _sides(stage.size, 1, 2)
    if max_size is not None:
        _require(type(max_size) is int and len(size) < 2 and max(size, default=0) < max_size <= MAX_SIDE)
    return _with_steps(recipe, _resizing(recipe, stage, size, max_size))


def _center_crop(recipe: Recipe, stage: Any) -> Recipe:
    _require(recipe.mean_and_std is None)  # After normalizing, padding is not black.
    return _with_steps(recipe, CenterCrop(*_sides(stage.size, 2)))


def _random_resized_crop(recipe: Recipe, stage: Any) -> Recipe:
    scale, ratio = _numbers(stage.scale, 2), _numbers(stage.ratio, 2)
    try:
        crop = RandomResizedCrop((scale[0], scale[1]), (ratio[0], ratio[1]))
    except OptionError:
        raise _Unmatched from None
    if _is_v2(stage):  # It draws from a copy of `ratio` that its constructor made.
        _require(np.allclose(_numbers(stage._log_ratio, 2), [*map(math.log, ratio)], atol=1e-6))
    return _with_steps(recipe, crop, _resizing(recipe, stage, _sides(stage.size, 2), None))


def _flip(recipe: Recipe, stage: Any) -> Recipe:
    _require(isinstance(stage.p, int | float) and 0 <= stage.p <= 1)
    return _with_steps(recipe, Flip(float(stage.p)))


def _to_tensor(recipe: Recipe, stage: Any) -> Recipe:
    torch = sys.modules["torch"]
    _require(recipe.dtype is None and torch.get_default_dtype() is torch.float32)
    return dataclasses.replace(recipe, dtype="float32")


def _pil_to_tensor(recipe: Recipe, stage: Any) -> Recipe:
    _require(recipe.dtype is None)
    return dataclasses.replace(recipe, dtype="uint8")


def _to_image(recipe: Recipe, stage: Any) -> Recipe:
    return dataclasses.replace(recipe, dtype=recipe.dtype or "uint8", is_tv_image=True)


def _to_pure_tensor(recipe: Recipe, stage: Any) -> Recipe:
    return dataclasses.replace(recipe, is_tv_image=False)


def _to_dtype(recipe: Recipe, stage: Any) -> Recipe:
    torch = sys.modules["torch"]
    _require(recipe.dtype is not None)
    if stage.dtype is getattr(torch, str(recipe.dtype)):
        return recipe
    _require(stage.dtype is torch.float32 and vars(stage).get("scale", True) is True)
    return dataclasses.replace(recipe, dtype="float32")


def _normalize(recipe: Recipe, stage: Any) -> Recipe:
    _require(recipe.dtype == "float32" and recipe.mean_and_std is None)
    mean, std = _numbers(stage.mean, 1, 3), _numbers(stage.std, 1, 3)
    _require(min(map(abs, std)) > 1e-30)
    return dataclasses.replace(recipe, mean_and_std=(mean, std))


_STAGES: dict[str, tuple[Callable[[Recipe, Any], Recipe], str]] = {
    f"{_V1}Resize": (_resize, "size max_size interpolation antialias"),
    f"{_V1}CenterCrop": (_center_crop, "size"),
    f"{_V1}RandomResizedCrop": (_random_resized_crop, "size scale ratio interpolation antialias"),
    f"{_V1}RandomHorizontalFlip": (_flip, "p"),
    f"{_V1}ToTensor": (_to_tensor, ""),
    f"{_V1}PILToTensor": (_pil_to_tensor, ""),
    f"{_V1}ConvertImageDtype": (_to_dtype, "dtype"),
    f"{_V1}Normalize": (_normalize, "mean std inplace"),
    f"{_V2}_geometry.Resize": (_resize, "size max_size interpolation antialias"),
    f"{_V2}_geometry.CenterCrop": (_center_crop, "size"),
    f"{_V2}_geometry.RandomResizedCrop": (_random_resized_crop, "size scale ratio interpolation antialias _log_ratio"),
    f"{_V2}_geometry.RandomHorizontalFlip": (_flip, "p"),
    f"{_V2}_deprecated.ToTensor": (_to_tensor, ""),
    f"{_V2}_type_conversion.PILToTensor": (_pil_to_tensor, ""),
    f"{_V2}_type_conversion.ToImage": (_to_image, ""),
    f"{_V2}_type_conversion.ToPureTensor": (_to_pure_tensor, ""),
    f"{_V2}_misc.ToDtype": (_to_dtype, "dtype scale"),
    f"{_V2}_misc.ConvertImageDtype": (_to_dtype, "dtype"),
    f"{_V2}_misc.Normalize": (_normalize, "mean std inplace"),
}
"""For each class, what it adds to a recipe, and the attributes that its instances are known to have."""
