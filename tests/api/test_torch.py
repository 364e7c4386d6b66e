import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pictures import frozen
from tests.processes import linux_only

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.extras


@linux_only
@pytest.mark.parametrize("options", [{}, {"dtype": torch.float16, "layout": "CHW"}, {"normalize": None}])
def test_tensors_hold_the_same_bytes_and_lie_in_the_shared_memory_itself(served, options):
    with (
        served.connect(batch_size=8, **options) as arrays,
        served.connect(batch_size=8, to="torch", **options) as stream,
    ):
        for expected, batch in zip(frozen(arrays), stream, strict=True):
            assert frozen([{key: tensor.numpy() for key, tensor in batch.items()}]) == [expected]
            start = f"{batch['image'].data_ptr():x}-"
            [mapping] = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.startswith(start)]
            assert "memfd:feedline" in mapping


@linux_only
@pytest.mark.timeout(400)
def test_two_ranks_under_torchrun_are_killed_resumed_and_end_with_the_same_weights(pets, tmp_path):
    def torchrun(checkpoint, die_at):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        script = [
            str(Path(__file__).with_name("train_on_two_ranks.py")),
            str(pets.folder),
            str(checkpoint),
            str(die_at),
        ]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run([*launcher, f"--master-port={port}", *script], env=environment, capture_output=True)
        assert (done.returncode == 0) == (die_at < 0), done.stderr.decode()
        return torch.load(checkpoint)

    undisturbed = torchrun(tmp_path / "undisturbed.pt", -1)
    killed = torchrun(tmp_path / "disturbed.pt", 10)
    assert (killed["step"], killed["stream"]["epoch"]) == (9, 1)
    resumed = torchrun(tmp_path / "disturbed.pt", -1)
    assert resumed["step"] == undisturbed["step"] == 21
    for name, weights in undisturbed["model"].items():
        assert torch.equal(resumed["model"][name], weights)
        assert not torch.equal(killed["model"][name], weights)
