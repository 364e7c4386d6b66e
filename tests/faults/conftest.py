import pytest

from tests.pictures import frozen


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
