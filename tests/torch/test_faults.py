"""Exceptions, dead and stuck workers, and datasets that cannot run on our workers."""

import json
import os
import signal
import threading
import time
import traceback
import warnings

import pytest

torch = pytest.importorskip("torch")
from torch.utils import data

import feedline
from feedline.torch import DataLoader
from tests.torch.comparing import assert_same


class Picky(ValueError):
    def __init__(self, code, place):
        super().__init__(f"{code} at {place}")


class Raising:
    def __getitem__(self, index):
        if index == 107:
            raise Picky(3, "home")
        if index == 108:
            return {}["absent"]
        if index == 109:
            return json.loads("{")
        if index == 110:
            return next(iter(()))
        if index == 111:
            return open("/no/such/file")
        return index if index < 112 else threading.Lock()


@pytest.mark.parametrize("workers", [0, 1])
def test_an_exception_has_its_type_traceback_and_index_and_the_pass_goes_on(workers):
    batches = iter(DataLoader(Raising(), None, sampler=[107, 108, 109, 110, 111, 5], num_workers=workers))
    kinds = Picky, KeyError, json.JSONDecodeError, RuntimeError, FileNotFoundError
    for index, kind in enumerate(kinds, 107):
        error = pytest.raises(kind, next, batches).value
        shown = str(error) if workers else "".join(traceback.format_exception(error))
        assert f"index {index}" in shown and 'test_faults.py", line' in shown and "in __getitem__\n" in shown
    assert list(batches) == [5]


def test_errors_outside_of_a_sample_name_their_place():
    def prepare(number):
        raise OSError("no database")

    with DataLoader(Raising(), batch_sampler=[[1, 2, 112], [112]], num_workers=1) as loader:
        pytest.raises(RuntimeError, list, loader).match(r"indices \[1, 2, 112\](.|\n)*default_collate")
        loader.collate_fn = list
        pytest.raises(RuntimeError, list, loader).match("cannot be pickled: .*lock")
        loader.worker_init_fn = prepare
        pytest.raises(OSError, list, loader).match("on worker_init_fn(.|\n)*no database")


class Fragile:
    """Each of the faults happens once, and that at index 13 every time."""

    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return 12

    def __getitem__(self, index):
        if self.folder and index in (3, 6, 9) and not (self.folder / str(index)).exists():
            (self.folder / str(index)).touch()
            time.sleep(1000) if index == 9 else os.kill(os.getpid(), signal.SIGKILL if index == 3 else signal.SIGSEGV)
        if index == 13:
            os.abort()
        if index == 14:
            time.sleep(1000)
        return torch.rand(3)


def test_killed_crashed_and_stuck_workers_are_replaced_and_no_batch_changes(tmp_path, time_limits):
    time_limits(SAMPLE=1)
    wanted = list(DataLoader(Fragile(None), 2, seed=0))
    assert_same(list(DataLoader(Fragile(tmp_path), 2, seed=0, num_workers=1, timeout=10)), wanted)
    assert len(list(tmp_path.glob("[369]"))) == 3


def test_a_sample_that_always_crashes_or_hangs_is_named():
    batches = iter(DataLoader(Fragile(None), batch_sampler=[[0, 13], [1], [2, 14]], num_workers=1, timeout=4))
    pytest.raises(RuntimeError, next, batches).match(r"dataset\[13\] crashed each worker .*SIGABRT.* num_workers=0")
    assert len(next(batches)) == 1
    error = pytest.raises(RuntimeError, next, batches)
    assert error.match(r"No progress for 4 s.* indices \[2, 14\]") and isinstance(error.value, feedline.ServiceError)


def test_without_a_timeout_a_slow_sample_is_waited_for_with_a_warning(monkeypatch):
    class Slow:
        def __getitem__(self, index):
            time.sleep(4)
            return index

    monkeypatch.setattr("feedline.torch._engines._WITHOUT_A_TIMEOUT", 1)
    with pytest.warns(feedline.FeedlineWarning, match="No batch has come for 1 s.* Pass timeout="):
        assert list(DataLoader(Slow(), None, sampler=[7], num_workers=1)) == [7]


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return index, torch.rand(2)


class Unloadable(Locked):
    def __getstate__(self):
        return 1

    def __setstate__(self, state):
        raise OSError("the server is gone")


@pytest.mark.parametrize(("kind", "reason"), [(Locked, "lock"), (Unloadable, "the server is gone")])
def test_a_dataset_that_cannot_be_pickled_runs_on_torchs_workers_with_one_warning(kind, reason):
    reference = DataLoader(kind(), 3, shuffle=True, seed=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loader = DataLoader(kind(), 3, shuffle=True, seed=1, num_workers=2, persistent_workers=True)
        for _ in range(2):
            assert_same(list(loader), list(reference))
    [warning] = [each for each in caught if each.category is feedline.FeedlineWarning]
    assert reason in str(warning.message) and "not replaced" in str(warning.message) and warning.filename == __file__
    assert "torch's workers  " in loader.explain()


def test_an_iterable_dataset_runs_on_torchs_machinery_with_one_warning():
    class Shares(data.IterableDataset):
        def __iter__(self):
            return iter(range(data.get_worker_info().id, 11, 2))

    with pytest.warns(feedline.FeedlineWarning, match="IterableDataset .* cannot be resumed") as caught:
        loader = DataLoader(Shares(), 2, num_workers=2)
        for _ in range(2):
            assert_same(list(loader), list(data.DataLoader(Shares(), 2, num_workers=2)))
    assert sum(each.category is feedline.FeedlineWarning for each in caught) == 1
    with pytest.warns(feedline.FeedlineWarning, match="starts from its beginning"):
        loader.load_state_dict(loader.state_dict())
