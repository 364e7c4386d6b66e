"""Worker hosts that share nothing with the daemon but a bucket."""

import contextlib
import os

import pytest

from tests.pictures import frozen
from tests.processes import Service, cli
from tests.storage.comparing import epoch

pytestmark = pytest.mark.extras


def test_a_host_reads_the_bucket_itself_or_is_turned_away(serve, proxy, pets, pets_url):
    daemon = serve(pets_url, "--bind", "tcp://127.0.0.1:0", "--workers", 0)
    elsewhere = {"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "FEEDLINE_STORAGE_SECONDS": "1"}
    done = cli("worker", daemon.address, env=os.environ | elsewhere)
    assert done.returncode == 2 and f"cannot read {pets_url}/" in done.stderr and "credentials" in done.stderr
    with contextlib.ExitStack() as stack:
        stack.callback(Service("joined", "worker", daemon.address, "--workers", 1).stop)
        stream = stack.enter_context(daemon.connect(batch_size=8, normalize=None, transport="frames"))
        assert frozen(stream) == epoch(pets.folder)
