"""Keeping a `DataLoader` ours under Accelerate.

Accelerate's `prepare` and `skip_first_batches` rebuild a loader as torch's own class, and offer no way to prevent that.
So two names in its modules are replaced, by stand-ins that pass every other loader on to the originals. Accelerate
still decides how the batches are sharded, so they are the same as with torch's loader.
"""

import copy
import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, Self

import torch
from torch.utils.data import BatchSampler, DistributedSampler

from feedline.core.errors import warn
from feedline.torch._sampler_state import nested


@dataclasses.dataclass(eq=False)
class Accelerated:
    """A prepared loader's duties. Accelerate's `GradientState` reads the last two fields while a pass runs."""

    device: Any
    non_blocking: bool
    batch_size: int | None
    world_size: int
    rng_types: list[str]
    generator: Any
    """The user's own generator in the sampler, which Accelerate keeps equal on all ranks."""
    remainder: int
    """How many of the samples in all ranks' last batches are no repeats; 0 for all."""
    end_of_dataloader: bool = False

    def begin(self, iterator: object) -> tuple[Self, Callable[[], object]]:
        """Returns a copy for one pass, and the function that ends it, which also runs when `iterator` is dropped."""
        from accelerate.state import GradientState
        from accelerate.utils import synchronize_rng_states

        synchronize_rng_states(self.rng_types, self.generator)
        current, state = copy.copy(self), GradientState()
        state._add_dataloader(current)
        end = weakref.finalize(iterator, _leave, state, current)
        end.atexit = False
        return current, end

    def delivered(self, batch: Any, is_last: bool) -> Any:
        from accelerate.utils import send_to_device

        self.end_of_dataloader = is_last
        return batch if self.device is None else send_to_device(batch, self.device, non_blocking=self.non_blocking)


def _leave(state: Any, accelerated: Accelerated) -> None:
    if state.initialized:  # Transformers' `TrainingArguments` may have reset it.
        state._remove_dataloader(accelerated)


def hook_in() -> None:
    """Does nothing unless Accelerate has been imported."""
    accelerator, data_loader = (sys.modules.get(f"accelerate.{name}") for name in ("accelerator", "data_loader"))
    if hasattr(accelerator, "prepare_data_loader") and getattr(data_loader, "DataLoader", _Rebuilt) is not _Rebuilt:
        vars(accelerator)["prepare_data_loader"] = functools.partial(
            _prepared, vars(accelerator)["prepare_data_loader"]
        )
        vars(data_loader)["DataLoader"] = _Rebuilt


def _is_ours(loader: object) -> bool:
    from feedline.torch._loader import DataLoader

    return isinstance(loader, DataLoader)


def _unsharded(sampler: Any) -> Any:
    """Returns a sampler that gives all the indices, since Accelerate is about to shard them."""
    if type(sampler) is DistributedSampler:
        return DistributedSampler(sampler.dataset, 1, 0, sampler.shuffle, sampler.seed)
    if type(sampler) is BatchSampler:
        return BatchSampler(_unsharded(sampler.sampler), sampler.batch_size, sampler.drop_last)
    return sampler


def _prepared(original: Callable[..., Any], loader: Any, *arguments: Any, **options: Any) -> Any:
    if not _is_ours(loader) or loader._is_iterable:
        return original(loader, *arguments, **options)
    from accelerate.data_loader import DataLoaderShard, SeedableRandomSampler, get_sampler
    from accelerate.utils import broadcast_object_list

    ours = copy.copy(loader)
    vars(ours).update({name: _unsharded(getattr(loader, name)) for name in ("sampler", "batch_sampler")})
    ours._own = ours._own._replace(rank=None, world_size=None)
    if any(getattr(each, "num_replicas", 1) != 1 for each in nested(ours._index_sampler)):
        warn(
            "This loader's sampler already gives each rank a share, and Accelerate shards that again, so samples are "
            "left out. Make the sampler with num_replicas=1 and rank=0, or do not prepare the loader."
        )
    sampler = get_sampler(ours)
    has_no_generator = getattr(sampler, "generator", "none at all") is None
    theirs = original(ours, *arguments, **options | {"use_stateful_dataloader": False})
    if type(theirs) is not DataLoaderShard:
        warn("With dispatch_batches or XLA, Accelerate loads the batches itself, with torch's own DataLoader.")
        return theirs
    if has_no_generator:  # Accelerate adds one to make the ranks shuffle alike. A shared seed does that, and resumes.
        sampler.generator = None
    if ours.batch_sampler is not None or isinstance(theirs.sampler, BatchSampler):  # Else it has dropped the sampler.
        names = ("sampler", "batch_sampler", "batch_size", "drop_last")
        vars(ours).update({name: getattr(theirs, name) for name in names})
    if loader._own.seed is None and options.get("use_seedable_sampler"):
        # Transformers' `Trainer` saves no loader's state, so the seed must follow from its arguments alone.
        seed = torch.initial_seed() if options.get("data_seed") is None else options["data_seed"]
    else:
        seed = loader._progress.seed
    seedable = [each for each in nested(ours._index_sampler) if isinstance(each, SeedableRandomSampler)]
    for each in seedable:  # A state dict holds what changes after `_start_over`, and must hold this seed.
        each.initial_seed, each.generator = None, each.generator or torch.Generator(torch.get_default_device())
    ours._start_over()
    ours._progress.share_seed(broadcast_object_list([seed])[0])
    for each in seedable:
        each.initial_seed = ours._progress.seed
    generator = None if has_no_generator else theirs.synchronized_generator
    shard = ours._index_sampler
    try:
        total, remainder = theirs.total_batch_size, theirs.total_dataset_length % theirs.total_batch_size
    except (AttributeError, TypeError):  # The batch sampler has no fixed size.
        total, remainder = None, -1
    ours._accelerated = Accelerated(
        device=theirs.device,
        non_blocking=theirs._non_blocking,
        batch_size=total,
        world_size=getattr(shard, "num_processes", 1),
        rng_types=[each for each in theirs.rng_types or () if each != "generator" or generator is not None],
        generator=generator,
        remainder=-1 if loader.drop_last else remainder,
    )
    # With these, `save_state` saves our state dict, and training scripts find what they look for.
    ours.use_stateful_dataloader, ours.total_batch_size = True, total
    ours.total_dataset_length = theirs.total_dataset_length if total else None
    if loader._progress.is_restored:
        ours.load_state_dict(loader.state_dict())
    return ours


class _IsTorchs(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, torch.utils.data.DataLoader)
            if cls is _Rebuilt
            else super().__instancecheck__(instance)
        )


class _Rebuilt(torch.utils.data.DataLoader, metaclass=_IsTorchs):  # type: ignore[misc]
    """torch's `DataLoader`, except that it gives one of ours for `skip_first_batches` of one of ours."""

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        if cls is not _Rebuilt:
            return super().__new__(cls)
        caller = sys._getframe(1)  # The arguments do not say which loader they were taken from.
        if caller.f_code.co_name == "skip_first_batches" and _is_ours(loader := caller.f_locals.get("dataloader")):
            return _skipping(loader, options["batch_sampler"].skip_batches)
        return torch.utils.data.DataLoader(*arguments, **options)


def _skipping(loader: Any, batches: int) -> Any:
    """The result shares the loader's epoch and workers, so the loader goes on from where that ends."""
    progress = loader._progress
    if batches and not (progress.is_seed_shared or progress.is_restored or loader.generator is not None):
        warn(
            "This loader has neither a seed nor a restored state, so if it shuffles, the batches that are skipped "
            "may not be those of the first run. Pass seed= to it."
        )
    view = copy.copy(loader)
    view._workers, view._skipping = loader._workers, (loader._skipping or 0) + batches
    return view
