"""One loader, two worker hosts and two trainers, each in a network namespace of its own."""

import pytest

from tests import pictures
from tests.network.lan import Trainer, inner
from tests.processes import wait_until

OPTIONS = (
    "batch_size=8, size=(64, 64), normalize='imagenet', layout='CHW', world_size=2, rank={}, timeout=120, "
    "augment=[feedline.RandomResizedCrop(), feedline.HorizontalFlip()]"
)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_cut_link_a_restarted_daemon_and_a_lost_host_change_no_byte(lan, keys, tmp_path):
    pictures.write_set(tmp_path / "set", 300, height=96, width=96)
    loader, a, b, *gpus = map(lan.host, ("loader", "a", "b", "gpu0", "gpu1"))
    address = f"tcp://{loader.ip}:5710"

    def start_daemon():
        return loader.feedline(
            "ready", "serve", tmp_path / "set", "--bind", "tcp://*:5710", "--workers", 0, "--key", keys
        )

    def made():
        return {worker["host"]: worker["batches"] for worker in loader.status(address, "--key", keys)["workers"]}

    def train(meanwhile=lambda: None):
        """Over an epoch, so that faults fall at ever other places in one."""
        for trainer in trainers:
            trainer.ask(25)
        meanwhile()
        for trainer in trainers:
            trainer.wait()

    def train_until_all_take_part(*names):
        wait_until(lambda: set(made()) == set(names), 120)
        before = made()
        wait_until(lambda: train() or all(count > before[name] for name, count in made().items()), 120)

    daemon = start_daemon()
    for host in (a, b):
        host.feedline("joined", "worker", address, "--workers", 1, "--key", keys)
    trainers = [
        Trainer(f"feedline.connect({address!r}, key={str(keys)!r}, {OPTIONS.format(rank)})", host)
        for rank, host in enumerate(gpus)
    ]
    train_until_all_take_part("a", "b")

    lan.cut(a)
    train()
    train_until_all_take_part("b")
    lan.heal(a)
    train_until_all_take_part("a", "b")

    lan.cut(gpus[0])
    # Until the daemon has given its connection up.
    train(lambda: (wait_until(lambda: len(loader.status(address, "--key", keys)["clients"]) == 1), lan.heal(gpus[0])))

    inner(daemon).kill()
    daemon.wait()
    train(start_daemon)
    train_until_all_take_part("a", "b")

    lan.cut(b)  # So that not even its kernel says goodbye.
    b.power_off()
    train()
    train_until_all_take_part("a")

    for rank, trainer in enumerate(trainers):
        alone = Trainer(f"feedline.load({str(tmp_path / 'set')!r}, workers=1, cache=0, {OPTIONS.format(rank)})")
        alone.take(len(trainer.digests))
        assert trainer.finish() == alone.finish()
