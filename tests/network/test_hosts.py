"""One loader, two worker hosts and two trainers, each in a network namespace of its own."""

import pytest

from tests import pictures
from tests.network.lan import Trainer, inner
from tests.processes import python, wait_until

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


@pytest.mark.slow
def test_the_remedies_that_a_trainer_on_another_host_is_given_work(lan, pets):
    loader, gpu = map(lan.host, ("loader", "gpu"))
    address = f"tcp://{loader.ip}:5710"
    loader.feedline("ready", "serve", pets.folder, "--bind", "tcp://*:5710", "--workers", 0, "--insecure")

    def error_of_a_trainer(timeout):
        code = f"import feedline; feedline.connect({address!r}, batch_size=2, timeout={timeout}).peek()"
        return gpu.run(*python(code), check=False).stderr

    def join(*flags):
        worker = loader.feedline("joined", "worker", "tcp://127.0.0.1:5710", "--workers", 1, *flags)
        wait_until(lambda: loader.status(address)["workers"])
        return worker

    assert f'run "feedline worker {address}"' in error_of_a_trainer(2)
    on_loopback = join()
    assert "Start it with --bind 0.0.0.0" in error_of_a_trainer(3)
    inner(on_loopback).terminate()
    wait_until(lambda: not loader.status(address)["workers"])
    join("--bind", "0.0.0.0", "--insecure")
    assert error_of_a_trainer(60) == ""
