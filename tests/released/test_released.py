"""Batches, splits, fingerprints and pickles are those of the first release. Never record them with later code."""

import functools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from feedline.client import in_process
from feedline.pipeline.local import LocalPipeline
from tests.marks import slow
from tests.processes import Daemon
from tests.released import cases, data
from tests.released.record import STORED, loading

pytestmark = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
EXPECTED = json.loads((STORED / "batches-1.json").read_text())


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return data.write_all(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def daemon(sources):
    served = [f"{name}={source}" for name, source in sources.items()]
    flags = "--bind", "tcp://127.0.0.1:0", "--workers", 1, "--threads", 2, "--transform", f"noisy={data.__name__}:noisy"
    started = Daemon(*served, *flags, cwd=Path(__file__).parents[2])
    yield started
    started.stop()


def assert_as_released(name, found):
    expected = EXPECTED[name]
    assert found | {"outlines": None} == expected | {"outlines": None}, name
    assert found["outlines"] == pytest.approx(expected["outlines"], abs=0.3), name


@pytest.mark.parametrize("transport", ["auto", slow("frames")])
def test_streams(daemon, transport):
    """The first epoch fills the cache, and the second comes from it."""
    for name in cases.STREAMS | cases.THROUGH_OPENCV:
        found = cases.of_stream(name, lambda dataset, **more: daemon.connect(dataset, transport=transport, **more))
        assert_as_released(name, found)


@pytest.mark.parametrize("may_fuse", [True, False], ids=["fused", "stage by stage"])
def test_streams_in_the_callers_process(sources, monkeypatch, may_fuse):
    monkeypatch.setattr(in_process, "LocalPipeline", functools.partial(LocalPipeline, may_fuse=may_fuse))
    for name in cases.STREAMS | cases.THROUGH_OPENCV:
        assert_as_released(name, cases.of_stream(name, loading(sources, workers=0)))


def test_calls(sources):
    for name in cases.CALLS:
        assert_as_released(name, cases.of_call(name, sources))


def test_every_recorded_case_is_still_run():
    assert list(EXPECTED) == [*cases.STREAMS, *cases.THROUGH_OPENCV, *cases.CALLS]


def test_pickles():
    then, now = pickle.loads((STORED / "objects-1.pickle").read_bytes()), cases.picklable()
    for name in ("spec", "plain spec"):
        assert then[name] == now[name] and hash(then[name]) == hash(now[name])
        assert then[name].to_json() == now[name].to_json()
    assert [(type(each), str(each)) for each in then["errors"]] == [(type(each), str(each)) for each in now["errors"]]
    assert then["lazy frames"] == now["lazy frames"]
    assert (then["table"].columns, then["table"].classes) == (now["table"].columns, ["x", "y"])
    assert all(np.array_equal(then["table"][name], now["table"][name]) for name in now["table"])
