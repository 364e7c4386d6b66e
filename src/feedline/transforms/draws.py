"""Every sample's random numbers: a function of the seed, the epoch and the sample."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from feedline.core import hashing
from feedline.core.ops import Augmentation

_AUGMENT_KEY, _IMAGE_TRANSFORM_KEY, _CLIP_KEY = 3, 7, 8
_ERASING_KEY, _MIXING_KEY = 15, 16


def draw_slices(augment: Sequence[Augmentation]) -> list[tuple[Augmentation, slice]]:
    """Pairs each augmentation with its slice of a sample's random numbers."""
    starts = itertools.accumulate((each.DRAWS for each in augment), initial=0)
    return [(each, slice(at, at + each.DRAWS)) for each, at in zip(augment, starts, strict=False)]


def drawn(
    augment: Sequence[Augmentation], seed: int, epoch: int, keys: NDArray[np.int64], repeat: int = 0, camera: int = 0
) -> NDArray[np.float64]:
    """Returns a row of random numbers for each key. A key is the sample's row, unless rows can repeat in an epoch.

    Each `camera` has its own numbers, except for the ops that change a sample's columns too.
    """
    words = hashing.of_rows(keys, _AUGMENT_KEY, seed, epoch, *([repeat, camera] if camera else [repeat] * bool(repeat)))
    words = hashing.mix(words[:, None] ^ np.arange(sum(each.DRAWS for each in augment), dtype=np.uint64))
    numbers = hashing.fractions(words)
    for each, own in draw_slices(augment):
        each.adjust_draws(numbers[:, own], keys)
        if camera and each.IS_FOR_ALL_CAMERAS:
            numbers[:, own] = drawn(augment, seed, epoch, keys, repeat)[:, own]
    return numbers


def drawn_for_image_transform(
    count: int, seed: int, epoch: int, keys: NDArray[np.int64], repeat: int, camera: int = 0
) -> tuple[NDArray[np.float64], hashing.Words]:
    """Returns for each key a row of `count` numbers for the native stages, and a seed for the other stages."""
    words = hashing.of_rows(keys, _IMAGE_TRANSFORM_KEY, seed, epoch, repeat, *[camera] * bool(camera))
    return hashing.fractions(hashing.mix(words[:, None] ^ np.arange(count, dtype=np.uint64))), words


def drawn_for_clips(seed: int, epoch: int, keys: NDArray[np.int64], repeat: int) -> list[float]:
    """Returns for each key the number that decides where its clip starts."""
    draws: list[float] = hashing.fractions(hashing.of_rows(keys, _CLIP_KEY, seed, epoch, repeat)).tolist()
    return draws


def drawn_for_erasing(count: int, seed: int, epoch: int, keys: NDArray[np.int64], *parts: int) -> NDArray[np.float64]:
    """Returns a row of `count` numbers for each key. `parts` tell one op and view from another."""
    words = hashing.of_rows(keys, _ERASING_KEY, seed, epoch, *parts)
    return hashing.fractions(hashing.mix(words[:, None] ^ np.arange(count, dtype=np.uint64)))


def seed_for_mixing(seed: int, epoch: int, keys: NDArray[np.int64]) -> tuple[int, int]:
    """Returns two words of 32 bits for the batch with these keys."""
    return divmod(int(hashing.of_rows(keys, _MIXING_KEY, seed, epoch).sum()), 1 << 32)
