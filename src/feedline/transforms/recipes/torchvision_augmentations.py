"""torchvision's random augmentations. Most become our own op of the same name."""

import dataclasses
from typing import Any

from feedline.transforms.affine import RandomAffine
from feedline.transforms.auto_augment import RandAugment, TrivialAugmentWide
from feedline.transforms.blur import GaussianBlur
from feedline.transforms.erasing import RandomErasing
from feedline.transforms.fills import Fill
from feedline.transforms.grayscale import RandomGrayscale
from feedline.transforms.jitter import ColorJitter
from feedline.transforms.random_crop import RandomCrop
from feedline.transforms.recipes.edits import Affine, Jitter, RandAugmentV1, Solarize, TrivialAugmentWideV1
from feedline.transforms.recipes.erasing import Erasing
from feedline.transforms.recipes.matching import (
    V1,
    V2,
    Stages,
    colour,
    filter_name,
    is_v2,
    number,
    numbers,
    padding_mode,
    require,
    require_logarithm,
    sides,
    span,
    whole,
    with_steps,
)
from feedline.transforms.recipes.recipe import Recipe
from feedline.transforms.recipes.steps import Branch, Step

_V1_AUTO = "torchvision.transforms.autoaugment."


def _on_levels(recipe: Recipe, step: Step) -> Recipe:
    """Adds a step that rounds to whole levels, which the stage does not do with floats."""
    require(recipe.dtype != "float32")
    return with_steps(recipe, step)


def _fill(stage: Any) -> Fill:
    """A v2 stage uses a dict by type that its constructor made of `fill`."""
    require(not is_v2(stage) or stage._fill.keys() == {"others"})
    return colour(stage._fill["others"] if is_v2(stage) else stage.fill)


def _warping(recipe: Recipe, stage: Any) -> tuple[str, Fill]:
    """Returns the interpolation and the fill. On a tensor, "bilinear" blends the two at the edges, unlike Pillow's."""
    interpolation = filter_name(stage.interpolation, is_v2(stage))
    require(recipe.dtype is None or interpolation == "nearest")
    return interpolation, _fill(stage)


def _rand_augment(recipe: Recipe, stage: Any) -> Recipe:
    counts = whole(stage.num_ops, least=1), whole(stage.magnitude), whole(stage.num_magnitude_bins)
    kind = RandAugment if is_v2(stage) else RandAugmentV1
    return _on_levels(recipe, kind(*counts, *_warping(recipe, stage)))


def _trivial_augment(recipe: Recipe, stage: Any) -> Recipe:
    kind = TrivialAugmentWide if is_v2(stage) else TrivialAugmentWideV1
    return _on_levels(recipe, kind(whole(stage.num_magnitude_bins), *_warping(recipe, stage)))


def _affine(recipe: Recipe, stage: Any) -> Recipe:
    require(stage.center is None)
    reach: Any = None if stage.translate is None else numbers(stage.translate, 2)
    shear: Any = None if stage.shear is None else numbers(stage.shear, 2, 4)
    op = RandomAffine(span(stage.degrees), reach, None if stage.scale is None else span(stage.scale), shear)
    return _on_levels(recipe, Affine(op, *_warping(recipe, stage)))


def _color_jitter(recipe: Recipe, stage: Any) -> Recipe:
    ranges = stage.brightness, stage.contrast, stage.saturation, stage.hue
    op = ColorJitter(*(0 if each is None else span(each) for each in ranges))
    return _on_levels(recipe, op if recipe.dtype else Jitter(op))


def _grayscale(recipe: Recipe, stage: Any) -> Recipe:
    return _on_levels(recipe, RandomGrayscale(number(stage.p, 0, 1)))


def _solarize(recipe: Recipe, stage: Any) -> Recipe:
    return _on_levels(recipe, Branch(number(stage.p, 0, 1), (Solarize(number(stage.threshold, 0, 255)),)))


def _blur(recipe: Recipe, stage: Any) -> Recipe:
    width, height = sides(stage.kernel_size, 2)
    return _on_levels(recipe, GaussianBlur((width, height), span(stage.sigma)))


def _random_crop(recipe: Recipe, stage: Any) -> Recipe:
    (height, width), mode = sides(stage.size, 2), padding_mode(stage)
    padding = None if stage.padding is None else sides(stage.padding, 1, 2, 4, least=0)
    if padding and is_v2(stage):
        left, right, top, bottom = sides(padding, 4, least=0)
        padding = left, top, right, bottom
    # v1 pads once for each reason, and so would mirror its own padding.
    require(is_v2(stage) or not (padding and stage.pad_if_needed) or mode in ("constant", "edge"))
    op = RandomCrop((height, width), padding, bool(stage.pad_if_needed), _fill(stage), mode)
    if op.pads and mode == "constant" and recipe.dtype == "float32":
        require(recipe.mean_and_std is None and op.fill == 0)  # Only black is the same number as a level and a float.
    return with_steps(recipe, op)


def _erasing(recipe: Recipe, stage: Any) -> Recipe:
    is_noise = stage.value is None if is_v2(stage) else type(stage.value) is str
    require(is_noise or type(stage.value) in (int, float, list, tuple))
    value = "random" if is_noise else numbers(stage.value, 1, 3)
    erasing = Erasing(RandomErasing(number(stage.p), span(stage.scale), span(stage.ratio), value))
    require_logarithm(stage)
    if recipe.dtype == "float32":
        return dataclasses.replace(recipe, erasings=(*recipe.erasings, erasing))
    require(recipe.dtype or is_v2(stage))  # v1's raises for a PIL image.
    require(is_noise or all(0 <= level <= 255 for level in numbers(value, 1, 3)))
    return with_steps(recipe, erasing)


_CROP, _AFFINE = (
    "size padding pad_if_needed fill padding_mode",
    "degrees translate scale shear interpolation fill center",
)
_TRIVIAL = "num_magnitude_bins interpolation fill"
STAGES: Stages = {
    f"{_V1_AUTO}RandAugment": (_rand_augment, f"num_ops magnitude {_TRIVIAL}"),
    f"{_V1_AUTO}TrivialAugmentWide": (_trivial_augment, _TRIVIAL),
    f"{V1}RandomAffine": (_affine, _AFFINE),
    f"{V1}ColorJitter": (_color_jitter, "brightness contrast saturation hue"),
    f"{V1}RandomGrayscale": (_grayscale, "p"),
    f"{V1}RandomSolarize": (_solarize, "threshold p"),
    f"{V1}GaussianBlur": (_blur, "kernel_size sigma"),
    f"{V1}RandomCrop": (_random_crop, _CROP),
    f"{V1}RandomErasing": (_erasing, "p scale ratio value inplace"),
    f"{V2}_auto_augment.RandAugment": (_rand_augment, f"num_ops magnitude {_TRIVIAL} _fill"),
    f"{V2}_auto_augment.TrivialAugmentWide": (_trivial_augment, f"{_TRIVIAL} _fill"),
    f"{V2}_geometry.RandomAffine": (_affine, f"{_AFFINE} _fill"),
    f"{V2}_color.ColorJitter": (_color_jitter, "brightness contrast saturation hue"),
    f"{V2}_color.RandomGrayscale": (_grayscale, "p"),
    f"{V2}_color.RandomSolarize": (_solarize, "threshold p"),
    f"{V2}_misc.GaussianBlur": (_blur, "kernel_size sigma"),
    f"{V2}_geometry.RandomCrop": (_random_crop, f"{_CROP} _fill"),
    f"{V2}_augment.RandomErasing": (_erasing, "p scale ratio value inplace _log_ratio"),
}
