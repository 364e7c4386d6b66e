"""Nothing outlives its owner."""

import gc
import os
import signal
import subprocess

import psutil
import pytest

import feedline
from tests.marks import slow
from tests.processes import is_running, linux_only, python, running, slots_of, wait_until

pytestmark = linux_only
# The promise is 5 s, which benchmarks/ measures. A test must hold on an overloaded machine too.
SOON = 20

TRAINER = """
    import concurrent.futures, os, signal, sys, time, feedline
    signal.signal(signal.SIGINT, signal.default_int_handler)
    where, how = sys.argv[1:]
    def opened():
        if "://" in where:
            return feedline.connect(where, batch_size=4)
        return feedline.load(where, batch_size=4, workers=2)
    stream = concurrent.futures.ThreadPoolExecutor().submit(opened).result() if how == "thread" else opened()
    kept = list(stream)
    fork = os.fork() if how == "fork" else -1
    if not fork:
        time.sleep(100)
        os._exit(0)
    print(fork, flush=True)
    while True:
        for batch in stream:
            pass
"""


@pytest.fixture
def trainer():
    started = []

    def start(where, how="plain"):
        process = subprocess.Popen(python(TRAINER, where, how), stdout=subprocess.PIPE, start_new_session=True)
        started.append(process)
        process.fork = int(process.stdout.readline())
        return process

    yield start
    for process in started:
        if process.fork > 0:
            os.kill(process.fork, signal.SIGKILL)
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.mark.parametrize(
    ("number", "how"),
    [
        (signal.SIGKILL, "plain"),
        slow(signal.SIGINT, "plain"),
        slow(signal.SIGTERM, "plain"),
        slow(signal.SIGKILL, "thread"),
        slow(signal.SIGKILL, "fork"),
    ],
)
def test_the_processes_of_load_end_with_the_trainer(trainer, pets, number, how):
    process = trainer(pets.folder, how)
    family = running("feedline._daemon", process.pid) + running("feedline.worker", process.pid)
    assert len(family) == 3
    family[-1].suspend()
    process.send_signal(number)
    process.wait(SOON)
    wait_until(lambda: not any(map(is_running, family)), SOON)


@pytest.mark.parametrize("number", [slow(signal.SIGINT), slow(signal.SIGTERM), signal.SIGKILL])
def test_the_workers_end_with_the_daemon(serve, pets, number):
    daemon = serve(pets.folder, "--workers", 2, stderr=subprocess.PIPE)
    workers = running("feedline.worker", daemon.process.pid)
    with daemon.connect(batch_size=4) as stream:
        stream.peek()
        workers[0].suspend()
        daemon.process.send_signal(number)
        assert daemon.process.wait(SOON) == (-number if number == signal.SIGKILL else 0)
        wait_until(lambda: not any(map(is_running, workers)), SOON)
    assert [line for line in daemon.process.communicate()[1].splitlines() if " INFO " not in line] == []


def test_a_killed_trainers_shared_memory_leaves_the_daemon(serve, trainer, pets):
    daemon = serve(pets.folder, "--workers", 1)
    process, [worker] = trainer(daemon.address), daemon.worker_pids()
    assert slots_of(worker)
    process.kill()
    wait_until(lambda: not slots_of(worker) and not daemon.status()["clients"], SOON)


def test_a_dropped_stream_and_a_failed_load_leave_nothing(pets, tmp_path):
    gc.collect()
    processes, descriptors = set(psutil.Process().children(recursive=True)), psutil.Process().num_fds()
    next(iter(feedline.load(pets.folder, batch_size=4, workers=1)))
    with pytest.raises(feedline.DataError, match="holds no images"):
        feedline.load(tmp_path, batch_size=4)
    with pytest.raises(feedline.OptionError, match="leaves no batch"):
        feedline.load(pets.folder, batch_size=51, drop_last=True)
    assert set(psutil.Process().children(recursive=True)) <= processes
    assert psutil.Process().num_fds() <= descriptors


@pytest.mark.slow
def test_interrupts_at_any_moment_lose_and_repeat_nothing(served):
    code = """
        import signal, sys, feedline
        armed = False
        def interrupt(number, frame):
            # Only inside Feedline: between its return and the caller's next line, no library can help.
            if armed and frame.f_code.co_filename != "<string>":
                raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        with feedline.connect(sys.argv[1], batch_size=1, shuffle=False, transport=sys.argv[2]) as stream:
            expected = [batch["image"].tobytes() for batch in stream]
            interrupts = 0
            for _ in range(8):
                batches = iter(stream)
                for position in range(50):
                    armed = True
                    signal.setitimer(signal.ITIMER_REAL, 1e-6 * (1 + (position * 71 + interrupts) % 300))
                    try:
                        batch = next(batches)
                        armed = False
                    except KeyboardInterrupt:
                        armed, interrupts = False, interrupts + 1
                        batch = next(batches)
                    assert (batch["index"][0], batch["image"].tobytes()) == (position, expected[position])
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert interrupts
    """
    for transport in ("auto", "frames"):
        done = subprocess.run(python(code, served.address, transport), capture_output=True, text=True, timeout=150)
        assert done.returncode == 0, done.stderr


def test_closing_from_a_signal_handler_and_exiting_beside_a_prefetching_thread_are_clean(serve, pets):
    code = """
        import signal, sys, threading, time, feedline
        stream = feedline.connect(sys.argv[1], batch_size=4)
        signal.signal(signal.SIGALRM, lambda *_: stream.close())
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            list(stream)
        except feedline.FeedlineError as error:
            print(error)
        threading.Thread(target=list, args=[feedline.connect(sys.argv[1], batch_size=4)], daemon=True).start()
        time.sleep(0.3)
    """
    address = serve(pets.folder, "--workers", 0).address
    done = subprocess.run(python(code, address), capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "") and "stream is closed" in done.stdout


@pytest.mark.parametrize("stall", [0, 0.1])
def test_a_signal_that_comes_during_a_destructor_is_neither_lost_nor_printed(stall):
    code = f"""
        import ctypes, functools, operator, signal, threading, time, zmq
        from feedline.system.children import until_signalled

        start = threading.Thread.start  # On a busy machine, a new thread may run long before its starter goes on.
        threading.Thread.start = lambda thread: (start(thread), time.sleep({stall}))
        frames = [zmq.Frame(b"pixels", copy=True)]
        with until_signalled():
            # No Python runs between the two calls, so the frame's destructor is the first to notice the signal.
            list(map(operator.call, [functools.partial(ctypes.CDLL(None)["raise"], signal.SIGTERM), frames.clear]))
            time.sleep(1000)
    """
    done = subprocess.run(python(code), capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
