"""The checks that test_accelerate.py runs."""

import itertools
import sys

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils import data

import feedline
from feedline.torch import DataLoader
from tests.torch.launching import SAMPLES, Noisy, assert_resumed, assert_whole_epochs, on_ranks

ALL = list(range(SAMPLES))


def new_accelerator(**configuration):
    return Accelerator(
        cpu=True, gradient_accumulation_steps=3, dataloader_config=DataLoaderConfiguration(**configuration)
    )


def check_sharding():
    accelerator = new_accelerator()
    rank, world_size = accelerator.process_index, accelerator.num_processes
    for options, seedable in itertools.product(
        [
            {"batch_size": 4, "shuffle": True},
            {"batch_size": 4, "shuffle": True, "generator": torch.Generator().manual_seed(rank)},
            {"batch_size": 4, "shuffle": True, "rank": rank, "world_size": world_size},
            {"batch_size": 4, "sampler": data.DistributedSampler(ALL, world_size, rank)},
            {"batch_sampler": data.BatchSampler(data.DistributedSampler(ALL, world_size, rank), 4, False)},
            {"batch_size": None, "sampler": data.BatchSampler(data.RandomSampler(ALL), 4, False)}
            if world_size > 1  # Accelerate itself fails on each of these with the other number of ranks.
            else {"batch_size": None, "shuffle": True, "collate_fn": torch.atleast_1d},
        ],
        [False, True],
    ):
        torch.manual_seed(rank)
        accelerator = new_accelerator(use_seedable_sampler=seedable)
        loader = accelerator.prepare(DataLoader(torch.arange(SAMPLES), **options))
        assert type(loader) is DataLoader and accelerator.prepare(loader) is loader
        first, second = (torch.cat([accelerator.gather_for_metrics(each) for each in loader]).tolist() for _ in "12")
        assert sorted(first) == sorted(second) == ALL and first != second, options

    class Custom(data.DistributedSampler):
        pass

    with pytest.warns(feedline.FeedlineWarning, match="shards that again"):
        accelerator.prepare(DataLoader(ALL, 4, sampler=Custom(ALL, 2, rank)))


def check_against_torch():
    def observed(kind, drop_last, **configuration):
        accelerator = new_accelerator(**configuration)
        loader = accelerator.prepare(kind(ALL, 4, True, drop_last=drop_last, generator=torch.Generator()))
        assert (type(loader) is DataLoader) == (kind is DataLoader) and isinstance(loader, data.DataLoader)
        seen = [len(loader), loader.total_batch_size, loader.total_dataset_length, loader.batch_size]
        for skipped in (0, 2):
            each = accelerator.skip_first_batches(loader, skipped) if skipped else loader
            for batch in each:
                with accelerator.accumulate():
                    seen.append((batch.tolist(), accelerator.sync_gradients, accelerator.gradient_state.remainder))
            assert seen[-1][1] and not accelerator.gradient_state.in_dataloader
        return [*seen, len(each)]

    for drop_last, split, even in itertools.product([False, True], repeat=3):
        options = {"split_batches": split, "even_batches": even, "use_seedable_sampler": even, "data_seed": 5}
        assert observed(DataLoader, drop_last, **options) == observed(data.DataLoader, drop_last, **options), options
    assert type(new_accelerator().skip_first_batches(data.DataLoader(ALL), 1)) is data.DataLoader


def train(folder, seedable, workers=0, resume=None, way=None, device=None):
    accelerator = new_accelerator(use_seedable_sampler=seedable)
    torch.manual_seed(accelerator.process_index + (10 if resume else 0))
    model = torch.nn.Linear(3, 1)
    model, optimizer, loader = accelerator.prepare(
        model,
        torch.optim.SGD(model.parameters(), lr=0.001),
        DataLoader(Noisy(), 16 // accelerator.num_processes, shuffle=True, num_workers=workers, device=device),
    )
    seen, (first_epoch, skipped) = [], divmod(resume or 0, len(loader))
    if resume:
        accelerator.load_state(f"{folder}/{resume}")
        if "same epoch" in way and not skipped:
            first_epoch, skipped = first_epoch - 1, len(loader)
    with loader:
        for epoch in range(first_epoch, 3):
            if resume and "set_epoch" in way:
                loader.set_epoch(epoch)
            skips = resume and "skip" in way and epoch == first_epoch
            for batch in accelerator.skip_first_batches(loader, skipped) if skips else loader:
                with accelerator.accumulate(model):
                    accelerator.backward((model(batch["x"])[:, 0] - batch["labels"]).square().mean())
                    optimizer.step()
                    optimizer.zero_grad()
                seen.append(batch["labels"].tolist())
                if not resume and len(seen) in (7, 8):
                    accelerator.save_state(f"{folder}/{len(seen)}")
    return seen, [each.tolist() for each in model.parameters()]


def check_and_train(folder):
    check_sharding()
    check_against_torch()
    return [train(f"{folder}/{seedable}", seedable) for seedable in (False, True)]


def check_resuming(folder, wholes):
    """Step 7 is in the middle of the second epoch, and step 8 is its last."""
    wholes = wholes[new_accelerator().process_index]
    assert_resumed(train(f"{folder}/False", False, 1, 7, "skip"), wholes[False], 7, "a worker")
    assert_resumed(train(f"{folder}/False", False, 1, 7, "skip", "cpu"), wholes[False], 7, "a device")
    ways = ["", "skip", "set_epoch", "skip, set_epoch", "same epoch, skip", "same epoch, set_epoch"]
    for seedable, step, way in [*itertools.product([False], [7, 8], ways), (True, 7, "skip"), (True, 8, "")]:
        assert_resumed(train(f"{folder}/{seedable}", seedable, 0, step, way), wholes[seedable], step, (seedable, way))


if __name__ == "__main__":
    for world_size, padded_to in ((1, 61), (2, 64)):
        folder = f"{sys.argv[1]}/{world_size}"
        ranks = on_ranks(world_size, check_and_train, folder)
        for runs in zip(*ranks, strict=True):
            assert_whole_epochs([seen for seen, _ in runs], 3, padded_to)
        on_ranks(world_size, check_resuming, folder, ranks)
