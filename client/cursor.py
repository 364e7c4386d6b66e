"""A stream's epoch and position, which are all the state that it needs, and the rules for moving them."""

import warnings
from typing import Any

from feedline.client.bucket_plan import BucketPlan
from feedline.client.plan import Plan
from feedline.core import checks, stored
from feedline.core.errors import FeedlineWarning, OptionError
from feedline.storage.fingerprint import Fingerprint

FORMAT_VERSION = 1
_epoch_number = checks.whole(0, 2**62)


class Cursor:
    def __init__(self, plan: Plan | BucketPlan, fingerprint: Fingerprint, selection: str = "") -> None:
        plan.check()
        self.plan, self._fingerprint, self._selection = plan, fingerprint, selection
        self.epoch = self.position = 0
        self._pass_start: int | None = None
        """The position at which the present pass began; None until it has delivered a batch."""
        self._warned_of_replay = False
        self._restore_grace_calls = 0
        """For how many more calls of `follow_epoch` a restored state overrides the epoch that is passed."""
        self._epoch_offset = 0
        """The offset from the epochs passed to `follow_epoch` to this cursor's epochs."""

    @property
    def at_end(self) -> bool:
        return self.plan.after(self.epoch, self.position) == self.position

    @property
    def has_delivered(self) -> bool:
        """Whether the present pass has delivered a batch. Until then, the pass does not count."""
        return self._pass_start is not None

    @property
    def _is_finished(self) -> bool:
        """Whether the pass has reached the end in more than one batch. A single one may be a `next(iter(stream))`."""
        start = self._pass_start
        return start is not None and self.at_end and self.position > self.plan.after(self.epoch, start)

    def next_pass(self) -> tuple[int, int]:
        """Returns the epoch and position at which a new pass would begin."""
        if self._pass_start is None:
            return self.epoch, self.position
        if self.plan.spec.world_size > 1 and not self._is_finished:
            return self.epoch, self._pass_start  # Replay, since the other ranks may not have made this pass.
        return self.epoch + 1, 0

    def begin_pass(self) -> None:
        epoch, position = self.next_pass()
        if epoch == self.epoch and position < self.position and not self._warned_of_replay:
            self._warned_of_replay = True
            warnings.warn(
                f"The last pass over epoch {epoch} was not finished, so it is replayed, to keep the ranks in step. "
                "To go on to another epoch, call set_epoch() on every rank; to look at a batch, use peek().",
                FeedlineWarning,
                stacklevel=3,
            )
        self._move_to(epoch, position)

    def advance(self) -> None:
        """Moves past one delivered step."""
        if self._pass_start is None:
            self._pass_start = self.position
        self.position = self.plan.after(self.epoch, self.position)

    def retreat(self, position: int) -> None:
        """Undoes `advance`."""
        self.position = position
        if self._pass_start == position:
            self._pass_start = None

    def end_pass(self) -> None:
        self._move_to(self.epoch + 1, 0)

    def set_epoch(self, epoch: int) -> None:
        epoch = checks.checked("epoch", epoch, _epoch_number)
        start = self.position if self._pass_start is None else self._pass_start
        self._move_to(epoch, start if epoch == self.epoch and not self._is_finished else 0)

    def follow_epoch(self, epoch: int) -> None:
        """Like `set_epoch`, but never skips the rest of a restored epoch.

        A framework that stopped in mid-epoch may resume under the next epoch's number, and may cut that pass short.
        """
        epoch = checks.checked("epoch", epoch, _epoch_number)
        if self._restore_grace_calls == 2 and not self.has_delivered:
            self._epoch_offset = self.epoch + (self.at_end and epoch != self.epoch) - epoch
        elif (
            self._restore_grace_calls
            and self.has_delivered
            and not self.at_end
            and epoch + self._epoch_offset > self.epoch
        ):
            self._move_to(self.epoch, self.position)
            self._epoch_offset = self.epoch - epoch
        self._restore_grace_calls = max(0, self._restore_grace_calls - 1)
        self.set_epoch(max(0, epoch + self._epoch_offset))

    def _move_to(self, epoch: int, position: int) -> None:
        self.epoch, self.position, self._pass_start = epoch, position, None

    def state(self) -> dict[str, Any]:
        spec = self.plan.spec
        fields = {"fingerprint": str(self._fingerprint), "seed": spec.seed, "shuffle": spec.shuffle}
        fields |= {"selection": self._selection} if self._selection else {}
        return stored.stamped("state", FORMAT_VERSION, fields | {"epoch": self.epoch} | self.plan.saved(self.position))

    def restore(self, state: object) -> None:
        """Moves to a saved state. If any part of it does not fit this stream, raises and changes nothing."""
        fields = stored.unstamped("state", FORMAT_VERSION, state, "state_dict()")
        try:
            fingerprint = Fingerprint.parse(fields["fingerprint"])
            order = {name: fields[name] for name in ("shuffle", "seed")}
            epoch, _ = fields["epoch"], fields["samples"]
        except (KeyError, ValueError, TypeError, AttributeError):
            raise OptionError("This state is incomplete or damaged. Pass what state_dict() returned.") from None
        if not fingerprint.matches(self._fingerprint):
            raise OptionError(
                "This state was saved with other data: the dataset's fingerprint differs, so files were added, "
                "removed, renamed or rewritten, or a column has changed. Use the same data, or start an epoch afresh "
                "with set_epoch()."
            )
        if fields.get("selection", "") != self._selection:
            if self.plan.spec.buckets or "buckets" in fields:
                raise OptionError(
                    "This state was saved with other buckets, or with other samples in them: the subset, the weights "
                    "or an image's size has changed, or a bucket has fewer samples than the ranks of one of the two "
                    "runs. Use the same options, or start an epoch afresh with set_epoch()."
                )
            raise OptionError(
                "This state was saved with another subset or other weights, or another drop_last_steps or "
                "shuffle_window. Use the same, or start an epoch afresh with set_epoch()."
            )
        for name, saved in order.items():
            if saved != (present := getattr(self.plan.spec, name)):
                raise OptionError(
                    f"This state was saved with {name}={saved!r}, and this stream has {name}={present!r}, which is "
                    f"another order. Open the stream with {name}={saved!r}."
                )
        epoch = checks.checked("The state's epoch", epoch, _epoch_number)
        position = self.plan.restored(fields)
        self.plan.check(position)
        self._move_to(epoch, position)
        self._restore_grace_calls = 2
