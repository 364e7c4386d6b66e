"""What keeps the start of `load` quick and its processes small."""

import contextlib
import os

import psutil
import pytest

import feedline
from feedline.imaging import precompiled
from feedline.storage import machine_code
from tests import pictures
from tests.processes import linux_only, running, wait_until

pytestmark = linux_only


@pytest.fixture
def interpreters(in_children, tmp_path):
    """Returns the module of each interpreter that has started."""
    log = tmp_path / "interpreters"
    in_children(f"import sys\nwith open({str(log)!r}, 'a') as log: print(sys.orig_argv[3], file=log)")
    return lambda: log.read_text().split()


def workers_of(daemon, count):
    """Waits until that many have started. A worker starts its threads only once it is the daemon's own child."""

    def started():
        with contextlib.suppress(psutil.NoSuchProcess):
            found = [each for each in running("feedline.worker", daemon.pid) if each.num_threads() > 1]
            return len(found) == count and found

    return wait_until(started)


def loaded(folder, **options):
    """A stream with two workers, and its daemon."""
    before = set(running("feedline._daemon"))
    stream = feedline.load(folder, batch_size=5, workers=2, shuffle=False, **options)
    [daemon] = [each for each in set(running("feedline._daemon")) - before if each.ppid() == os.getpid()]
    return stream, daemon


@pytest.mark.skipif(not machine_code.is_supported(), reason="needs Linux on x86-64 and a known Numba")
def test_no_process_loads_numba_or_llvm_once_the_kernels_are_compiled(tmp_path):
    assert precompiled.render and precompiled.scan and precompiled.color_jitter and precompiled.antialias
    for row in range(10):
        pictures.write(tmp_path / f"{row}.jpg", pictures.grainy(row))
    stream, daemon = loaded(tmp_path, size=16, interpolation="bicubic", augment=[feedline.ColorJitter(0.4)])
    with stream:
        assert pictures.rows(stream) == list(range(10))
        mapped = {file.path for each in (daemon, *daemon.children()) for file in each.memory_maps()}
    assert any("/numpy/" in path for path in mapped)
    assert [path for path in mapped if "/numba/" in path or "/llvmlite/" in path] == []


@pytest.mark.parametrize("transform", [None, lambda sample, rng: sample])
def test_one_interpreter_is_started_for_the_daemon_its_workers_and_their_replacements(pets, interpreters, transform):
    stream, daemon = loaded(pets.folder, transform=transform)
    with stream:
        assert pictures.rows(stream) == list(range(50))
        first, _ = workers_of(daemon, 2)
        first.kill()
        wait_until(lambda: not psutil.pid_exists(first.pid))
        workers_of(daemon, 2)
        assert pictures.rows(stream) == list(range(50))
    assert interpreters() == ["feedline._daemon"]


def test_without_their_template_workers_are_replaced_by_fresh_interpreters(pets, interpreters):
    stream, daemon = loaded(pets.folder, prefetch=1)
    with stream:
        expected = [batch["image"].tobytes() for batch in stream]
        workers = workers_of(daemon, 2)
        [template] = running("feedline.worker", daemon.pid, templates=True)
        template.kill()
        wait_until(lambda: not psutil.pid_exists(template.pid))
        for worker in workers:
            worker.kill()
        assert [batch["image"].tobytes() for batch in stream] == expected
        wait_until(lambda: interpreters() == ["feedline._daemon", "feedline.worker", "feedline.worker"])


@pytest.mark.parametrize(
    "code",
    [
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "import socket; kept = socket.socket()",
    ],
)
def test_a_daemon_in_which_other_code_has_left_a_thread_or_a_socket_is_not_forked(
    pets, interpreters, in_children, code
):
    in_children(code)
    with feedline.load(pets.folder, batch_size=5, workers=1, shuffle=False) as stream:
        assert pictures.rows(stream) == list(range(50))
    assert interpreters() == ["feedline._daemon", "feedline.worker"]
