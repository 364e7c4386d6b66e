"""The commands on a detection source, and `feedline preview` of mixed labels."""

import json
import re

import numpy as np
import pytest

import feedline
from tests import detection_sets
from tests.pictures import opencv_rgb, write
from tests.processes import cli

pytestmark = pytest.mark.slow
SIDE, MARGIN = 256, 8
LETTERBOX = "--size", SIDE, "--fit", "pad"


def preview(source, output, *flags):
    """Returns the printed lines, and the first sample's picture."""
    done = cli("preview", source, "-o", output, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines(), opencv_rgb(output)[MARGIN : MARGIN + SIDE, MARGIN : MARGIN + SIDE].astype(int)


def test_a_preview_draws_boxes_masks_and_keypoints_where_the_augmented_objects_are(tmp_path):
    [*_, scene] = detection_sets.scenes(2, size=(128, 256))
    detection_sets.write_coco(source := tmp_path / "set", [scene], keypoints=True)
    plain = np.pad(scene.pixels[:, ::-1], ((64, 64), (0, 0), (0, 0)))
    boxes = scene.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (256, 64, 256, 64)
    flags = *LETTERBOX, "--augment", "HorizontalFlip(1)", "--fields"

    lines, picture = preview(source, tmp_path / "a.png", *flags, "image, Boxes(boxes, labels=labels), labels")
    names = [detection_sets.CLASSES[label] for label in scene.labels]
    assert all(f"{names.count(name)} {name}" in lines[0] for name in names)
    is_drawn = (picture != plain).any(2)
    for left, top, right, bottom in boxes:
        assert is_drawn[top:bottom, [left, right - 1]].all() and is_drawn[[top, bottom - 1], left:right].all()
        assert not is_drawn[top + 1 : bottom - 12, left + 1 : right - 1].any()
        assert len(np.unique(picture[top - 10 : top, left : left + 15].reshape(-1, 3), axis=0)) > 1, "it has a name"

    _, picture = preview(source, tmp_path / "a.png", *flags, "image, masks")
    assert np.array_equal((picture != plain).any(2), plain.any(2))

    _, picture = preview(source, tmp_path / "a.png", *flags, "image, Keypoints(keypoints, [1, 0, 2])")
    is_drawn = (picture != plain).any(2)
    for x, y, _ in scene.keypoints[:, :2].reshape(-1, 3):
        x, y = int(256 - x), int(y + 64)
        assert is_drawn[y, x]
        is_drawn[y - 12 : y + 8, x - 8 : x + 16] = False
    assert not is_drawn.any()


def test_a_preview_shows_mixed_images_with_their_classes_shares(tmp_path):
    for name, level in (("dark", 0), ("light", 200)):
        write(tmp_path / f"set/{name}/a.png", np.full((SIDE, SIDE, 3), level, np.uint8))
    lines, picture = preview(tmp_path / "set", tmp_path / "a.png", "--augment", "MixUp(5)", "--normalize", "imagenet")
    shares = {name: int(share) for share, name in re.findall(r"(\d+)% (\w+)", lines[0])}
    assert shares["dark"] + shares["light"] == 100 and 5 < shares["light"] < 95
    assert abs(picture - 2 * shares["light"]).max() <= 1


def test_bench_cache_fill_and_serve_take_a_detection_source(tmp_path, serve):
    scenes = detection_sets.scenes(6)
    detection_sets.write_yolo(source := tmp_path / "set", scenes)
    flags = *LETTERBOX, "--augment", "Mosaic, HorizontalFlip", "--batch-size", 2, "--workers", 1
    report = json.loads(cli("bench", source, *flags, "--seconds", 0.05, "--json").stdout)
    assert report["samples"] == 6 and report["cached"]["samples_per_second"] > 0

    assert "Read 6 samples" in cli("cache", "fill", source, *flags, "--cache-dir", tmp_path / "cache").stdout
    daemon = serve(source, "--workers", 1, "--cache-dir", tmp_path / "cache")
    augment = [feedline.Mosaic(), feedline.HorizontalFlip()]
    options = {"batch_size": 6, "size": SIDE, "fit": "pad", "augment": augment}
    with feedline.connect(daemon.address, **options) as stream, feedline.load(source, workers=0, **options) as local:
        [batch], [wanted] = stream, local
        assert stream.stats()["cache_hits"] == 6
    np.testing.assert_equal(batch, wanted)
