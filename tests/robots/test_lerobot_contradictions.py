"""LeRobot datasets that contradict their metadata, are incomplete or are damaged."""

import json
import re
import shutil
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedline
from feedline import DataError, FeedlineWarning, formats
from feedline.core.account import Account
from tests import videos
from tests.robots import lerobot_sets as sets
from tests.robots.lerobot_reading import ALL, VERSIONS, VIDEO, assert_serves, everything, with_av
from tests.robots.lerobot_sets import TASKS, TOP, WRIST

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")
both_layouts = pytest.mark.parametrize("version", VERSIONS[1:])
EPISODES = "meta/episodes/*/*.parquet"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def warned(root, *patterns):
    """Returns the table of a set that gives exactly one warning, which matches all the patterns."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = feedline.index(root)
    [warning] = caught
    assert warning.category is FeedlineWarning
    for pattern in patterns:
        assert re.search(pattern, str(warning.message))
    return table


def faults(root):
    formats.index(root, kept=(account := Account()))
    return {path.removeprefix(f"{root}/"): reason for path, reason in account.faults.items()}


def replaced(**changes):
    """A change for `edit_tables`. Each keyword is the end of a column's name, and a function of its NumPy array."""

    def change(table):
        for ending, function in changes.items():
            [name] = [name for name in table.column_names if name.endswith(ending)]
            values = pa.array(function(table[name].to_numpy()))
            table = table.set_column(table.column_names.index(name), name, values)
        return table

    return change


def files(root, ending):
    return sorted(root.glob(f"{'data' if ending == 'parquet' else 'videos'}/**/*.{ending}"))


def write_video(path, rows, **options):
    videos.write(path, [sets.frame(*row) for row in rows], key_interval=2, fps=10, **options)


def assert_bad(table, bad):
    """Checks that just these rows are bad samples, and that all others have their own frames."""
    with warnings.catch_warnings(action="ignore"):
        assert_serves(table, [row for row in ALL if row not in bad], on_error="skip", max_errors=15)


# What is tolerated without a warning.


@pytest.mark.parametrize("store", [VIDEO, "image"])
@both_layouts
def test_missing_bookkeeping_columns_are_made(tmp_path, version, store):
    root = sets.write(tmp_path, version, store=store)
    expected, names = everything(root), ["timestamp", "frame_index", "episode_index", "index", "task_index"]
    sets.edit_tables(root, lambda table: table.drop_columns(names))
    batch = assert_serves(root, ALL)
    assert batch["task"] == expected["task"]
    for name in (*names, "source_index"):
        np.testing.assert_array_equal(batch[name], expected[name], strict=True)


@both_layouts
def test_numbers_get_their_declared_type_and_shape_however_they_are_stored(tmp_path, version):
    root = sets.write(tmp_path, version, store="image")
    expected = everything(root)
    as_floats = dict.fromkeys(["frame_index", "episode_index", "task_index", "done"], lambda old: old.astype(float))
    sets.edit_tables(root, replaced(**as_floats, reward=lambda old: old[:, None].tolist()), "data/*/*1.parquet")
    batch = assert_serves(root, ALL)
    for name in ("frame_index", "episode_index", "task_index", "next.done", "next.reward"):
        np.testing.assert_array_equal(batch[name], expected[name], strict=True)


def test_a_declared_type_or_shape_that_would_change_values_is_ignored(tmp_path):
    root = sets.write(tmp_path, "v2.1", lengths=(1, 3), store="image")
    wrong = {"next.reward": {"dtype": "int64", "shape": [1]}, "action": {"dtype": "float32", "shape": [7]}}
    sets.edit_info(root, features=lambda old: old | wrong)
    sets.edit_tables(root, lambda table: table.append_column("__index_level_0__", table["index"]), "data/*/*0.parquet")
    table = feedline.index(root)
    assert table["next.reward"].tolist() == [0, 0, 0.25, 0.5] and table["action"].shape == (4, 3)


@with_av
@both_layouts
def test_late_or_jittery_timestamps_a_wrong_shape_and_a_wrong_codec_change_nothing(tmp_path, version):
    root = sets.write(tmp_path, version)
    sets.edit_tables(root, replaced(timestamp=lambda old: old + 0.1 + 0.03 * (-1) ** np.arange(len(old))))
    camera = {"dtype": "video", "shape": [3, 480, 640], "info": {"video.codec": "av1"}}
    sets.edit_info(root, features=lambda old: old | {TOP: camera})
    assert assert_serves(root, ALL)[TOP].shape == (15, 64, 64, 3)


@with_av
@pytest.mark.parametrize(
    "change",
    [
        replaced(to_timestamp=lambda old: old - 0.1),
        replaced(from_timestamp=lambda old: old + np.array([0.04, -0.04, 0])),
        lambda table: table.drop_columns([f"videos/{TOP}/{end}_timestamp" for end in ("from", "to")]),
    ],
)
def test_an_episodes_times_may_be_inexact_or_missing(tmp_path, change):
    root = sets.write(tmp_path)
    sets.edit_tables(root, change, EPISODES)
    assert_serves(root, ALL)


@with_av
@pytest.mark.parametrize("shift", [0, 0.3])
def test_a_video_may_start_late_whether_or_not_the_metadata_says_so(tmp_path, shift):
    root = sets.write(tmp_path, per_file=3)
    write_video(files(root, "mp4")[0], ALL, ticks=range(3, 18))
    sets.edit_tables(
        root, replaced(from_timestamp=lambda old: old + shift, to_timestamp=lambda old: old + shift), EPISODES
    )
    assert_serves(root, ALL)


@with_av
@both_layouts
@pytest.mark.parametrize(
    "template", ["videos/chunk-{episode_index:03d}/{camera}/{0}.mp4", "clips/{video_key}/x.mp4", None]
)
def test_files_are_found_without_their_templates(tmp_path, version, template):
    root = sets.write(tmp_path, version, cameras={TOP: (64, 64), WRIST: (32, 32)})
    sets.edit_info(root, video_path=template, data_path="data/chunk-{episode_index:03d}/{shard}.parquet")
    for folder in list(root.rglob(WRIST)):
        folder.rename(folder.with_name("wrist"))
    assert sets.origin(assert_serves(root, ALL)[WRIST]).tolist() == [[*row, 1] for row in ALL]


@with_av
def test_templates_may_name_other_folders(tmp_path):
    root = sets.write(tmp_path, "v2.0")
    (root / "data").rename(root / "tables")
    (root / "clips").mkdir()
    for episode, path in enumerate(files(root, "mp4")):
        path.rename(root / f"clips/{episode}_{TOP}.mp4")
    sets.edit_info(root, video_path="clips/{episode_index}_{video_key}.mp4", data_path=lambda old: "tables" + old[4:])
    assert_serves(root, ALL)


@pytest.mark.parametrize("shape", [(16, 24, 3), (3, 16, 24)])
@pytest.mark.parametrize("is_flat", [False, True])
def test_a_column_of_bytes_in_the_shape_of_an_image_is_a_camera(tmp_path, shape, is_flat):
    root = sets.write(tmp_path, cameras={}, per_file=3)
    frames = np.stack([sets.frame(*row, size=(16, 24)) for row in ALL])
    stored = frames if shape[2] == 3 else frames.transpose(0, 3, 1, 2)
    column = sets.nested(stored.reshape(15, -1) if is_flat else stored)
    sets.edit_tables(root, lambda table: table.append_column(TOP, column))
    sets.edit_info(root, features=lambda old: old | {TOP: {"dtype": "uint8", "shape": shape}})
    np.testing.assert_array_equal(everything(root)[TOP], frames, strict=True)


def test_tasks_may_be_the_index_of_a_data_frame_and_may_change_within_an_episode(tmp_path):
    root = sets.write(tmp_path, lengths=(3,), store="image")
    pq.write_table(pa.table({"task_index": [1, 0], "__index_level_0__": ["b", "a"]}), root / "meta/tasks.parquet")
    sets.edit_tables(root, replaced(task_index=lambda old: [0, 1, 0]))
    assert feedline.index(root)["task"].tolist() == ["a", "b", "a"]


@both_layouts
def test_without_a_table_of_tasks_each_episode_has_its_own(tmp_path, version):
    root = sets.write(tmp_path, version, store="image")
    next(root.glob("meta/tasks.*")).unlink()
    assert feedline.index(root)["task"].tolist() == [TASKS[episode % 2] for episode, _ in ALL]


@pytest.mark.parametrize("store", [VIDEO, "image"])
def test_rows_in_another_order_and_an_episode_over_two_files_are_put_in_order(tmp_path, store):
    root = sets.write(tmp_path, store=store)
    whole = pa.concat_tables(map(pq.read_table, files(root, "parquet"))).take(np.arange(15) * 4 % 15)
    for path, part in zip(files(root, "parquet"), (whole[:8], whole[8:]), strict=True):
        pq.write_table(part, path)
    assert_serves(root, ALL)


def test_metadata_may_have_a_byte_order_mark_crlf_and_blank_lines(tmp_path):
    root = sets.write(tmp_path, "v2.1", store="image")
    for path in (root / "meta").iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    (root / "data/chunk-000/._episode_000000.parquet").write_bytes(b"\0\5\26\7")
    assert assert_serves(root, ALL)["task"][0] == TASKS[0]


# What is warned of.


@pytest.mark.parametrize("store", [VIDEO, "image"])
@both_layouts
def test_a_partial_download_serves_the_episodes_that_it_has(tmp_path, version, store):
    root = sets.write(tmp_path, version, store=store, per_file=1)
    for path in files(root, "parquet")[:1] + files(root, "mp4")[:1]:
        path.unlink()
    batch = assert_serves(warned(root, "Only 2 of its 3 episodes are here: it lacks episode 0\\."), ALL[6:])
    assert batch["source_index"].tolist() == list(range(6, 15)) and not faults(root)
    assert_serves(root, ALL[10:], split="val")


@with_av
@both_layouts
def test_a_camera_without_files_and_a_depth_video_are_left_out(tmp_path, version):
    root = sets.write(tmp_path, version, cameras=dict.fromkeys(["gone", "far", TOP], (32, 32)))
    shutil.rmtree(next(root.rglob("gone")))
    sets.edit_info(root, features=lambda old: old | {"far": old["far"] | {"info": {"video.is_depth_map": True}}})
    batch = everything(warned(root, "no files are left out: 'gone'", "Depth cameras .* left out: 'far'"))
    assert not {"gone", "far"} & set(batch) and sets.origin(batch[TOP]).tolist() == [[*row, 2] for row in ALL]


@with_av
@both_layouts
def test_an_episode_without_one_of_its_videos_is_left_out_and_the_video_is_a_fault(tmp_path, version):
    root = sets.write(tmp_path, version, cameras={TOP: (32, 32), WRIST: (32, 32)})
    (path := files(root, "mp4")[-1]).unlink()
    name = str(path.relative_to(root))
    assert_serves(warned(root, f"lack a camera are left out: {name} does not exist, for episode 2"), ALL[:10])
    assert list(faults(root)) == [name]


@with_av
@both_layouts
@pytest.mark.parametrize("content", [b"", POINTER.encode(), bytes(range(256))], ids=["empty", "pointer", "noise"])
def test_the_rows_of_an_unreadable_video_are_bad_samples(tmp_path, version, content):
    root = sets.write(tmp_path, version)
    (path := files(root, "mp4")[-1]).write_bytes(content)
    table = warned(root, f"cannot be read are bad samples: .*{path.name} ")
    assert_bad(table, ALL[10:])
    with pytest.raises(DataError, match=path.name):
        everything(table)


@with_av
@both_layouts
def test_rows_beyond_a_videos_end_are_bad_samples_and_spare_frames_are_reported(tmp_path, version):
    root = sets.write(tmp_path, version, per_file=1)
    write_video(files(root, "mp4")[0], ALL[:4])
    write_video(files(root, "mp4")[1], [*ALL[6:10], (9, 9)])
    table = warned(root, "bad samples: .* has 4 frames for the 6 rows", "not used: .* has 5 frames for the 4 rows")
    assert_bad(table, ALL[4:6])
    assert len(faults(root)) == 2


@with_av
@pytest.mark.parametrize("frames", [4, 0])
@pytest.mark.parametrize("how", ["the next starts early", "the next is not listed", "the video has a gap"])
def test_a_short_episode_never_takes_frames_of_the_next(tmp_path, how, frames):
    root = sets.write(tmp_path, per_file=3)
    kept = ALL[: 6 + frames // 2] + ALL[10:]
    if how == "the video has a gap":
        write_video(files(root, "mp4")[0], kept, ticks=list(map(ALL.index, kept)))
    else:
        write_video(files(root, "mp4")[0], kept)
        edges = np.array([0, 6, len(kept) - 5, len(kept)]) / 10
        sets.edit_tables(
            root, replaced(from_timestamp=lambda _: edges[:-1], to_timestamp=lambda _: edges[1:]), EPISODES
        )
    if how == "the next is not listed":
        sets.edit_tables(root, lambda table: table[:2], EPISODES)
        kept = kept[:-5]
    table = warned(root, f"has {frames // 2} frames for the 4 rows of episode 1")
    assert_bad(table, [row for row in ALL if row not in kept])


@with_av
def test_frames_that_are_missing_at_an_unknown_place_are_reported_for_every_split(tmp_path):
    root = sets.write(tmp_path, per_file=3)
    write_video(files(root, "mp4")[0], ALL[:4] + ALL[6:])
    with pytest.warns(FeedlineWarning, match=r"get the wrong ones: .* ends 0\.2 s before its last episode"):
        feedline.index(root, split="train")


@with_av
def test_a_copy_of_a_video_does_not_stand_in_for_a_missing_one(tmp_path):
    root = sets.write(tmp_path, "v2.1", lengths=(6, 4, 4))
    _, second, third = files(root, "mp4")
    third.unlink()
    shutil.copy(second, second.with_name("episode_000001 (2).mp4"))
    assert_serves(warned(root, "episode_000002.mp4 does not exist"), ALL[:10])


@with_av
@both_layouts
def test_timestamps_that_drift_from_the_frames_are_reported_once(tmp_path, version):
    root = sets.write(tmp_path, version)
    sets.edit_tables(root, replaced(timestamp=lambda old: old + 0.1 * (old > 0.25)))
    assert_serves(warned(root, "drift .* by 0.1 s in episode 0 .* episode 1 .* and 1 more"), ALL)


@both_layouts
@pytest.mark.parametrize("damage", ["pointer", "cut"])
def test_a_damaged_data_file_is_left_out_and_is_an_error_if_it_is_the_only_one(tmp_path, version, damage):
    root = sets.write(tmp_path, version, lengths=(6, 4), store="image", per_file=1)
    first, second = files(root, "parquet")
    second.write_bytes(POINTER.encode() if damage == "pointer" else second.read_bytes()[:-20])
    cause = "is a Git LFS pointer" if damage == "pointer" else "is cut short"
    assert_serves(warned(root, f"{second.name} {cause}"), ALL[:6])
    assert faults(root)[str(second.relative_to(root))].startswith(cause)
    first.unlink()
    with pytest.raises(DataError, match=f"no episode that can be read.*{second.name} {cause}"):
        feedline.index(root)


@both_layouts
def test_a_copy_of_a_data_file_is_not_read_twice(tmp_path, version):
    root = sets.write(tmp_path, version, store="image")
    path = files(root, "parquet")[0]
    shutil.copy(path, path.with_name("backup-" + path.name))
    assert_serves(warned(root, "Remove"), ALL)


@with_av
def test_in_v2_a_files_name_counts_for_more_than_its_episode_index(tmp_path):
    root = sets.write(tmp_path, "v2.1")
    sets.edit_tables(root, replaced(episode_index=np.zeros_like))
    batch = assert_serves(warned(root, "episode_000001.parquet has 0"), ALL)
    assert batch["episode_index"].tolist() == [episode for episode, _ in ALL]


def test_rows_are_counted_whatever_the_metadata_lists(tmp_path):
    root = sets.write(tmp_path, "v2.1", store="image")
    lines = (root / "meta/episodes.jsonl").read_text().replace('"length": 4', '"length": 9')
    (root / "meta/episodes.jsonl").write_text(lines[:-10])
    sets.edit_tables(root, lambda table: table.filter(pc.field("frame_index") != 2), "data/*/*0.parquet")
    table = warned(
        root, "also hold episode 2", "episode 1 has 4 rows, not 9", "line 3 of meta/ep", "gaps .*: episode 0"
    )
    assert_serves(table, ALL[:2] + ALL[3:])


def test_columns_that_some_files_lack_or_that_change_their_shape_are_left_out(tmp_path):
    root = sets.write(tmp_path, "v2.1", store="image")
    sets.edit_tables(root, lambda table: table.drop_columns("next.reward"), "data/*/*0.parquet")
    sets.edit_tables(root, replaced(action=lambda old: [[1.0]] * len(old)), "data/*/*2.parquet")
    sets.edit_tables(root, lambda table: table.drop_columns(TOP), "data/*/*1.parquet")
    sets.edit_info(root, features=lambda old: old | {"effort": {"dtype": "float32", "shape": [6]}})
    table = warned(
        root, "'next.reward', which differs", "'action', which differs", "'effort'", "1.parquet has no column"
    )
    assert not {"action", "next.reward"} & set(assert_serves(table, ALL[:6] + ALL[10:]))


def test_an_unknown_task_and_damaged_statistics_are_reported(tmp_path):
    root = sets.write(tmp_path, store="image")
    sets.edit_tables(root, replaced(task_index=lambda old: old + 7))
    (root / "meta/stats.json").write_text('{"action": ')
    table = warned(root, "no task with the task_index 7 and 8", "statistics are left out: .*stats.json is not valid")
    assert table["task"].tolist() == [TASKS[episode % 2] for episode, _ in ALL] and table.stats == {}


# What is refused.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codebase_version": "v4.0"}, "reads v2.0, v2.1 and v3.0"),
        ({"storage_format": "lance"}, "storage_format 'lance'"),
        ({"fps": 0}, 'no positive "fps"'),
        ({"features": []}, 'no "features"'),
        (POINTER, "Git LFS pointer"),
        ('{"fps": ', "not valid JSON"),
    ],
)
def test_an_info_json_that_cannot_be_used_is_an_error_that_names_it(tmp_path, change, message):
    path = sets.write(tmp_path, cameras={}) / "meta/info.json"
    path.write_text(change if isinstance(change, str) else json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(DataError, match=f"{path} .*{message}"):
        feedline.index(tmp_path)


@with_av
def test_v30_videos_cannot_be_read_without_the_table_of_episodes(tmp_path):
    shutil.rmtree(sets.write(tmp_path) / "meta/episodes")
    with pytest.raises(DataError, match="has no meta/episodes/"):
        feedline.index(tmp_path)
