"""What the code that makes a batch from a user's dataset object is given for each batch."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import hashing
from feedline.pipeline import seeding
from feedline.pipeline.cached_sizes import CachedSizes
from feedline.pipeline.interfaces import FrameCache, SegmentKey
from feedline.pipeline.stopwatch import Stopwatch

_SAMPLE_KEY, _BATCH_KEY = 20, 21


class Calls:
    """Seeds the generators for each call of the user's code, and knows which call is running.

    This class serves the trainer's own process. A worker's subclass adds shared memory, the cache and a heartbeat.
    """

    restores_generators = True
    """Whether the global generators are put back after the batch, since the model draws from them too."""

    def __init__(self, keys: NDArray[np.int64], seed: int, epoch: int, watch: Stopwatch) -> None:
        self.seeds: list[int] = hashing.of_rows(keys, _SAMPLE_KEY, seed, epoch).tolist()
        self.batch_seed = (sum(self.seeds) + int(hashing.key(_BATCH_KEY, seed, epoch))) % 2**64
        self.watch, self.cache_hits = watch, 0
        self.cached_sizes = CachedSizes()
        self.columns: dict[str, Any] = {}
        """The batch's `index`, and with `pad_last` its `valid`. A sampler of torch's gives neither."""
        self.position: int | None = None
        """The place in the batch of the sample that is being made; None during work on the whole batch."""
        self.seed = 0
        """The seed of the running call."""
        self._draws: dict[int, list[list[float]]] = {}
        self._seed_generators: Callable[[int], None] = lambda _: None

    def run(self, maker: "BatchMaker", indices: Any) -> Any:
        with seeding.exclusively(self.restores_generators):
            while True:
                self._seed_generators = maker.seed_generators
                batch = maker.make(indices, self)
                if not maker.generators.found_late():
                    return batch

    def each(self, indices: Sequence[Any], is_seeded: bool = True) -> Iterator[Any]:
        """Yields the indices. Before each, it seeds the generators for that sample, unless nothing will draw."""
        for self.position, index in enumerate(indices):
            self.seed = self.seeds[self.position]
            self._announce()
            if is_seeded:
                self._seed_generators(self.seed)
            yield index

    def draws(self, count: int) -> list[float]:
        """Returns this many numbers in [0, 1) for the sample that is being made, for Feedline's own ops."""
        assert self.position is not None
        if count not in self._draws:
            words = hashing.mix(np.array(self.seeds, np.uint64)[:, None] ^ np.arange(1, count + 1, dtype=np.uint64))
            self._draws[count] = hashing.fractions(words).tolist()
        return self._draws[count][self.position]

    def begin_whole_batch(self, step: int = 0) -> None:
        """Seeds the generators for work on all samples at once. Each `step` gets other numbers."""
        self.position, self.seed = None, (self.batch_seed + step * int(hashing.GOLDEN)) % 2**64
        self._announce()
        self._seed_generators(self.seed)

    def blame(self, indices: Any) -> str:
        """Names the call that is running, or that has raised."""
        if self.position is None:
            return f"the batch with the indices {indices!r:.200}"
        return f"the dataset's index {indices[self.position]!r:.200}"

    def _announce(self) -> None:
        """Tells whoever times the calls that one begins."""

    def allocate(self, size: int) -> NDArray[np.uint8]:
        """Returns bytes for an array of the finished batch. The user's code must not get them, and keep them."""
        return np.empty(size, np.uint8)

    def cache(self, key: SegmentKey) -> FrameCache | None:
        return None


class BatchMaker(abc.ABC):
    """A user's dataset, with the way in which its samples become a batch."""

    reads_files = False
    """Whether Feedline's own code reads files for it."""

    def __init__(self, *users_objects: object) -> None:
        self.generators = seeding.Generators(users_objects)

    def start_worker(self, number: int, workers: int, epoch: int) -> None:  # noqa: B027
        """Called in each worker before its first batch."""

    def seed_generators(self, seed: int) -> None:
        self.generators.seed(seed)

    @abc.abstractmethod
    def make(self, indices: Any, calls: Calls) -> Any:
        """Returns the batch. It may be called more than once for the same indices."""
