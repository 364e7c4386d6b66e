"""The variables are those that each launcher was seen to set. tests/api/test_launchers.py runs the launchers."""

import contextlib
import os
import pty
import subprocess
import sys
import types

import pytest

import feedline
from feedline.system import launchers, machine
from tests.processes import linux_only, output_of, python

TORCHRUN = "RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 LOCAL_WORLD_SIZE=8 TORCHELASTIC_RUN_ID=x MASTER_ADDR=node0"
LIGHTNING = "WORLD_SIZE=4 LOCAL_RANK=2 NODE_RANK=0 MASTER_ADDR=127.0.0.1"
LIGHTNING_ON_NODES = "WORLD_SIZE=16 LOCAL_RANK=2 MASTER_ADDR=node0"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=9 OMPI_COMM_WORLD_SIZE=16 OMPI_COMM_WORLD_LOCAL_SIZE=8"
SBATCH = "ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=16 SLURM_NTASKS_PER_NODE=8 SLURM_CPUS_ON_NODE=96"
SRUN = f"{SBATCH} SLURM_PROCID=9 SLURM_NODEID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=16 SLURM_STEP_TASKS_PER_NODE=8(x2)"
ONE_TASK_A_NODE = "SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_STEP_ID=0 SLURM_STEP_TASKS_PER_NODE=1(x2) SLURM_CPUS_PER_TASK=96"


@pytest.fixture
def launched(monkeypatch):
    """On a host of 96 CPUs, all of which the launcher itself may use."""

    def launch(variables, mask=96, group=None, gpus=0, quota=None):
        for name, value in (each.split("=") for each in variables.split()):
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(machine, "allowed_cpus", lambda pid=0: set(range(96 if pid else mask)))
        monkeypatch.setattr(machine, "cpu_quota", lambda: quota)
        distributed = types.SimpleNamespace(is_initialized=lambda: bool(group))
        distributed.get_rank, distributed.get_world_size = lambda: group[0], lambda: group[1]
        monkeypatch.setitem(sys.modules, "torch.distributed", distributed)
        monkeypatch.setitem(sys.modules, "torch.cuda", types.SimpleNamespace(device_count=lambda: gpus))
        found = launchers.current()
        return found.rank, found.world_size, found.ranks_here, found.cpus

    return launch


CASES = {
    "no launcher": ("", {}, (0, 1, 1, 96)),
    "torchrun": (TORCHRUN, {}, (9, 16, 8, 12)),
    "torchrun under a quota": (TORCHRUN, {"quota": 32}, (9, 16, 8, 4)),
    "torchrun bound to a NUMA node": (TORCHRUN, {"mask": 48}, (9, 16, 8, 12)),
    "torchrun in a Slurm task": (f"{ONE_TASK_A_NODE} {TORCHRUN}", {}, (9, 16, 8, 12)),
    "torchrun in a batch script": (f"{SBATCH} {TORCHRUN}", {}, (9, 16, 8, 12)),
    "a container for each rank": ("RANK=9 WORLD_SIZE=16 MASTER_ADDR=pod0", {}, (9, 16, 1, 96)),
    "Lightning": (LIGHTNING, {}, (2, 4, 4, 24)),
    "Lightning in a batch script": (f"{SBATCH} {LIGHTNING}", {}, (2, 4, 4, 24)),
    "Lightning's first node": (f"{LIGHTNING_ON_NODES} NODE_RANK=0", {"gpus": 8}, (2, 16, 8, 12)),
    "Lightning's second node": (f"{LIGHTNING_ON_NODES} NODE_RANK=1", {"group": (10, 16)}, (10, 16, 8, 12)),
    "the same with no group yet": (f"{LIGHTNING_ON_NODES} NODE_RANK=1", {"gpus": 8}, (None, 16, 8, 12)),
    "Lightning after fit": ("LOCAL_RANK=2 NODE_RANK=0 MASTER_ADDR=::1", {"group": (2, 4)}, (2, 4, 4, 24)),
    "Open MPI": (OPEN_MPI, {}, (9, 16, 8, 12)),
    "Open MPI bound to a core": (OPEN_MPI, {"mask": 2}, (9, 16, 8, 2)),
    "Open MPI bound to its share": (OPEN_MPI, {"mask": 12}, (9, 16, 8, 12)),
    "Open MPI in a batch script": (f"{SBATCH} {OPEN_MPI}", {}, (9, 16, 8, 12)),
    "MPICH": ("PMI_RANK=9 PMI_SIZE=16 MPI_LOCALNRANKS=8", {}, (9, 16, 8, 12)),
    "srun, bound": (SRUN, {"mask": 12}, (9, 16, 8, 12)),
    "srun, not bound": (SRUN, {}, (9, 16, 8, 12)),
    "srun with fewer CPUs for each task": (f"{SRUN} SLURM_CPUS_PER_TASK=4", {}, (9, 16, 8, 4)),
    "srun with a group": (SRUN, {"mask": 12, "group": (9, 16)}, (9, 16, 8, 12)),
    "srun with variables that the script set": (
        f"{SRUN} RANK=9 WORLD_SIZE=16 LOCAL_RANK=1",
        {"mask": 12},
        (9, 16, 8, 12),
    ),
    "srun with only WORLD_SIZE exported": (f"{SRUN} WORLD_SIZE=16", {"mask": 12}, (9, 16, 8, 12)),
    "srun with only the local size exported": (f"{SRUN} LOCAL_WORLD_SIZE=8", {"mask": 12}, (9, 16, 8, 12)),
    "srun on uneven nodes": (f"{SRUN} SLURM_STEP_TASKS_PER_NODE=6(x2),4 SLURM_NODEID=2", {}, (9, 16, 4, 24)),
    "srun with few variables": ("SLURM_PROCID=9 SLURM_NTASKS=16 SLURM_NTASKS_PER_NODE=8", {"mask": 12}, (9, 16, 8, 12)),
    "srun -n1": (f"{SRUN} SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1", {}, (0, 1, 1, 96)),
    "a batch script": (SBATCH, {}, (0, 1, 1, 96)),
    "salloc": ("SLURM_NTASKS=16 SLURM_TASKS_PER_NODE=8(x2)", {}, (0, 1, 1, 96)),
    "only the local size": ("LOCAL_WORLD_SIZE=8", {}, (0, 1, 8, 12)),
    "empty and malformed": ("RANK= WORLD_SIZE=two", {}, (0, 1, 1, 96)),
}


@pytest.mark.parametrize("name", CASES)
def test_rank_world_size_ranks_here_and_cpus(launched, name):
    variables, host, expected = CASES[name]
    assert launched(variables, **host) == expected


@linux_only
@pytest.mark.parametrize(("is_terminal", "world_size"), [(True, 1), (False, 16)])
def test_slurms_interactive_shell_is_one_process_and_a_step_that_it_starts_is_not(is_terminal, world_size):
    """The program's own standard input is no terminal in either case, as under nohup."""
    program = python("from feedline.system import launchers; print(launchers.current().world_size)")
    variables = dict(each.split("=") for each in f"{SRUN} SLURM_PTY_PORT=44323".split())
    with contextlib.ExitStack() as stack:
        _, terminal = (stack.enter_context(open(fd, "rb")) for fd in pty.openpty())
        shell = ["bash", "-c", '"$@" < /dev/null; true', "bash", *program]
        stdin = terminal if is_terminal else subprocess.DEVNULL
        assert output_of(shell, stdin=stdin, env=os.environ | variables) == world_size


def test_a_spec_holds_the_numbers(launched):
    launched(TORCHRUN)
    assert feedline.Spec(batch_size=1, rank="auto") == feedline.Spec(batch_size=1, rank=9, world_size=16)


@pytest.mark.parametrize(
    ("variables", "options", "words"),
    [
        (f"{LIGHTNING_ON_NODES} NODE_RANK=1", {"rank": "auto"}, "cannot tell which of 16.*train_dataloader"),
        ("WORLD_SIZE=2 RANK=2", {"rank": "auto"}, "cannot tell which of 2"),
        (TORCHRUN, {"rank": "auto", "world_size": 1}, "finds 16 ranks, and world_size is 1"),
        (LIGHTNING, {}, 'WORLD_SIZE is 4.*Pass rank="auto"'),
        ("", {"rank": "automatic"}, 'rank must be a whole number, 0 or more, or "auto"'),
    ],
)
def test_what_cannot_be_worked_out_is_an_error(launched, variables, options, words):
    launched(variables)
    with pytest.raises(feedline.OptionError, match=words):
        feedline.load("nowhere", batch_size=1, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("variables", "group", "name"), [(SRUN, None, "Slurm"), (OPEN_MPI, None, "Open MPI"), ("", (1, 16), "torch")]
)
def test_leaving_rank_out_among_several_tasks_gives_one_warning_and_every_sample(
    launched, served, variables, group, name
):
    launched(variables, group=group)
    with (
        pytest.warns(feedline.FeedlineWarning, match=f'one of 16 processes of {name}.*rank="auto"') as caught,
        served.connect(batch_size=10) as stream,
    ):
        assert [sum(len(batch["index"]) for batch in stream) for _ in range(2)] == [50, 50]
    assert [each.filename for each in caught] == [sys.modules[type(served).__module__].__file__]
    served.connect(batch_size=10, rank=0, world_size=1).close()


def test_a_stream_that_is_opened_before_its_job_starts_follows_from_the_next_pass(launched, served):
    with (
        served.connect(batch_size=5, rank="auto") as stream,
        served.connect(batch_size=5, rank=0, world_size=4) as fixed,
    ):
        assert len(stream) == 10 and len(stream.peek()["index"]) == 5
        launched(f"{LIGHTNING} LOCAL_RANK=0", group=(0, 4))
        for _ in range(2):
            assert len(stream) == 3
            assert [batch["index"].tolist() for batch in stream] == [batch["index"].tolist() for batch in fixed]
            launched("WORLD_SIZE=1")  # The group is destroyed.
        assert stream.spec == fixed.spec
