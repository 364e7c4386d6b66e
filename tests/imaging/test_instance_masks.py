"""Outlines, drawn through a matrix, against pycocotools and against a test of each pixel's centre."""

import cv2
import numpy as np
import pytest

from feedline.core import outlines
from feedline.core.errors import BadSample
from feedline.imaging.instance_masks import rasterize
from tests import detection_sets, pictures

SAME = np.eye(3)


def star(rng, corners=9, size=120):
    angles, radii = np.sort(rng.uniform(0, 2 * np.pi, corners)), rng.uniform(0.15, 0.6, corners) * size
    return np.stack([np.cos(angles) * radii, np.sin(angles) * radii], 1) + rng.uniform(0.3, 0.7, 2) * size


def test_a_pixel_is_set_if_its_centre_is_in_any_of_the_objects_polygons():
    rng = np.random.default_rng(0)
    objects = [[star(rng, size=40) for _ in range(count)] for count in (1, 3, 0, 2)]
    row = b"".join(outlines.of_polygons([each.ravel().tolist() for each in own]) for own in objects)
    matrix = np.array([[-0.9, 0.3, 30], [0.2, 1.1, -9]])
    masks = rasterize(np.frombuffer(row, np.uint8), [3, 2, 1], matrix, 31, 37)
    assert (outlines.count(row), masks.shape, masks.dtype) == (4, (3, 31, 37), np.uint8)
    for mask, own in zip(masks, objects[:0:-1], strict=True):
        moved = [(each @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32) for each in own]
        inside = lambda x, y: any(cv2.pointPolygonTest(each, (x + 0.5, y + 0.5), False) > 0 for each in moved)  # noqa: B023
        assert mask.tolist() == [[inside(x, y) for x in range(37)] for y in range(31)]
    assert masks[0].any() and rasterize(b"", None, SAME, 3, 4).shape == (0, 3, 4)


def test_polygons_and_run_lengths_of_one_rectangle_move_alike():
    scene = detection_sets.scenes()[0]
    runs = detection_sets.runs_of(scene.masks[0])
    row = outlines.of_polygons(scene.polygons.tolist()) + outlines.of_runs(*runs["size"], runs["counts"])
    turned_and_doubled = [[0, -2, 2 * scene.height], [2, 0, 0]]
    expected = np.rot90(scene.masks[0], -1).repeat(2, 0).repeat(2, 1)
    assert np.array_equal(rasterize(row, None, turned_and_doubled, *expected.shape), [expected, expected])


@pytest.mark.parametrize("runs", [[3, 4], "1", "o", "\x7f", "é"])
def test_damaged_run_lengths_make_a_bad_sample(runs):
    pytest.raises(BadSample, rasterize, outlines.of_runs(2, 3, runs), None, SAME, 2, 3).match("run lengths")


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_masks_agree_with_pycocotools():
    coco, rng = pytest.importorskip("pycocotools.mask"), np.random.default_rng(1)
    for seed in range(20):
        polygons = [star(rng).ravel().tolist() for _ in range(1 + seed % 2)]
        theirs = coco.decode(coco.merge(coco.frPyObjects(polygons, 110, 130)))
        [ours] = rasterize(outlines.of_polygons(polygons), None, SAME, 110, 130)
        assert (ours & theirs).sum() / (ours | theirs).sum() > 0.97
        mask = np.asfortranarray(pictures.picture(seed, 110, 130)[:, :, 0] > 12 * seed, np.uint8)
        row = outlines.of_runs(110, 130, coco.encode(mask)["counts"].decode())
        assert np.array_equal(rasterize(row, None, SAME, 110, 130), [mask])
