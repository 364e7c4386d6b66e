"""Workers that are forked from a template, and the cases in which they must not be."""

import os
import signal
import subprocess
import textwrap
import types

import psutil
import pytest

import feedline
from tests.marks import slow
from tests.processes import COMMAND, is_running, linux_only, running, wait_until

pytestmark = linux_only

MODULE = """
import os, sys, time
with open("imports", "a") as log:
    print(os.getpid(), file=log)

def value(row):
    return row

def mark(sample, rng):
    return sample | {"value": value(int(sample["index"]))}
"""


@pytest.fixture
def user(pets, serve, tmp_path):
    """A user's module, with more code at its end, and a daemon that runs its transform."""
    arguments = pets.folder, "--workers", 2, "--threads", 1, "--transform", "mark=marks:mark"
    launched = []

    def write(code):
        (tmp_path / "marks.py").write_text(MODULE + textwrap.dedent(code))
        (tmp_path / "imports").touch()

    def served(code="", **keywords):
        write(code)
        return serve(*arguments, cwd=tmp_path, **keywords)

    def launch(code):
        """Does not wait for the daemon to be ready."""
        write(code)
        command = [*COMMAND, "serve", *map(str, arguments), "--bind", "tcp://127.0.0.1:0"]
        launched.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        )
        return launched[-1]

    def importers():
        return list(map(int, (tmp_path / "imports").read_text().split()))

    yield types.SimpleNamespace(serve=served, launch=launch, importers=importers)
    for process in launched:
        with process:
            process.kill()


def check_batches(daemon):
    with daemon.connect(batch_size=2, shuffle=False, transform="mark") as stream:
        assert [value for batch in stream for value in batch["value"].tolist()] == list(range(50))


def templates(daemon):
    return running("feedline.worker", daemon.process.pid, templates=True)


def replace_a_worker(daemon, number=signal.SIGKILL):
    """Returns the new worker's pid."""
    before = daemon.worker_pids()
    os.kill(before[0], number)
    [new] = wait_until(lambda: set(daemon.worker_pids()) - set(before))
    wait_until(lambda: not psutil.pid_exists(before[0]))
    return new


@pytest.mark.parametrize("number", [signal.SIGKILL, slow(signal.SIGSTOP)])
def test_the_users_module_is_imported_once_for_all_workers_and_their_replacements(user, number):
    daemon = user.serve()
    replace_a_worker(daemon, number)
    check_batches(daemon)
    assert user.importers() == [template.pid for template in templates(daemon)]
    workers = running("feedline.worker", daemon.process.pid)
    assert {worker.pid for worker in workers} == set(daemon.worker_pids())
    assert [worker.ppid() for worker in workers] == [daemon.process.pid] * 2


@pytest.mark.parametrize("number", [signal.SIGKILL, slow(signal.SIGSTOP)])
def test_a_lost_template_harms_no_worker_and_is_started_again_when_needed(user, number):
    daemon = user.serve()
    [first] = templates(daemon)
    first.send_signal(number)
    wait_until(lambda: not first.is_running())
    check_batches(daemon)
    assert daemon.status()["workers_lost"] == 0 and not templates(daemon)
    replace_a_worker(daemon)
    check_batches(daemon)
    assert user.importers() == [first.pid, *(template.pid for template in templates(daemon))]


def test_the_template_and_its_workers_end_with_a_killed_daemon(user):
    daemon = user.serve()
    family = psutil.Process(daemon.process.pid).children(recursive=True)
    assert len(family) == 3
    for process in family:
        process.suspend()
    daemon.process.kill()
    wait_until(lambda: not any(map(is_running, family)))


@pytest.mark.parametrize(
    ("number", "when"),
    [(signal.SIGKILL, "hang()"), slow(signal.SIGTERM, "hang()"), slow(signal.SIGKILL, "in_fork(before=hang)")],
)
def test_a_busy_template_ends_with_the_daemon(user, tmp_path, number, when):
    process = user.launch(f"""
        in_fork = os.register_at_fork
        def hang():
            open("hangs", "w").close()
            time.sleep(1000)
        {when}
    """)
    wait_until((tmp_path / "hangs").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    process.wait(60)
    wait_until(lambda: not any(map(is_running, family)))


def test_each_worker_has_its_own_offset_in_a_file_that_was_opened_at_import(user, tmp_path):
    (tmp_path / "numbers").write_bytes(bytes(range(256)))
    daemon = user.serve("""
        numbers, position = open("numbers", "rb", buffering=0), 3
        numbers.read(3)
        def value(row):
            global position
            position += 1
            return row if numbers.read(1)[0] == position - 1 else -1
    """)
    check_batches(daemon)
    [template] = templates(daemon)
    assert [file.position for file in template.open_files() if file.path.endswith("numbers")] == [3]


def test_output_from_the_import_is_written_once(user):
    daemon = user.serve(
        """
        print("loaded", end="", file=sys.stderr)
        def value(row):
            sys.stderr.flush()
            return row
        """,
        stderr=subprocess.PIPE,
    )
    check_batches(daemon)
    daemon.process.terminate()
    assert daemon.process.communicate()[1].count("loaded") == 1


THREAD = """
    import concurrent.futures
    pool = concurrent.futures.ThreadPoolExecutor(1)
    pool.submit(int).result()
    def value(row):
        return pool.submit(int, row).result()
"""


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(THREAD, id="thread"),
        pytest.param("os.register_at_fork(after_in_child=lambda: os._exit(1))", id="fails", marks=pytest.mark.slow),
        pytest.param("os.register_at_fork(before=lambda: os._exit(1))", id="template", marks=pytest.mark.slow),
    ],
)
def test_code_that_a_fork_would_break_gets_fresh_interpreters(user, code):
    daemon = user.serve(code)
    check_batches(daemon)
    assert set(daemon.worker_pids()) <= set(user.importers()) and not templates(daemon)
    assert replace_a_worker(daemon) in user.importers()
    wait_until(lambda: len(psutil.Process(daemon.process.pid).children()) == 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        "from feedline.system import adoption; adoption._PR_SET_CHILD_SUBREAPER = -1",
        "from feedline.worker.sizing import PoolConfig; init = PoolConfig.__init__\n"
        "init.__defaults__ = tuple('never' if each == 'if safe' else each for each in init.__defaults__)",
    ],
    ids=["refused", "turned off"],
)
def test_no_template_is_started_where_forking_is_not_allowed(user, in_children, fault):
    in_children(fault)
    daemon = user.serve()
    check_batches(daemon)
    assert sorted(user.importers()) == sorted(daemon.worker_pids())


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import not_installed", ["Traceback", "marks.py", "No module named 'not_installed'"]),
        slow("os.kill(os.getpid(), 9)", ["was killed by SIGKILL"]),
        slow("time.sleep(1000)", ["showed no sign of life for 2 s"]),
    ],
)
def test_code_that_cannot_be_loaded_is_reported_after_three_attempts(user, time_limits, code, words):
    if "sleep" in code:
        time_limits(STARTING_WORKER=2)
    process = user.launch(code)
    error = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and all(each in error for each in ["workers cannot start", *words])


@pytest.mark.slow
def test_code_that_was_edited_and_restored_does_not_live_on_in_a_template(user, tmp_path):
    daemon = user.serve()
    original, [first] = (tmp_path / "marks.py").read_text(), templates(daemon)
    (tmp_path / "marks.py").write_text(original + "value = lambda row: -1\n")
    first.kill()
    wait_until(lambda: not first.is_running())
    for pid in daemon.worker_pids():
        os.kill(pid, signal.SIGKILL)
    with pytest.raises(feedline.ServiceError, match="has changed since"):
        check_batches(daemon)
    (tmp_path / "marks.py").write_text(original)
    wait_until(lambda: len(daemon.worker_pids()) == 2)
    replace_a_worker(daemon)
    check_batches(daemon)
