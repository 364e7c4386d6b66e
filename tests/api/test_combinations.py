"""Whatever the options, a row is the same in a shuffled batch as when it is made alone."""

import random

import numpy as np
import pytest

import feedline
from feedline import Image, Mask, Text
from tests import pictures

ROWS = 14
SHAPES = [
    {},
    {"stack": 3},
    {"transitions": True, "n_step": 2},
    {"windows": {"action": [0, 1, 2]}},
    {"windows": {"image": [-1, 0]}},
    {"windows": {"image": [2], "action": [-1]}},
    {"windows": {"action": [0, 1]}, "stack": 2, "follow": ["action"], "transitions": True},
    {"windows": {"image": [-1, 1]}, "stack": 3, "transitions": True},
]
FIELDS = [
    None,
    {"image": "image", "action": "action", "path": Text("image")},
    {"action": "action", "image": Image("image", 6), "other": "other", "mask": Mask("other")},
    {"image": "other", "again": "other", "action": "action"},
]
AUGMENTS = [[], [feedline.HorizontalFlip(negate=[])], [feedline.RandomResizedCrop()], [feedline.ColorJitter(0.4)]]


def noisy(sample, rng):
    return {**sample, "noise": rng.random(2)}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("combinations")
    files = {
        name: [str(pictures.write(folder / f"{name}{row}.png", pictures.picture(row + first))) for row in range(ROWS)]
        for name, first in (("image", 0), ("other", 50))
    }
    numbers = {"action": np.arange(2 * ROWS).reshape(ROWS, 2), "reward": np.arange(ROWS, dtype=np.float32)}
    return files | numbers | {"episode": np.arange(ROWS) // 5}


def options_for(seed):
    """Every pair of a shape and fields comes once in 32 seeds."""
    choose = random.Random(seed).choice
    return SHAPES[seed % len(SHAPES)] | {
        "fields": FIELDS[seed // len(SHAPES) % len(FIELDS)],
        "augment": choose(AUGMENTS),
        "transform": choose([None, None, noisy]),
        "normalize": choose([None, "imagenet"]),
        "layout": choose(["HWC", "CHW"]),
        "pad": choose(["first", "zeros"]),
        "pad_last": choose([False, True]),
        "subset": choose([None, [1, 2, 3, 6, 7, 9, 12]]),
        "batch_size": choose([3, 5]),
        "size": (8, 10),
        "seed": seed,
    }


@pytest.mark.parametrize(
    ("seed", "workers"),
    [(seed, 0) for seed in range(64)] + [pytest.param(seed, 1, marks=pytest.mark.slow) for seed in range(0, 32, 3)],
)
def test_a_batch_holds_the_samples_of_its_rows(table, seed, workers):
    with feedline.load(table, workers=workers, prefetch=1, **options_for(seed)) as stream:
        for _ in range(1 + 2 * workers):  # With a worker, the last epoch comes from the cache.
            for batch in stream:
                for at, row in enumerate(batch["index"].tolist()):
                    alone = stream.sample(row)
                    assert alone.keys() == batch.keys() - {"valid"}
                    assert not [key for key in alone if not np.array_equal(alone[key], batch[key][at])]
