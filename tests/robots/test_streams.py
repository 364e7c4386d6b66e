"""What a stream makes of a robot's cameras, whatever the workers and the cache."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess

import numpy as np
import psutil
import pytest

import feedline
from tests import videos
from tests.pictures import frozen
from tests.processes import COMMAND, cli, linux_only, running
from tests.robots import lerobot_sets
from tests.robots.decoding_log import DecodingLog
from tests.robots.lerobot_sets import TOP, WRIST, origin

pytest.importorskip("av")
pytestmark = pytest.mark.extras

LENGTHS = (40, 25, 31)
CAMERAS = {TOP: (64, 64), WRIST: (48, 80)}
WINDOWS = {TOP: [-3, 0], WRIST: [0, 1, 2], "action": range(5)}
RAW = {"normalize": None, "workers": 0}


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return lerobot_sets.write(
        tmp_path_factory.mktemp("robot") / "set", "v3.0", LENGTHS, CAMERAS, key_interval=20, b_frames=2
    )


@pytest.fixture
def log(in_children, tmp_path):
    return DecodingLog(in_children, tmp_path)


def epochs(source, count=1, **options):
    with feedline.load(source, **{"batch_size": 8} | options) as stream:
        return frozen(batch for _ in range(count) for batch in stream)


def whole(source, **options):
    with feedline.load(source, **{"batch_size": 1000, "shuffle": False} | RAW | options) as stream:
        return next(iter(stream))


@pytest.mark.parametrize("pad", ["first", "zeros"])
@pytest.mark.parametrize("augment", [None, [feedline.ColorJitter(0.1)]], ids=["fused", "staged"])
def test_each_camera_has_its_own_size_and_window(robot, pad, augment):
    batch = whole(robot, windows=WINDOWS, pad=pad, augment=augment)
    episodes, steps = batch["episode_index"][:, None], batch["frame_index"][:, None]
    for camera, (key, size) in enumerate(CAMERAS.items()):
        wanted = steps + WINDOWS[key]
        clamped = wanted.clip(0, np.array(LENGTHS)[episodes] - 1)
        expected = np.stack(np.broadcast_arrays(episodes, clamped, camera), -1)
        shown = wanted == clamped if pad == "zeros" else np.ones(wanted.shape, bool)
        assert batch[key].shape == (*wanted.shape, *size, 3) and not batch[key][~shown].any()
        assert np.array_equal(origin(batch[key])[shown], expected[shown])
        assert np.array_equal(batch[f"{key}_is_pad"], wanted != clamped)


@pytest.mark.parametrize("pad", ["first", "zeros"])
@pytest.mark.parametrize("augment", [None, [feedline.ColorJitter(0.1)]], ids=["fused", "staged"])
def test_a_window_need_not_include_the_rows_own_step(robot, pad, augment):
    batch = whole(robot, windows={TOP: [-2, -1], WRIST: [3]}, pad=pad, augment=augment, subset=np.arange(40))
    assert origin(batch[TOP])[2:, :, 1].tolist() == [[step - 2, step - 1] for step in range(2, 40)]
    assert origin(batch[WRIST])[:37, 0, 1].tolist() == list(range(3, 40))
    assert batch[TOP][0].any() == batch[WRIST][-1].any() == (pad == "first")


@pytest.mark.parametrize("shuffle_window", [None, 90])
def test_a_stream_resumes_exactly_also_on_other_ranks(robot, shuffle_window):
    options = {"size": 16, "windows": WINDOWS, "augment": [feedline.RandomResizedCrop()], "drop_last_steps": 4}
    options |= {"shuffle_window": shuffle_window, "workers": 0}
    with feedline.load(robot, batch_size=12, **options) as stream:
        stream.set_epoch(3)
        batches = iter(stream)
        next(batches), next(batches)
        state, expected = stream.state_dict(), list(batches)
    halves = []
    for rank in (0, 1):
        with feedline.load(robot, batch_size=6, rank=rank, world_size=2, **options) as stream:
            stream.load_state_dict(state)
            halves.append(list(stream))
    assert len(expected) == 5
    for batch, *parts in zip(expected, *halves, strict=True):
        assert all(np.array_equal(batch[key], np.concatenate([part[key] for part in parts])) for key in batch)


def test_a_ring_that_does_not_fit_is_refused_before_the_cache_is_full(robot, in_children):
    in_children("from feedline.system import machine; machine.usable_memory = lambda: 400_000_000")
    with pytest.raises(feedline.OptionError, match="Lower shuffle_window or size"):
        whole(robot, batch_size=1, shuffle=True, shuffle_window=96, size=512, workers=1, cache="300MB")


def test_preprocess_gives_a_live_frame_the_bytes_of_the_stream(robot):
    frames = np.concatenate(list(map(videos.decoded, sorted(robot.glob(f"videos/{WRIST}/*/*.mp4")))))
    with feedline.load(robot, batch_size=16, size=(20, 28), normalize="imagenet", layout="CHW", workers=1) as stream:
        for batch in itertools.chain(stream, stream):
            live = [feedline.preprocess(frame, stream.spec) for frame in frames[batch["index"]]]
            assert batch[WRIST].tobytes() == np.stack(live).tobytes()


def test_a_cameras_window_shares_one_crop_and_the_cameras_share_only_the_flip(tmp_path):
    lerobot_sets.write(tmp_path, "v2.1", [30], dict.fromkeys(CAMERAS, (64, 64)))
    y, x = np.mgrid[:64, :64] * 4
    for path in tmp_path.glob("videos/*/*/*.mp4"):  # Red rises to the right, and green downwards.
        videos.write(
            path,
            [np.dstack([x, y, y * 0]).astype(np.uint8)] * 30,
            "libx264rgb",
            fps=10,
            pixel_format="rgb24",
            options={"qp": "0"},
        )
    augment = [feedline.RandomResizedCrop(), feedline.HorizontalFlip(negate=["action"])]
    options = {"size": 16, "augment": augment, "windows": {TOP: [-1, 0], WRIST: [-1, 0]}}
    batch = whole(tmp_path, **options)
    for key in CAMERAS:
        assert np.array_equal(batch[key][:, 0], batch[key][:, 1])
        is_mirrored = batch[key][1:, 0, 0, 0, 0] > batch[key][1:, 0, 0, -1, 0]
        assert 5 < is_mirrored.sum() < 25 and np.array_equal(is_mirrored, batch["action"][1:, 1] < 0)
    assert (batch[TOP] != batch[WRIST]).any((1, 2, 3, 4)).all()
    alone = whole(tmp_path, **options | {"fields": [WRIST, "action"], "windows": {WRIST: [-1, 0]}})
    assert np.array_equal(alone[WRIST], batch[WRIST])


def test_transitions_have_the_next_frames_and_state(robot):
    batch = whole(robot, transitions=True)
    is_last = batch["frame_index"] == np.array(LENGTHS)[batch["episode_index"]] - 1
    assert np.array_equal(batch["terminated"], is_last) and np.array_equal(batch["reward"], batch["next.reward"])
    for steps in (batch["next_observation.state"][:, 1], origin(batch[f"next_{WRIST}"])[:, 1]):
        assert np.array_equal(steps, batch["frame_index"] + ~is_last)


@pytest.mark.parametrize(
    "options",
    [
        {"size": 24, "windows": WINDOWS, "pad": "zeros"},
        {"size": 24, "windows": WINDOWS, "augment": [feedline.RandomResizedCrop()], "shuffle_window": 90},
    ],
    ids=["resized", "cropped, by groups"],
)
def test_no_worker_count_or_cache_changes_a_byte(robot, tmp_path, options):
    expected = epochs(robot, 2, workers=0, **options)
    on_disk = {"cache_dir": tmp_path, "workers": 1}
    for pool in ({"workers": 2, "threads": 2}, {"workers": 2, "cache": 0}, {"cache": "100kB"}, on_disk, on_disk):
        assert epochs(robot, 2, **pool, **options) == expected, pool


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_each_group_is_decoded_once_among_all_workers(robot, log, tmp_path, is_on_disk):
    options = {
        "workers": 2,
        "threads": 2,
        "size": 24,
        "windows": WINDOWS,
        "cache_dir": is_on_disk and tmp_path / "kept",
    }
    epochs(robot, 2, **options)
    passes, frames = log.take()
    assert set(passes.values()) == {1} and frames == 2 * sum(LENGTHS)
    if is_on_disk:  # Another run, with other rows and another seed.
        table = feedline.index(robot)
        epochs(table[table["episode_index"] > 0], seed=1, **options)
        assert log.take() == ({}, 0)


def test_without_a_cache_a_batch_takes_one_pass_for_each_group_and_converts_only_its_own_frames(robot, log):
    options = {"batch_size": 10, "fields": [TOP], "windows": {TOP: [-1, 0]}, "subset": np.arange(40), "shuffle": False}
    with feedline.load(robot, cache=0, workers=1, threads=2, prefetch=1, **options) as stream:
        stream.peek()
    passes, frames = log.take()
    assert 10 <= frames <= 21 and sum(passes.values()) <= 2  # One batch more may have been begun.


def test_a_replaced_video_is_decoded_again(robot, tmp_path, serve):
    copy = shutil.copytree(robot, tmp_path / "set")
    [path] = copy.glob(f"videos/{TOP}/*/file-001.mp4")
    daemon, options = serve(copy, "--workers", 1), {"batch_size": 200, "shuffle": False, "normalize": None}
    for camera in (0, 3):
        with daemon.connect(**options) as stream:
            assert set(origin(next(iter(stream))[TOP])[65:, 2]) == {camera}
        assert set(origin(whole(copy, workers=1, cache_dir=tmp_path / "kept")[TOP])[65:, 2]) == {camera}
        videos.write(path, [lerobot_sets.frame(2, step, 3) for step in range(31)], key_interval=7, fps=10)


@linux_only
@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_a_worker_that_is_lost_within_a_group_holds_up_nobody(robot, log, number):
    sent = log.signal_within_a_group(number)
    assert epochs(robot, 2, workers=2, size=24) == epochs(robot, 2, workers=0, size=24)
    assert sent.exists()


def test_damage_makes_just_the_samples_that_need_those_frames_bad(robot, tmp_path):
    import av

    copy = shutil.copytree(robot, tmp_path / "set")
    [path] = copy.glob(f"videos/{TOP}/*/file-000.mp4")
    with av.open(str(path)) as container, open(path, "r+b") as file:
        key_frame = [packet for packet in container.demux() if packet.is_keyframe][1]
        os.pwrite(file.fileno(), bytes(key_frame.size), key_frame.pos)
    # The group has steps 20 to 39 of the first episode. The other camera's window reaches into it, and needs none.
    options = {"windows": {TOP: [0, 1], WRIST: [0, 9]}, "on_error": "skip", "max_errors": 50, "normalize": None}
    for pool in ({"workers": 0}, {"workers": 2}):
        with pytest.warns() as caught, feedline.load(copy, batch_size=96, **options, **pool) as stream:
            for batch in itertools.chain(stream, stream):
                assert sorted(batch["index"]) == [*range(19), *range(40, 96)]
                assert np.array_equal(origin(batch[TOP])[:, 0, 1], batch["frame_index"])
        assert sum(each.category is feedline.FeedlineWarning for each in caught) == 1
    earlier = whole(copy, windows={TOP: [-1]}, on_error="skip", max_errors=50, subset=np.arange(21))
    assert len(earlier["index"]) == 21  # Row 20 does not need its own frame.
    with pytest.raises(feedline.DataError, match=r"file-000\.mp4 .* at 2\.00 s"):
        whole(copy)


@pytest.mark.slow
def test_another_host_gives_the_same_bytes_and_needs_the_same_decoder(robot, serve, in_children, short_folder):
    daemon, options = (
        serve(robot, "--bind", f"ipc://{short_folder}/socket", "--workers", 0),
        {"size": 24, "windows": WINDOWS},
    )
    with subprocess.Popen([*COMMAND, "worker", daemon.address, "--workers", "1"]) as host:
        try:
            with daemon.connect(batch_size=8, transport="frames", **options) as stream:
                assert frozen(stream) == epochs(robot, workers=0, **options)
        finally:
            host.terminate()
    in_children("import av; av.ffmpeg_version_info = '4.0'")
    refused = cli("worker", daemon.address, "--workers", 1)
    assert refused.returncode and "For PyAV, the daemon has" in refused.stderr and "FFmpeg 4.0" in refused.stderr


def test_another_decoder_does_not_use_the_frames_on_disk(robot, log, in_children, tmp_path):
    for _ in range(2):
        epochs(robot, workers=1, size=8, cache_dir=tmp_path / "kept")
        assert log.take()[1] == 2 * sum(LENGTHS)
        in_children("import av; av.ffmpeg_version_info = '4.0'")


def test_shuffle_window_decodes_each_group_about_once_with_no_cache_also_among_ranks(tmp_path, log):
    source = lerobot_sets.write(tmp_path / "set", "v2.1", [240] * 6, key_interval=40)
    options = {"batch_size": 16, "size": 256, "shuffle_window": 160, "cache": 0, "normalize": None, "prefetch": 2}
    options |= {"workers": 2, "threads": 2}
    with contextlib.ExitStack() as stack:
        ranks = [stack.enter_context(feedline.load(source, rank=at, world_size=2, **options)) for at in (0, 1)]
        rows = []
        for batch in itertools.chain.from_iterable(zip(*ranks, strict=True)):
            assert np.array_equal(origin(batch[TOP])[:, :2], batch["observation.state"])
            rows += batch["index"].tolist()
        rings = [
            each for worker in running("feedline.worker") for each in worker.memory_maps() if "-cache" in each.path
        ]
    assert sorted(rows) == list(range(1440)) and rings
    # Each thread decodes a group before its worker has the ring, and the next epoch's first window is made ahead.
    assert 36 <= sum(log.take()[0].values()) <= 36 + 8 + 4


@linux_only
def test_a_workers_descriptors_do_not_grow_with_the_files(tmp_path):
    first = videos.write(tmp_path / "0.mp4", videos.moving(4))
    for number in range(1, 300):
        os.link(first, tmp_path / f"{number}.mp4")
    before = set(running("feedline.worker"))
    with feedline.load(tmp_path, batch_size=10, fields=[feedline.Clip("video", 2)], workers=1, prefetch=1) as stream:
        counts = [max(map(psutil.Process.num_fds, set(running("feedline.worker")) - before)) for _ in stream]
    assert len(counts) == 30 and counts[-1] <= max(counts[:5]) + 2


def test_a_dataset_without_its_info_or_its_videos_does_not_pass(robot, tmp_path):
    copy = shutil.copytree(robot, tmp_path / "set")
    shutil.rmtree(copy / "videos" / WRIST)
    checked = cli("check", copy)
    assert (
        checked.returncode == 1
        and f"file-000.mp4 does not exist, nor does any other video of the camera {WRIST!r}" in checked.stdout
    )
    shutil.rmtree(copy / "meta")
    with pytest.raises(feedline.DataError, match=r"has no meta/info\.json"):
        feedline.index(copy)


def test_a_missing_video_is_named_like_the_others_if_the_template_is_wrong(tmp_path):
    lerobot_sets.write(tmp_path, "v2.1")
    lerobot_sets.edit_info(tmp_path, video_path=lambda old: "videos/chunk-{episode_index:03d}/{video_key}/a.mp4")
    (tmp_path / f"videos/chunk-000/{TOP}/episode_000001.mp4").unlink()
    with pytest.warns(feedline.FeedlineWarning, match=r"chunk-000/\S*/episode_000001\.mp4 does not exist"):
        feedline.index(tmp_path)
