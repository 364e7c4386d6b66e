"""The augmentations that work on resized uint8 pixels, in RGB or grey."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from feedline.core.augment.affine import RandomAffine
from feedline.core.augment.base import Augmentation
from feedline.core.augment.flip import HorizontalFlip
from feedline.core.augment.jitter import ColorJitter
from feedline.imaging.opencv import opencv

Image = NDArray[np.uint8]


@functools.singledispatch
def apply(augmentation: Augmentation, levels: Image, draws: Sequence[float]) -> Image:
    """It may change `levels` in place."""
    raise NotImplementedError(type(augmentation))


@apply.register(HorizontalFlip)
def _flip(flip: HorizontalFlip, levels: Image, draws: Sequence[float]) -> Image:
    if draws[0] < flip.p:
        opencv().flip(levels, 1, dst=levels)
    return levels


@apply.register(ColorJitter)
def _jitter(jitter: ColorJitter, levels: Image, draws: Sequence[float]) -> Image:
    from feedline.imaging.jitter import change_colors  # Compiled only for those who use it.

    for kind, amount in jitter.changes(draws):
        change_colors(levels.ravel(), levels.shape[2], kind, amount)
    return levels


@apply.register(RandomAffine)
def _warp(affine: RandomAffine, levels: Image, draws: Sequence[float]) -> Image:
    height, width, _ = levels.shape
    matrix = np.array(affine.matrix(height, width, draws))
    warped: Image = opencv().warpAffine(levels, matrix, (width, height), borderValue=(affine.fill,) * 3)
    return warped.reshape(levels.shape)
