"""`batch_generator` and `make_state`: imitation learning from recorded runs, on top of a Feedline stream."""

import collections
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline import formats
from feedline.client.stream import Stream
from feedline.compat._imitation_ops import MirrorCopies, Wobble
from feedline.core import checks
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, OptionError, listed
from feedline.core.ops import Augmentation
from feedline.core.spec import spec_from
from feedline.service import inference, opening

_TARGETS = {"cross_entropy": "action", "policy_loss": "action_values", "value_softmax": "action_values"}


def _pixel_options(size: tuple[int, int], make_gray: bool, average: str = "mean") -> dict[str, Any]:
    options: dict[str, Any] = {"size": size, "interpolation": "two-step", "layout": "CHW"}
    return options | ({"color": "mean" if average == "mean" else "gray", "normalize": (0.5, 1)} if make_gray else {})


def _downsampled(shape: Sequence[int], downsample: float) -> tuple[int, int]:
    """The reduced height and width. `downsample` never enlarges, so 2 and 0.5 both halve."""
    factor = checks.checked("downsample", downsample, checks.number(1e-3, 1e3))
    height, width = (max(1, int(side / factor if factor > 1 else side * factor)) for side in shape[:2])
    return height, width


def make_state(
    frame: ArrayLike,
    buf: collections.deque[Any],
    height: int = 84,
    width: int = 84,
    downsample: float | None = None,
    make_gray: bool = True,
    average: str = "mean",
) -> NDArray[np.float32]:
    """Adds a live RGB frame to `buf`, and returns the stack that `batch_generator` would, as a batch of one.

    `buf` is a `deque(maxlen=n_frames)`. Empty it at the start of each episode.
    """
    if not isinstance(buf, collections.deque) or not buf.maxlen:
        raise OptionError(f"buf must be a collections.deque(maxlen=n_frames); got {buf!r:.60}.")
    checks.checked("average", average, checks.one_of("mean", "cv2"))
    size = _downsampled(np.shape(frame), downsample) if downsample and np.ndim(frame) > 1 else (height, width)
    image = inference.preprocess(frame, **_pixel_options(size, make_gray, average))
    buf.extend([image] * max(1, buf.maxlen - len(buf)))
    return np.concatenate(list(buf))[None]


def batch_generator(
    paths: formats.Source,
    n_actions: int,
    loss: str,
    augment: bool = True,
    n_frames: int = 4,
    flip_map: ArrayLike | None = None,
    make_gray: bool = True,
    weight_runs: bool = True,
    batch_size: int = 100,
    height: int = 84,
    width: int = 84,
    downsample: float | None = None,
    min_score: float | None = None,
) -> "Batches":
    """Endless, full batches of `(frames, targets)`, and `weights` too with `weight_runs`, from recorded runs.

    Frames are float32 (B, channels, H, W), oldest first. Targets are one-hot actions for "cross_entropy", and action
    values for "policy_loss" and "value_softmax". `flip_map` adds a mirrored copy of every sample.
    """
    target = _TARGETS[checks.checked("loss", loss, checks.one_of(*_TARGETS))]
    n_actions = checks.checked("n_actions", n_actions, checks.whole(1))
    batch_size = checks.checked("batch_size", batch_size, checks.whole(1))
    catalog = _weighted(formats.index(paths), target, n_actions, min_score, weight_runs)
    steps: list[Augmentation] = []
    if flip_map is not None:
        maps: Any = {target: flip_map}
        steps.append(MirrorCopies(rows=len(catalog), **{"remap" if target == "action" else "permute": maps}))
    # Each row appears twice if it is to be mirrored, and is repeated as often as it takes to fill a batch.
    copies = (len(steps) + 1) * -(-batch_size // ((len(steps) + 1) * len(catalog)))
    size = _downsampled(_frame_shape(catalog), downsample) if downsample else (height, width)
    options = _pixel_options(size, make_gray) | {"batch_size": batch_size, "drop_last": True}
    options |= {
        "stack": checks.checked("n_frames", n_frames, checks.whole(1)),
        "augment": steps + [Wobble()] * bool(augment),
    }
    options["subset"] = np.tile(np.arange(len(catalog)), copies) if copies > 1 else None
    options["seed"] = np.random.randint(2**31)  # From the global generator, so that `np.random.seed` repeats a run.
    stream = Stream(opening.private_prefetcher(catalog, spec_from(options), None, None))
    return Batches(stream, target, n_actions, weight_runs)


def _weighted(catalog: Catalog, target: str, n_actions: int, min_score: float | None, weight_runs: bool) -> Catalog:
    """The runs that reach `min_score`, with a weight for each row and only the columns that the recipe needs."""
    uses_scores = weight_runs or min_score is not None
    if not catalog.images or not {target, "episode", *["score"] * uses_scores} <= catalog.numbers.keys():
        raise DataError(
            f"The recipe needs images, episodes, {target!r}{' and a score' * uses_scores}, and this source has "
            f"{listed(catalog.columns)}. Give it recorded runs or event logs."
        )
    scores = catalog.numbers["score"] if uses_scores else np.zeros(len(catalog))
    if len(unscored := np.flatnonzero(np.isnan(scores))):
        raise DataError(f"The run of {catalog.shown(unscored[0])} has no score. Remove it, or pass weight_runs=False.")
    if min_score is not None:
        rows = np.flatnonzero(scores >= checks.checked("min_score", min_score, checks.number(-np.inf, np.inf)))
        if not len(rows):
            raise OptionError(f"No run reaches min_score={min_score}: the best has {scores.max():g}. Lower it.")
        catalog, scores = catalog.take(rows), scores[rows]
    values = catalog.numbers[target]
    is_fit = values.shape[1:] == (n_actions,)
    if target == "action":
        is_fit = values.ndim == 1 and values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < n_actions
    if not is_fit:
        found = f"shape {values.shape[1:]}" if values.ndim > 1 else f"values from {values.min()} to {values.max()}"
        raise OptionError(f"n_actions={n_actions} does not fit the runs' {target!r}, which has {found}.")
    weights = 0.5 + 0.5 * (scores - scores.min()) / np.ptp(scores) if np.ptp(scores) else np.ones(len(scores))
    kept = {name: catalog.numbers[name] for name in (target, "episode", "step") if name in catalog.numbers}
    return Catalog({"image": catalog.first, **kept, "weight": weights.astype(np.float32)})


def _frame_shape(catalog: Catalog) -> tuple[int, ...]:
    spec = spec_from({"batch_size": 1, "normalize": None})
    with Stream(opening.private_prefetcher(catalog.take(np.zeros(1, np.int64)), spec, 1, 1, cache=0)) as stream:
        return tuple(stream.peek()["image"].shape[1:])


class Batches:
    """An endless iterator that threads may share. Closing or dropping it ends its processes."""

    def __init__(self, stream: Stream, target: str, n_actions: int, with_weights: bool) -> None:
        self._stream, self._target, self._with_weights = stream, target, with_weights
        self._one_hot, self._lock = np.eye(n_actions, dtype=np.float32), threading.Lock()
        self._epoch: Iterator[dict[str, Any]] = iter(())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[NDArray[np.float32], ...]:
        with self._lock:
            while (batch := next(self._epoch, None)) is None:
                self._epoch = iter(self._stream)
        values = batch[self._target]
        targets = self._one_hot[values] if self._target == "action" else values.astype(np.float32, copy=False)
        return (batch["image"], targets, batch["weight"])[: 2 + self._with_weights]

    def close(self) -> None:
        self._stream.close()
