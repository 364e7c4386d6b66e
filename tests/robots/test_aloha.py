"""ALOHA's episodes against h5py and OpenCV, which is how ACT reads them."""

import cv2
import numpy as np
import pytest

import feedline
from feedline import formats
from feedline.core.account import Account
from tests import pictures
from tests.robots.array_sets import assert_same, everything, frames, indexed, write_aloha

h5py = pytest.importorskip("h5py")
pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("error::feedline.FeedlineWarning")]
HIGH, WRIST = "observations/images/cam_high", "observations/images/cam_left_wrist"
KEYS = (HIGH, WRIST, "action", "observations/qpos", "observations/qvel")


def as_act_reads(paths, key):
    rows = []
    for path in paths:
        with h5py.File(path) as file:
            is_encoded = file.attrs["compress"] and "images" in key
            rows += [cv2.imdecode(row, 1) if is_encoded else row for row in file[key]]
    return np.array(rows)


@pytest.fixture
def paths(tmp_path):
    """The second is compressed."""
    return [write_aloha(tmp_path / f"cups/episode_{at}.hdf5", at, 3 + at % 2, at == 9) for at in (2, 9, 10)]


@pytest.mark.parametrize("form", ["folder", "parent", "glob", "list"])
def test_episodes_are_one_dataset_in_numeric_order(paths, form):
    folder = paths[0].parent
    pictures.write(folder / "episode_2_qpos.png", pictures.picture(0))  # ALOHA's viewer leaves these.
    source = {"folder": folder, "parent": folder.parent, "glob": folder / "*.hdf5", "list": paths[::-1]}[form]
    batch = everything(table := feedline.index(source))
    assert set(batch) == {"index", *KEYS} and table["episode"].tolist() == [2] * 3 + [9] * 4 + [10] * 3
    for key in KEYS:
        assert_same(batch[key], as_act_reads(paths, key))


def test_compressed_frames_have_the_colours_that_were_recorded(paths):
    batch = everything(paths[1], fields=["cam_high"])
    [found] = (values for key, values in batch.items() if key != "index")
    assert np.abs(found.astype(int) - frames(9, 4)).mean() < 3


def test_jpegs_as_strings_and_depth_as_pngs(paths):
    depth = frames(0, 4)[..., :1] * np.uint16(200)
    expected = as_act_reads(paths[1:2], HIGH)
    with h5py.File(paths[1], "a") as file:
        file[HIGH] = np.array([row.tobytes() for row in file.pop(HIGH)])
        file[f"{HIGH}_depth"] = np.array([cv2.imencode(".png", each)[1].tobytes() for each in depth])
        file.attrs["fps"] = 50
    batch = everything(table := feedline.index(paths[1]))
    assert table.fps == 50
    assert_same(batch[HIGH], expected)
    assert_same(batch[f"{HIGH}_depth"], depth.astype(np.float32))


@pytest.mark.parametrize(("start", "reason"), [(0, "has only zeros"), (650, "is cut short")])
def test_a_damaged_jpeg_is_a_bad_sample(paths, start, reason):
    with h5py.File(paths[1], "a") as file:
        file[HIGH][2, start:] = 0
    table = feedline.index(paths[1])
    assert len(everything(table[np.array([0, 1, 3])])[HIGH]) == 3
    with pytest.raises(feedline.DataError, match=f"episode_9.hdf5:{HIGH}.* {reason}"):
        everything(table, on_error="raise")


def test_files_that_cannot_be_read_are_left_out_as_faults(paths):
    folder = paths[0].parent
    paths[0].write_bytes(paths[0].read_bytes()[:3000])
    (folder / "episode_11.hdf5").symlink_to("gone")
    with h5py.File(folder / "features.hdf5", "w") as file:
        file["features"] = [1]
    table, warning = indexed(folder)
    assert "3 of 5 episodes are left out: episode_2.hdf5 is cut short" in warning
    assert_same(table["action"], as_act_reads(paths[1:], "action"))
    formats.index(folder, kept=(account := Account()))
    assert set(account.faults) == {str(folder / f"{name}.hdf5") for name in ("episode_2", "episode_11", "features")}


def test_split_chooses_a_folder_of_episodes(tmp_path):
    paths = [write_aloha(tmp_path / f"{part}/episode_{at}.hdf5", at) for at, part in enumerate(["train"] * 2 + ["val"])]
    for source in (tmp_path, tmp_path / "*/*.hdf5"):
        assert_same(feedline.index(source, split="train")["action"], as_act_reads(paths[:2], "action"))


def test_a_camera_that_8_bits_cannot_show_is_warned_of(tmp_path):
    path = write_aloha(tmp_path / "episode_0.hdf5", 0, is_compressed=True)
    png = cv2.imencode(".png", np.arange(320, dtype=np.uint16).reshape(16, 20) * 3)[1]
    with h5py.File(path, "a") as file:
        file["observations/images/infrared"] = np.stack([png] * 4)
    with pytest.warns(feedline.FeedlineWarning, match="infrared .*full_range"):
        everything(path)
