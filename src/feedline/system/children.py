"""Starting our own processes, and making sure that they end with their parent or at a signal."""

import contextlib
import ctypes
import faulthandler
import json
import os
import resource
import signal
import subprocess
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType, TracebackType
from typing import Protocol, TypeVar

import msgspec

_PR_SET_PDEATHSIG = 1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Our children parallelize by sample, so the libraries' own pools would only take memory and spin.
_SINGLE_THREADED = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
_Settings = TypeVar("_Settings")


class Process(Protocol):
    """The part of `subprocess.Popen` that it takes to supervise a child."""

    pid: int
    returncode: int | None

    def poll(self) -> int | None: ...

    def wait(self, timeout: float) -> int: ...

    def kill(self) -> None: ...


def spawn(module: str, settings: object, fds: Sequence[int]) -> subprocess.Popen[bytes]:
    """Runs `module` in a fresh interpreter, where `settings_from_parent` returns the dataclass `settings`.

    It never forks, so the user's script needs no main guard. `-P` keeps a user's `random.py` from shadowing Python's.
    The child has its own session, so that Ctrl-C, which a trainer may catch and survive, does not reach it.
    """
    environment = os.environ | dict.fromkeys(_SINGLE_THREADED, "1")
    environment.pop("NUMBA_DISABLE_JIT", None)  # It is meant for the user's own code, and our kernels need the JIT.
    home = str(Path(__file__).parents[2])
    if home not in (sysconfig.get_path("purelib"), *environment.get("PYTHONPATH", "").split(os.pathsep)):
        # This package may have been found through sys.path alone, which a child does not inherit.
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), home]))
    arguments = command(module, settings)
    return subprocess.Popen(arguments, env=environment, stdin=subprocess.DEVNULL, pass_fds=fds, start_new_session=True)


def command(module: str, settings: object) -> list[str]:
    return [sys.executable, "-P", "-m", module, str(os.getpid()), json.dumps(msgspec.to_builtins(settings))]


class Stop(BaseException):
    """Raised by a signal to unwind a service from wherever it is, even in the middle of indexing."""


@contextlib.contextmanager
def until_signalled() -> Iterator[None]:
    """Ends the `with` block quietly at SIGINT, SIGTERM or SIGHUP."""

    def stop(_: int, frame: FrameType | None) -> None:
        if frame and any(each.f_code is stop_again.__code__ for each, _ in traceback.walk_stack(frame)):
            return  # That hook would swallow `Stop` too. The signal keeps coming until it has been left.
        is_stopping.set()
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # A second Ctrl-C must not cut the clean-up short.
        raise Stop

    def repeat_signal() -> None:
        while not is_stopping.wait(0.01):
            signal.pthread_kill(main_thread, signal.SIGTERM)

    def stop_again(lost: "sys.UnraisableHookArgs") -> None:
        """Sends the signal again if `Stop` was raised in a destructor, which swallows exceptions."""
        if lost.exc_type is not Stop:
            sys.__unraisablehook__(lost)
            return
        is_stopping.clear()
        signal.signal(signal.SIGTERM, stop)
        threading.Thread(target=repeat_signal, daemon=True).start()

    def show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        """Hides `Stop`, which pyzmq's destructors print because they cannot raise it."""
        if kind is not Stop:
            shown_before(kind, error, trace)

    shown_before, is_stopping, main_thread = sys.excepthook, threading.Event(), threading.get_ident()
    sys.unraisablehook, sys.excepthook = stop_again, show
    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            signal.signal(number, stop)
    with contextlib.suppress(Stop):
        yield


def prepare_for_workers() -> None:
    """Sets this process's scheduling policy and limit on open files, which its workers inherit."""
    # With SCHED_BATCH, our threads do not preempt a running one when they wake. So they handle several messages at
    # once, and never interrupt the trainer. It does not lower anybody's share of the CPUs.
    with contextlib.suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # Each client takes a descriptor in the loader, and each of its slots one in a worker.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def fill_standard_descriptors() -> None:
    """Opens /dev/null on a closed 0, 1 or 2. Otherwise a file for a child could become its standard stream."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def settings_from_parent(kind: type[_Settings]) -> _Settings:
    return msgspec.convert(json.loads(sys.orig_argv[-1]), kind)  # User code may see another `sys.argv`.


def is_orphaned() -> bool:
    """Whether the process that spawned this one has ended."""
    return os.getppid() != int(sys.orig_argv[-2])


def die_with_parent_thread() -> None:
    """Has Linux kill this process, even a stopped one, when the thread that started it ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)


def silence_decoders() -> None:
    """Keeps libjpeg's and libpng's warnings, which name no file and come every epoch, off the user's terminal.

    Python's own standard error stays as it was, and gets a traceback if the process crashes.
    """
    if sys.stderr is not None:
        sys.stderr = open(os.dup(2), "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
        faulthandler.enable(sys.stderr)
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)


def is_stopped(child: Process) -> bool:
    with contextlib.suppress(AttributeError, OSError):
        return os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    return False


def how_it_ended(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    known = {number.value: number.name for number in signal.Signals}
    return f"was killed by {known.get(-returncode, f'signal {-returncode}')}"
