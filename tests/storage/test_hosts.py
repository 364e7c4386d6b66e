"""Worker hosts that share nothing with the daemon but a bucket."""

import contextlib
import os
import subprocess

import pytest

from tests.pictures import frozen
from tests.processes import COMMAND, Service, cli, wait_until
from tests.storage.comparing import epoch

pytestmark = pytest.mark.extras


def test_a_host_reads_the_bucket_itself_or_is_turned_away(serve, proxy, pets, pets_url):
    daemon = serve(pets_url, "--bind", "tcp://127.0.0.1:0", "--workers", 0)
    elsewhere = {"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "FEEDLINE_STORAGE_SECONDS": "1"}
    done = cli("worker", daemon.address, "--timeout", 5, env=os.environ | elsewhere)
    assert done.returncode == 2 and f"cannot read {pets_url}/" in done.stderr and "credentials" in done.stderr
    assert "could not be read in" in done.stderr and "127.0.0.1:1" in done.stderr
    with contextlib.ExitStack() as stack:
        stack.callback(Service("joined", "worker", daemon.address, "--workers", 1).stop)
        stream = stack.enter_context(daemon.connect(batch_size=8, normalize=None, transport="frames"))
        assert frozen(stream) == epoch(pets.folder)


def test_a_host_waits_for_a_store_that_is_down(serve, proxy, pets_url):
    daemon = serve(pets_url, "--bind", "tcp://127.0.0.1:0", "--workers", 0)
    proxy.fault = lambda request: "reset"
    command = [*COMMAND, "worker", daemon.address, "--workers", "1", "--timeout", "100"]
    environment = os.environ | {"FEEDLINE_STORAGE_SECONDS": "8"}  # Less would take a busy mock for a stalled one.
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as host:
        try:
            assert any("could not be read in" in line for line in host.stderr)
            proxy.fault = lambda request: None
            wait_until(lambda: daemon.status()["workers"], 100)
        finally:
            host.terminate()
    assert host.returncode == 0 and not daemon.status()["turned_away"]
