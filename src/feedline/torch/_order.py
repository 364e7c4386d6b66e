"""One pass over a sampler, which runs in the trainer: its batches of indices, and the keys that seed their samples."""

import collections
import functools
import itertools
import operator
import random
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import IterableDataset

from feedline.client.plan import Plan
from feedline.core import hashing
from feedline.core.errors import OptionError, full_name
from feedline.core.spec import Spec
from feedline.pipeline import seeding
from feedline.protocol.messages import UNNAMED_ROW

_SAMPLER_KEY, _SEED_KEY = 22, 23
_MOST_FLAGS = 1 << 27
_DRAW_AT_THE_START = {
    *(f"torch.utils.data.sampler.{name}Sampler" for name in ("Sequential", "Random", "SubsetRandom", "WeightedRandom")),
    "torch.utils.data.distributed.DistributedSampler",
    "accelerate.data_loader.SeedableRandomSampler",
    "builtins.list",
    "builtins.range",
}
_WRAPPERS = {
    "torch.utils.data.sampler.BatchSampler": "sampler",
    "accelerate.data_loader.BatchSamplerShard": "batch_sampler",
    f"{__name__}.RankShare": "sampler",
}


class Indices(NamedTuple):
    """One batch of a pass."""

    given: Any
    """What the sampler gave, as a list of one if it gives single indices."""
    rows: NDArray[np.int64]
    keys: NDArray[np.int64]
    are_rows: bool
    """Whether `given` is a list of the plain numbers in `rows`."""


class Order:
    def __init__(
        self,
        sampler: Iterable[Any],
        is_batched: bool,
        length: int,
        seed: int,
        epoch: int,
        other_seeds: Sequence[int] = (),
    ) -> None:
        """`length` is that of the dataset, or 0 if it has none. `other_seeds` replace `seed` for the sampler's use of
        `random` and NumPy.
        """
        self.epoch, self._sampler, self._is_batched = epoch, sampler, is_batched
        self.delivered = self.checksum = 0
        """How many batches have been delivered or skipped, and a checksum of their rows."""
        self._coming: collections.deque[Indices] = collections.deque()
        self._iterator: Iterator[Any] | None = None
        self._has_ended = False
        self._error: Exception | None = None
        self._enter_own_generators: Callable[[], None] | None = functools.partial(_seed, (seed, *other_seeds), epoch)
        self._salt, self._position = hashing.key(_SEED_KEY, seed).astype(np.int64), 0
        self._has_come = np.zeros(min(length, _MOST_FLAGS) or _MOST_FLAGS, np.bool_)

    def ahead(self, steps: int) -> Indices | None:
        """Returns the batch that is due after this many others, or None if the pass ends before it."""
        while len(self._coming) <= steps:
            if not (drawn := self._draw()):
                return None
            self._coming.append(self._keyed(drawn[0]))
        return self._coming[steps]

    def remaining(self) -> Iterator[tuple[int, Indices]]:
        """Yields the batches that are not yet delivered, each with its number in the pass."""
        for number in itertools.count(self.delivered):
            if (indices := self.ahead(number - self.delivered)) is None:
                return
            yield number, indices

    def advance(self) -> None:
        self.checksum = zlib.crc32(self._coming.popleft().rows.data, self.checksum)
        self.delivered += 1

    def skip_to(self, batches: int) -> None:
        while self.delivered < batches and self.ahead(0):
            self.advance()

    def raise_samplers_error(self) -> None:
        """Call after the last batch. The sampler runs ahead, so its exception has had to wait until now."""
        error, self._error = self._error, None
        if error is not None:
            raise error

    def _draw(self) -> list[Any]:
        """Returns a list of the sampler's next value, if any.

        The sampler has global generators of its own, which depend only on the seed and the epoch. So neither the
        model's draws nor the number of batches drawn ahead change the order, and a resumed run can repeat it.
        """
        if self._enter_own_generators is None or self._has_ended:
            return self._next()
        with seeding.exclusively(restoring=True):
            self._enter_own_generators()
            drawn = self._next()
            self._enter_own_generators = None if is_torchs_own(self._sampler) else seeding.saved_generators()
        return drawn

    def _next(self) -> list[Any]:
        if not self._has_ended:
            try:
                self._iterator = iter(self._sampler) if self._iterator is None else self._iterator
                return [next(self._iterator)]
            except Exception as error:
                self._has_ended, self._error = True, None if isinstance(error, StopIteration) else error
        return []

    def _keyed(self, drawn: Any) -> Indices:
        """A sample's key is its index. An index that comes again, or is no number, gets one from its position."""
        is_list = type(drawn) is list or not hasattr(drawn, "__getitem__")
        given = [drawn] if not self._is_batched else list(drawn) if is_list else drawn  # A sampler may reuse its list.
        by_position = UNNAMED_ROW + np.arange(self._position, self._position + len(given))
        self._position += len(given)
        are_rows = (
            type(given) is list and set(map(type, given)) == {int} and 0 <= min(given) <= max(given) < UNNAMED_ROW
        )
        rows = np.array(given if are_rows else list(map(_row_of, given, by_position.tolist())), np.int64)
        flags = rows % len(self._has_come)
        is_repeat = self._has_come[flags]
        if len(set(listed := rows.tolist())) < len(listed):
            is_repeat[np.setdiff1d(np.arange(len(rows)), np.unique(rows, return_index=True)[1])] = True
        self._has_come[flags] = True
        keys = (
            np.where(is_repeat, hashing.mix(rows.astype(np.uint64)).astype(np.int64) ^ by_position, rows)
            if is_repeat.any()
            else rows
        )
        return Indices(given, rows, keys ^ self._salt, are_rows)


def _row_of(index: Any, otherwise: int) -> int:
    try:
        row = operator.index(index)
    except TypeError:
        return otherwise
    return row if 0 <= row < UNNAMED_ROW else otherwise


def _seed(seeds: Sequence[int], epoch: int) -> None:
    own, *others = (int(hashing.key(_SAMPLER_KEY, each, epoch)) for each in seeds)
    seeding.Generators().seed(own)
    if others:
        random.seed(others[0])
        np.random.seed(others[1] >> 32)


def is_torchs_own(sampler: Any) -> bool:
    """Whether the sampler is known to draw only from torch's generators, and only for its first batch."""
    while inner := _WRAPPERS.get(full_name(type(sampler))):
        sampler = getattr(sampler, inner)
    return full_name(type(sampler)) in _DRAW_AT_THE_START


class RankShare:
    """One rank's batches of a sampler that all ranks run. They are cut as a stream's are, so no sample is repeated."""

    def __init__(self, sampler: Any, spec: Spec) -> None:
        self.sampler, self._plan = sampler, Plan(len(sampler), spec)
        if not spec.drop_last and len(sampler) < self._plan.steps() * spec.world_size:
            raise OptionError(
                f"{len(sampler):,} samples cannot give each of {spec.world_size} ranks the same number of batches, "
                f"none empty, with batch_size={spec.batch_size}. Pass drop_last=True, or use a DistributedSampler."
            )

    def __len__(self) -> int:
        return self._plan.steps()

    def __iter__(self) -> Iterator[list[Any]]:
        indices, position, spec = iter(self.sampler), 0, self._plan.spec
        while size := self._plan.step_size(position):
            step = list(itertools.islice(indices, size))
            yield step[size * spec.rank // spec.world_size : size * (spec.rank + 1) // spec.world_size]
            position += size
        collections.deque(indices, 0)  # A sampler may count its epochs when it ends.


def length_of(dataset: Any) -> int:
    try:
        return 0 if isinstance(dataset, IterableDataset) else len(dataset)
    except (TypeError, NotImplementedError):  # With a sampler, a dataset needs no length.
        return 0
