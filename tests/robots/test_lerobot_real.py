"""Real LeRobot datasets, against LeRobot's own items and against plain PyArrow, Pillow and PyAV."""

import io
import json
import warnings

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline
from tests import videos
from tests.robots.lerobot_reading import with_av

CAMERA = "observation.images.cam_high"


def index(folder):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return feedline.index(folder), [str(each.message) for each in caught]


def samples(table, rows, **options):
    with feedline.load(table, batch_size=1, workers=0, normalize=None, **options) as stream:
        found = [stream.sample(int(row)) for row in rows]
    return {key: np.array([each[key] for each in found]) for key in found[0]}


@with_av
@pytest.mark.parametrize("name", ["lerobot_v30_av1", "lerobot_v21_av1"])
def test_windows_give_lerobots_own_items(real_data, name):
    expected = dict(np.load(real_data / "robots/lerobot_v30_av1_expected.npz"))
    windows = {CAMERA: [-1, 0], "observation.state": [-1, 0], "action": range(50)}
    found = samples(index(real_data / "robots" / name)[0], expected.pop("indices"), windows=windows, layout="CHW")
    expected["source_index"] = expected["index"]
    if name == "lerobot_v21_av1":  # These are the episodes 1 and 2 of a larger set.
        expected |= {"episode_index": expected["episode_index"] + 1, "source_index": expected["index"] + 479}
    assert set(found) == set(expected)
    assert found[CAMERA].shape == expected[CAMERA].shape and found[CAMERA].dtype == np.uint8
    assert np.abs(found[CAMERA].astype(np.int16) - expected.pop(CAMERA)).max() <= 1
    for key, values in expected.items():
        np.testing.assert_array_equal(found[key], values, strict=True)


@with_av
@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("lerobot_v20_h264", "Cameras that have no files are left out: 'observation.images.egoview'."),
        ("lerobot_v21_av1", "Download the rest to train on all of them."),
        ("lerobot_v30_av1", None),
        ("lerobot_v30_images", None),
        ("lerobot_tiny/lerobotv2", None),
        ("lerobot_tiny/lerobotv2-image", None),
        ("lerobot_tiny/lerobotv3", None),
    ],
)
def test_every_real_set_gives_the_values_in_its_files(real_data, name, warning):
    root = real_data / "robots" / name
    table, said = index(root)
    assert [each.endswith(warning) for each in said] == [True] * bool(warning)
    info = json.loads((root / "meta/info.json").read_text())
    stored = pa.concat_tables(map(pq.read_table, sorted(root.glob("data/*/*.parquet"))))
    assert table.fps == info["fps"] and table.stats and all(table["task"])
    for key, feature in info["features"].items():
        if feature["dtype"] not in ("video", "image"):
            expected = np.array(stored[key].to_pylist(), feature["dtype"].replace("float64", "float32"))
            np.testing.assert_array_equal(table["source_index" if key == "index" else key], expected, strict=True)
    if "av1" in name:  # Those frames are compared with LeRobot's above.
        return
    [(key, last)] = [each for each in samples(table, [len(table) - 1]).items() if each[0].startswith("observation.im")]
    if key in stored.column_names:
        cell = stored[key][-1].as_py()
        expected = np.array(PIL.Image.open(io.BytesIO(cell["bytes"] if isinstance(cell, dict) else cell)))
    else:
        expected = videos.decoded(max(root.rglob("*.mp4")))[-1]
    assert np.abs(last[0].astype(np.int16) - expected).max() <= 1
