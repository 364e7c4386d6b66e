"""Transforms that are slow, and those that are stuck.

Here a sample may take 3 s, and a worker may be silent for as long. A call of a transform gets half of the timeout.
"""

import concurrent.futures
import itertools
import textwrap
import threading

import numpy as np
import pytest

from feedline.pipeline import seeding
from tests.marks import slow
from tests.pictures import rows
from tests.processes import wait_for_a_timeout, wait_until

TRANSFORMS = """
    import ctypes, functools, os, time
    sleep_with_the_gil = ctypes.PyDLL(None).sleep

    def after(wait):
        return lambda sample, rng: (wait(int(sample["index"])), sample)[1]

    def once(name):
        try:
            return os.mkdir(name) is None
        except FileExistsError:
            return False

    def enter():
        open(f"entered-{os.getpid()}", "w").close()

    def until_released(pause):
        enter()
        while not os.path.exists("released"):
            pause()

    load, load_with_the_gil = functools.cache(lambda: time.sleep(5)), functools.cache(lambda: sleep_with_the_gil(5))
    loads_a_model = after(lambda _: load())
    loads_with_the_gil = after(lambda _: load_with_the_gil())
    takes_a_second = after(lambda _: time.sleep(1))
    takes_five_seconds = after(lambda _: time.sleep(5))
    loads_late = after(lambda row: row >= 10 and load())
    hangs_with_the_gil = after(lambda _: (enter(), sleep_with_the_gil(1000)))
    hangs_once = after(lambda row: row == 9 and once("hung") and time.sleep(1000))
    is_second = functools.cache(lambda: not once("first") and once("second"))
    hangs_in_the_second_worker = after(lambda _: time.sleep(1000 if is_second() else 0.01))
    hangs_on_one_row = after(lambda row: row == 3 and time.sleep(1000))
    hangs = after(lambda _: time.sleep(1000))
    sleeps = after(lambda _: until_released(lambda: time.sleep(0.05)))
    computes = after(lambda _: until_released(lambda: sum(i for i in range(100_000))))
    holds_the_gil = after(lambda _: (enter(), sleep_with_the_gil(3)))
    sleeps_in_calls = after(lambda _: (enter(), time.sleep(3)))
    quick = after(lambda _: None)
"""


@pytest.fixture
def serve_with(serve, pets, tmp_path, time_limits):
    time_limits(SAMPLE=3, SILENT_WORKER=3)
    (tmp_path / "edits.py").write_text(textwrap.dedent(TRANSFORMS))

    def start(*names, workers=2, threads=1):
        flags = [word for name in names for word in ("--transform", f"{name}=edits:{name}")]
        return serve(pets.folder, "--workers", workers, "--threads", threads, *flags, cwd=tmp_path)

    return start


@pytest.mark.slow
@pytest.mark.parametrize(("name", "threads"), [("loads_a_model", 1), ("loads_with_the_gil", 4), ("loads_late", 1)])
def test_a_call_that_loads_a_model_costs_no_worker(serve_with, name, threads):
    daemon = serve_with(name, threads=threads)
    with daemon.connect(batch_size=5, shuffle=False, transform=name) as stream:
        assert sorted(rows(stream)) == list(range(50))
    assert daemon.status()["workers_lost"] == 0


@pytest.mark.slow
def test_waiting_for_another_threads_call_is_neither_being_stuck_nor_a_lack_of_progress(serve_with):
    daemon = serve_with("takes_a_second", workers=1, threads=16)
    with daemon.connect(batch_size=14, prefetch=1, transform="takes_a_second", timeout=7) as stream:
        assert len(stream.peek()["index"]) == 14
    assert daemon.status()["workers_lost"] == 0


@pytest.mark.slow
def test_a_transform_that_is_always_slow_costs_no_worker(serve_with):
    daemon = serve_with("takes_five_seconds")
    with daemon.connect(batch_size=1, shuffle=False, transform="takes_five_seconds") as stream:
        assert rows(itertools.islice(stream, 5)) == [0, 1, 2, 3, 4]
    assert daemon.status()["workers_lost"] == 0


@pytest.mark.slow
def test_a_call_that_hangs_is_still_found_and_its_worker_replaced(serve_with):
    daemon = serve_with("hangs_once", workers=1)
    with daemon.connect(batch_size=5, shuffle=False, transform="hangs_once", timeout=20) as stream:
        assert rows(stream) == list(range(50))
    assert daemon.status()["workers_lost"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "timeout"), [("hangs_in_the_second_worker", 15), ("hangs_once", 20)])
def test_a_call_that_hangs_loses_its_batch_to_another_worker_and_is_ended_later(serve_with, name, timeout):
    daemon = serve_with(name)
    with daemon.connect(batch_size=5, shuffle=False, transform=name, timeout=timeout) as stream:
        assert rows(stream) + rows(stream) == list(range(50)) * 2
        wait_until(lambda: daemon.status()["workers_lost"] == 1)


@pytest.mark.slow
def test_a_hung_call_holds_up_no_other_client_and_does_not_outlast_its_stream(serve_with, time_limits, tmp_path):
    time_limits(ABANDONED_CALL=2)
    daemon = serve_with("hangs_with_the_gil")
    with concurrent.futures.ThreadPoolExecutor() as threads, daemon.connect(batch_size=5, timeout=15) as other:
        with daemon.connect(batch_size=5, transform="hangs_with_the_gil", timeout=3600) as stream:
            threads.submit(stream.peek)
            wait_until(lambda: len(rows(other)) == 50 and list(tmp_path.glob("entered-*")))
            assert [len(rows(other)) for _ in range(20)] == [50] * 20 and not daemon.status()["workers_lost"]
        wait_until(lambda: daemon.status()["workers_lost"] == 1)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hangs_on_one_row", r"stuck transforming \S*cat/0006\.jpg\. Check the transform"),
        slow("hangs", r"stuck in its first call of the transform, on \S*cat/0000\.jpg.*raise timeout"),
    ],
)
def test_a_call_that_never_ends_is_an_error_that_names_the_transform_and_the_file(serve_with, name, words):
    daemon = serve_with(name, workers=1, threads=1)
    with daemon.connect(batch_size=5, shuffle=False, transform=name, timeout=3) as stream:
        wait_for_a_timeout(stream, words)


@pytest.mark.parametrize(
    ("name", "workers", "other_transform"), [("sleeps", 1, None), slow("computes", 1, None), slow("sleeps", 2, "quick")]
)
def test_another_client_is_served_during_a_first_call(serve_with, tmp_path, name, workers, other_transform):
    """The call ends only after the other client has had its batches."""
    daemon = serve_with(name, "quick", workers=workers)
    with (
        concurrent.futures.ThreadPoolExecutor() as threads,
        daemon.connect(batch_size=5, transform=name, timeout=150) as waiting,
        daemon.connect(batch_size=5, timeout=20, transform=other_transform) as other,
    ):
        batch = threads.submit(waiting.peek)
        wait_until(lambda: list(tmp_path.glob("entered-*")))
        assert [len(rows(other)) for _ in range(3)] == [50] * 3 and not batch.done()
        (tmp_path / "released").touch()
        assert len(batch.result()["index"]) == 5
    assert daemon.status()["workers_lost"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("name", "other_transform"), [("sleeps_in_calls", "quick"), ("holds_the_gil", None)])
def test_slow_calls_leave_a_worker_to_the_other_clients(serve_with, tmp_path, name, other_transform):
    """If the two took turns, the other's 500 batches would need hundreds of calls, and the test would time out."""
    daemon = serve_with(name, "quick")
    with (
        concurrent.futures.ThreadPoolExecutor() as threads,
        daemon.connect(batch_size=50, transform=name) as waiting,
        daemon.connect(batch_size=5, transform=other_transform) as other,
    ):
        batch = threads.submit(waiting.peek)
        wait_until(lambda: len(list(tmp_path.glob("entered-*"))) == 2)
        assert [len(rows(other)) for _ in range(50)] == [50] * 50 and not batch.done()
    assert daemon.status()["workers_lost"] == 0


def test_calls_are_made_in_the_order_that_their_threads_asked():
    called, release = [], threading.Event()
    seeded = seeding.Seeded(lambda sample, rng: release.wait() and called.append(int(sample["index"])))

    def call_twice(index):
        for turn in (0, 8):
            seeded({"index": np.array(index + turn)}, 0)

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        for index in range(8):
            threads.submit(call_twice, index)
            wait_until(lambda index=index: len(seeding._GLOBAL_GENERATORS._queue) > index)
        release.set()
    assert called[:8] == list(range(8))
