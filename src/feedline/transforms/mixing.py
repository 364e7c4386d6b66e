"""MixUp and CutMix, which mix each sample of a batch with the one before it."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks
from feedline.core.checks import option, optional
from feedline.core.errors import OptionError
from feedline.core.ops import BatchOp

Array = NDArray[Any]


@dataclasses.dataclass(frozen=True)
class Mixing(BatchOp):
    alpha: float = option(checks.number(1e-3, 1e6), 1.0)
    num_classes: int | None = option(optional(checks.whole(1, 2**24)), None)

    def check_spec(self, spec: Any) -> None:
        for name, is_set in (("stack", spec.stack > 1), ("windows", spec.windows), ("transitions", spec.transitions)):
            if is_set:
                raise OptionError(
                    f"{type(self).__name__} mixes only images and labels, and not the steps that {name} adds. Leave "
                    "one of them out, or mix in batch_transform=."
                )

    def mix(self, images: Sequence[Array], rng: np.random.RandomState) -> float:
        """Mixes each batch of images in place, and returns the share that each sample keeps of itself.

        The last two axes of each batch are the height and the width.
        """
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class MixUp(Mixing):
    """As torchvision's: blends each image with the one before it, by a weight that is drawn from Beta(alpha, alpha).

    `label` becomes float32 with `num_classes` columns, by default the source's number of classes.
    """

    def mix(self, images: Sequence[Array], rng: np.random.RandomState) -> float:
        share = float(rng.beta(self.alpha, self.alpha))
        for batch in images:
            theirs, ours = np.empty_like(batch[0], np.float32), np.empty_like(batch[0], np.float32)
            for image, previous in _with_previous(batch):
                np.multiply(previous, np.float32(1 - share), theirs)
                total = np.multiply(image, np.float32(share), image if batch.dtype == np.float32 else ours)
                total += theirs
                if total is not image:
                    image[...] = total if batch.dtype.kind == "f" else np.rint(total, total)
        return share


@dataclasses.dataclass(frozen=True)
class CutMix(Mixing):
    """As torchvision's: gives each image a random rectangle of the one before it, and weighs the labels by area.

    `label` becomes float32 with `num_classes` columns, by default the source's number of classes.
    """

    def mix(self, images: Sequence[Array], rng: np.random.RandomState) -> float:
        reach, (y, x), shares = math.sqrt(1 - rng.beta(self.alpha, self.alpha)) / 2, rng.random_sample(2), []
        for batch in images:
            part = batch[..., _around(y, reach, batch.shape[-2]), _around(x, reach, batch.shape[-1])]
            for own, previous in _with_previous(part):
                own[...] = previous
            shares.append(1 - part.size / batch.size)
        return shares[0]


def _around(centre: float, reach: float, length: int) -> slice:
    middle, half = int(centre * length), int(reach * length)
    return slice(max(0, middle - half), middle + half)


def _with_previous(batch: Array) -> Iterator[tuple[Array, Array]]:
    """Pairs each sample with the one before it, in an order in which each can be overwritten at its turn."""
    last = batch[-1].copy("K")
    return ((batch[at], batch[at - 1] if at else last) for at in reversed(range(len(batch))))


def mixed_labels(labels: Array, share: float) -> Array:
    """`labels` is float32, with a row for each sample."""
    return np.asarray(np.roll(labels, 1, 0) * np.float32(1 - share) + labels * np.float32(share))
