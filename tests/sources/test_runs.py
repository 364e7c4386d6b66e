import os
import pickle

import numpy as np
import pytest

import feedline
from feedline.core.table import catalog_of
from feedline.storage.reading import read
from tests.episodes import frame, pickled, reward, run
from tests.pictures import opencv_rgb
from tests.recordings import write_tar

pytestmark = pytest.mark.filterwarnings("error")


def frames_of(table):
    return [opencv_rgb(read(file)[0]) for file in catalog_of(table).first.locators(np.arange(len(table)))]


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_runs_and_chunks_in_every_way_of_naming_them(tmp_path, protocol):
    files = {
        "run_process_0_run_2.pkl": run(0, range(3), reward=np.float64(7), action_meanings=["NOOP", "LEFT", "RIGHT"]),
        "run_process_0_run_10_steps_8.pkl": run(1, range(2)),
        "run_process_0_run_10_steps_10.pkl": run(1, [2, 3], reward=9),
        "run_process_1_run_0_steps_2.pkl": run(2, [0, 1]),
    }
    files["run_process_0_run_2.pkl"]["frames"] = np.asfortranarray(files["run_process_0_run_2.pkl"]["frames"])
    members = [(f"runs/{name}", pickled(contents, protocol)) for name, contents in files.items()]
    (tmp_path / "set/runs").mkdir(parents=True)
    for name, data in members:
        (tmp_path / "set" / name).write_bytes(data)
    listed = [tmp_path / "set" / members[at][0] for at in (0, 2, 1, 3)]
    steps = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (1, 3), (2, 0), (2, 1)]
    for source in (
        tmp_path / "set",
        tmp_path / "set/runs",
        listed,
        write_tar(tmp_path / "a.tgz", members[::-1], "w:gz"),
    ):
        table = feedline.index(source)
        assert list(zip(table["episode"], table["step"], strict=True)) == steps
        assert np.array_equal(frames_of(table), [frame(*each, 30, 20) for each in steps])
        assert table["reward"].tolist() == [reward(*each) for each in steps]
        assert (table["action"].tolist(), table["action_values"].shape) == ([step % 3 for _, step in steps], (9, 3))
        assert table["score"].tolist() == [7] * 3 + [9] * 4 + [6.25] * 2
        assert (np.flatnonzero(table["terminated"]).tolist(), np.flatnonzero(table["truncated"]).tolist()) == (
            [2, 6],
            [8],
        )
        assert feedline.rl.flip_map(table["action_meanings"][0]) == [0, 2, 1]


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_pickle_that_names_anything_else_is_refused_and_nothing_runs(tmp_path):
    made = tmp_path / "made"
    for evil in (
        Calls(os.mkdir, str(made)),
        np.array([Calls(os.mkdir, str(made))], object),
        Calls(np.save, str(made), 1),
    ):
        (tmp_path / "a.pkl").write_bytes(pickled(run(0, [0], note=evil)))
        pytest.raises(feedline.DataError, feedline.index, tmp_path / "a.pkl").match(r"a\.pkl is refused.*(mkdir|save)")
    assert os.listdir(tmp_path) == ["a.pkl"]
    pickle.loads(pickled(Calls(os.mkdir, str(made))))
    assert made.exists(), "the plain unpickler would have run it"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (pickled(run(0, [0, 1]))[:-50], "is damaged"),
        (pickled([1, 2]), "no dict"),
        (pickled(run(0, [0, 1], actions=[1])), "2 frames, and its 'actions'"),
        (pickled(run(0, [0], frames=[np.zeros((3, 3, 3))])), "must be uint8"),
        (pickled(run(0, [])), "has no frames"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_run_is_named(tmp_path, data, words):
    (tmp_path / "a.pkl").write_bytes(data)
    pytest.raises(feedline.DataError, feedline.index, tmp_path).match(r"a\.pkl.*" + words)


def test_the_sample_runs_are_read_in_place(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    table = feedline.index(real_data / "episodes/runs.tar.gz")
    assert np.bincount(table["episode"]).tolist() == [12, 7, 9] and table["action_visits"].shape == (28, 6)
    assert not list(tmp_path.rglob("*frames*"))


def test_a_missing_chunk_is_pointed_out(tmp_path):
    for steps in (2, 6):
        (tmp_path / f"run_process_0_run_0_steps_{steps}.pkl").write_bytes(pickled(run(0, [steps - 2, steps - 1])))
    with pytest.warns(feedline.FeedlineWarning, match="missing before .*steps_6"):
        assert len(feedline.index(tmp_path)) == 4
