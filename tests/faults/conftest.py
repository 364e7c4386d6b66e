import types

import pytest

from tests.pictures import frozen, grainy, write_set
from tests.processes import Daemon


@pytest.fixture(scope="session")
def pets(tmp_path_factory):
    """As elsewhere, but large enough for Feedline's own JPEG kernel, which is what decodes real data."""
    folder = tmp_path_factory.mktemp("data") / "pets"
    return types.SimpleNamespace(folder=folder, paths=write_set(folder, 50, height=96, width=128, draw=grainy))


@pytest.fixture(scope="session")
def served(pets):
    daemon = Daemon(pets.folder, "--bind", "tcp://127.0.0.1:0", "--workers", 2, "--threads", 2)
    yield daemon
    daemon.stop()


@pytest.fixture(scope="session")
def undisturbed(served):
    """Three epochs of `pets` in batches of 4: 39 batches."""
    with served.connect(batch_size=4) as stream:
        return [batch for _ in range(3) for batch in frozen(stream)]


@pytest.fixture
def disturbed():
    """Runs three epochs, and calls `faults[step]` once that many batches have come."""

    def run(stream, faults):
        seen = []
        with stream:
            for _ in range(3):
                for batch in stream:
                    seen += frozen([batch])
                    faults.get(len(seen), lambda: None)()
        return seen

    return run
