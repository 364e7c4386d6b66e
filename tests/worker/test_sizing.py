import os

import pytest

import feedline
from feedline.system import machine
from feedline.worker.sizing import pool_size
from tests.processes import linux_only, running

V1 = "4:memory:/job\n1:cpu,cpuacct:/job\n"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A host of 64 CPUs with these cgroup files."""

    def make(groups, files):
        for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(machine, "_ROOT", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)

    return make


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/a/b\n", {"a/cpu.max": "400000 100000\n", "a/b/cpu.max": "800000 100000\n"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        (V1, {"cpu/job/cpu.cfs_quota_us": "-1\n", "cpu/job/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_cgroup_quota_limits_the_cpus(host, groups, files, cpus):
    host(groups, files)
    assert machine.usable_cpus() == cpus


@pytest.mark.parametrize(("groups", "file"), [("0::/job\n", "memory.max"), (V1, "memory/job/memory.limit_in_bytes")])
def test_a_cgroup_limits_the_memory(host, groups, file):
    host(groups, {file: "1000000\n"})
    assert machine.usable_memory() == 1_000_000


@pytest.mark.parametrize(
    ("workers", "threads", "cpus", "expected"),
    [
        (None, None, 2, (2, 1)),
        (None, None, 17, (9, 2)),
        (None, None, 64, (16, 4)),
        (2, None, 8, (2, 4)),
        (None, 16, 8, (1, 16)),
        (3, 5, 2, (3, 5)),
    ],
)
def test_there_is_a_thread_for_each_cpu_unless_the_user_says_otherwise(workers, threads, cpus, expected):
    assert pool_size(workers, threads, cpus) == expected


@linux_only
@pytest.mark.parametrize("limit", ["affinity", "local ranks"])
def test_load_starts_one_worker_for_one_usable_cpu(pets, monkeypatch, limit):
    allowed, before = os.sched_getaffinity(0), running("feedline.worker")
    if limit == "affinity":
        os.sched_setaffinity(0, {min(allowed)})
    else:
        monkeypatch.setenv("LOCAL_WORLD_SIZE", str(len(allowed)))
    try:
        with feedline.load(pets.folder, batch_size=8) as stream:
            stream.peek()
            assert len(set(running("feedline.worker")) - set(before)) == 1
    finally:
        os.sched_setaffinity(0, allowed)
