"""Real daemons, trainers and commands for the tests."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

import feedline
from feedline.client.status import fetch_status
from feedline.protocol.keys import given
from feedline.worker import template

COMMAND = [sys.executable, "-P", "-m", "feedline"]
_NOT_SLOTS = ("heartbeat", "table", "cache", "ledger", "stamps", "transforms")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc and memfd")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return result


def wait_for_a_timeout(stream, pattern):
    """Iterates until that ends in this error. On a busy machine, a short timeout can first come for other reasons."""

    def gives_it():
        return re.search(pattern, str(pytest.raises(feedline.ServiceError, list, stream).value))

    wait_until(gives_it)


def cli(*arguments, **keywords):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **keywords)


def python(code, *arguments):
    return [sys.executable, "-P", "-c", textwrap.dedent(code), *map(str, arguments)]


def output_of(command, **keywords):
    """The JSON on the last line that a command prints."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, **keywords)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def running(module, under=None, templates=False):
    """The live descendants of a process that run this module: either the workers' templates, or all others."""
    found = []
    for child in psutil.Process(under).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if module in child.cmdline() and (child.name() == template.NAME) == templates:
                found.append(child)
    return found


def slots_of(pid):
    """The batch buffers that a process has mapped or open."""
    with open(f"/proc/{pid}/maps") as maps:
        names = set(maps.read().split())
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            names.add(os.readlink(f"/proc/{pid}/fd/{fd}").split()[0])
    return {name for name in names if name.startswith("/memfd:feedline-") and not name.endswith(_NOT_SLOTS)}


def isolated(*flags):
    """The start of a command that runs in namespaces of its own; skips where they cannot be made."""
    command = ["unshare", *flags]
    with contextlib.suppress(FileNotFoundError):
        if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    pytest.skip(f"this user cannot run: {' '.join(command)}")


class Service:
    """One of our commands that runs on, once it has printed a line with this word."""

    def __init__(self, word, *arguments, prefix=(), **keywords):
        command = [*prefix, *COMMAND, *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **keywords)
        self.line = self.process.stdout.readline()
        assert word in self.line

    def stop(self):
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
            self.process.stdout.close()


class Daemon(Service):
    """`feedline serve`. `keys` is a folder of them."""

    def __init__(self, *arguments, keys=None, **keywords):
        super().__init__("ready", "serve", *arguments, *(["--key", keys] if keys else []), **keywords)
        self.address, self.keys = self.line.split()[-1], keys

    def connect(self, dataset=None, **options):
        return feedline.connect(self.address, dataset, **{"key": self.keys} | options)

    def status(self):
        return fetch_status(self.address, 30, self.keys and given(self.keys, self.address, "loader"))

    def worker_pids(self):
        return [worker["pid"] for worker in self.status()["workers"]]

    def made_by(self, host):
        return sum(worker["batches"] for worker in self.status()["workers"] if worker["pid"] == host.worker)

    def wait_until_idle(self):
        wait_until(lambda: not any(client["pending"] for client in self.status()["clients"]))
