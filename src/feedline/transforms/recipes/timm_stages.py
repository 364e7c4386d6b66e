"""timm's resizing, cropping, conversions and erasing."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from feedline.core.spec import ANTIALIASED
from feedline.transforms.crops import RandomResizedCrop
from feedline.transforms.erasing import RandomErasing
from feedline.transforms.random_crop import RandomCrop
from feedline.transforms.recipes.erasing import Erasing
from feedline.transforms.recipes.geometry import CenterCropOrPad, KeepRatio, Resize, TrimBorder
from feedline.transforms.recipes.matching import (
    Stages,
    colour,
    filter_name,
    number,
    padding_mode,
    pillows_first_axis,
    require,
    sides,
    span,
    whole,
    with_steps,
)
from feedline.transforms.recipes.recipe import Recipe
from feedline.transforms.recipes.steps import Branch, Step
from feedline.transforms.recipes.torchvision_stages import pil_to_tensor, to_tensor

_MODULE = "timm.data.transforms."


def _resizing(recipe: Recipe, stage: Any, step_of: Callable[[Resize], Step] = lambda resize: resize) -> Step:
    """With two interpolations, timm chooses one for each image."""
    modes = stage.interpolation if type(stage.interpolation) in (list, tuple) else [stage.interpolation]
    names = list(map(filter_name, modes))
    require(recipe.dtype is None and len(names) in (1, 2) and ANTIALIASED.keys() >= set(names))
    steps = [step_of(Resize(sides(stage.size, 2), None, ANTIALIASED[name], pillows_first_axis())) for name in names]
    return Branch(0.5, (steps[0],), (steps[1],)) if len(steps) == 2 else steps[0]


def _random_resized_crop(recipe: Recipe, stage: Any) -> Recipe:
    return with_steps(recipe, RandomResizedCrop(span(stage.scale), span(stage.ratio)), _resizing(recipe, stage))


def _keep_ratio(recipe: Recipe, stage: Any) -> Recipe:
    settings = (
        number(stage.longest, 0, 1),
        (number(stage.random_scale_prob, 0, 1), span(stage.random_scale_range, 1e-3, 1e3)),
        bool(stage.random_scale_area),
        (number(stage.random_aspect_prob, 0, 1), span(stage.random_aspect_range, 1e-3, 1e3)),
    )
    return with_steps(recipe, _resizing(recipe, stage, lambda resize: KeepRatio(resize, *settings)))


def _crop_or_pad(recipe: Recipe, stage: Any) -> Recipe:
    require(recipe.dtype is None)
    (height, width), fill, mode = sides(stage.size, 2), colour(stage.fill), padding_mode(stage)
    if type(stage).__name__ == "RandomCropOrPad":
        return with_steps(recipe, RandomCrop((height, width), None, True, fill, mode))
    return with_steps(recipe, CenterCropOrPad((height, width), fill, mode))


def _trim(recipe: Recipe, stage: Any) -> Recipe:
    return with_steps(recipe, TrimBorder(whole(stage.border_size)))


def _to_numpy(recipe: Recipe, stage: Any) -> Recipe:
    return dataclasses.replace(pil_to_tensor(recipe, stage), is_array=True)


def _erasing(recipe: Recipe, stage: Any) -> Recipe:
    """`num_splits` applies only to batches."""
    counts, (low, high) = sides([stage.min_count, stage.max_count], 2), span(stage.log_aspect_ratio, -7, 7)
    require(recipe.dtype == "float32" and counts[0] <= counts[1] <= 100 and str(stage.device) == "cpu")
    scale, value = span([stage.min_area, stage.max_area]), "random" if stage.per_pixel or stage.rand_color else 0
    op = RandomErasing(number(stage.probability), scale, (math.exp(low), math.exp(high)), value)
    erasing = Erasing(op, (counts[0], counts[1]), is_one_colour=not stage.per_pixel)
    return dataclasses.replace(recipe, erasings=(*recipe.erasings, erasing))


STAGES: Stages = {
    f"{_MODULE}RandomResizedCropAndInterpolation": (_random_resized_crop, "size scale ratio interpolation"),
    f"{_MODULE}ResizeKeepRatio": (
        _keep_ratio,
        "size interpolation longest random_scale_prob random_scale_range random_scale_area random_aspect_prob "
        "random_aspect_range",
    ),
    f"{_MODULE}CenterCropOrPad": (_crop_or_pad, "size fill padding_mode"),
    f"{_MODULE}RandomCropOrPad": (_crop_or_pad, "size fill padding_mode"),
    f"{_MODULE}TrimBorder": (_trim, "border_size"),
    f"{_MODULE}MaybeToTensor": (lambda recipe, stage: recipe if recipe.dtype else to_tensor(recipe, stage), ""),
    f"{_MODULE}MaybePILToTensor": (lambda recipe, stage: recipe if recipe.dtype else pil_to_tensor(recipe, stage), ""),
    f"{_MODULE}ToNumpy": (_to_numpy, ""),
    "timm.data.random_erasing.RandomErasing": (
        _erasing,
        "probability min_area max_area log_aspect_ratio min_count max_count num_splits mode rand_color per_pixel "
        "device",
    ),
}
