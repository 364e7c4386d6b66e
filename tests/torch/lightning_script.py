"""The checks that test_lightning.py runs."""

import copy
import logging
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from feedline.torch import DataLoader
from tests.torch.launching import SAMPLES, Noisy, assert_resumed, assert_whole_epochs, on_ranks, rank_and_world_size


class Model(lightning.LightningModule):
    def __init__(self, options):
        super().__init__()
        self.layer, self.options, self.seen, self.validated = torch.nn.Linear(3, 1), options, [], []

    def train_dataloader(self):
        """An epoch has 4 batches."""
        return DataLoader(Noisy(), 16 // rank_and_world_size()[1], shuffle=True, **self.options)

    def on_train_start(self):
        torch.rand(1)  # This comes after a state is loaded, and before the first batch.

    def training_step(self, batch):
        assert type(self.trainer.train_dataloader) is DataLoader
        assert self.trainer.train_dataloader.device == self.options.get("device")
        self.seen.append(batch["labels"].tolist())
        return (self.layer(batch["x"])[:, 0] - batch["labels"]).square().mean()

    def validation_step(self, batch):
        self.validated += [] if self.trainer.sanity_checking else batch["labels"].tolist()

    def predict_step(self, batch):
        return batch["labels"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)


def new_trainer(callbacks=(), **settings):
    devices = rank_and_world_size()[1]
    return lightning.Trainer(
        **{"accelerator": "cpu", "devices": devices, "strategy": "ddp" if devices > 1 else "auto"},
        **{"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "max_epochs": 3} | settings,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
    )


def fit(callbacks=(), resume=None, in_hook=False, validate=False, options=None, **settings):
    lightning.seed_everything(1, workers=True, verbose=False)
    trainer, model = new_trainer(callbacks, **settings), Model(copy.deepcopy(options or {}))
    validation = DataLoader(Noisy(), 16) if validate else None
    trainer.fit(model, None if in_hook else model.train_dataloader(), validation, ckpt_path=resume)
    return model.seen, [each.tolist() for each in model.parameters()], model.validated


CASES = {
    "passed to fit": {},
    "validated": {"validate": True, "options": {"generator": torch.Generator()}},
    "reloaded": {"in_hook": True, "reload_dataloaders_every_n_epochs": 1},
    "reloaded with a seed": {"in_hook": True, "reload_dataloaders_every_n_epochs": 1, "options": {"seed": 3}},
    "limited": {"in_hook": True, "limit_train_batches": 3},
}


def fit_all(folder):
    wholes = {}
    for name, case in CASES.items():
        savers = [
            ModelCheckpoint(f"{folder}/{name}", when + "-{step}", save_top_k=-1, **{when: 1})
            for when in ("every_n_train_steps", "every_n_epochs")
        ]
        wholes[name] = fit(savers, **case)
    for steps in (6, 8):
        fit([ModelCheckpoint(f"{folder}/stopped", "{step}")], max_steps=steps, max_epochs=-1)
    predicted = new_trainer().predict(Model({}), DataLoader(Noisy(), 4))
    return wholes, torch.cat(predicted).tolist()


def check_resuming(folder, ranks):
    wholes, _ = ranks[rank_and_world_size()[0]]
    for name, case in CASES.items():
        assert len(paths := sorted(Path(folder, name).glob("*=[568].ckpt"))) == 4
        for path in paths:
            assert_resumed(fit(resume=path, **case), wholes[name], int(path.stem[-1]), path)
    for steps in (6, 8):
        resumed = fit(resume=f"{folder}/stopped/step={steps}.ckpt", max_steps=12, max_epochs=-1)
        assert_resumed(resumed, wholes["passed to fit"], steps, "max_steps")
    path = f"{folder}/passed to fit/every_n_train_steps-step=6.ckpt"
    assert_resumed(fit(resume=path, options={"device": "cpu"}), wholes["passed to fit"], 6, "a device")
    if len(ranks) == 1:
        resumed = fit(resume=path, options={"num_workers": 1})
        assert_resumed(resumed, wholes["passed to fit"], 6, "a worker")


if __name__ == "__main__":
    logging.disable(logging.INFO)
    for world_size, padded_to in ((1, 61), (2, 62)):
        folder = f"{sys.argv[1]}/{world_size}"
        ranks = on_ranks(world_size, fit_all, folder)
        for name in CASES.keys() - {"limited"}:
            assert_whole_epochs([wholes[name][0] for wholes, _ in ranks], 3, padded_to)
        validated = [index for wholes, _ in ranks for index in wholes["validated"][2]]
        assert set(validated) == set(range(SAMPLES)) and len(validated) == 3 * padded_to
        assert sorted(index for _, predicted in ranks for index in predicted) == list(range(SAMPLES))
        on_ranks(world_size, check_resuming, folder, ranks)
