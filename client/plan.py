"""How an epoch is cut into steps, and a step into one batch for each rank.

A step depends only on how many samples remain. So a count of delivered samples is all that resuming needs, also
with another batch size or number of ranks.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from feedline.core import checks
from feedline.core.errors import OptionError
from feedline.core.spec import Spec
from feedline.protocol.messages import Chosen


class Range(NamedTuple):
    """The positions from `start` up to `stop` in an epoch's order."""

    epoch: int
    start: int
    stop: int


class ChosenRange(NamedTuple):
    """A `Range` whose samples a sampler in this process has chosen."""

    epoch: int
    start: int
    stop: int
    chosen: Chosen


@dataclasses.dataclass(frozen=True)
class Plan:
    samples: int
    spec: Spec

    def steps(self, position: int = 0) -> int:
        full, tail = divmod(self.samples - position, self.spec.batch_size * self.spec.world_size)
        return full + (tail > 0 and not self.spec.drop_last)

    def check(self, position: int = 0) -> None:
        """Raises unless every rank can have a batch at each step from here on."""
        spec, remaining = self.spec, self.samples - position
        if position == 0 and not self.steps():
            raise OptionError(
                f"drop_last=True leaves no batch: a step takes {spec.batch_size * spec.world_size:,} samples and "
                f"there are {self.samples:,}. Lower batch_size, or pass drop_last=False."
            )
        if not spec.pad_last and remaining < self.steps(position) * spec.world_size:
            remedy = "use fewer ranks" if remaining < spec.world_size else "use a batch_size of 2 or more"
            raise OptionError(
                f"{remaining:,} samples cannot give each of {spec.world_size} ranks the same number of batches, "
                f"none empty, with batch_size={spec.batch_size}. Pass pad_last=True or drop_last=True, or {remedy}."
            )

    def step_size(self, position: int) -> int:
        """Returns how many samples all ranks take together at this position; 0 at the epoch's end."""
        remaining, full = self.samples - position, self.spec.batch_size * self.spec.world_size
        if self.spec.drop_last:
            return full if remaining >= full else 0
        if not self.spec.pad_last and full < remaining < full + self.spec.world_size:
            return (remaining + 1) // 2  # A full step would leave some rank nothing for the last one.
        return min(full, remaining)

    def after(self, epoch: int, position: int) -> int:
        """Returns the position one step on. At the epoch's end, that is the same."""
        return position + self.step_size(position)

    def share(self, epoch: int, start: int, size: int) -> Range:
        """Returns this rank's part of a step."""
        rank, ranks = self.spec.rank, self.spec.world_size
        return Range(epoch, start + size * rank // ranks, start + size * (rank + 1) // ranks)

    def saved(self, position: int) -> dict[str, Any]:
        """Returns the position as the fields of a state."""
        return {"samples": position}

    def restored(self, fields: Mapping[str, Any]) -> int:
        return checks.checked("The state's samples", fields["samples"], checks.whole(0, self.samples))

    def ranges(self, epoch: int, position: int) -> Iterator[Range]:
        """Yields this rank's batches from this position on, through all later epochs."""
        while True:
            while size := self.step_size(position):
                yield self.share(epoch, position, size)
                position += size
            epoch, position = epoch + 1, 0
