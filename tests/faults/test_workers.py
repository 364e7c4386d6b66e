"""Workers that die, stop, stick and crash. What the faults cost is measured in benchmarks/, not here."""

import contextlib
import os
import shutil
import signal
import threading

import psutil
import pytest

import feedline
from feedline.imaging import decoding
from feedline.imaging.precompiled import scan
from tests.marks import slow
from tests.pictures import opencv_rgb, rows
from tests.processes import cli, wait_for_a_timeout, wait_until

BEFORE_THE_KERNEL = """
    import ctypes, resource, sys, time
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if "feedline.worker" in sys.orig_argv:
        from feedline.imaging import decoding
        from feedline.imaging.precompiled import scan
        decoding.is_faster_for = lambda *_: True  # Also on processors that would leave it to simplejpeg.
        real = scan.decode_scan
        def decode_scan(file, *more):
            {}
            return real(file, *more)
        scan.decode_scan = decode_scan
"""
CRASHING_DECODER = BEFORE_THE_KERNEL.format('bytes(file).endswith(b"CRASH") and ctypes.string_at(0)')


@pytest.fixture
def copy(pets, tmp_path):
    shutil.copytree(pets.folder, tmp_path / "pets")
    return tmp_path / "pets"


@pytest.mark.skipif(not scan.HAS_AVX2, reason="the kernel is used only on processors with AVX2")
def test_the_images_of_these_tests_are_decoded_by_our_own_kernel(pets, monkeypatch):
    monkeypatch.delattr(decoding.Decoder, "_by_libraries")
    for path in pets.paths:
        assert (decoding.Decoder().decode(path.read_bytes()) == opencv_rgb(path)).all()


@pytest.mark.parametrize("transport", ["auto", slow("frames")])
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
def test_a_stopped_worker_is_replaced_and_waking_it_harms_nobody(
    serve, pets, undisturbed, disturbed, time_limits, transport
):
    time_limits(STOPPED_PROCESS=1)
    daemon = serve(pets.folder, "--workers", 1)
    worker = psutil.Process(daemon.worker_pids()[0])

    def wake():
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.resume()

    assert disturbed(daemon.connect(batch_size=4, transport=transport), {3: worker.suspend, 20: wake}) == undisturbed
    assert worker.pid not in daemon.worker_pids()
    wait_until(lambda: not worker.is_running())


@pytest.mark.slow
def test_a_worker_stuck_on_one_read_is_replaced(serve, copy, undisturbed, disturbed, time_limits):
    time_limits(SAMPLE=3)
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
    with feedline.load(copy, batch_size=4, workers=1, timeout=3, on_error="skip") as stream:
        wait_for_a_timeout(stream, r"No progress for 3 s.*stuck reading or decoding .*stuck\.jpg")


@pytest.mark.slow
def test_a_slow_batch_that_keeps_advancing_is_no_timeout(pets, in_children):
    in_children(BEFORE_THE_KERNEL.format("time.sleep(0.2)"))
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
def test_one_trainers_stuck_file_does_not_hold_up_another(serve, pets, copy, time_limits):
    time_limits(SAMPLE=1000)  # The stuck worker is never replaced, so batches that were left to wait for it never come.
    os.mkfifo(copy / "cat/0001.jpg")
    daemon = serve(f"stuck={copy}", pets.folder, "--workers", 2)
    with (
        daemon.connect("stuck", batch_size=1, shuffle=False, prefetch=1) as paused,
        daemon.connect("pets", batch_size=5) as healthy,
    ):
        next(iter(paused))
        with open(copy / "cat/0001.jpg", "wb"):  # This returns once a worker is reading, and keeps that read waiting.
            assert [len(rows(healthy)) for _ in range(20)] == [50] * 20
            assert daemon.status()["workers_lost"] == 0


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


@pytest.mark.slow
def test_slow_reads_cost_a_worker_once_and_not_for_every_batch(serve, pets, in_children, time_limits):
    time_limits(SAMPLE=3)
    in_children(BEFORE_THE_KERNEL.format("time.sleep(4.5)"))
    daemon = serve(pets.folder, "--workers", 1, "--threads", 1)
    with daemon.connect(batch_size=1, shuffle=False, prefetch=1, subset=[0, 1, 2]) as stream:
        assert rows(stream) == [0, 1, 2]
    assert daemon.status()["workers_lost"] == 1


@pytest.mark.slow
def test_a_kernel_that_is_compiled_in_mid_run_does_not_make_a_sample_stuck(serve, pets, in_children, time_limits):
    time_limits(SAMPLE=3)
    slow_compiler = """
        import sys, time
        if "feedline.worker" in sys.orig_argv:
            from feedline.storage import machine_code
            from numba.core import dispatcher, caching
            read = machine_code.read
            machine_code.read = lambda module: read("none" if module.endswith("color_jitter") else module)
            load, compile = caching.Cache.load_overload, dispatcher._FunctionCompiler.compile
            is_late = lambda function: function.__name__ == "change_colors"
            caching.Cache.load_overload = lambda own, *more: None if is_late(own._py_func) else load(own, *more)
            slowed = lambda own, *more: time.sleep(5 * is_late(own.py_func)) or compile(own, *more)
            dispatcher._FunctionCompiler.compile = slowed
    """
    in_children(slow_compiler)
    daemon = serve(pets.folder, "--workers", 1)
    with daemon.connect(batch_size=50, augment=[feedline.ColorJitter(0.4)]) as stream:
        assert len(rows(stream)) == 50 and stream.stats()["stage_seconds"]["augment"] > 5
    assert daemon.status()["workers_lost"] == 0
