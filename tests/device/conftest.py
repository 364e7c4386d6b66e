import gc

import pytest

from tests import pictures
from tests.episodes import write_log
from tests.processes import Daemon


@pytest.fixture
def gpu(monkeypatch):
    """A simulated GPU, as the device "cuda"."""
    from feedline.client.device import backends
    from tests.device.simulation import Gpu

    (simulated := Gpu()).install(monkeypatch)
    backends._cuda.cache_clear()
    yield simulated
    gc.collect()
    backends._cuda.cache_clear()
    assert not simulated.misuses and not simulated.has_an_error
    assert not simulated.registered, "a mapping is still pinned"


@pytest.fixture
def cuda():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda"


@pytest.fixture(params=["cpu", "simulated", "cuda"])
def device(request):
    if request.param != "cpu":
        request.getfixturevalue("cuda" if request.param == "cuda" else "gpu")
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture(scope="session")
def noise(tmp_path_factory):
    """24 images with every level in every channel. Two make a batch that is large enough to be pinned."""
    folder = tmp_path_factory.mktemp("device") / "noise"
    for number in range(24):
        pictures.write(folder / "ab"[number % 2] / f"{number}.bmp", pictures.noise(number, 160, 144))
    return folder


@pytest.fixture(scope="session")
def log(noise):
    return write_log(noise.with_name("log"), [4, 2])


@pytest.fixture(scope="module")
def daemon(noise, log):
    daemon = Daemon(noise, log, "--bind", "tcp://127.0.0.1:0", "--workers", 1)
    yield daemon
    daemon.stop()
