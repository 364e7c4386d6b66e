"""This process's place in a distributed job: its rank, the ranks on this host, and its share of the CPUs.

Launchers nest, as torchrun does inside one Slurm task on each node, and the outer ones' variables are inherited. So the
innermost launcher decides the rank. Launchers that agree with it on the world size describe the same processes, and the
outermost of those is the one that started them and bound them to CPUs.
"""

import contextlib
import dataclasses
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from feedline.system import machine

_PROCESS_GROUP, _SLURM = "torch.distributed", "Slurm"
_VARIABLES = {
    # torchrun, Accelerate and DeepSpeed set all of these. Lightning's own sets only WORLD_SIZE and LOCAL_RANK.
    "a PyTorch launcher": ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_RANK"),
    "Open MPI": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_RANK"),
    "MPI": ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "PMI_RANK"),
}
"""For each launcher, the environment variables that give the fields of `_Claim`."""
_JOB_VARIABLES = ("MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "PMIX_NAMESPACE")
REMEDY_FOR_AN_UNKNOWN_RANK = (
    "Open the stream after torch.distributed is initialized (with Lightning, in train_dataloader), or pass rank and "
    "world_size as numbers."
)


@dataclasses.dataclass(frozen=True)
class Launch:
    launcher: str = ""
    """The launcher that gave the rank and the world size; empty for a process on its own."""
    rank: int | None = 0
    """None if the launcher does not give the rank."""
    world_size: int = 1
    ranks_here: int = 1
    """The number of ranks on this host, including this one."""
    cpus: int = 1
    """This rank's share of the host's CPUs."""

    @property
    def is_final(self) -> bool:
        """Whether this comes from a process group. If not, one may yet be initialized and give another rank."""
        return self.launcher == _PROCESS_GROUP


@dataclasses.dataclass(frozen=True)
class _Claim:
    """What one launcher says about this process. A field that it does not give is None."""

    launcher: str
    rank: int | None
    world_size: int | None
    ranks_here: int | None = None
    variable: str = ""
    """An environment variable that the launcher sets for its ranks, and does not have itself."""


def current() -> Launch:
    claims = [claim for claim in _claims() if claim.world_size or claim.ranks_here]
    if not claims:
        return Launch(cpus=machine.usable_cpus())
    innermost = next((claim for claim in claims if claim.world_size), claims[0])
    world_size = innermost.world_size
    agreeing = [claim for claim in claims if claim.world_size == world_size]
    if "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun started this process, whatever others happen to agree.
        agreeing = [claim for claim in agreeing if claim.variable in ("", "LOCAL_RANK")] or agreeing
    rank = next((claim.rank for claim in agreeing if claim.rank is not None), None)
    ranks_here = next((claim.ranks_here for claim in reversed(agreeing) if claim.ranks_here), None)
    if world_size is None:
        return Launch(ranks_here=ranks_here or 1, cpus=_cpus(agreeing[-1], ranks_here or 1))
    rank = _rank_from_node(world_size, ranks_here) if rank is None else rank
    ranks_here = min(world_size, ranks_here or _estimated_ranks_here(rank, world_size))
    return Launch(innermost.launcher, rank, world_size, ranks_here, _cpus(agreeing[-1], ranks_here))


def job_name() -> str:
    """Returns a text that is equal for the ranks of one job, and differs between jobs if their launcher names them."""
    return " ".join(os.environ.get(variable, "") for variable in _JOB_VARIABLES)


def world_size_variable() -> int:
    return _number("WORLD_SIZE") or 1


def _claims() -> Iterator[_Claim]:
    """Yields each launcher's claim, from the innermost to the outermost."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and getattr(distributed, "is_initialized", bool)():  # Some builds of torch have no such function.
        yield _Claim(_PROCESS_GROUP, distributed.get_rank(), distributed.get_world_size())
    for launcher, (rank, world_size, ranks_here, own) in _VARIABLES.items():
        yield _Claim(launcher, _number(rank), _number(world_size), _number(ranks_here), own)
    if _is_slurm_task():
        tasks = _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS")
        task = _number("SLURM_PROCID")
        yield _Claim(_SLURM, task, None if task is None else tasks, _slurm_tasks_here(), "SLURM_PROCID")


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "").strip()
    return int(value) if value.isdecimal() else None


def _is_slurm_task() -> bool:
    """A batch script, and the shell of `srun --pty`, run once but have the variables of all the job's tasks."""
    is_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    is_shell = "SLURM_PTY_PORT" in os.environ and any(map(_reads_a_terminal, _ancestry("SLURM_PROCID")[:-1]))
    return not (is_batch_script or is_shell) and bool(os.environ.keys() & {"SLURM_PROCID", "SLURM_NTASKS_PER_NODE"})


def _reads_a_terminal(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/0").startswith("/dev/pts/")
    return False


def _slurm_tasks_here() -> int | None:
    """Slurm writes the counts of three nodes as "4(x2),3". Only the step's variable is sure to be up to date."""
    for variable in ("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE"):
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(variable, ""))
        if counts := [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]:
            return counts[min(_number("SLURM_NODEID") or 0, len(counts) - 1)]
    return _number("SLURM_NTASKS") if _number("SLURM_NNODES") == 1 else None


def _is_on_one_host() -> bool:
    master = os.environ.get("MASTER_ADDR", "")
    return master in ("", "localhost", "::1") or master.startswith("127.")


def _rank_from_node(world_size: int, ranks_here: int | None) -> int | None:
    """Lightning's own launcher gives only the node's number and the rank on that node."""
    node, local = _number("NODE_RANK"), _number("LOCAL_RANK")
    if local is not None and (node == 0 or (node is None and _is_on_one_host())):
        return local
    if local is not None and node and ranks_here:
        return node * ranks_here + local
    return 0 if world_size == 1 else None


def _estimated_ranks_here(rank: int | None, world_size: int) -> int:
    """Estimates the ranks on this host for Lightning's launcher and `torch.multiprocessing.spawn`, which omit it."""
    node, local = _number("NODE_RANK"), _number("LOCAL_RANK")
    processes = sys.modules.get("multiprocessing")
    if local is None and not (processes and processes.parent_process()):
        return 1  # For example, each rank has a container of its own.
    if _is_on_one_host():
        return world_size
    if node and local is not None and rank:
        return max(1, (rank - local) // node)
    cuda = sys.modules.get("torch.cuda")
    return int((cuda and cuda.device_count()) or world_size)


def _cpus(starter: _Claim, ranks_here: int) -> int:
    """Returns this rank's share of the job's CPUs. Its own affinity mask may be a share already, so is only a cap."""
    own = machine.allowed_cpus()
    if starter.launcher == _SLURM:
        for_each = _number("SLURM_CPUS_PER_TASK") or len(own)
        of_job = _number("SLURM_CPUS_ON_NODE") or for_each * ranks_here
    else:
        for_each, of_job = len(own), len(own | machine.allowed_cpus(_ancestry(starter.variable)[-1]))
    return max(1, min(len(own), for_each, min(of_job, machine.cpu_quota() or of_job) // ranks_here))


def _ancestry(variable: str) -> list[int]:
    """Returns this process's id and its ancestors', up to the launcher: the first one started without `variable`."""
    pids = [os.getpid()]
    with contextlib.suppress(OSError):
        while variable and f"\0{variable}=".encode() in b"\0" + Path(f"/proc/{pids[-1]}/environ").read_bytes():
            pids.append(int(Path(f"/proc/{pids[-1]}/stat").read_bytes().rpartition(b")")[2].split()[1]))
    return pids
