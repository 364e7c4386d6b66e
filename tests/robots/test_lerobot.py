"""LeRobot datasets as LeRobot writes them, and the ways to name one."""

import json
import operator
import os
import shutil
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline
from feedline import DataError, FeedlineWarning, OptionError
from tests.processes import output_of, python
from tests.robots import lerobot_sets as sets
from tests.robots.lerobot_reading import ALL, VERSIONS, VIDEO, assert_serves, everything, with_av
from tests.robots.lerobot_sets import TASKS, TOP, WRIST

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")
STORES = [VIDEO, "image", "binary", "byte lists", "array", "paths", "text paths"]


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("version", VERSIONS)
def test_a_batch_has_lerobots_keys_and_every_row_has_its_own_frames(tmp_path, version, store):
    root = sets.write(tmp_path, version, cameras={TOP: (64, 64), WRIST: (32, 48)}, store=store)
    batch = everything(root)
    parts = [sets.numbers(*each) for each in ((0, 6, 0), (1, 4, 6), (2, 5, 10))]
    expected = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    expected["source_index"] = expected["index"]
    assert set(batch) == {*expected, TOP, WRIST, "task"}
    for name, values in expected.items():
        np.testing.assert_array_equal(batch[name], values, strict=True)
    assert batch["task"] == [TASKS[episode % 2] for episode, _ in ALL]
    assert batch[TOP].shape == (15, 64, 64, 3) and batch[WRIST].shape == (15, 32, 48, 3)
    for camera, key in enumerate((TOP, WRIST)):
        assert sets.origin(batch[key]).tolist() == [[*row, camera] for row in ALL]


@with_av
def test_frames_are_counted_in_the_order_of_presentation_and_grouped_by_key_frames(tmp_path):
    root = sets.write(tmp_path, lengths=(7, 9), key_interval=6, b_frames=2)
    assert_serves(root, [(episode, step) for episode in (0, 1) for step in range((7, 9)[episode])])
    places = feedline.formats.index(root).first.places
    assert places[:, 3].tolist() == [frame // 6 * 6 for frame in range(16)]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_table_has_the_frame_rate_and_the_statistics_of_all_rows(tmp_path, version):
    table = feedline.index(sets.write(tmp_path, version, store="image", fps=25))
    assert table.fps == 25 and "index" not in table.stats
    for column in ("action", "source_index"):
        values = table[column].reshape(15, -1)
        assert table.stats[column]["count"].tolist() == [15]
        for name in ("min", "max", "mean", "std"):
            np.testing.assert_allclose(table.stats[column][name], getattr(values, name)(0), 1e-6)


def test_v30_without_stats_json_merges_its_episodes_statistics_and_bounds_their_quantiles(tmp_path):
    root = sets.write(tmp_path, lengths=(1, 3), store="image")
    (root / "meta/stats.json").unlink()
    own = {"min": [0, 4], "max": [0, 4], "mean": [0, 4], "std": [0, 0], "count": [1, 3], "q01": [1, 2], "q99": [3, 5]}

    def with_statistics(table):
        for name, values in own.items():
            table = table.append_column(f"stats/next.reward/{name}", pa.array([[each] for each in values]))
        return table

    sets.edit_tables(root, with_statistics, "meta/episodes/*/*")
    merged = {name: value.item() for name, value in feedline.index(root).stats["next.reward"].items()}
    assert merged == pytest.approx({"min": 0, "max": 4, "mean": 3, "std": 3**0.5, "count": 4, "q01": 1, "q99": 5})


@pytest.mark.parametrize("store", [VIDEO, "image"])
@pytest.mark.parametrize("version", VERSIONS[1:])
def test_split_takes_the_episodes_that_info_json_names(tmp_path, version, store):
    root = sets.write(tmp_path, version, store=store, per_file=3)
    assert_serves(root, ALL[:10], split="train")
    assert_serves(root, ALL[10:], split="validation")
    with pytest.raises(OptionError, match="has the splits train and val"):
        feedline.index(root, split="test")
    sets.edit_info(root, splits={"train": "most", "val": "7:9"})
    with pytest.raises(DataError, match="the split 'train' is 'most'"):
        feedline.index(root, split="train")
    with pytest.raises(DataError, match="has no episode that can be read"):
        feedline.index(root, split="val")


def test_episodes_tasks_and_cameras_are_chosen_with_masks_and_fields(tmp_path):
    table = feedline.index(sets.write(tmp_path, cameras={TOP: (16, 16), WRIST: (16, 16)}, store="image"))
    assert_serves(table[np.isin(table["episode_index"], [0, 2])], ALL[:6] + ALL[10:])
    batch = everything(table[table["task"] == TASKS[1]], fields=[WRIST, "action"])
    assert set(batch) == {WRIST, "action", "index"}
    assert sets.origin(batch[WRIST]).tolist() == [[1, step, 1] for step in range(4)]


def test_a_samplers_arguments_have_the_counterparts_that_the_manual_gives(tmp_path):
    table = feedline.index(sets.write(tmp_path, store="image"))
    episodes = table["episode_index"]
    assert_serves(table[np.bincount(episodes)[episodes] >= 5], ALL[:6] + ALL[10:])
    subset = np.isin(episodes, [0, 1]) & (table["frame_index"] >= 2)
    batch = assert_serves(table, ALL[2:5] + ALL[8:9], subset=subset, drop_last_steps=1, windows={"action": [-2, 1]})
    assert batch["action"][..., 1].tolist() == [[2, 3], [2, 4], [2, 5], [2, 3]]


def test_a_column_named_reward_is_the_reward_and_keeps_its_name(tmp_path):
    root = sets.write(tmp_path, lengths=(3, 2), store="image")
    sets.edit_tables(root, lambda table: table.rename_columns({"next.reward": "reward"}))
    sets.edit_info(root, features=lambda old: {name.replace("next.reward", "reward"): old[name] for name in old})
    for transitions in (False, True):
        assert everything(root, transitions=transitions)["reward"].tolist() == [0, 0.25, 0.5, 0, 0.25]


def test_next_reward_and_next_done_make_transitions(tmp_path):
    batch = everything(sets.write(tmp_path, lengths=(3, 2), store="image"), transitions=True)
    assert batch["reward"].tolist() == [0, 0.25, 0.5, 0, 0.25]
    assert batch["terminated"].tolist() == [False, False, True, False, True]
    assert batch["next_observation.state"][[0, 1, 3]].tolist() == [[0, 1], [0, 2], [1, 1]]


@pytest.mark.parametrize("store", ["png", "array"])
def test_a_depth_camera_keeps_its_values(tmp_path, store):
    root, depths = sets.write(tmp_path, lengths=(3,), store="image"), np.arange(1000, 1000 + 3 * 80, dtype=np.uint16)
    depths = depths.reshape(3, 8, 10)
    if store == "png":
        column = pa.array([{"bytes": sets.png(each), "path": None} for each in depths])
        feature = {"dtype": "image", "shape": [8, 10, 1], "info": {"is_depth_map": True}}
    else:
        column, feature = sets.nested(depths), {"dtype": "uint16", "shape": [8, 10]}
    sets.edit_tables(root, lambda table: table.append_column("observation.depth", column))
    sets.edit_info(root, features=lambda old: {"observation.depth": feature} | old)
    batch = everything(root)
    np.testing.assert_array_equal(batch["observation.depth"], depths[..., None].astype(np.float32), strict=True)
    assert sets.origin(batch[TOP]).tolist() == [[0, step, 0] for step in range(3)]


def test_numbers_have_the_types_of_lerobots_items_unless_those_would_spoil_them(tmp_path):
    root = sets.write(tmp_path, lengths=(2,), cameras={})
    stored = {
        "effort": np.array([0.1, 0.2]),
        "grip": np.array([1, 2], np.uint8),
        "clock": np.array([1.7e9, 1.7e9 + 0.1]),
    }
    for name, values in stored.items():
        sets.edit_tables(root, operator.methodcaller("append_column", name, pa.array(values)))
    declared = {name: {"dtype": values.dtype.name, "shape": [1]} for name, values in stored.items()}
    sets.edit_info(root, features=lambda old: old | declared)
    table = feedline.index(root)
    for name, kind in (("effort", np.float32), ("grip", np.int64), ("clock", np.float64)):
        np.testing.assert_array_equal(table[name], stored[name].astype(kind), strict=True)


def test_matrices_and_texts_are_columns_too(tmp_path):
    root, poses = sets.write(tmp_path, lengths=(2,), store="image"), np.arange(32, dtype=np.float32).reshape(2, 4, 4)
    more = {"pose": sets.nested(poses), "flat": sets.nested(poses.reshape(2, 16)), "phase": pa.array(["reach", "lift"])}
    sets.edit_tables(root, lambda table: pa.table(dict(zip(table.column_names, table.columns, strict=True)) | more))
    matrix = {"dtype": "float32", "shape": [4, 4]}
    sets.edit_info(root, features=lambda old: old | {"pose": matrix, "flat": matrix, "phase": {"dtype": "string"}})
    batch = everything(root)
    assert batch["pose"].tolist() == batch["flat"].tolist() == poses.tolist() and batch["phase"] == ["reach", "lift"]


@pytest.mark.parametrize("naming", ["folder", "owners", "glob", "list"])
def test_several_sets_of_any_versions_are_read_together(tmp_path, naming):
    roots = [sets.write(tmp_path / "lab" / version, version, store="image") for version in VERSIONS[1:]]
    source = {"folder": tmp_path / "lab", "owners": tmp_path, "glob": tmp_path / "lab/v*", "list": roots}[naming]
    assert_serves(source, ALL * 2)
    assert_serves(source, ALL[10:] * 2, split="val")
    table = feedline.index(source)
    assert len(set(table["episode"])) == 6 and table["dataset_index"].tolist() == [0] * 15 + [1] * 15


def test_other_folders_beside_several_sets_are_left_out_with_a_warning(tmp_path):
    sets.write(tmp_path / "cubes", store="image")
    (tmp_path / "notes").mkdir()
    with pytest.warns(FeedlineWarning, match="other folders in it are left out: notes"):
        assert len(feedline.index(tmp_path)) == 15


@pytest.mark.parametrize("variable", ["HF_LEROBOT_HOME", "HF_HOME", "XDG_CACHE_HOME"])
def test_a_name_on_the_hub_is_read_from_lerobots_cache(tmp_path, monkeypatch, variable):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HF_LEROBOT_HOME", raising=False)
    monkeypatch.delenv("HF_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "home"))
    home = tmp_path / "home" / {"HF_HOME": "lerobot", "XDG_CACHE_HOME": "huggingface/lerobot"}.get(variable, "")
    with pytest.raises(DataError, match=f"hf download lab/cubes --repo-type dataset --local-dir {home}/lab/cubes$"):
        feedline.index("lab/cubes")
    sets.write(home / "lab/cubes", store="image")
    assert_serves("lab/cubes", ALL)
    assert len(feedline.index(["lab/cubes", "lab/cubes"])) == 30
    sets.write(tmp_path / "lab/cubes", lengths=(2,), store="image")
    assert_serves("lab/cubes", ALL[:2])


@pytest.mark.parametrize("store", [VIDEO, "image"])
def test_a_snapshot_of_the_hub_is_read_through_its_links(tmp_path, monkeypatch, store):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    repository = tmp_path / "hub/datasets--lab--cubes"
    root = sets.write(repository / "snapshots/abc123", store=store)
    for folder in ("blobs", "refs"):
        (repository / folder).mkdir()
    (repository / "refs/v3.0").write_text("abc123")
    for at, path in enumerate([path for path in root.rglob("*") if path.is_file()]):
        path.symlink_to(os.path.relpath(path.rename(repository / f"blobs/{at}"), path.parent))
    assert_serves("lab/cubes", ALL)


def test_an_archive_of_a_set_is_read_as_the_set(tmp_path):
    sets.write(tmp_path / "cubes", "v2.1", store="image")
    assert_serves(shutil.make_archive(tmp_path / "packed", "gztar", tmp_path, "cubes"), ALL)


@pytest.mark.parametrize(
    "part", ["data", "data/chunk-000", "data/chunk-000/file-000.parquet", "data/*/*.parquet", "meta", "meta/info.json"]
)
def test_a_part_of_a_set_says_what_to_load(tmp_path, part):
    with pytest.raises(DataError, match=f"only a part of a LeRobot dataset.* load {tmp_path}\\.$"):
        feedline.index(sets.write(tmp_path, cameras={}) / part)


def test_data_files_with_images_are_still_read_as_a_plain_table(tmp_path):
    root = sets.write(tmp_path, store="image")
    with pytest.warns(FeedlineWarning, match=f"load {tmp_path}\\. To read it as a plain table"):
        assert len(feedline.index(root / "data")) == 15
    assert feedline.index(root / "data", format="parquet").fps is None


def test_another_folder_with_an_info_json_is_not_taken_for_a_set(tmp_path):
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/info.json").write_text('{"author": "me"}')
    (tmp_path / "a.png").write_bytes(sets.png(sets.frame(0, 0)))
    with warnings.catch_warnings(action="ignore"):
        assert len(feedline.index(tmp_path)) == 1
    with pytest.raises(DataError, match=r"has no meta/info\.json"):
        feedline.index(tmp_path / "meta", format="lerobot")


def test_a_set_of_images_needs_only_pyarrow_and_a_missing_package_gives_the_command(tmp_path):
    root = sets.write(tmp_path, store="image")
    code = f"""
import json, sys, feedline
sys.modules.update(av=None, torch=None, lerobot=None, pyarrow=None)
try:
    feedline.index({str(root)!r})
except feedline.OptionError as error:
    said = str(error)
del sys.modules["pyarrow"]
print(json.dumps([said.rpartition(': ')[2], len(feedline.index({str(root)!r}))]))
"""
    assert output_of(python(code)) == ["pip install feedline[robots]", 15]


@pytest.fixture
def count_reads(monkeypatch):
    """Returns a function that indexes a source, and gives its table and how many Parquet files that has opened."""
    opened, original = [], pq.ParquetFile.__init__

    def counting(*arguments, **keywords):
        opened.append(1)
        original(*arguments, **keywords)

    def index(source, **options):
        opened.clear()
        return feedline.index(source, **options), len(opened)

    monkeypatch.setattr(pq.ParquetFile, "__init__", counting)
    return index


@pytest.fixture(params=[VIDEO, "image"])
def large(request, tmp_path, monkeypatch):
    """A set that is large enough to get a stored index."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("feedline.formats.robots.lerobot.stored._FEWEST_FILES", 0)
    return sets.write(tmp_path / "set", "v2.1", store=request.param)


def test_the_second_opening_reads_no_data_file_and_gives_the_same_table_and_warning(large, count_reads):
    (large / "data/chunk-000/episode_000001.parquet").unlink()
    with pytest.warns(FeedlineWarning) as caught:
        (first, before), (second, after) = count_reads(large), count_reads(large)
    assert before >= 2 and after == 0
    assert len(caught) == 2 and str(caught[0].message) == str(caught[1].message)
    assert_serves(second, ALL[:6] + ALL[10:])
    assert second["task"].tolist() == first["task"].tolist() and second.fps == 10
    assert second.stats["action"]["std"].tolist() == first.stats["action"]["std"].tolist()
    assert len(count_reads(large, split="val")[0]) == 5


def test_the_stored_index_is_not_used_once_any_file_has_changed(large, count_reads):
    path = large / "data/chunk-000/episode_000002.parquet"
    table = pq.read_table(path)
    pq.write_table(table, path, compression="none", write_statistics=False)
    count_reads(large)
    before, data = path.stat(), path.read_bytes()
    path.write_bytes(data.replace(np.float32(0.75).tobytes(), np.float32(9).tobytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert count_reads(large)[0]["next.reward"][-2] == 9
    (large / "meta/tasks.jsonl").write_text("".join(json.dumps({"task": task}) + "\n" for task in "ab"))
    assert set(count_reads(large)[0]["task"]) == {"a", "b"}
    last = sorted(large.rglob("episode_000002.*"))[-1]
    aside = last.rename(large / "aside")
    with pytest.warns(FeedlineWarning, match="episode 2"):
        assert len(count_reads(large)[0]) == 10
    aside.rename(last)
    assert len(count_reads(large)[0]) == 15
    assert count_reads(large)[1] == 0


def test_a_damaged_or_partly_deleted_cache_is_made_again(large):
    feedline.index(large)
    [index] = large.parent.glob("cache/feedline/unpacked/*/*-index-*")
    for other in set(index.parents[1].iterdir()) - {index.parent}:
        shutil.rmtree(other)
    assert_serves(large, ALL)
    index.write_bytes(index.read_bytes()[:-64] + bytes(range(64)))
    assert_serves(large, ALL)
