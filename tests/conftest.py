import os
import tempfile
import textwrap
import types
from pathlib import Path

import hypothesis
import pytest

from tests import pictures
from tests.processes import Daemon

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_cache_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.delenv("FEEDLINE_CACHE_DIR", raising=False)


@pytest.fixture(scope="session")
def pets(tmp_path_factory):
    """50 JPEGs of 24×32 in two classes. Tests only read it."""
    folder = tmp_path_factory.mktemp("data") / "pets"
    return types.SimpleNamespace(folder=folder, paths=pictures.write_set(folder, 50))


@pytest.fixture(scope="session")
def served(pets):
    """A daemon for `pets`, shared by the tests that do it no harm."""
    daemon = Daemon(pets.folder, "--bind", "tcp://127.0.0.1:0", "--workers", 2, "--threads", 2)
    yield daemon
    daemon.stop()


@pytest.fixture
def short_folder():
    """pytest's own folders can be too long for the path of a socket."""
    with tempfile.TemporaryDirectory(prefix="fl", dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def serve(short_folder, monkeypatch):
    """Starts daemons of the test's own, whose default address is the test's own too."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(short_folder))
    daemons = []

    def start(*arguments, **keywords):
        daemons.append(Daemon(*arguments, **keywords))
        return daemons[-1]

    yield start
    for daemon in daemons:
        daemon.stop()


@pytest.fixture
def in_children(tmp_path, monkeypatch):
    """Runs code at the start of every Python that the test starts, to put a fault into a library or the system."""

    def install(code):
        (tmp_path / "site").mkdir(exist_ok=True)
        with open(tmp_path / "site/sitecustomize.py", "a") as file:
            print(textwrap.dedent(code), file=file)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)

    return install


@pytest.fixture
def time_limits(in_children, monkeypatch):
    """Replaces values of `feedline.core.time_limits`, here and in every process that the test then starts."""

    def replace(**seconds):
        for name, value in seconds.items():
            monkeypatch.setattr(f"feedline.core.time_limits.{name}", value)
        in_children(f"from feedline.core import time_limits; vars(time_limits).update({seconds})")

    return replace


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FEEDLINE_TEST_DATA")
    if not folder or not os.path.isdir(folder):
        pytest.skip("FEEDLINE_TEST_DATA does not name a folder of sample data")
    return Path(folder)
