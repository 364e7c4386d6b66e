"""torchvision's resizing, cropping, flips and conversions."""

import dataclasses
import sys
from typing import Any

from feedline.core.checks import MAX_SIDE
from feedline.core.spec import ANTIALIASED
from feedline.transforms.crops import RandomResizedCrop
from feedline.transforms.recipes.geometry import CenterCrop, FirstAxis, Flip, Resize
from feedline.transforms.recipes.matching import (
    V1,
    V2,
    Stages,
    filter_name,
    is_v2,
    number,
    numbers,
    pillows_first_axis,
    require,
    require_logarithm,
    sides,
    span,
    with_steps,
)
from feedline.transforms.recipes.recipe import Recipe


def _resizing(recipe: Recipe, stage: Any, size: tuple[int, ...], max_size: int | None) -> Resize:
    mode = filter_name(stage.interpolation, is_v2(stage))
    require(mode in ANTIALIASED and type(stage.antialias) in (bool, type(None)))
    if recipe.dtype is None:  # Pillow always antialiases.
        return Resize(size, max_size, ANTIALIASED[mode], pillows_first_axis())
    # Of torch's filters, only v2's bilinear one for uint8 is within 1 level of Pillow's. Two such errors could add up.
    require(is_v2(stage) and recipe.dtype == "uint8" and mode == "bilinear" and stage.antialias)
    require(sys.modules["torch"].backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"))
    require(not any(isinstance(step, Resize) for step in recipe.steps))
    return Resize(size, max_size, ANTIALIASED[mode], FirstAxis.WIDTH)


def _resize(recipe: Recipe, stage: Any) -> Recipe:
    max_size = stage.max_size
    size = () if stage.size is None and max_size and is_v2(stage) else sides(stage.size, 1, 2)
    if max_size is not None:
        require(type(max_size) is int and len(size) < 2 and max(size, default=0) < max_size <= MAX_SIDE)
    return with_steps(recipe, _resizing(recipe, stage, size, max_size))


def _center_crop(recipe: Recipe, stage: Any) -> Recipe:
    require(recipe.mean_and_std is None)  # After normalizing, padding is not black.
    return with_steps(recipe, CenterCrop(*sides(stage.size, 2)))


def _random_resized_crop(recipe: Recipe, stage: Any) -> Recipe:
    crop = RandomResizedCrop(span(stage.scale), span(stage.ratio))
    require_logarithm(stage)
    return with_steps(recipe, crop, _resizing(recipe, stage, sides(stage.size, 2), None))


def _flip(recipe: Recipe, stage: Any) -> Recipe:
    return with_steps(recipe, Flip(number(stage.p, 0, 1), is_vertical="Vertical" in type(stage).__name__))


def to_tensor(recipe: Recipe, stage: Any) -> Recipe:
    torch = sys.modules["torch"]
    require(recipe.dtype is None and torch.get_default_dtype() is torch.float32)
    return dataclasses.replace(recipe, dtype="float32")


def pil_to_tensor(recipe: Recipe, stage: Any) -> Recipe:
    require(recipe.dtype is None)
    return dataclasses.replace(recipe, dtype="uint8")


def _to_image(recipe: Recipe, stage: Any) -> Recipe:
    return dataclasses.replace(recipe, dtype=recipe.dtype or "uint8", is_tv_image=True)


def _to_pure_tensor(recipe: Recipe, stage: Any) -> Recipe:
    return dataclasses.replace(recipe, is_tv_image=False)


def _to_dtype(recipe: Recipe, stage: Any) -> Recipe:
    torch = sys.modules["torch"]
    require(recipe.dtype is not None)
    if stage.dtype is getattr(torch, str(recipe.dtype)):
        return recipe
    require(stage.dtype is torch.float32 and vars(stage).get("scale", True) is True)
    return dataclasses.replace(recipe, dtype="float32")


def _normalize(recipe: Recipe, stage: Any) -> Recipe:
    require(recipe.dtype == "float32" and recipe.mean_and_std is None)
    mean, std = numbers(stage.mean, 1, 3), numbers(stage.std, 1, 3)
    require(min(map(abs, std)) > 1e-30)
    erasings = tuple(dataclasses.replace(each, mean_and_std=(mean, std)) for each in recipe.erasings)
    return dataclasses.replace(recipe, mean_and_std=(mean, std), erasings=erasings)


STAGES: Stages = {
    f"{V1}Resize": (_resize, "size max_size interpolation antialias"),
    f"{V1}CenterCrop": (_center_crop, "size"),
    f"{V1}RandomResizedCrop": (_random_resized_crop, "size scale ratio interpolation antialias"),
    f"{V1}RandomHorizontalFlip": (_flip, "p"),
    f"{V1}RandomVerticalFlip": (_flip, "p"),
    f"{V1}ToTensor": (to_tensor, ""),
    f"{V1}PILToTensor": (pil_to_tensor, ""),
    f"{V1}ConvertImageDtype": (_to_dtype, "dtype"),
    f"{V1}Normalize": (_normalize, "mean std inplace"),
    f"{V2}_geometry.Resize": (_resize, "size max_size interpolation antialias"),
    f"{V2}_geometry.CenterCrop": (_center_crop, "size"),
    f"{V2}_geometry.RandomResizedCrop": (_random_resized_crop, "size scale ratio interpolation antialias _log_ratio"),
    f"{V2}_geometry.RandomHorizontalFlip": (_flip, "p"),
    f"{V2}_geometry.RandomVerticalFlip": (_flip, "p"),
    f"{V2}_deprecated.ToTensor": (to_tensor, ""),
    f"{V2}_type_conversion.PILToTensor": (pil_to_tensor, ""),
    f"{V2}_type_conversion.ToImage": (_to_image, ""),
    f"{V2}_type_conversion.ToPureTensor": (_to_pure_tensor, ""),
    f"{V2}_misc.ToDtype": (_to_dtype, "dtype scale"),
    f"{V2}_misc.ConvertImageDtype": (_to_dtype, "dtype"),
    f"{V2}_misc.Normalize": (_normalize, "mean std inplace"),
}
