"""Which leading stages of a torchvision or timm transform our kernels can run with the same result.

A stage is matched by its exact class, so nothing is imported here: whoever built it has imported torch and Pillow. At
any doubt a stage runs as written, and then its own library raises for a bad argument.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from feedline.core.errors import OptionError
from feedline.transforms.recipes import timm_ops, timm_stages, torchvision_augmentations, torchvision_stages
from feedline.transforms.recipes.matching import (
    V1,
    V2,
    Stages,
    Unmatched,
    class_name,
    is_plain,
    is_v2,
    number,
    require,
    with_steps,
)
from feedline.transforms.recipes.recipe import Recipe
from feedline.transforms.recipes.steps import Branch


def recognized(transform: Any, native: bool = True) -> Recipe:
    """Splits a transform, which may be None, one stage or nested `Compose`s. A `Recipe` is returned as it is."""
    # From a source checkout, cloudpickle sends a worker a copy of the class, which `isinstance` would not know.
    if class_name(transform) == class_name(Recipe()):
        return transform  # type: ignore[no-any-return]
    recipe, stages = Recipe(), [] if transform is None else list(_flattened(transform))
    while native and stages:
        try:
            recipe = _extended(recipe, stages[0])
        except (Unmatched, OptionError):  # The latter is from one of our own ops, which has a narrower range.
            break
        del stages[0]
    return dataclasses.replace(recipe, rest=tuple(stages))


def _flattened(stage: Any) -> Iterator[Any]:
    is_compose = class_name(stage) in (f"{V1}Compose", f"{V2}_container.Compose")
    if is_compose and is_plain(stage, "transforms") and type(stage.transforms) in (list, tuple):
        for each in stage.transforms:
            yield from _flattened(each)
    else:
        yield stage


def _extended(recipe: Recipe, stage: Any) -> Recipe:
    require(class_name(stage) in _STAGES and not recipe.is_array)
    extend, attributes = _STAGES[class_name(stage)]
    require(is_plain(stage, attributes) or (extend is _random_apply and is_plain(stage, "p")))
    require(is_v2(stage) or not recipe.is_tv_image)  # Whether a v1 stage keeps that subclass depends on the image.
    longer = extend(recipe, stage)
    name = type(stage).__name__
    if inner := longer.stages[len(recipe.stages) :]:
        name += f"({', '.join(each for each, _ in inner)})"
    return dataclasses.replace(longer, stages=(*recipe.stages, (name, len(longer.steps) - len(recipe.steps))))


def _random_apply(recipe: Recipe, stage: Any) -> Recipe:
    """`transforms` may be a `ModuleList`, which a module keeps apart from its other attributes."""
    require(
        class_name(stage.transforms) in ("builtins.list", "builtins.tuple", "torch.nn.modules.container.ModuleList")
    )
    inner = recipe
    for each in stage.transforms:
        for part in _flattened(each):
            inner = _extended(inner, part)
    require(dataclasses.replace(inner, steps=recipe.steps, stages=recipe.stages) == recipe)
    branch = Branch(number(stage.p, 0, 1), inner.steps[len(recipe.steps) :])
    return dataclasses.replace(with_steps(recipe, branch), stages=inner.stages)


_STAGES: Stages = {
    **torchvision_stages.STAGES,
    **torchvision_augmentations.STAGES,
    **timm_stages.STAGES,
    **timm_ops.STAGES,
    f"{V1}RandomApply": (_random_apply, "transforms p"),
    f"{V2}_container.RandomApply": (_random_apply, "transforms p"),
}
