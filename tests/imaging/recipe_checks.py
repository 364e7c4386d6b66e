"""Comparing a recognized transform with the transform itself."""

import collections
import pickle
import random

import numpy as np
import torch
from PIL import Image

from feedline.transforms import recipes

SHAPES = [(75, 100), (101, 67), (32, 32), (9, 50), (33, 20), (120, 31), (305, 3), (1, 1)]


def noise(rows, columns):
    return np.random.default_rng([rows, columns]).integers(0, 256, (rows, columns, 3), np.uint8)


def ours(recipe, image, draws=None):
    """Also checks that the cached form, and decoding only what is needed, change nothing."""
    draws = np.random.default_rng(0).random(recipe.draws).tolist() if draws is None else draws
    results = []
    for known in (draws, None):
        top, left, height, width = recipe.needed(known, *image.shape[:2])
        part = 255 - image
        part[top : top + height, left : left + width] = image[top : top + height, left : left + width]
        part.flags.writeable = False
        given = part if known is draws else recipe.cached_form(part)
        results.append(pixels := recipe.augmented(given, known is None, draws))
        assert pixels.flags.c_contiguous or pixels.dtype == np.float32
        assert given.flags.c_contiguous and not np.shares_memory(pixels, given)
    assert np.array_equal(*results)
    return recipe.finished(results[0])


def agree(transform, tolerance, rest=0, shapes=SHAPES):
    recipe = pickle.loads(pickle.dumps(recipes.recognized(transform)))
    assert len(recipe.rest) == rest
    for shape in shapes:
        expected, got = transform(Image.fromarray(noise(*shape))), ours(recipe, noise(*shape))
        assert type(got) is type(expected)
        expected, got = as_array(expected), as_array(got)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert np.abs(got.astype(float) - expected).max() <= tolerance, shape


def as_array(result):
    return result.numpy() if isinstance(result, torch.Tensor) else np.asarray(result)


def sampled(transform, image, count):
    """Returns this many of our results and of the transform's own, from fixed seeds."""
    recipe = recipes.recognized(transform)
    assert not recipe.rest
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    theirs = [as_array(transform(Image.fromarray(image))) for _ in range(count)]
    all_draws = np.random.default_rng(0).random((count, recipe.draws)).tolist()
    return [as_array(recipe.finished(recipe.augmented(image, False, draws))) for draws in all_draws], theirs


def assert_same_outcomes(mine, theirs):
    """For so few possible results that each comes often: both have the same ones, about as often."""
    one, other = collections.Counter(mine), collections.Counter(theirs)
    assert one.keys() == other.keys()
    assert all(abs(one[key] - other[key]) < 4 * (one[key] + other[key]) ** 0.5 for key in one)


def assert_same_distribution(mine, theirs):
    """Applies the Kolmogorov–Smirnov test to each column, at a level of 0.0001."""
    mine, theirs = (np.sort(np.reshape(each, (len(each), -1)), 0).T for each in (mine, theirs))
    for one, other in zip(mine, theirs, strict=True):
        values = np.concatenate([one, other])
        gap = np.searchsorted(one, values, "right") / len(one) - np.searchsorted(other, values, "right") / len(other)
        assert np.abs(gap).max() < 2.23 * (1 / len(one) + 1 / len(other)) ** 0.5


def changed(stage, **attributes):
    vars(stage).update(attributes)
    return stage
