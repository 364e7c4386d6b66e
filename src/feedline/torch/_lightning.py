"""Lightning tells a loader neither its epoch nor its position, so they are read from the loop that calls it."""

import contextlib
import sys
import traceback
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from feedline.core.errors import OptionError

if TYPE_CHECKING:
    from feedline.torch._loader import DataLoader


class Fit(NamedTuple):
    """Where Lightning's training loop is."""

    epoch: int
    batches: int
    is_epoch_over: bool
    seed: int | None
    """A default seed that a resumed run finds again, where the checkpoint cannot hold it."""


def running_fit(loader: "DataLoader[Any]") -> Fit | None:
    """Returns None unless Lightning's training loop is asking this loader for a batch."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__") or ""
        if frame.f_code.co_name == "advance" and module.endswith(".loops.training_epoch_loop"):
            trainer, fetcher = frame.f_locals["self"].trainer, frame.f_locals["data_fetcher"]
            break
    else:
        return None
    stateful = [each for each in fetcher.combined_loader.flattened if hasattr(each, "load_state_dict")]
    if loader not in stateful:
        return None
    number, reloads = stateful.index(loader), trainer.reload_dataloaders_every_n_epochs
    # Lightning leaves the states unloaded if the checkpoint is from the end of an epoch.
    unloaded = getattr(trainer.fit_loop, "_combined_loader_states_to_load", ())
    if len(unloaded) == len(stateful) and not reloads and not loader._progress.next_epoch:
        with contextlib.suppress(OptionError):  # A new epoch may have another batch size, or another kind of loader.
            loader.load_state_dict(unloaded[number])
    # A checkpoint has only the first rank's state, and only that of the present loaders.
    seed = torch.initial_seed() ^ (number << 32) if trainer.world_size > 1 or reloads else None
    epoch = trainer.fit_loop.epoch_progress.current.processed
    return Fit(epoch, fetcher.fetched, fetcher.fetched >= trainer.num_training_batches, seed)
