"""The ranks of one job on one host share a cache in memory."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess

import psutil
import pytest

import feedline
from tests import pictures
from tests.pictures import frozen
from tests.processes import is_running, linux_only, python, running, wait_until
from tests.worker.test_cache import RECORD, hits_in_an_epoch, settle

pytestmark = linux_only
OPTIONS = {"batch_size": 5, "prefetch": 1, "workers": 1}
RANK = """
    import sys, feedline
    with feedline.load(sys.argv[1], batch_size=4, prefetch=1, workers=1, rank="auto") as stream:
        for epoch in sys.stdin:
            before = stream.stats()["cache_hits"]
            stream.set_epoch(int(epoch))
            samples = sum(len(batch["index"]) for batch in stream)
            print(samples - stream.stats()["cache_hits"] + before, flush=True)
"""


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", secrets.token_hex(4))
    settle(*pictures.write_set(tmp_path / "pets", 80))
    return tmp_path / "pets"


def memfds_and_sockets(pids):
    """Returns the inodes of these processes' caches, and the names of the sockets by which they share them."""
    links = {f"/proc/{pid}/fd/{fd}" for pid in pids for fd in os.listdir(f"/proc/{pid}/fd")}
    targets = {link: os.path.realpath(link) for link in links}
    sockets = {name for inode, name in listening().items() if any(f"[{inode}]" in each for each in targets.values())}
    return {os.stat(link).st_ino for link, target in targets.items() if "feedline-cache" in target}, sockets


def listening():
    with open("/proc/net/unix") as table:
        return {line.split()[6]: line.split()[7] for line in table if "@feedline-cache-" in line}


def test_four_ranks_decode_each_sample_once_whichever_leave_and_leave_nothing_behind(data):
    def start(rank):
        launcher = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4}
        environment = os.environ | {name: str(value) for name, value in launcher.items()}
        process = subprocess.Popen(python(RANK, data), stdin=-1, stdout=-1, text=True, env=environment)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    def decoded(ranks, epoch):
        for rank in ranks:
            print(epoch, file=rank.stdin, flush=True)
        return [int(rank.stdout.readline()) for rank in ranks]

    with contextlib.ExitStack() as stack:
        ranks = [start(rank) for rank in range(4)]
        # A rank that is ahead prefetches from its next epoch, and so decodes a few samples of the others.
        assert 80 - 3 * 4 <= sum(decoded(ranks, 0)) <= 80
        assert decoded(ranks, 5) == [0] * 4
        daemons = [running("feedline._daemon", rank.pid)[0] for rank in ranks]
        held = [memfds_and_sockets([daemon.pid]) for daemon in daemons]
        assert held == [held[0]] * 4 and len(held[0][1]) == 1
        for rank in ranks[:3]:
            rank.kill()
        wait_until(lambda: not any(map(is_running, daemons[:3])))
        ranks = [start(0), ranks[3]]
        assert decoded(ranks, 9) == [0, 0]
    wait_until(lambda: not held[0][1] & set(listening().values()))


def test_each_rank_spends_its_own_budget_and_no_byte_changes(data):
    options = {"world_size": 2, "size": (24, 32), "augment": [feedline.HorizontalFlip()], "batch_size": 5}
    with contextlib.ExitStack() as stack:
        streams, plain = (
            [stack.enter_context(feedline.load(data, rank=rank, **how | options)) for rank in range(2)]
            for how in (OPTIONS | {"cache": 25 * RECORD}, {"workers": 0})
        )
        for _ in range(3):
            assert list(map(frozen, streams)) == list(map(frozen, plain))
        assert 46 <= sum(map(hits_in_an_epoch, streams)) <= 50
        assert all(stream.stats()["cache_bytes"] <= 25 * RECORD for stream in streams)


def test_other_jobs_and_other_copies_of_the_data_keep_apart(data, tmp_path, monkeypatch):
    copy = shutil.copytree(data, tmp_path / "copy/pets")
    settle(*copy.glob("*/*"))
    options = OPTIONS | {"rank": 0, "world_size": 2, "shuffle": False}
    with feedline.load(data, **options) as first:
        list(first)
        with feedline.load(data, **options) as same, feedline.load(copy, **options) as other_data:
            assert [hits_in_an_epoch(same), hits_in_an_epoch(other_data)] == [40, 0]
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", "another")
        with feedline.load(data, **options) as other_job:
            assert hits_in_an_epoch(other_job) == 0


def test_a_later_stream_sees_a_changed_file(data):
    options = {"batch_size": 5, "rank": 0, "world_size": 2, "shuffle": False}
    with feedline.load(data, **OPTIONS | options) as first:
        list(first), list(first)
        pictures.write(
            sorted(data.glob("cat/*"))[2], pictures.picture(1000)
        )  # The fingerprint does not probe this one.
        with feedline.load(data, **OPTIONS | options) as later, feedline.load(data, workers=0, **options) as plain:
            assert frozen(later) == frozen(plain)
            assert later.stats()["cache_hits"] == 39


@pytest.mark.slow
def test_a_stopped_rank_holds_no_other_up(data):
    others = running("feedline._daemon")
    with feedline.load(data, rank=0, world_size=2, **OPTIONS) as first:
        list(first)
        [daemon] = set(running("feedline._daemon")) - set(others)
        daemon.send_signal(signal.SIGSTOP)
        wait_until(lambda: daemon.status() == psutil.STATUS_STOPPED)
        with feedline.load(data, rank=1, world_size=2, shuffle=False, **OPTIONS) as second:
            assert [hits_in_an_epoch(second) for _ in range(2)] == [0, 40]
