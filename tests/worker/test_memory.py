"""Default caches leave the host a reserve, however many there are."""

import contextlib
import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest

import feedline
from feedline.system import machine
from tests import pictures
from tests.processes import linux_only, python, wait_until

pytestmark = linux_only
BOOT_ID = "/proc/sys/kernel/random/boot_id"
MB, GB = 10**6, 10**9
ONE_AT_A_TIME = {"batch_size": 10, "prefetch": 1, "workers": 1}


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / f"{name}.new").write_text(str(text))
        (root / f"{name}.new").replace(root / name)


@pytest.mark.parametrize(
    ("host", "group", "spare"),
    [
        ((100 * GB, 50 * GB), {}, 30 * GB),
        ((1000 * GB, 100 * GB), {}, 36 * GB),
        ((100 * GB, 10 * GB), {}, -10 * GB),
        ((100 * GB, 50 * GB), {"max": 10 * GB, "high": "max", "current": 3 * GB}, 5 * GB),
        ((100 * GB, 50 * GB), {"max": 10 * GB, "high": 5 * GB, "current": 3 * GB}, 1 * GB),
        ((100 * GB, 50 * GB), {"max": "max", "high": 5 * GB, "current": 5 * GB, "stat": f"inactive_file {2 * GB}"}, GB),
        ((100 * GB, 21 * GB), {"max": 10 * GB, "current": 3 * GB}, 1 * GB),
    ],
)
def test_the_reserve_is_a_fifth_of_each_limit(tmp_path, monkeypatch, host, group, spare):
    files = {"proc/meminfo": f"MemAvailable: {host[1] // 1024} kB\n", "proc/self/cgroup": "0::/job/step\n"}
    write_files(tmp_path, files | {f"sys/fs/cgroup/job/memory.{name}": value for name, value in group.items()})
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_physical_memory", lambda: host[0])
    assert machine.spare_memory() == pytest.approx(spare, abs=1024)


@pytest.fixture
def set_usage(tmp_path, in_children):
    """Of a made-up cgroup whose memory.high is 1 GB, as the processes that the test starts see it."""
    group = "root/sys/fs/cgroup/memory"
    write_files(tmp_path, {"root/proc/self/cgroup": "0::/\n", f"{group}.high": GB, f"{group}.max": "max"})
    write_files(tmp_path, {f"root{BOOT_ID}": Path(BOOT_ID).read_text()})
    in_children(f"from feedline.system import machine; machine._ROOT = machine.Path({str(tmp_path / 'root')!r})")
    return lambda usage: write_files(tmp_path, {f"{group}.current": usage})


def hits_in_an_epoch(stream):
    before = stream.stats()["cache_hits"]
    list(stream)
    return stream.stats()["cache_hits"] - before


def test_a_default_cache_waits_while_memory_is_short_and_says_so_once(pets, set_usage):
    set_usage(850 * MB)
    with feedline.load(pets.folder, **ONE_AT_A_TIME) as stream:
        with pytest.warns(feedline.FeedlineWarning, match="no cache.*too little memory") as caught:
            assert [hits_in_an_epoch(stream) for _ in range(2)] == [0, 0]
        assert len(caught) == 1 and (stream.stats()["cache_bytes"], stream.stats()["cache_budget"]) == (0, 0)
        set_usage(700 * MB)
        wait_until(lambda: hits_in_an_epoch(stream) == 50)
    assert 50 * 24 * 32 * 3 < stream.stats()["cache_bytes"] < 100 * 24 * 32 * 3
    assert 100 * MB <= stream.stats()["cache_budget"] < 101 * MB


def test_a_cache_of_a_chosen_size_keeps_to_that_alone(pets, set_usage):
    set_usage(850 * MB)
    with feedline.load(pets.folder, cache="2MB", **ONE_AT_A_TIME) as stream:
        assert [hits_in_an_epoch(stream) for _ in range(2)] == [0, 50]
        assert stream.stats()["cache_budget"] == 2 * MB


@pytest.fixture
def cgroup():
    """A real one below this process's own, as its folder and the name of its file with the limit."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = Path(f"/sys/fs/cgroup/{controllers}{path}/feedline-test-{secrets.token_hex(4)}")
        limit = "memory.limit_in_bytes" if controllers else "memory.max"
        if controllers in ("memory", "") and (folder.parent / limit).exists() and os.access(folder.parent, os.W_OK):
            folder.mkdir()
            if (folder / limit).exists():
                yield folder, limit
                wait_until(lambda folder=folder: not (folder / "cgroup.procs").read_text())
                folder.rmdir()
                return
            folder.rmdir()
    pytest.skip("this user cannot make a cgroup with a memory limit")


FILLING = """
    import json, sys, warnings, feedline
    warnings.simplefilter("ignore")
    options = {"batch_size": 4, "size": (600, 600), "normalize": None, "workers": 1, "prefetch": 2}
    streams = [feedline.load([sys.argv[1]] * 800, **options) for _ in range(3)]
    print(flush=True), input()
    for epoch in range(2):
        for batches in zip(*streams, strict=True):
            pass
    print(json.dumps([stream.stats() for stream in streams]), flush=True), input()
"""


@pytest.mark.slow
def test_six_streams_in_two_jobs_fill_their_caches_under_a_real_limit_and_leave_the_reserve(cgroup, tmp_path):
    """Each is opened while memory is still free, and would cache 864 MB."""
    (folder, limit_file), limit = cgroup, 3 * GB
    (folder / limit_file).write_text(str(limit))
    path = pictures.write(tmp_path / "0.jpg", pictures.picture(0))
    inside = ["sh", "-c", f'echo $$ > {folder}/cgroup.procs && exec "$@"', "sh"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(subprocess.Popen([*inside, *python(FILLING, path)], **pipes)) for _ in range(2)]
        for job in jobs:
            job.stdout.readline()
        for job in jobs:
            print(file=job.stdin, flush=True)
        stats = [each for job in jobs for each in json.loads(job.stdout.readline())]
        memory = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
        assert [job.communicate("\n")[1] for job in jobs] == ["", ""], "a worker was killed"
    held = int(memory["shmem"]) + int(memory.get("anon") or memory["rss"])
    assert 0.65 * limit < held < 0.85 * limit
    assert sum(each["cache_bytes"] for each in stats) == pytest.approx(int(memory["shmem"]), abs=200 * MB)
    assert all(each["cache_hits"] and each["cache_bytes"] <= each["cache_budget"] for each in stats)
