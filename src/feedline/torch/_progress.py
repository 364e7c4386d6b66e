"""A `DataLoader`'s seed, epoch and position, and its state dict."""

import dataclasses
import hashlib
import random
from typing import Any

import msgspec
import numpy as np
import torch

from feedline.core import checks, stored
from feedline.core.errors import OptionError, listed, warn
from feedline.protocol.record import Whole
from feedline.torch._order import Order, is_torchs_own
from feedline.torch._sampler_state import SamplerState, Saved

FORMAT_VERSION, _KIND = 1, "dataloader-state"


class Layout(msgspec.Struct):
    """How the dataset is cut into batches. A position in an epoch means something only if this stays the same."""

    samples: int
    batch_size: int | None
    world_size: int


class State(msgspec.Struct):
    seed: int
    epoch: Whole
    batches: Whole
    """How many of the epoch's batches have been delivered."""
    layout: Layout
    rank: int | None
    """The rank that has saved it; None if all ranks have this same state."""
    checksum: int | None
    """Of the indices in those batches."""
    sampler: Saved
    """As the sampler was when the epoch began."""
    other_seeds: list[int] = msgspec.field(default_factory=list)


@dataclasses.dataclass
class Pass:
    order: Order
    sampler_at_the_start: Saved
    has_ended: bool = False


class Progress:
    def __init__(self, sampler: Any, generator: Any, dataset: object, seed: int | None) -> None:
        self.sampler = SamplerState({"sampler": sampler, "generator": generator}, dataset)
        self._generator, self._seed = generator, seed
        self._other_seeds: list[int] = []
        """For a user's sampler, unless there is a `seed=`, draws from the global generators of `random` and NumPy. A
        script may have seeded those alike on all ranks, and torch's differently.
        """
        self.is_seed_shared = seed is not None
        """Whether all ranks are known to have the same seed."""
        self.next_epoch = 0
        self.latest: Pass | None = None
        self._restored: State | None = None
        self._is_restored_own, self._is_epoch_named = True, False
        self._samplers_epoch = self.sampler.epoch()

    @property
    def seed(self) -> int:
        """Drawn on first use, so that `torch.manual_seed` counts until then, and no two loaders get the same."""
        if self._seed is None and not is_torchs_own(next(self.sampler.samplers())):
            self._other_seeds = [random.getrandbits(63), int(np.random.randint(2**63))]
        if self._seed is None and self._generator is not None:
            self._seed = int.from_bytes(hashlib.sha256(self._generator.get_state().numpy()).digest()[:7])
        elif self._seed is None:
            self._seed = _draw(None)
        return self._seed

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"latest": None}  # A sampler's iterator cannot be pickled.

    @property
    def is_restored(self) -> bool:
        """Whether a state has been loaded since the last pass began."""
        return self._restored is not None

    @property
    def may_move_on(self) -> bool:
        """Whether there is a restored position in an epoch that the script has not asked for by `set_epoch`."""
        return bool(self._restored and self._restored.batches) and not self._is_epoch_named

    def share_seed(self, seed: int) -> None:
        self._seed, self._other_seeds, self.is_seed_shared = seed, [], True

    def set_epoch(self, epoch: int) -> None:
        self.next_epoch = checks.checked("epoch", epoch, checks.whole(0, 2**62))
        self.latest, self._is_epoch_named = None, True
        if self._restored and self._restored.epoch != self.next_epoch:
            self._restored = None
        self.tell_samplers(self.next_epoch)

    def tell_samplers(self, epoch: int) -> None:
        for sampler in self.sampler.samplers():
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        self._samplers_epoch = self.sampler.epoch()

    def follow_lightning(self, epoch: int, seed: int | None) -> None:
        """Call before each pass of Lightning's training loop, which is in `epoch`. `seed` replaces a default seed."""
        if self.latest:  # A sampler may change its state when it ends, and Lightning stops just before that.
            self.latest.order.ahead(0)
        is_new = self.next_epoch == 0 and not (self._restored and self._restored.batches)
        if is_new:  # Lightning may make a new loader for any epoch.
            self.next_epoch = epoch
        is_default = not self.is_seed_shared and self._generator is None
        if seed is not None and is_default and (is_new or (self._restored and not self._is_restored_own)):
            self._seed, self._other_seeds = seed, []
        # Lightning counts an epoch twice if `max_steps` has split it. We count more if it cycles a short loader.
        self.tell_samplers(min(epoch, self.next_epoch))

    def begin(self, sampler: Any, is_batched: bool, length: int, skipping: int | None) -> Pass:
        """Starts the next pass. `skipping` replaces a restored position, so that no batch is skipped twice."""
        restored, self._restored, seed = self._restored, None, self.seed
        told = self.sampler.epoch()
        if restored and restored.batches:
            self.sampler.restore(restored.sampler, self._is_restored_own)
        elif told != self._samplers_epoch and told is not None:  # The script has called `sampler.set_epoch`.
            self.next_epoch = told
        self._samplers_epoch = self.sampler.epoch()
        epoch, self.next_epoch = self.next_epoch, self.next_epoch + 1
        order = Order(sampler, is_batched, length, seed, epoch, self._other_seeds)
        self.latest = Pass(order, self.sampler.saved())
        if self._generator is not None:
            _draw(self._generator)  # torch draws its workers' seed here, so the order stays the same as with torch.
        order.skip_to(restored.batches if restored and skipping is None else skipping or 0)
        if restored and restored.batches and skipping is None:
            if restored.checksum not in (None, order.checksum) and self._is_restored_own:
                warn(
                    f"The sampler has not repeated the first {restored.batches:,} batches of epoch {epoch}, so the "
                    "rest of this epoch may repeat or miss samples. Seed it, or give it state_dict() and "
                    "load_state_dict()."
                )
            if told != self._samplers_epoch and told is not None and not order.ahead(0):
                self.set_epoch(told)  # The restored epoch is over, and the script has gone on to another.
                return self.begin(sampler, is_batched, length, None)
        return self.latest

    def state(self, layout: Layout, rank: int | None) -> dict[str, Any]:
        latest = self.latest
        if self._restored:
            state = self._restored
        elif latest and not latest.has_ended:
            order = latest.order
            checksum = None if rank is None else order.checksum
            state = State(self.seed, order.epoch, order.delivered, layout, rank, checksum, latest.sampler_at_the_start)
        else:
            told = self.sampler.epoch()
            epoch = told if told != self._samplers_epoch and told is not None else self.next_epoch
            state = State(self.seed, epoch, 0, layout, rank, None, self.sampler.saved())
        state.other_seeds = self._other_seeds
        return stored.stamped(_KIND, FORMAT_VERSION, msgspec.json.decode(msgspec.json.encode(state)))

    def restore(self, saved: object, layout: Layout, rank: int | None) -> None:
        state = _read(saved)
        if state.batches and state.layout != layout:
            raise OptionError(
                f"This state was saved in mid-epoch with {_described(state.layout)}, and this loader has "
                f"{_described(layout)}. Use the same, or start an epoch afresh with set_epoch()."
            )
        self._is_restored_own, self._is_epoch_named = state.rank in (None, rank), False
        if self._is_restored_own or self.is_seed_shared:
            self._seed, self._other_seeds = state.seed, state.other_seeds
        else:  # Ranks may have different seeds on purpose, and a framework may give all of them the first one's state.
            state.seed = self.seed
        if left := self.sampler.restore(state.sampler, self._is_restored_own):
            warn(
                f"This state was saved by rank {state.rank}, so rank {rank} cannot restore {listed(left)}, and its "
                "order differs from the first run's. Save and load each rank's own state."
            )
        self._restored, self.next_epoch, self.latest = state, state.epoch, None
        self._samplers_epoch = self.sampler.epoch()


def _draw(generator: Any) -> int:
    return int(
        torch.empty((), dtype=torch.int64, device=getattr(generator, "device", "cpu")).random_(generator=generator)
    )


def _read(saved: object) -> State:
    try:
        return msgspec.convert(stored.unstamped(_KIND, FORMAT_VERSION, saved, "state_dict()"), State)
    except msgspec.ValidationError as error:
        raise OptionError(f"This state is incomplete or damaged ({error}). Pass what state_dict() returned.") from None


def _described(layout: Layout) -> str:
    return f"{layout.samples:,} samples, batch_size={layout.batch_size} and a world size of {layout.world_size}"
