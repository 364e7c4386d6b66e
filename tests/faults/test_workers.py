"""Workers that die, stop, stick and crash. What the faults cost is measured in benchmarks/, not here."""

import contextlib
import os
import shutil
import signal
import threading

import psutil
import pytest

import feedline
from tests.marks import slow
from tests.pictures import rows
from tests.processes import cli, wait_until

CRASHING_DECODER = """
    import ctypes, resource, simplejpeg
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    real = simplejpeg.decode_jpeg
    def decode(data, **options):
        return ctypes.string_at(0) if data.endswith(b"CRASH") else real(data, **options)
    simplejpeg.decode_jpeg = decode
"""


@pytest.fixture
def copy(pets, tmp_path):
    shutil.copytree(pets.folder, tmp_path / "pets")
    return tmp_path / "pets"


@pytest.mark.parametrize("transport", ["auto", "frames"])
def test_killed_workers_are_replaced_and_change_no_byte(serve, pets, undisturbed, disturbed, transport):
    daemon = serve(pets.folder, "--workers", 2)

    def kill(count, number):
        wait_until(lambda: len(daemon.worker_pids()) == 2)
        doomed = daemon.worker_pids()[:count]
        for pid in doomed:
            os.kill(pid, number)
        wait_until(lambda: not set(doomed) & set(daemon.worker_pids()))

    faults = {
        1: lambda: kill(1, signal.SIGKILL),
        12: lambda: kill(2, signal.SIGKILL),
        30: lambda: kill(1, signal.SIGTERM),
    }
    assert disturbed(daemon.connect(batch_size=4, transport=transport), faults) == undisturbed
    wait_until(lambda: len(daemon.worker_pids()) == 2)
    assert daemon.status()["workers_lost"] == 4


@pytest.mark.parametrize("transport", ["auto", slow("frames")])
def test_a_stopped_worker_is_replaced_and_waking_it_harms_nobody(serve, pets, undisturbed, disturbed, transport):
    daemon = serve(pets.folder, "--workers", 1)
    worker = psutil.Process(daemon.worker_pids()[0])

    def wake():
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.resume()

    assert disturbed(daemon.connect(batch_size=4, transport=transport), {3: worker.suspend, 20: wake}) == undisturbed
    assert worker.pid not in daemon.worker_pids()
    wait_until(lambda: not worker.is_running())


@pytest.mark.slow
def test_a_worker_stuck_on_one_read_is_replaced(serve, copy, undisturbed, disturbed):
    daemon = serve(copy, "--workers", 2, "--threads", 2)
    path, original = copy / "dog/0007.jpg", (copy / "dog/0007.jpg").rename(copy / "aside")
    os.mkfifo(path)
    writers = []

    def mend_once_a_worker_is_reading():
        writers.append(os.open(path, os.O_WRONLY))  # It stays open and silent, so that read never returns.
        original.replace(path)

    threading.Thread(target=mend_once_a_worker_is_reading, daemon=True).start()
    assert disturbed(daemon.connect(batch_size=4), {}) == undisturbed
    assert daemon.status()["workers_lost"] >= 1
    wait_until(lambda: len(daemon.worker_pids()) == 2)
    os.close(writers[0])


def test_a_read_that_never_ends_is_an_error_with_the_files_name_even_when_skipping(copy):
    os.mkfifo(copy / "cat/stuck.jpg")
    with (
        feedline.load(copy, batch_size=4, workers=1, timeout=5, on_error="skip") as stream,
        pytest.raises(feedline.ServiceError, match=r"No progress for 5 s.*stuck reading or decoding .*stuck\.jpg"),
    ):
        list(stream)


@pytest.mark.slow
def test_a_slow_batch_that_keeps_advancing_is_no_timeout(pets, in_children):
    in_children("""
        import time, simplejpeg
        real = simplejpeg.decode_jpeg
        simplejpeg.decode_jpeg = lambda data, **options: time.sleep(0.2) or real(data, **options)
    """)
    with feedline.load(pets.folder, batch_size=40, workers=1, threads=1, timeout=5) as stream:
        assert len(stream.peek()["index"]) == 40


@pytest.mark.slow
def test_a_sample_that_crashes_its_worker_is_named_and_spares_the_other_worker(serve, copy, in_children):
    in_children(CRASHING_DECODER)
    with open(copy / "dog/0007.jpg", "ab") as file:
        file.write(b"CRASH")
    daemon = serve(copy, "--workers", 2, "--threads", 3)
    with (
        daemon.connect(batch_size=25, prefetch=1) as stream,
        pytest.raises(feedline.DataError, match=r"dog/0007\.jpg crashed each worker.*SIGSEGV"),
    ):
        list(stream)
    assert daemon.status()["workers_lost"] == 3
    with daemon.connect(batch_size=25, prefetch=1, on_error="skip") as stream:
        with pytest.warns(feedline.FeedlineWarning, match=r"dog/0007\.jpg crashed"):
            first = rows(stream)
        assert sorted(first) == sorted(rows(stream)) == [row for row in range(50) if row != 28]
    assert daemon.status()["workers_lost"] == 6


def test_workers_that_cannot_start_say_why(serve, pets, in_children):
    in_children("import sys; sys.modules['numba'] = None")
    with (
        feedline.load(pets.folder, batch_size=4, workers=1) as stream,
        pytest.raises(feedline.ServiceError, match=r"(?s)cannot start.*numba"),
    ):
        list(stream)
    done = cli("serve", pets.folder, "--workers", 1)
    assert done.returncode == 2 and "numba" in done.stderr and "ready" not in done.stdout


@pytest.mark.slow
def test_one_trainers_stuck_file_does_not_hold_up_another(serve, pets, copy):
    os.mkfifo(copy / "cat/0001.jpg")
    daemon = serve(f"stuck={copy}", pets.folder, "--workers", 2)
    with (
        daemon.connect("stuck", batch_size=1, shuffle=False, prefetch=1) as paused,
        daemon.connect("pets", batch_size=5, timeout=7) as healthy,  # Less than a stuck worker is given.
    ):
        next(iter(paused))
        wait_until(lambda: len(rows(healthy)) == 50 and daemon.status()["workers_lost"])
        wait_until(lambda: len(rows(healthy)) == 50 and len(daemon.worker_pids()) == 2)
    assert daemon.status()["workers_lost"] == 1


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
@pytest.mark.slow
def test_prefetched_epochs_do_not_each_try_a_sample_that_crashes(serve, copy, in_children):
    in_children(CRASHING_DECODER)
    with open(copy / "dog/0007.jpg", "ab") as file:
        file.write(b"CRASH")
    daemon = serve(copy, "--workers", 1)
    with daemon.connect(batch_size=50, prefetch=8, on_error="skip") as stream:
        assert [len(rows(stream)) for _ in range(12)] == [49] * 12
    assert daemon.status()["workers_lost"] == 3
