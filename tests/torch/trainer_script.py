"""The checks that test_trainer.py runs."""

import sys

import pytest
import torch
import transformers
from transformers import Trainer, TrainingArguments

import feedline
from feedline.torch import DataLoader
from tests.torch.launching import SAMPLES, Noisy, assert_resumed, assert_whole_epochs, on_ranks, rank_and_world_size


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.seen = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(3, 1)), []

    def forward(self, x, labels):
        self.seen += [labels.tolist()] * self.training
        guess = self.layers(x)[:, 0]
        return {"loss": (guess - labels).square().mean(), "logits": guess}


class Prepared(Trainer):
    def get_train_dataloader(self):
        return self.accelerator.prepare(DataLoader(self.train_dataset, self.args.train_batch_size, shuffle=True))


class Unprepared(Trainer):
    def get_train_dataloader(self):
        options = {"seed": self.args.seed, "rank": self.args.process_index, "world_size": self.args.world_size}
        return DataLoader(self.train_dataset, self.args.train_batch_size, shuffle=True, **options)


def train(folder, kind, resume=None, loader_class=DataLoader, **settings):
    """An epoch has 8 batches in 4 steps."""
    transformers.trainer.DataLoader = loader_class
    _, world_size = rank_and_world_size()
    arguments = TrainingArguments(
        f"{folder}/{kind.__name__}",
        **{"use_cpu": True, "report_to": "none", "disable_tqdm": True, "dataloader_pin_memory": False},
        **{"per_device_train_batch_size": 8 // world_size, "gradient_accumulation_steps": 2, "num_train_epochs": 3},
        **{"save_steps": 2, "save_strategy": "no" if resume else "steps", "eval_strategy": "epoch"} | settings,
    )
    evaluated = []
    trainer = kind(
        model := Model(),
        arguments,
        train_dataset=Noisy(),
        eval_dataset=Noisy(),
        compute_metrics=lambda prediction: evaluated.append(prediction.label_ids.tolist()) or {},
    )
    torch.rand(resume or 0)  # A resumed script need not have drawn the same random numbers.
    trainer.train(resume and f"{arguments.output_dir}/checkpoint-{resume}")
    assert evaluated and all(sorted(labels) == list(range(SAMPLES)) for labels in evaluated)
    if loader_class is DataLoader:
        used = trainer.callback_handler
        assert type(used.train_dataloader) is DataLoader and used.train_dataloader.stats()["batches"] == len(model.seen)
        assert type(used.eval_dataloader) is DataLoader
        assert used.train_dataloader.num_workers == arguments.dataloader_num_workers
    return model.seen, [each.tolist() for each in model.parameters()]


KINDS = Trainer, Prepared, Unprepared


def train_all(folder):
    wholes = [train(folder, kind) for kind in KINDS]
    assert wholes[0][0] == train(folder, Trainer, None, torch.utils.data.DataLoader, save_strategy="no")[0]
    with pytest.warns(feedline.FeedlineWarning, match="neither a seed nor a restored state"):
        transformers.trainer.skip_first_batches(DataLoader(Noisy(), shuffle=True), 1)
    return wholes


def check_resuming(folder, ranks):
    wholes = ranks[rank_and_world_size()[0]]
    for kind, whole in zip(KINDS, wholes, strict=True):
        assert_resumed(train(folder, kind, 6), whole, 12, kind)
        assert_resumed(train(folder, kind, 8), whole, 16, kind)
    if len(ranks) == 1:
        workers = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
        assert_resumed(train(folder, Trainer, 6, **workers), wholes[0], 12, workers)


if __name__ == "__main__":
    for world_size, sizes in ((1, (61, 61, 61)), (2, (64, 64, 61))):
        folder = f"{sys.argv[1]}/{world_size}"
        ranks = on_ranks(world_size, train_all, folder)
        for *runs, padded_to in zip(*ranks, sizes, strict=True):
            assert_whole_epochs([seen for seen, _ in runs], 3, padded_to)
        on_ranks(world_size, check_resuming, folder, ranks)
