"""A real Ray cluster. Ray contacts outside addresses, so it only ever starts where there is no route out."""

import json
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

import feedline
from tests import pictures
from tests.network.lan import Trainer, inner
from tests.network.tap import free_port
from tests.processes import COMMAND, cli, python, wait_until

RAY = Path(sys.executable).with_name("ray")
needs_ray = pytest.mark.skipif(not RAY.exists(), reason="Ray is not installed")
OPTIONS = "batch_size=8, size=(32, 32), augment=[feedline.RandomResizedCrop()], timeout=150"
NOISY = "transform=lambda sample, rng: sample | {'noise': rng.random()}"

DATASET_OBJECTS = """
    import json, platform, random, feedline, torch
    from feedline.torch import DataLoader

    class Noise:
        def __len__(self):
            return 12

        def __getitem__(self, index):
            return {"noise": random.random(), "big": torch.rand(20_000).bfloat16(), "host": platform.node()}

    here, there = (list(feedline.load(Noise(), batch_size=4, **pool)) for pool in ({"workers": 0}, {"ray": "auto"}))
    same = [all(a["noise"].tolist() == b["noise"].tolist() for a, b in zip(here, there, strict=True))]
    local, loader = DataLoader(Noise(), 2, seed=0), DataLoader(Noise(), 2, seed=0, num_workers=1, ray="auto")
    same.append(all(torch.equal(a["big"], b["big"]) for a, b in zip(local, loader, strict=True)))
    hosts = set()
    while len(hosts) < 2:
        hosts |= {host for batch in loader for host in batch["host"]}
    print(json.dumps([*same, sorted(hosts)]))
"""


@pytest.fixture(autouse=True)
def _own_ray(short_folder, monkeypatch):
    variables = {"RAY_USAGE_STATS_ENABLED": 0, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    for name, value in (variables | {"RAY_TMPDIR": short_folder, "XDG_RUNTIME_DIR": short_folder}).items():
        monkeypatch.setenv(name, str(value))


def workers_on(host):
    return [process for process, command in host.processes() if "-m feedline.worker " in command]


@needs_ray
@pytest.mark.extras
@pytest.mark.slow
@pytest.mark.timeout(600)
def test_each_node_gets_a_supervisor_and_losses_change_no_byte(lan, tmp_path):
    folder = str(pictures.write_set(tmp_path / "set", 200)[0].parents[1])
    head, a, b, c, d = map(lan.host, ("head", "a", "b", "c", "d"))
    cluster = f"{head.ip}:6379"

    def start_node(host, *flags):
        sizes = "--object-store-memory", 80 << 20, "--node-ip-address", host.ip
        host.run(RAY, "start", *sizes, *(flags or ("--address", cluster, "--num-cpus", 1)))

    def hosts():
        return sorted(worker["host"] for worker in head.status()["workers"])

    start_node(head, "--head", "--num-cpus", 0, "--include-dashboard", "false")
    start_node(a), start_node(b)
    daemon = head.feedline("ready", "serve", folder, "--ray", cluster)
    wait_until(lambda: hosts() == ["a", "b"], 120)
    trainer = Trainer(f"feedline.connect({OPTIONS})", head)
    trainer.take(10)

    b.power_off()
    trainer.take(10)
    [actor] = [process for process, command in a.processes() if command.startswith("ray::_Supervisor")]
    actor.kill()
    trainer.take(40)
    start_node(c)
    wait_until(lambda: hosts() == ["a", "c"], 120)
    trainer.take(40)
    served = trainer.finish()
    inner(daemon).terminate()
    assert daemon.wait(30) == 0
    wait_until(lambda: not workers_on(a) and not workers_on(c))

    start_node(d)
    notices = tmp_path / "stderr"
    with notices.open("w") as stderr:
        loaded = Trainer(f"feedline.load({folder!r}, ray='auto', {OPTIONS}, {NOISY})", head, stderr=stderr)
    loaded.take(30)
    wait_until(lambda: workers_on(a) and workers_on(c) and workers_on(d), 120)
    assert not workers_on(head)
    d.power_off()
    wait_until(lambda: f"address: {d.ip} " in notices.read_text(), 120)  # Ray's notice of the loss is not on stdout.
    loaded.take(30)
    inner(loaded.process).kill()
    wait_until(lambda: not workers_on(a) and not workers_on(c))

    for digests, more in ((served, ""), (loaded.digests, NOISY)):
        alone = Trainer(f"feedline.load({folder!r}, workers=1, {OPTIONS}, {more})")
        alone.take(len(digests))
        assert digests == alone.finish()

    assert json.loads(head.run(*python(DATASET_OBJECTS)).stdout) == [True, True, ["a", "c"]]

    for node in (a, c):
        node.run("mount", "-t", "tmpfs", "none", folder)
    done = head.run(*COMMAND, "serve", folder, "--ray", "auto", check=False)
    assert done.returncode == 2 and f"cannot read {folder}" in done.stderr


@needs_ray
@pytest.mark.extras
def test_no_cluster_at_the_address(lan, pets):
    host = lan.host("alone")
    for address in (f"127.0.0.1:{free_port()}", "auto"):
        done = host.run(*COMMAND, "serve", pets.folder, "--bind", "tcp://127.0.0.1:0", "--ray", address, check=False)
        assert done.returncode == 2 and f"cluster at {address} gives no workers. It cannot be reached" in done.stderr
    trainer = Trainer(
        f"feedline.load({str(pets.folder)!r}, batch_size=4, ray='127.0.0.1:1')", host, stderr=subprocess.PIPE
    )
    assert "ServiceError: The Ray cluster at 127.0.0.1:1" in trainer.process.communicate("1\n", 120)[1]


@pytest.mark.parametrize("address", ["", "local", "head", 6379])
def test_only_a_running_cluster_can_be_named(pets, address):
    with pytest.raises(feedline.OptionError, match="a running cluster's address"):
        feedline.load(pets.folder, batch_size=4, ray=address)


def test_without_ray_the_error_says_how_to_get_it(pets, in_children):
    in_children("import sys; sys.modules['ray'] = None")
    done = cli("serve", pets.folder, "--ray", "auto")
    assert done.returncode == 2 and "pip install ray" in done.stderr
