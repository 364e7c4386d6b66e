"""robomimic and LIBERO against h5py, and what all HDF5 formats share."""

import concurrent.futures
import os
import sys

import numpy as np
import psutil
import pytest

import feedline
from feedline.core.table import catalog_of
from feedline.imaging import sequences
from feedline.imaging.decoding import Decoder
from tests.robots.array_sets import assert_same, demo, everything, frames, indexed, joined, numbers, write_robomimic

h5py = pytest.importorskip("h5py")
pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("error::feedline.FeedlineWarning")]
CAMERA = "obs/agentview_image"


@pytest.fixture
def demos():
    return [demo(seed, 5 + seed) for seed in range(3)]


@pytest.fixture
def path(tmp_path, demos):
    return write_robomimic(tmp_path / "lift.hdf5", demos, {"train": [2, 0], "valid": [1]})


def test_the_real_file_has_the_values_that_h5py_reads(real_data):
    batch = everything(path := real_data / "robots/robomimic.hdf5", batch_size=1024)
    with h5py.File(path) as file:
        groups = [file[f"data/demo_{number}"] for number in range(10)]
        keys = ["actions", *(f"obs/{key}" for key in groups[0]["obs"])]
        assert set(batch) == {"index", *keys}
        for key in keys:
            assert_same(batch[key], joined(groups, key))


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"chunks": (1, 24, 32, 3)},
        {"chunks": (2, 10, 12, 1)},
        {"compression": "gzip", "chunks": (3, 24, 32, 3), "shuffle": True},
        {"compression": "lzf"},
    ],
)
def test_demos_come_in_numeric_order_however_they_are_stored(tmp_path, storage):
    demos = [demo(seed, 3 + seed % 3) for seed in range(11)]
    table = feedline.index(write_robomimic(tmp_path / "lift.hdf5", demos, **storage))
    batch = everything(table, shuffle=True, batch_size=7)
    keys = [CAMERA, "obs/eef_pos", "actions", "rewards", "dones"]
    assert set(batch) == {"index", *keys} and len(batch["index"]) == len(table) and table.fps == 20
    for key in keys:
        assert_same(batch[key], joined(demos, key)[batch["index"]])


def test_workers_give_windows_of_a_camera_by_its_last_name(path, demos):
    batch = everything(path, workers=2, fields={"view": "agentview_image"}, windows={"view": [-1, 0]})
    expected = [each[CAMERA][np.maximum(0, np.arange(len(each[CAMERA]))[:, None] + [-1, 0])] for each in demos]
    assert_same(batch["view"], np.concatenate(expected))


def test_a_later_run_finds_the_frames_in_cache_dir(path, demos, tmp_path):
    for hits in (0, 18):
        options = {"batch_size": 18, "shuffle": False, "normalize": None, "workers": 1, "prefetch": 1}
        with feedline.load(path, cache_dir=tmp_path / "kept", **options) as stream:
            assert_same(next(iter(stream))[CAMERA], joined(demos, CAMERA))
            assert stream.stats()["cache_hits"] == hits


def test_transitions_end_in_next_obs(path, demos):
    batch = everything(path, transitions=True)
    for key in (CAMERA, "obs/eef_pos"):
        assert_same(batch[f"next_{key}"], joined(demos, f"next_{key}"))
    assert np.flatnonzero(batch["terminated"]).tolist() == [4, 10, 17]


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_the_cache_has_room_for_the_final_states(path, demos, tmp_path, is_on_disk):
    batch = everything(path, transitions=True, workers=1, timeout=20, cache_dir=is_on_disk and tmp_path / "kept")
    assert_same(batch[f"next_{CAMERA}"], joined(demos, f"next_{CAMERA}"))


def test_a_mix_keeps_the_final_states_of_cameras_with_different_names(path, demos, tmp_path):
    renamed = [{key.replace("agentview", "front"): values for key, values in each.items()} for each in demos]
    batch = everything([path, write_robomimic(tmp_path / "other.hdf5", renamed)], transitions=True)
    assert_same(batch[f"next_{CAMERA}"], joined(demos * 2, f"next_{CAMERA}"))


def test_split_takes_a_mask(path, demos):
    assert_same(feedline.index(path, split="train")["actions"], joined(demos[::2], "actions"))
    assert set(feedline.index(path.parent, split="val")["episode"]) == {1}
    with pytest.raises(feedline.OptionError, match=r"no such mask. It has train and valid"):
        feedline.index(path, split="test")


@pytest.mark.parametrize("source", ["", "*/*.hdf5"])
def test_libero_files_are_several_sources_with_their_instructions(tmp_path, demos, source):
    write_robomimic(tmp_path / "goal/a_demo.hdf5", demos[:1], instruction='"open the drawer"')
    write_robomimic(tmp_path / "goal/b_demo.hdf5", demos[1:], instruction=["close ", "it"])
    batch = everything(tmp_path / source)
    assert batch["task"].tolist() == ["open the drawer"] * 5 + ["close it"] * 13
    assert batch["dataset_index"].tolist() == [0] * 5 + [1] * 13
    assert_same(batch[CAMERA], joined(demos, CAMERA))


def test_each_kind_of_array_is_served_as_what_it_is(tmp_path):
    pictures, depth = frames(0, 4), numbers(0, 4, 24, 32, 1)
    stored_and_served = {
        "first": (np.moveaxis(pictures, 3, 1), pictures),
        "grey": (pictures[..., 0], pictures[..., [0, 0, 0]]),
        "whole_floats": (pictures.astype(np.float32), pictures),
        "shares": (pictures / np.float32(255),) * 2,
        "rgba": (pictures[..., [0, 1, 2, 0]], pictures[..., [0, 1, 2, 0]].astype(np.float32)),
        "front_depth": (depth, depth),
        "millimetres": (frames(0, 4, 40, 40)[..., 0].astype(">u2") * 9, frames(0, 4, 40, 40)[..., :1] * np.float32(9)),
        "keypoints": (numbers(1, 4, 9, 2).astype(">f4"), numbers(1, 4, 9, 2)),
        "words": (np.array([b"a", b"bb", b"c", "é".encode()]), np.array(["a", "bb", "c", "é"])),
    }
    arrays = {f"obs/{key}": stored for key, (stored, _) in stored_and_served.items()}
    batch = everything(write_robomimic(tmp_path / "a.hdf5", [arrays | {"actions": numbers(0, 4, 2)}]))
    for key, (_, served) in stored_and_served.items():
        assert_same(batch[f"obs/{key}"], served)


def test_point_clouds_and_states_are_loaded_only_on_request(tmp_path):
    arrays = demo(0, 3) | {"obs/points": numbers(0, 3, 1024, 3)}
    table, warning = indexed(path := write_robomimic(tmp_path / "a.hdf5", [arrays]))
    assert "types={'obs/points': 'number'}" in warning and not {"obs/points", "states"} & set(table.columns)
    table = feedline.index(path, types={"obs/points": "number", "states": "number"})
    assert_same(table["obs/points"], arrays["obs/points"])
    assert_same(table["states"], arrays["states"])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda own: own.pop("obs/eef_pos"), "has no 'obs/eef_pos'"),
        (lambda own: own.pop("actions"), "has no 'actions'"),
        (lambda own: own.update(actions=numbers(0, 6, 8)), "has arrays of shape (8,) in 'actions'"),
        (lambda own: own.update({CAMERA: own[CAMERA][:3]}), f"has 6 steps, and 3 rows of '{CAMERA}'"),
        (lambda own: own.update({key: each[:0] for key, each in own.items()}), "has no steps"),
        (lambda own: own.clear(), "has no 'actions'"),
    ],
)
def test_a_demo_that_does_not_fit_is_left_out(tmp_path, demos, change, reason):
    change(demos[1])
    table, warning = indexed(write_robomimic(tmp_path / "a.hdf5", demos))
    assert f"1 of 3 episodes is left out: demo_1 {reason}" in warning
    assert_same(everything(table)[CAMERA], joined(demos[::2], CAMERA))


def test_a_key_that_few_demos_have_is_left_out(tmp_path, demos):
    demos[1]["obs/force"] = numbers(0, 6)
    table, warning = indexed(write_robomimic(tmp_path / "a.hdf5", demos))
    assert "'obs/force' is left out" in warning and len(table) == 18 and "obs/force" not in table.columns


def test_arrays_that_differ_by_one_row_are_cut_to_the_shortest(tmp_path, demos):
    demos[0]["actions"] = demos[0]["actions"][:-1]
    table, warning = indexed(write_robomimic(tmp_path / "a.hdf5", demos))
    assert "the arrays of demo_0 differ in length" in warning
    assert_same(everything(table)[CAMERA], np.delete(joined(demos, CAMERA), 4, 0))


def test_chunks_that_were_never_written_are_not_zeros(path, demos):
    with h5py.File(path, "a") as file:
        del file[f"data/demo_0/{CAMERA}"], file["data/demo_1/actions"], file[f"data/demo_2/{CAMERA}"]
        pictures = file.create_dataset(f"data/demo_0/{CAMERA}", (5, 24, 32, 3), np.uint8, chunks=(2, 12, 32, 3))
        pictures[:2], pictures[2:4, :12], pictures[4] = demos[0][CAMERA][:2], 1, demos[0][CAMERA][4]
        file.create_dataset("data/demo_1/actions", (6, 7), np.float32, chunks=(2, 7))[:4] = 1
        file.create_dataset(f"data/demo_2/{CAMERA}", (7, 24, 32, 3), np.uint8)
    table, warning = indexed(path)
    assert "demo_1 has a 'actions' that lacks its chunk at (4, 0)" in warning
    assert_same(everything(table[np.array([0, 1, 4])])[CAMERA], demos[0][CAMERA][[0, 1, 4]])
    with pytest.raises(feedline.DataError, match=rf"lift.hdf5:data/demo_0/{CAMERA}.* chunk at \(2, 12, 0, 0\)"):
        everything(table[3:4], on_error="raise")
    with pytest.raises(feedline.DataError, match=r"demo_2.* was never written"):
        everything(table[6:7], on_error="raise")


def test_a_damaged_chunk_makes_only_its_frames_bad(tmp_path, demos):
    path = write_robomimic(tmp_path / "a.hdf5", demos[:1], compression="gzip", chunks=(2, 24, 32, 3))
    with h5py.File(path) as file:
        offset = file[f"data/demo_0/{CAMERA}"].id.get_chunk_info(1).byte_offset
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes(30), offset + 20)
    table = feedline.index(path)
    assert_same(everything(table[np.array([1, 4])])[CAMERA], demos[0][CAMERA][[1, 4]])
    with pytest.raises(feedline.DataError, match="has a damaged chunk in its rows 2 to 3"):
        everything(table, on_error="raise")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[: len(data) // 2], "is cut short"),
        (lambda data: b"", "is cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_that_cannot_be_opened_is_named(path, change, message):
    path.write_bytes(change(path.read_bytes()))
    for source in (path, path.parent):
        with pytest.raises(feedline.DataError, match=f"lift.hdf5 .*{message}"):
            feedline.index(source)


def test_other_layouts_are_refused_and_do_not_hide_images(tmp_path, path, pets):
    with pytest.raises(feedline.DataError, match=r"expects episode_N for Minari. Leave format out"):
        feedline.index(path, format="minari")
    with h5py.File(path, "w") as file:
        file["features"] = [1]
    with pytest.raises(feedline.DataError, match="with features at its top, and Feedline expects data/demo_N"):
        feedline.index(path)
    (tmp_path / "a.tga").write_bytes(b"")
    assert len(indexed(tmp_path)[0]) == 1


def test_without_h5py_the_message_has_the_install_command(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.delitem(sys.modules, "feedline.imaging.sequences.hdf5", raising=False)
    monkeypatch.delattr(sequences, "hdf5", raising=False)
    for source in (path, path.parent):
        with pytest.raises(feedline.OptionError, match=r"pip install .?feedline\[robots\]"):
            feedline.index(source)


def test_external_links_are_followed(tmp_path, path, demos):
    with h5py.File(tmp_path / "merged.hdf5", "w") as file:
        file["data/demo_0"] = h5py.ExternalLink("lift.hdf5", "data/demo_2")
        file["data/demo_1"] = h5py.ExternalLink("gone.hdf5", "data/demo_0")
    table, warning = indexed(tmp_path / "merged.hdf5")
    assert "demo_1 is damaged, or links to nothing" in warning
    assert_same(everything(table)[CAMERA], demos[2][CAMERA])


def open_in(folder):
    return [each.path for each in psutil.Process().open_files() if each.path.startswith(str(folder))]


def test_a_file_that_is_being_read_can_be_written_and_is_not_inherited(path, demos):
    everything(path)
    assert open_in(path.parent)
    with h5py.File(path, "a") as file:
        file[f"data/demo_0/{CAMERA}"][0] = 7
        file.copy("data/demo_1", "data/demo_3")
    batch = everything(path)
    assert (batch[CAMERA][0] == 7).all() and len(batch[CAMERA]) == 24
    if not (child := os.fork()):
        os._exit(len(open_in(path.parent)))
    assert os.waitpid(child, 0)[1] == 0


def test_a_failed_read_is_tried_again_with_a_new_handle(path, demos):
    [home, *_] = catalog_of(feedline.index(path)).first.homes
    sequence = sequences.opened(home, 1)
    [fd] = (each.fd for each in psutil.Process().open_files() if each.path == str(path))
    os.dup2(folder := os.open(path.parent, os.O_RDONLY), fd)  # Reading a folder fails, as a stale handle does.
    os.close(folder)
    assert_same(dict(sequence.read([4], Decoder()))[4], demos[0][CAMERA][4])


def test_threads_share_a_bounded_number_of_open_files(tmp_path):
    for seed in range(40):
        write_robomimic(tmp_path / f"{seed}.hdf5", [{"actions": numbers(0, 2), CAMERA: frames(seed, 2)}])
    homes = catalog_of(feedline.index(tmp_path)).first.homes

    def frame_of(home):
        return next(sequences.opened(home, 1).read([1], Decoder()))[1]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(frame_of, homes * 3))
    assert_same(np.array(found), np.array([frames(seed, 2)[1] for seed in range(40)] * 3))
    assert len(open_in(tmp_path)) == 16
