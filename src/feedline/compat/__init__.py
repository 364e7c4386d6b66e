"""Drop-in replacements for loaders that people already use, running on Feedline."""

import itertools as _itertools
import os as _os
import typing as _typing
from collections import abc as _abc

import numpy as _np
from numpy import typing as _npt

from feedline.client import plan as _plan
from feedline.compat._imitation import batch_generator, make_state
from feedline.core import checks as _checks
from feedline.core import errors as _errors
from feedline.core import spec as _spec
from feedline.service import inference, opening

__all__ = ["DataLoader", "batch_generator", "make_state", "preprocess_image"]

_SIZE = (80, 160)


def preprocess_image(image: _npt.ArrayLike, convert_to_rgb: bool = False) -> _npt.NDArray[_np.float32]:
    """One BGR image as `DataLoader` gives it: float32 (80, 160, 3) in [0, 1], still BGR unless converted."""
    # The input's channels are in BGR order already, so keeping them is "rgb" and swapping them is "bgr".
    result: _npt.NDArray[_np.float32] = inference.preprocess(
        image, size=_SIZE, color="bgr" if convert_to_rgb else "rgb"
    )
    return result


class DataLoader:
    """The autoencoder loader of learning-to-drive-in-5-minutes: float32 BGR batches of (B, 80, 160, 3) in [0, 1].

    `minibatchlist` gives each batch as indexes into `images_path`, whose names are relative to `folder`. With
    `is_training` the batches come in a new order each epoch, as `(batch number, batch)`. The object is its own
    iterator: it stops at each epoch's end and, with `infinite_loop`, can then be iterated again.
    """

    def __init__(
        self,
        minibatchlist: _abc.Iterable[_npt.ArrayLike],
        images_path: _typing.Any,
        n_workers: int = 1,
        folder: str | _os.PathLike[str] = "logs/recorded_data/",
        infinite_loop: bool = True,
        max_queue_len: int = 4,
        is_training: bool = False,
    ) -> None:
        batches = [_indexes(batch, number, len(images_path)) for number, batch in enumerate(minibatchlist)]
        if not batches:
            raise _errors.OptionError("minibatchlist is empty. Make one with create_minibatch_list().")
        # As in joblib, a negative count means every CPU; as for a queue, a length of 0 means no set limit.
        workers = _checks.checked("n_workers", n_workers, _checks.whole(-1024, 1024))
        prefetch = _checks.checked("max_queue_len", max_queue_len, _checks.whole(0)) or None
        spec = _spec.Spec(
            batch_size=max(map(len, batches)),
            shuffle=False,
            size=_SIZE,
            color="bgr",
            prefetch=prefetch and min(prefetch, _spec.MAX_PREFETCH),
        )
        # The dataset is the batches laid end to end, so that each is one range of it.
        paths = [_path(folder, images_path[i]) for batch in batches for i in batch]
        self._starts = [0, *_itertools.accumulate(map(len, batches))]
        self._infinite, self._is_training = infinite_loop, is_training
        # Drawn from the global generator, so that `np.random.seed` repeats a run.
        seed = _np.random.randint(2**31) if is_training else 0
        ahead, self._numbers = _itertools.tee(_order(len(batches), seed if is_training else None, infinite_loop))
        self._left: int | None = len(batches)
        self._prefetcher = opening.private_prefetcher(paths, spec, workers if workers > 0 else None, 1)
        starts = self._starts
        self._prefetcher.follow(_plan.Range(0, starts[number], starts[number + 1]) for number in ahead)

    @staticmethod
    def create_minibatch_list(n_samples: int, batch_size: int) -> list[_npt.NDArray[_np.int64]]:
        """Consecutive batches of indexes; the last may be short, and none is empty.

        >>> [batch.tolist() for batch in DataLoader.create_minibatch_list(4, 2)]
        [[0, 1], [2, 3]]
        """
        count = _checks.checked("n_samples", n_samples, _checks.whole(0))
        size = _checks.checked("batch_size", batch_size, _checks.whole(1))
        return [_np.arange(start, min(start + size, count), dtype=_np.int64) for start in range(0, count, size)]

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __iter__(self) -> _typing.Self:
        return self

    def __next__(self) -> _typing.Any:
        with self._prefetcher.locked():
            if not self._left:
                if self._left == 0 and self._infinite:
                    self._left = len(self)
                else:
                    self.close()
                raise StopIteration
            self._prefetcher.head()
            batch, number = self._prefetcher.take()["image"], next(self._numbers)
            self._left -= 1
        return (number, batch) if self._is_training else batch

    def close(self) -> None:
        """Ends the loader's processes. Dropping the last reference to it does too."""
        self._left = None
        self._prefetcher.close()


def _order(batches: int, seed: int | None, endless: bool) -> _abc.Iterator[int]:
    generator = _np.random.default_rng(seed)
    for _ in _itertools.count() if endless else [0]:
        yield from range(batches) if seed is None else generator.permutation(batches).tolist()


def _indexes(batch: _npt.ArrayLike, number: int, images: int) -> list[int]:
    indexes = _np.asarray(batch)
    if indexes.ndim != 1 or not len(indexes) or indexes.dtype.kind not in "iu":
        raise _errors.OptionError(f"Batch {number} of minibatchlist must be a list of indexes, and not empty.")
    if indexes.min() < -images or indexes.max() >= images:
        raise _errors.OptionError(f"Batch {number} of minibatchlist points beyond the {images:,} of images_path.")
    return list(indexes.tolist())


def _path(folder: str | _os.PathLike[str], name: str | _os.PathLike[str]) -> str:
    """An image's path. It adds ".jpg" if only that file exists, since recordings are often listed without it."""
    path = _os.path.join(folder, name)
    return (
        path if path.endswith(".jpg") or _os.path.exists(path) or not _os.path.exists(path + ".jpg") else path + ".jpg"
    )
