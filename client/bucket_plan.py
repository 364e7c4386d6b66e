"""How an epoch with `buckets` is cut into steps: each bucket as in `Plan`, and each step from a bucket drawn at random.

A step depends only on how many samples remain in each bucket. So those counts are all that resuming needs, also with
another batch size or number of ranks. Saved states rely on the draws, so they must never change.
"""

import bisect
import functools
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from feedline.client.plan import Plan, Range
from feedline.core import buckets, checks
from feedline.core.errors import OptionError
from feedline.core.spec import Spec


class BucketPlan:
    """Has the methods of `Plan`. A position is one number whose digits count each bucket's delivered samples. So to a
    cursor it is like any other position: it starts at 0, and grows with each step.
    """

    def __init__(self, counts: Sequence[int], spec: Spec) -> None:
        self.spec, self._parts = spec, [Plan(count, spec) for count in counts]
        self._firsts = [0, *itertools.accumulate(counts)]
        """Where each bucket starts in the loader's order."""
        self._base = max(counts) + 1
        self._step = functools.lru_cache(4)(self._drawn)

    def _delivered(self, position: int) -> list[int]:
        counts = []
        for _ in self._parts:
            position, count = divmod(position, self._base)
            counts.append(count)
        return counts

    def steps(self) -> int:
        return sum(part.steps() for part in self._parts)

    def check(self, position: int = 0) -> None:
        spec = self.spec
        if not self.steps():
            raise OptionError(
                f"drop_last=True leaves no batch: a step takes {spec.batch_size * spec.world_size:,} samples and the "
                f"largest bucket has {self._base - 1:,}. Lower batch_size, use fewer buckets, or pass drop_last=False."
            )
        for size, part, count in zip(spec.buckets or (), self._parts, self._delivered(position), strict=True):
            try:
                if part.steps(count):
                    part.check(count)
            except OptionError as error:
                raise OptionError(f"In the bucket {buckets.named(size)}, {error}") from None

    def _drawn(self, epoch: int, position: int) -> tuple[int, int, int]:
        """Returns the next step's bucket, its start in the loader's order, and its size, which is 0 at the end.

        A bucket's chance is its share of the remaining steps, which makes every order of the steps equally likely.
        """
        spec, delivered = self.spec, self._delivered(position)
        ends = list(itertools.accumulate(map(Plan.steps, self._parts, delivered)))
        if not ends[-1]:
            return 0, 0, 0
        draw = int.from_bytes(hashlib.sha256(b"%d %d %d" % (spec.seed, epoch, sum(delivered))).digest()[:16])
        at = bisect.bisect(ends, draw % ends[-1] if spec.shuffle or spec.weights else 0)
        return at, self._firsts[at] + delivered[at], self._parts[at].step_size(delivered[at])

    def after(self, epoch: int, position: int) -> int:
        bucket, _, size = self._step(epoch, position)
        return position + size * int(self._base**bucket)

    def ranges(self, epoch: int, position: int) -> Iterator[Range]:
        while True:
            while (following := self.after(epoch, position)) > position:
                bucket, start, size = self._step(epoch, position)
                yield self._parts[bucket].share(epoch, start, size)
                position = following
            epoch, position = epoch + 1, 0

    def saved(self, position: int) -> dict[str, Any]:
        delivered = self._delivered(position)
        return {"samples": sum(delivered), "buckets": delivered}

    def restored(self, fields: Mapping[str, Any]) -> int:
        counts = fields.get("buckets")
        if isinstance(counts, list | tuple) and len(counts) == len(self._parts):
            counts = [
                checks.checked("Each of the state's buckets", count, checks.whole(0, part.samples))
                for count, part in zip(counts, self._parts, strict=True)
            ]
            if sum(counts) == fields["samples"]:
                return sum(count * int(self._base**bucket) for bucket, count in enumerate(counts))
        raise OptionError("This state's buckets do not add up to its samples. Pass what state_dict() returned.")
