"""A stream goes into `Trainer.fit` as it is, and is saved and restored with the trainer's checkpoints."""

import pytest

from tests.pictures import rows

lightning = pytest.importorskip("lightning")
torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:::lightning")]
OPTIONS = {"batch_size": 8, "size": (4, 4), "to": "torch"}


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.seen, self.validated = torch.nn.Linear(48, 2), [], []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch["index"].tolist()))
        return torch.nn.functional.cross_entropy(self.layer(batch["image"].flatten(1)), batch["label"])

    def validation_step(self, batch):
        self.validated += [] if self.trainer.sanity_checking else batch["index"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(served, checkpoints=None, resume=None, validate=False, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    trainer = lightning.Trainer(
        callbacks=checkpoints, enable_checkpointing=bool(checkpoints), **quiet, **{"max_epochs": 3} | settings
    )
    with served.connect(**OPTIONS) as train, served.connect(**OPTIONS) as validation:
        trainer.fit(model := Model(), train, validation if validate else None, ckpt_path=resume)
    return model


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}])
def test_resuming_from_any_checkpoint_gives_the_undisturbed_run(served, tmp_path, when, validate):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    whole = fit(served, saver, validate=validate)
    with served.connect(**OPTIONS) as stream:
        assert whole.seen == [(epoch, rows([batch])) for epoch in range(3) for batch in stream]
    assert sorted(whole.validated) == sorted(list(range(50)) * 3 * validate)
    assert len(checkpoints := list(tmp_path.glob("*.ckpt"))) >= 3
    for checkpoint in checkpoints:
        resumed = fit(served, resume=checkpoint, validate=validate)
        assert resumed.seen == whole.seen[int(checkpoint.stem.partition("=")[2]) :], checkpoint.name
        assert torch.equal(resumed.layer.weight, whole.layer.weight)


@pytest.mark.parametrize("stop", [4, 7, 9])
def test_a_run_that_max_steps_ended_goes_on_where_it_stopped(served, tmp_path, stop):
    batches = lambda model: [rows for _, rows in model.seen]
    first = fit(served, lightning.pytorch.callbacks.ModelCheckpoint(tmp_path), max_steps=stop, max_epochs=-1)
    [checkpoint] = tmp_path.glob("*.ckpt")
    rest = fit(served, resume=checkpoint, max_steps=21, max_epochs=-1)
    assert batches(first) + batches(rest) == batches(fit(served))
