"""The order for `buckets`: each bucket has a run of an epoch's positions, and is shuffled within it.

It does not depend on the batch size. `client/bucket_plan.py` chooses which bucket each step takes from. Saved states
rely on this order, so it must never change.
"""

import bisect
import itertools

import numpy as np
from numpy.typing import NDArray

from feedline.core import buckets, hashing
from feedline.core.errors import listed
from feedline.core.spec import Spec
from feedline.core.texts import Rows
from feedline.sampling import shuffle

_SHUFFLE_KEY, _DRAW_KEY = 30, 31


class BucketOrder:
    """Maps positions to places, which are indices into `rows`."""

    def __init__(
        self, spec: Spec, sizes: NDArray[np.int32], rows: Rows, weights: NDArray[np.float64] | None, samples: int
    ) -> None:
        """`sizes` has the height and width in each of the source's rows, or zeros where the file is bad. `weights` has
        an entry for each of `rows`, and `samples` is the length of an epoch.
        """
        assert spec.buckets is not None
        self._spec, self._sizes = spec, spec.buckets
        self.warnings: list[str] = []
        draws = None if weights is None else weights * (samples / weights.sum())
        self.of_row = self._assigned(sizes, rows, draws)
        """The bucket of each of the source's rows."""
        own = self.of_row[rows]
        self._places = np.argsort(own, kind="stable")
        self._edges: list[int] = [0, *np.cumsum(np.bincount(own, minlength=len(self._sizes))).tolist()]
        """Where each bucket starts in `_places`, followed by the end of the last."""
        self._sums = None if draws is None else np.concatenate([[0], np.cumsum(draws[self._places])])
        self._starts: list[int] = self._edges
        """The same for the positions. With weights, a bucket has as many as its share of the weight."""
        if self._sums is not None:
            self._starts = np.floor(self._sums[self._edges] + 0.5).astype(np.int64).tolist()
        self.counts = [stop - start for start, stop in itertools.pairwise(self._starts)]
        """The number of samples that each bucket has in an epoch."""
        step = spec.batch_size * spec.world_size
        if spec.drop_last and (short := [at for at, count in enumerate(self.counts) if 0 < count < step]):
            self.warnings.append(
                f"With drop_last=True, {sum(self.counts[at] for at in short):,} samples never come, since their "
                f"buckets cannot fill a step of {step:,}: {self._named(short)}. Leave those buckets out, so that the "
                "samples go to the next nearest."
            )

    def _named(self, chosen: list[int]) -> str:
        return listed([buckets.named(self._sizes[at]) for at in chosen])

    def _assigned(self, sizes: NDArray[np.int32], rows: Rows, draws: NDArray[np.float64] | None) -> buckets.Buckets:
        """Gives each row the nearest bucket. One that is too small for a step is dissolved, the smallest first."""
        spec, is_known = self._spec, sizes.min(1) > 0
        of_row = np.zeros(len(sizes), np.uint8)
        of_row[is_known] = buckets.nearest(self._sizes, sizes[is_known])
        # A bad file goes where most good ones are, so that it needs no step of its own.
        of_row[~is_known] = np.bincount(of_row[rows[is_known[rows]]], minlength=1).argmax()
        least, dissolved = 1 if spec.pad_last or spec.drop_last else spec.world_size, list[int]()
        while True:
            counts = np.bincount(of_row[rows], draws, len(self._sizes))
            used = sorted(np.flatnonzero(counts).tolist(), key=counts.__getitem__)
            if len(used) == 1 or counts[used[0]] >= least - 1e-9:
                break
            dissolved.append(used.pop(0))
            moved = np.flatnonzero(of_row == dissolved[-1])
            of_row[moved] = np.take(used, buckets.nearest([self._sizes[at] for at in used], sizes[moved].clip(1)))
        if dissolved:
            cause = f"fewer samples than the {least} ranks" if least > 1 else "the weight of less than one sample"
            self.warnings.append(
                f"These buckets have {cause}, so their samples go to the next nearest: {self._named(dissolved)}. To "
                "avoid this warning, leave them out."
            )
        return of_row

    def bucket_at(self, position: int) -> int:
        return bisect.bisect(self._starts, position) - 1

    def places_of(self, bucket: int) -> Rows:
        return self._places[self._edges[bucket] : self._edges[bucket + 1]]

    def at(self, epoch: int, start: int, stop: int) -> Rows:
        parts = [np.empty(0, np.int64)]
        while start < stop:
            bucket = self.bucket_at(start)
            first, end = self._starts[bucket], min(stop, self._starts[bucket + 1])
            parts.append(self.places_of(bucket)[self._within(bucket, epoch, start - first, end - first)])
            start = end
        return np.concatenate(parts)

    def _within(self, bucket: int, epoch: int, start: int, stop: int) -> Rows:
        spec, positions = self._spec, np.arange(start, stop, dtype=np.int64)
        if self._sums is not None:
            sums = self._sums[self._edges[bucket] : self._edges[bucket + 1] + 1]
            shares = hashing.fractions(hashing.of_rows(positions, _DRAW_KEY, spec.seed, epoch, bucket))
            return np.asarray(np.searchsorted(sums[1:-1], sums[0] + shares * (sums[-1] - sums[0]), "right"))
        if not spec.shuffle:
            return positions
        seed = int(hashing.key(_SHUFFLE_KEY, spec.seed, bucket))
        return shuffle.shuffled_rows(self.counts[bucket], seed, epoch, start, stop)
