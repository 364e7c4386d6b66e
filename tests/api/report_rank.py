"""One rank under a real launcher. It saves what its stream gave it, and how large its daemon is."""

import contextlib
import json
import os
import sys
from pathlib import Path

import psutil

import feedline
from feedline.worker import template

how, source, results = sys.argv[1:]


def opened():
    return feedline.load(source, batch_size=5, rank="auto")


def count_own_workers():
    """Under Lightning, other ranks are this one's children. Their processes may end while they are listed."""
    count = 0
    for each in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            is_a_worker = "feedline.worker" in each.cmdline() and each.name() != template.NAME
            count += is_a_worker and psutil.Process(each.ppid()).ppid() == os.getpid()
    return count


def save(stream, rows):
    report = {
        "rank": stream.spec.rank,
        "world_size": stream.spec.world_size,
        "rows": rows,
        "torch": "torch" in sys.modules,
    }
    report["workers"] = count_own_workers()
    report["cache_budget"] = stream.stats()["cache_budget"]
    Path(results, f"{os.getpid()}.json").write_text(json.dumps(report))


def one_epoch():
    with opened() as stream:
        save(stream, [row for batch in stream for row in batch["index"].tolist()])


def spawned(rank):
    import torch

    torch.distributed.init_process_group("gloo", f"file://{results}/group", rank=rank, world_size=2)
    one_epoch()
    torch.distributed.destroy_process_group()


def fit(stream):
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.rows, self.stream = torch.nn.Parameter(torch.ones(1)), [], stream

        def train_dataloader(self):
            self.stream = opened() if stream is None else stream
            return self.stream

        def training_step(self, batch):
            self.rows += batch["index"].tolist()
            return self.weight.sum()

        def on_train_end(self):
            save(self.stream, self.rows)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet).fit(Model())


if __name__ == "__main__":
    if how == "plain":
        one_epoch()
    elif how == "spawn":
        import torch

        torch.multiprocessing.spawn(spawned, nprocs=2)
    elif how == "accelerate":
        import accelerate

        accelerator = accelerate.Accelerator(cpu=True)
        one_epoch()
        accelerator.end_training()
    else:
        fit(opened() if how == "lightning-before-fit" else None)
