"""A stream goes into `Trainer.fit` as it is, and is saved and restored with the trainer's checkpoints."""

import pytest

from tests.pictures import rows

lightning = pytest.importorskip("lightning")
torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:::lightning")]
OPTIONS = {"batch_size": 8, "size": (4, 4), "to": "torch"}
STEPS = 7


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
        max_epochs=3, callbacks=checkpoints, enable_checkpointing=bool(checkpoints), **quiet, **settings
    )
    with served.connect(**OPTIONS) as train, served.connect(**OPTIONS) as validation:
        trainer.fit(model := Model(), train, validation if validate else None, ckpt_path=resume)
    return model


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("limit", [STEPS, 3])
@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}], ids=["steps", "epochs"])
def test_resuming_from_any_checkpoint_gives_the_undisturbed_run(served, tmp_path, when, limit, validate):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    whole = fit(served, saver, validate=validate, limit_train_batches=limit)
    with served.connect(**OPTIONS) as stream:
        assert whole.seen == [(epoch, rows([batch])) for epoch in range(3) for batch in list(stream)[:limit]]
    assert sorted(whole.validated) == sorted(list(range(50)) * 3 * validate)
    assert len(checkpoints := list(tmp_path.glob("*.ckpt"))) >= 3
    for checkpoint in checkpoints:
        resumed = fit(served, resume=checkpoint, validate=validate, limit_train_batches=limit)
        assert resumed.seen == whole.seen[int(checkpoint.stem.partition("=")[2]) :], checkpoint.name
        assert torch.equal(resumed.layer.weight, whole.layer.weight)
