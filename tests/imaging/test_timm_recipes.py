"""Recognized timm transforms, against timm itself."""

import pickle
import random

import numpy as np
import pytest
from PIL import Image

from feedline.core.errors import OptionError
from feedline.transforms import recipes
from feedline.transforms.recipes import timm_policies
from tests.pictures import distance
from tests.processes import output_of, python

pytestmark = pytest.mark.extras
timm = pytest.importorskip("timm.data")
from timm.data import auto_augment as policies
from timm.data import create_transform, transforms
from timm.data.random_erasing import RandomErasing
from torchvision.transforms import Compose

from tests.imaging.recipe_checks import (
    agree,
    assert_same_distribution,
    assert_same_outcomes,
    changed,
    noise,
    ours,
    sampled,
)

SHAPES = [(75, 100), (101, 67), (32, 32), (9, 50), (33, 20)]


@pytest.mark.parametrize("size", [24, (3, 21, 30)])
@pytest.mark.parametrize(
    "options",
    [
        {"interpolation": "bicubic"},
        {"crop_mode": "squash", "crop_pct": 1.0, "normalize": False},
        {"crop_mode": "border", "interpolation": "bicubic", "mean": (0.1, 0.5, 0.9)},
        {"crop_mode": "border", "crop_pct": 1.15, "crop_border_pixels": 3, "use_prefetcher": True},
        {"is_training": True, "no_aug": True},
    ],
)
def test_evaluation_gives_timms_values(size, options):
    agree(create_transform(size, **options), 1e-5, shapes=SHAPES)


def test_conversions_and_padding():
    agree(Compose([transforms.CenterCropOrPad((40, 27), padding_mode="reflect"), transforms.ToNumpy()]), 0)
    agree(Compose([transforms.MaybePILToTensor(), transforms.MaybeToTensor(), transforms.MaybePILToTensor()]), 0)
    for stage in (transforms.TrimBorder(1), transforms.ResizeKeepRatio(8, longest=1)):
        pytest.raises(OptionError, ours, recipes.recognized(stage), noise(2, 90)).match("leaves nothing of a 2×90")


@pytest.mark.parametrize("name", policies.NAME_TO_OP)
def test_each_op_gives_timms_pixels(name, monkeypatch):
    image = np.asarray(Image.fromarray(noise(9, 7) // 2 + 50).resize((45, 38), Image.BILINEAR))
    settings = {"img_mean": (9, 99, 199), "translate_const": 17, "translate_pct": 0.3, "magnitude_max": 15}
    for magnitude, draw, interpolation in ((0, 0.2, 0), (3.3, 0.2, 0), (9, 0.8, 2), (7.7, 0.3, 3), (14, 0.9, 3)):
        op = policies.AugmentOp(name, 1, magnitude, settings | {"interpolation": interpolation})
        recipe = recipes.recognized(policies.RandAugment([op], 1))
        monkeypatch.setattr(random, "random", lambda draw=draw: draw)
        monkeypatch.setattr(random, "uniform", lambda low, high, draw=draw: low + (high - low) * draw)
        is_exact = not name.startswith(("Rotate", "Shear", "Translate", "Gaussian"))
        got, expected = ours(recipe, image, [draw] * recipe.draws), op(Image.fromarray(image))
        assert not recipe.rest and distance(np.asarray(got), np.asarray(expected)) <= 1 - is_exact, magnitude


@pytest.mark.parametrize(
    "policy",
    ["rand-m9-mstd0.5-inc1", "rand-m14-n3-mstd3-mmax15-p0.8", "rand-m8-n4-mstd101-t3aw", "original-mstd1", "v0r"],
)
def test_ops_and_their_amounts_are_drawn_as_timm_draws_them(policy, monkeypatch):
    stage = create_transform(8, is_training=True, auto_augment=policy).transforms[2]
    recipe, mine, theirs = recipes.recognized(stage), [], []
    for op in getattr(stage, "ops", None) or [op for ops in stage.policy for op in ops]:
        op.aug_fn = lambda _, amount=0, name=op.aug_fn.__name__, **__: theirs[-1].append((name, amount))
    amount = timm_policies.Op.amount
    monkeypatch.setattr(
        timm_policies.Op, "amount", lambda op, *given: mine[-1].append((op.function, amount(op, *given))) or 1
    )
    random.seed(0)
    np.random.seed(0)
    for draws in np.random.default_rng(0).random((2000, recipe.draws)).tolist():
        mine.append([]), theirs.append([])
        recipe.augmented(np.zeros((1, 1, 3), np.uint8), False, draws), stage(None)
    for measure in (len, lambda calls: len(dict(calls)), lambda calls: (calls and calls[0][0]) or None):
        assert_same_outcomes(map(measure, mine), map(measure, theirs))
    for name in {name for calls in theirs for name, _ in calls}:
        amounts = [[value for calls in side for each, value in calls if each == name] for side in (mine, theirs)]
        assert_same_distribution(*(np.round(each, 9) for each in amounts))


@pytest.mark.parametrize(
    "stage",
    [
        lambda: transforms.RandomResizedCropAndInterpolation((6, 9), (1, 1), (1, 1), "random"),
        lambda: transforms.ResizeKeepRatio((6, 9), 0.5, "random", 0.3, (0.5, 0.5), True, 0.6, (2, 2)),
        lambda: transforms.ResizeKeepRatio(9, random_scale_prob=0.5, random_scale_range=(0.6, 1.2)),
        lambda: transforms.RandomCropOrPad((14, 12), padding_mode="reflect"),
        lambda: policies.RandAugment([policies.AugmentOp("TranslateX", 0.8, 1, {"translate_const": 25})], 1),
    ],
)
def test_stages_with_few_outcomes_give_timms_as_often(stage):
    results = sampled(stage(), noise(11, 14) // 64 * 64, 400)
    assert_same_outcomes(*([(each.shape, round(each.std(), 1)) for each in side] for side in results))


def test_the_random_crop_has_timms_distribution():
    """Red and green hold each pixel's row and column, so the corners of a result show its window."""
    image = np.dstack([*np.indices((60, 80)) * 3, np.zeros((60, 80))]).astype(np.uint8)
    stage = transforms.RandomResizedCropAndInterpolation(16, (0.2, 0.9), (0.5, 1.2), "bicubic")
    assert_same_distribution(*(np.array(side)[:, ::15, ::15] for side in sampled(stage, image, 600)))


@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
@pytest.mark.parametrize("counts", [(1, 1), (2, 4)])
def test_erasing_has_timms_areas_and_values(mode, counts):
    erasing = RandomErasing(0.7, 0.1, 0.4, 0.5, 3, mode, *counts, device="cpu")
    found = []
    for side in sampled(Compose([transforms.MaybeToTensor(), erasing]), np.full((16, 24, 3), 255, np.uint8), 500):
        erased = [each[:, (each != 1).any(0)] for each in side]
        shapes = [[(each[0] != 1).any(axis).sum() for axis in (0, 1)] for each in side]
        sizes = [(each.size, len(np.unique(each[0]))) for each in erased]
        values = [(*each[:, 0], each[0].mean(), each[0].std().round(4)) for each in erased if each.size]
        found.append((shapes, sizes, values))
    for mine, theirs in zip(*found, strict=True):
        assert_same_distribution(mine, theirs)


@pytest.mark.parametrize(
    "options",
    [
        {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 1, "re_mode": "pixel", "interpolation": "bicubic"},
        {"auto_augment": "3a", "vflip": 0.5, "interpolation": "random", "color_jitter_prob": 0.8},
        {"train_crop_mode": "rkrc", "grayscale_prob": 0.2, "gaussian_blur_prob": 0.5, "use_prefetcher": True},
        {"train_crop_mode": "rkrr", "color_jitter": (0.4, 0.4, 0.4, 0.1), "re_prob": 0.5, "re_count": 3},
    ],
)
def test_all_of_a_training_transform_is_native(options):
    transform = create_transform(24, is_training=True, **options)
    state, recipe = random.getstate(), recipes.recognized(transform)
    assert not recipe.rest and random.getstate() == state
    expected = transform(Image.fromarray(noise(40, 50)))
    for draws in np.random.default_rng(0).random((30, recipe.draws)).tolist():
        got = ours(recipe, noise(40, 50), draws)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)


def test_it_needs_neither_timm_nor_torch_nor_pillow():
    transform = create_transform(8, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=1, re_mode="pixel")
    code = f"""
        import json, pickle, sys, numpy as np
        recipe = pickle.loads({pickle.dumps(recipes.recognized(transform))!r})
        for draws in np.random.default_rng(0).random((100, recipe.draws)).tolist():
            recipe.converted(recipe.augmented(np.zeros((9, 9, 3), np.uint8), False, draws))
        print(json.dumps(sorted(sys.modules.keys() & {{"timm", "torch", "torchvision", "PIL"}})))
    """
    assert output_of(python(code)) == []


def with_op(name, **attributes):
    return policies.RandAugment([policies.AugmentOp("Invert"), changed(policies.AugmentOp(name), **attributes)])


@pytest.mark.parametrize(
    "stage",
    [
        lambda: policies.augment_and_mix_transform("augmix"),
        lambda: with_op("Color", aug_fn=lambda image, *_, **__: image),
        lambda: with_op("Color", level_fn=None),
        lambda: with_op("Color", extra=1),
        lambda: with_op("Rotate", kwargs={"fillcolor": 128, "resample": 2}),
        lambda: with_op("Rotate", kwargs={"fillcolor": (0, 0, 0), "resample": 2, "expand": True}),
        lambda: changed(with_op("Color"), choice_weights=[1, 0]),
        lambda: transforms.RandomResizedCropAndInterpolation(8, interpolation="lanczos"),
        lambda: RandomErasing(device="cpu"),
    ],
)
def test_a_stage_that_we_cannot_match_runs_as_written(stage):
    assert len(recipes.recognized(stage()).rest) == 1


def test_a_timm_with_other_magnitudes_runs_as_written(monkeypatch):
    assert not recipes.recognized(with_op("Rotate")).rest
    monkeypatch.setattr(policies, "_LEVEL_DENOM", 30)
    assert recipes.recognized(with_op("Rotate")).rest
