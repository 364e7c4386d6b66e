"""Reading timm's `RandAugment` and `AutoAugment` from the objects themselves, op by op."""

import functools
import math
import random
import sys
from typing import Any

from feedline.transforms.recipes import timm_policies
from feedline.transforms.recipes.matching import (
    Stages,
    class_name,
    colour,
    filter_name,
    is_plain,
    number,
    numbers,
    require,
    sides,
    whole,
    with_steps,
)
from feedline.transforms.recipes.recipe import Recipe
from feedline.transforms.recipes.timm_policies import SCALES, WARPS, WITH_AMOUNT, WITHOUT_AMOUNT, Op

_MODULE = "timm.data.auto_augment"
_ATTRIBUTES = "name aug_fn level_fn prob magnitude hparams kwargs magnitude_std magnitude_max"


def _own_name(function: Any) -> str:
    """Returns the name of a function that timm itself defines."""
    require(getattr(function, "__globals__", None) is vars(sys.modules[_MODULE]))
    return str(function.__name__)


def _scale(op: Any) -> tuple[str | None, tuple[float, ...]]:
    function, keywords = op.level_fn, {}
    if function is None:
        return None, ()
    if type(function) is functools.partial and not function.args:
        keywords, function = function.keywords, function.func
    name = _own_name(function).removeprefix("_").removesuffix("_level_to_arg")
    require(name in SCALES and keywords.keys() <= ({"min_val", "max_val"} if name == "minmax" else set()))
    settings = {
        "translate_abs": [op.hparams.get("translate_const")],
        "translate_rel": [op.hparams.get("translate_pct", 0.45)],
        "minmax": [keywords.get("min_val", 0), keywords.get("max_val", 1)],
    }
    return name, numbers(settings.get(name, []), 0, 1, 2)


def _op(op: Any) -> Op:
    require(class_name(op) == f"{_MODULE}.AugmentOp" and is_plain(op, _ATTRIBUTES) and type(op.hparams) is dict)
    require(type(op.kwargs) is dict and op.kwargs.keys() == {"fillcolor", "resample"})
    function, (scale, settings) = _own_name(op.aug_fn), _scale(op)
    require(function in (WARPS.keys() | WITH_AMOUNT if scale else WITHOUT_AMOUNT))
    fill, modes = op.kwargs["fillcolor"], op.kwargs["resample"]
    modes = modes if type(modes) in (list, tuple) else [modes]
    require(type(fill) is tuple and modes and all(isinstance(mode, int) for mode in modes))
    ours = Op(
        function=function,
        scale=scale,
        settings=settings,
        p=number(op.prob),
        magnitude=number(op.magnitude, 0, 1e3),
        deviation=number(op.magnitude_std, 0),
        most=number(op.magnitude_max or 10, 0, 1e3),
        interpolations=tuple(map(filter_name, modes)),
        fill=colour(sides(fill, 3, least=0)),
    )
    require(scale is None or _has_the_same_scale(op, ours))
    return ours


def _has_the_same_scale(theirs: Any, ours: Op) -> bool:
    """timm has changed some scales between releases, and kept their names. Calling one draws its sign."""
    state = random.getstate()
    try:
        amounts = {each: theirs.level_fn(each, theirs.hparams)[0] for each in (0.0, 0.37 * ours.most, ours.most)}
    finally:
        random.setstate(state)
    return all(
        any(math.isclose(amount, ours.amount(magnitude, sign)) for sign in (1, -1))
        for magnitude, amount in amounts.items()
    )


def _ops(ops: Any) -> tuple[Op, ...]:
    require(type(ops) in (list, tuple))
    return tuple(map(_op, ops))


def _rand_augment(recipe: Recipe, stage: Any) -> Recipe:
    ops, layers, weights = _ops(stage.ops), whole(stage.num_layers, least=1), stage.choice_weights
    require(recipe.dtype is None and ops)
    if weights is not None:
        weights = numbers(weights, len(ops))
        require(min(weights) >= 0 and abs(sum(weights) - 1) < 1e-8 and sum(map(bool, weights)) >= layers)
    return with_steps(recipe, timm_policies.RandAugment(ops, layers, weights))


def _auto_augment(recipe: Recipe, stage: Any) -> Recipe:
    require(recipe.dtype is None and type(stage.policy) in (list, tuple) and stage.policy)
    return with_steps(recipe, timm_policies.AutoAugment(tuple(map(_ops, stage.policy))))


STAGES: Stages = {
    f"{_MODULE}.RandAugment": (_rand_augment, "ops num_layers choice_weights"),
    f"{_MODULE}.AutoAugment": (_auto_augment, "policy"),
}
