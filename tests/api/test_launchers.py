"""Two real ranks under each launcher. They run in a network namespace, so their ports and look-ups stay there."""

import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from feedline.system import machine
from tests.marks import slow
from tests.processes import isolated, linux_only, output_of, python

pytestmark = [linux_only, pytest.mark.skipif(machine.usable_cpus() < 2, reason="two ranks need two CPUs to share")]
SCRIPT = [sys.executable, str(Path(__file__).with_name("report_rank.py"))]
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--master-addr=127.0.0.1",
    "--no-python",
]
ACCELERATE = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", "--no_python"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
CPUS = sorted(machine.allowed_cpus())[:2]


def on_cpus(*cpus):
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))]


def srun(task, cpus, **more):
    """What srun does for one of two tasks on a node."""
    variables = {
        "PROCID": task,
        "LOCALID": task,
        "NODEID": 0,
        "NTASKS": 2,
        "STEP_ID": 0,
        "JOB_ID": 7,
        "JOB_NAME": "train",
    }
    variables |= {"STEP_NUM_TASKS": 2, "STEP_TASKS_PER_NODE": 2, "NTASKS_PER_NODE": 2, "CPUS_ON_NODE": 2}
    variables |= {"NODELIST": "localhost", "NNODES": 1, **more}
    return [*on_cpus(*cpus), "env", *(f"SLURM_{name}={value}" for name, value in variables.items())]


@pytest.fixture
def run_ranks(pets, tmp_path):
    def run(how, *prefixes, workers=1, has_network=True):
        script = [*SCRIPT, how, str(pets.folder), str(tmp_path)]
        lines = [f'{shlex.join([*prefix, *script])} & waited="$waited $!"' for prefix in prefixes]
        lines += ["for pid in $waited; do wait $pid || exit; done"]
        apart = [*isolated("--net"), "sh", "-c", 'ip link set lo up && exec "$@"', "sh"] if has_network else []
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
        command = [*apart, *on_cpus(*CPUS), "sh", "-c", "\n".join(lines)]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=170)
        assert done.returncode == 0 and "FeedlineWarning" not in done.stderr, done.stderr
        reports = [json.loads(file.read_text()) for file in tmp_path.glob("*.json")]
        assert sorted((each["rank"], each["world_size"]) for each in reports) == [(0, 2), (1, 2)]
        assert sorted(reports[0]["rows"] + reports[1]["rows"]) == list(range(50))
        assert [each["workers"] for each in reports] == [workers] * 2
        assert all(0 < each["cache_budget"] <= machine.usable_memory() // 8 for each in reports)
        return reports

    return run


@pytest.mark.parametrize("is_bound", [True, slow(False)])
def test_slurm_with_no_import_of_torch(run_ranks, is_bound):
    tasks = [srun(task, CPUS[task : task + 1] if is_bound else CPUS) for task in range(2)]
    assert not any(each["torch"] for each in run_ranks("plain", *tasks, has_network=False))


@pytest.mark.slow
def test_a_slurm_task_that_is_bound_to_its_cpus_does_not_divide_them_again(run_ranks):
    run_ranks("plain", *(srun(task, CPUS, CPUS_ON_NODE=4) for task in range(2)), workers=2, has_network=False)


@pytest.mark.extras
@pytest.mark.parametrize(
    ("library", "how", "prefixes"),
    [
        ("torch", "plain", [TORCHRUN]),
        ("torch", "spawn", [[]]),
        ("lightning", "lightning", [[]]),
        ("lightning", "lightning-before-fit", [[]]),
        ("lightning", "lightning", [srun(task, CPUS[task : task + 1]) for task in range(2)]),
        ("accelerate", "accelerate", [ACCELERATE]),
    ],
    ids=["torchrun", "spawn", "Lightning", "Lightning, opened before fit", "Lightning under Slurm", "Accelerate"],
)
def test_the_launchers_of_pytorch(run_ranks, library, how, prefixes):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    run_ranks(how, *prefixes)


@pytest.mark.extras
@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
@pytest.mark.parametrize("flags", [[], ["--bind-to", "none"]], ids=["bound", "not bound"])
def test_open_mpi(run_ranks, flags):
    run_ranks("plain", [*MPIRUN, *flags])


@pytest.mark.slow
def test_a_bound_rank_finds_its_launchers_cpus_through_a_script_between_them():
    code = "from feedline.system import launchers; print(launchers._ancestry('PMI_RANK')[-1])"
    through_a_script = ["sh", "-c", '"$@"; true', "sh", *python(code)]
    assert output_of(through_a_script, env=os.environ | {"PMI_RANK": "0"}) == os.getpid()
