"""`feedline preview`, and the summary of `feedline check`."""

import json

import cv2
import numpy as np
import pytest

import feedline
from tests.pictures import opencv_rgb, picture, write
from tests.processes import cli
from tests.recordings import angle_at, write_udacity


def shows(sheet, rgb):
    """Whether these very pixels are somewhere in the sheet."""
    _, _, (x, y), _ = cv2.minMaxLoc(cv2.matchTemplate(np.ascontiguousarray(sheet), rgb, cv2.TM_SQDIFF))
    return np.array_equal(sheet[y : y + rgb.shape[0], x : x + rgb.shape[1]], rgb)


@pytest.mark.slow
def test_a_preview_has_the_first_batch_and_its_labels_from_flags_or_a_saved_spec(tmp_path):
    log = write_udacity(tmp_path / "log", range(0, 700, 70))
    flip = feedline.HorizontalFlip(negate=["steering"])
    options = {"batch_size": 4, "size": (80, 160), "augment": [flip], "images": ["left", "right"], "seed": 3}
    with feedline.load(log, normalize=None, workers=0, **options) as stream:
        batch = stream.peek()
    (tmp_path / "spec.json").write_text(feedline.Spec(layout="CHW", color="bgr", to="torch", **options).to_json())
    flags = ["--size", "80x160", "--augment", "HorizontalFlip(negate=['steering'])", "--images", "left, right"]
    by_flags = cli("preview", log, "-o", tmp_path / "a.png", "--batch-size", 4, "--seed", 3, *flags)
    by_spec = cli("preview", log, "-o", tmp_path / "b.png", "--spec", tmp_path / "spec.json")
    assert (by_flags.returncode, by_spec.returncode) == (0, 0), by_flags.stderr + by_spec.stderr
    sheet = opencv_rgb(tmp_path / "a.png")
    assert np.array_equal(sheet, opencv_rgb(tmp_path / "b.png"))
    assert all(shows(sheet, image) for image in (*batch["left"], *batch["right"]))
    assert all(f"steering {steering:.4g}," in by_spec.stdout for steering in batch["steering"])
    refused = cli("preview", log, "-o", tmp_path / "no/a.png")
    assert refused.returncode == 2 and "folder that exists" in refused.stderr


@pytest.mark.slow
def test_names_and_labels_print_as_plain_text_and_sizes_may_differ(tmp_path):
    write(tmp_path / "set/[red]cat\x1b[2J/[bold]a\n:smile:.png", picture(0, 170, 200))
    write(tmp_path / "set/犬/b.png", picture(1, 900, 30))
    (tmp_path / "set/犬/[link=x]\x07.png").write_bytes(b"")
    preview = cli("preview", tmp_path / "set", "-o", tmp_path / "a.png", "--on-error", "skip")
    check = cli("check", tmp_path / "set")
    assert (preview.returncode, check.returncode) == (0, 1), preview.stderr
    assert shows(opencv_rgb(tmp_path / "a.png"), picture(0, 170, 200))
    assert "[bold]a\\n:smile:.png, [red]cat\\x1b[2J" in preview.stdout
    assert "2 classes: [red]cat\\x1b[2J (1) and 犬 (2)" in check.stdout and "[link=x]\\x07.png is empty" in check.stdout
    assert not set(preview.stdout + preview.stderr + check.stdout) & {"\x1b", "\x07"}


@pytest.mark.slow
def test_check_summarizes_a_recording_and_reads_every_camera(tmp_path):
    write_udacity(tmp_path, [0, 70, 140, 5000, 5070])
    (gone := sorted(tmp_path.glob("IMG/right*"))[1]).unlink()
    report = json.loads(cli("check", tmp_path, "--json").stdout)
    assert (report["samples"], report["episodes"], report["episode_steps"]) == (5, 2, {"min": 2, "max": 3})
    assert report["bad"] == [{"index": 1, "path": str(gone), "reason": "does not exist"}]
    assert report["sizes"]["right"]["commonest"] == [{"height": 24, "width": 48, "count": 4}]
    assert report["columns"]["steering"]["max"] == np.float32(angle_at(4))
    text = cli("check", tmp_path).stdout
    assert "2 episodes of 2 to 3 steps" in text and "left: image, size 24×48 (5)" in text
