"""`check`, `preview`, `cache fill` and `bench` on robot data and on videos."""

import json
import os

import cv2
import numpy as np
import pytest

import feedline
from tests import videos
from tests.processes import cli

av = pytest.importorskip("av")
pytest.importorskip("pyarrow")
from tests.robots import lerobot_sets as sets  # noqa: E402

pytestmark = pytest.mark.extras
CAMERAS = {sets.TOP: (64, 64), sets.WRIST: (32, 64)}


def damage(path, frame):
    """Overwrites a frame of a video that has no B-frames."""
    with av.open(str(path)) as container:
        start, size = [(each.pos, each.size) for each in container.demux(video=0)][frame]
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(b"\xff" * size)


def video_of(root, camera, episode):
    return root / f"videos/chunk-000/{camera}/episode_{episode:06d}.mp4"


def test_check_gives_one_line_for_a_run_of_bad_frames_and_counts_a_readers_faults(tmp_path):
    root = sets.write(tmp_path, "v2.1", (6, 300, 5, 6), CAMERAS, key_interval=8)
    for frame in (248, 256):  # These two groups are decoded by different calls.
        damage(video_of(root, sets.TOP, 1), frame)
    video_of(root, sets.WRIST, 2).unlink()
    videos.write(video_of(root, sets.TOP, 3), videos.moving(4, 64, 64), fps=10)
    done = cli("check", root, "--workers", 1)
    lines = done.stdout.splitlines()
    assert done.returncode == 1 and lines[1].startswith("warning: ")
    assert lines[2:8] == [
        "3 episodes of 6 to 300 steps, at 10 steps a second",
        "2 tasks:",
        "  push the T (306 steps)",
        "  pick up the cube (6 steps)",
        f"2 cameras: {sets.TOP} and {sets.WRIST}",
        "columns:",
    ]
    assert f"  {sets.WRIST}: 3 videos of 6 to 300 frames, size 32×64 (312)" in lines
    missing, disagreeing, damaged, short = (line for line in lines if line.startswith("bad: "))
    assert missing.startswith(f"bad: {video_of(root, sets.WRIST, 2)} does not exist")
    assert disagreeing.endswith("has 4 frames for the 6 rows of episode 3")
    assert damaged.startswith(f"bad: {video_of(root, sets.TOP, 1)} ")
    assert damaged.endswith("(frames 248 to 263, 24.80 to 26.30 s, rows 254 to 269)")
    assert short.endswith("(frames 4 to 5, rows 310 to 311)")
    assert lines[-1] == "312 samples: 19 bad, 0 suspect."


def test_check_decodes_whole_videos_to_their_ends(tmp_path):
    videos.write(tmp_path / "a.mp4", videos.moving(12, 32, 48))
    damage(videos.write(tmp_path / "b.mp4", videos.moving(600, 32, 32), key_interval=100, fps=25), 500)
    (tmp_path / "c.mp4").write_text("version https://git-lfs.github.com/spec/v1\n")
    os.mkfifo(tmp_path / "d.mp4")
    (tmp_path / "list.txt").write_text("a.mp4 0\nb.mp4 0\nc.mp4 1\nd.mp4 1\ne.mp4 0\na.mp4 1\n")
    done = cli("check", tmp_path / "list.txt", "--json", "--workers", 1)
    report = json.loads(done.stdout)
    assert done.returncode == 1 and report["columns"]["video"]["lengths"] == [12, 600, 0, 0, 0, 12]
    assert [tuple(each.values()) for each in report["sizes"]["video"]["commonest"]] == [(32, 48, 2), (32, 32, 1)]
    assert [each["index"] for each in report["bad"]] == [1, 2, 3, 4] and not report["suspect"]
    assert report["bad"][0]["frames"] == [500, 599] and report["bad"][0]["seconds"] == pytest.approx([20, 23.96])
    assert [each["reason"] for each in report["bad"][2:]] == ["is a named pipe, not a file", "does not exist"]


@pytest.mark.slow
def test_check_survives_a_video_that_crashes_the_decoder(tmp_path, in_children):
    for name in ("a", "crash", "z"):
        videos.write(tmp_path / f"set/{name}.mp4", videos.moving(3))
    in_children("""
        import os, resource
        from feedline.imaging import sequences
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        real = sequences.opened
        sequences.opened = lambda home, stamp: os.abort() if home.path.endswith(b"crash.mp4") else real(home, stamp)
    """)
    report = json.loads(cli("check", tmp_path / "set", "--json").stdout)
    assert [(each["index"], each["reason"]) for each in report["bad"]] == [(1, "crashes the decoder")]
    assert report["columns"]["video"]["lengths"] == [3, 0, 3]


def test_preview_draws_each_camera_across_its_window_and_marks_padded_steps(tmp_path):
    root = sets.write(tmp_path / "set", lengths=(3,), cameras=dict.fromkeys(CAMERAS, (64, 64)))
    windows = f"{sets.TOP}=[-1, 0, 2], {sets.WRIST}=[0, 1], action=range(4)"
    done = cli("preview", root, "-o", tmp_path / "a.png", "--windows", windows, "--batch-size", 1, "--no-shuffle")
    assert done.stdout.splitlines()[0] == f"row 0, episode 0, step 0, {sets.TASKS[0]}", done.stderr
    page = cv2.imread(str(tmp_path / "a.png"))[:, :, ::-1]
    cells = [[page[top : top + 160, left : left + 160] for left in (8, 170, 332)] for top in (27, 208)]
    assert sets.origin(cells[0]).tolist() == [[0, 0, 0], [0, 0, 0], [0, 2, 0]]
    assert sets.origin(cells[1][:2]).tolist() == [[0, 0, 1], [0, 1, 1]]
    assert [cell[0, 0].tolist() == [230, 40, 40] for cell in cells[0]] == [True, False, False]
    plot = page[370:]
    axes, padded = (np.flatnonzero((plot == each).all(2).sum(0) > 50) for each in ((150,) * 3, (255, 205, 205)))
    assert np.interp(padded[[0, -1]], axes[[0, -1]], [0, 1]) == pytest.approx([0.75, 1], abs=0.01)


def test_preview_draws_a_clips_frames(tmp_path):
    videos.write(tmp_path / "a.mp4", [sets.frame(0, step) for step in range(9)])
    done = cli("preview", tmp_path / "a.mp4", "-o", tmp_path / "a.png", "--fields", "Clip(video, 3, 2, center)")
    assert done.returncode == 0, done.stderr
    page = cv2.imread(str(tmp_path / "a.png"))
    assert sets.origin([page[27:187, left : left + 160] for left in (8, 170, 332)])[:, 1].tolist() == [2, 4, 6]


@pytest.mark.parametrize("kind", ["robot", "videos"])
def test_after_cache_fill_a_run_decodes_nothing(tmp_path, kind):
    root = sets.write(tmp_path / "set", "v2.1", (40, 30), CAMERAS, key_interval=7)
    videos.write(video_of(root, sets.WRIST, 0), videos.moving(40, 32, 64), key_interval=11, fps=10)
    source, flags, options = root, ["--windows", f"{sets.TOP}=[-1, 0]"], {"windows": {sets.TOP: [-1, 0]}}
    if kind == "videos":
        source, flags = f"{root}/videos/**/*.mp4", ["--fields", "Clip(video, 2)"]
        options = {"fields": [feedline.Clip("video", 30, start="spread"), "index"]}
    done = cli("cache", "fill", source, "--cache-dir", tmp_path / "cache", "--size", 32, "--workers", 1, *flags)
    assert done.stdout.startswith(f"Read {70 if kind == 'robot' else 4} samples"), done.stderr
    with feedline.load(source, batch_size=4, size=32, workers=1, cache_dir=tmp_path / "cache", **options) as stream:
        count = sum(len(batch["index"]) for batch in stream)
        assert stream.stats()["cache_hits"] == count


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["robot", "videos"])
def test_bench_knows_the_size_of_all_frames(tmp_path, kind):
    root = sets.write(tmp_path, "v2.1", (40,) * 6, key_interval=20)
    source = root if kind == "robot" else f"{root}/videos/**/*.mp4"
    done = cli("bench", source, "--size", 32, "--workers", 1, "--seconds", 0.1, "--json")
    report = json.loads(done.stdout)
    assert report["cached"] and report["cache_bytes_needed"] == pytest.approx(240 * 32 * 32 * 3, rel=0.1)
