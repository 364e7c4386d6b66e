"""Starting one of our modules in a fork of this process, which saves a fresh interpreter's imports and memory."""

import contextlib
import os
import runpy
import sys
import traceback
from collections.abc import Collection
from pathlib import Path

from feedline.system import adoption, children, fork_safety

_ARG_START = 45
"""The index of this field in /proc/PID/stat, counted from the one after the process's name. `arg_end` follows it."""


def is_safe(our_fds: Collection[int | None]) -> bool:
    """Whether this process has nothing that a fork would break. A debugger or `sitecustomize` may have left some."""
    if not adoption.is_possible():
        return False
    return not any(fork_safety.obstacles(fork_safety.open_descriptors() - {0, 1, 2, *our_fds}))


def spawn(module: str, settings: object, closed_fds: Collection[int]) -> children.Process:
    """Like `children.spawn`, for a process that it has started, and that `is_safe`."""
    command, child = children.command(module, settings), adoption.Adopted()
    fork_safety.flush_output()
    child.pid = os.fork()
    if child.pid:
        return child
    try:
        os.setsid()
        for fd in closed_fds:
            os.close(fd)
        sys.orig_argv = command
        _show_as(command)
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _show_as(command: list[str]) -> None:
    """Overwrites the command line that `ps` shows, as far as there is room. Python has its own copy."""
    with contextlib.suppress(OSError, ValueError), open("/proc/self/mem", "r+b", buffering=0) as memory:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        start, end = map(int, fields[_ARG_START : _ARG_START + 2])
        if end > start:
            text = b"\0".join(map(os.fsencode, command))[: end - start - 1]
            os.pwrite(memory.fileno(), text.ljust(end - start, b"\0"), start)
