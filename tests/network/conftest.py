import contextlib

import pytest

from tests.network.lan import Lan
from tests.processes import Service, cli, wait_until


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """Tests may add keys of their own."""
    folder = tmp_path_factory.mktemp("secrets") / "keys"
    assert cli("keys", folder).returncode == 0
    return folder


@pytest.fixture
def join():
    """Starts `feedline worker` with one worker, and waits until the daemon has it."""
    with contextlib.ExitStack() as stack:

        def start(daemon, *arguments, **keywords):
            before, key = set(daemon.worker_pids()), ["--key", daemon.keys] if daemon.keys else []
            host = Service("joined", "worker", daemon.address, "--workers", 1, *key, *arguments, **keywords)
            stack.callback(host.stop)
            [host.worker] = wait_until(lambda: set(daemon.worker_pids()) - before)
            return host

        yield start


@pytest.fixture
def lan():
    with contextlib.closing(Lan()) as made:
        yield made
