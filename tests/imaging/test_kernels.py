import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline
from tests.pictures import MEAN, STD, area, distance, noise, opencv_rgb

sides = st.one_of(st.integers(1, 9), st.integers(1, 300))


@settings(max_examples=600)
@given(sides, sides, sides, sides, st.sampled_from(["area", "linear"]), st.booleans())
def test_any_resize_is_within_one_level_of_opencv(rows, columns, height, width, interpolation, harsh):
    image = noise(rows, rows, columns)
    image = (image > 127).astype(np.uint8) * 255 if harsh else image
    method = cv2.INTER_AREA if interpolation == "area" else cv2.INTER_LINEAR
    ours = feedline.preprocess(image, size=(height, width), interpolation=interpolation, normalize=None)
    assert distance(ours, cv2.resize(image, (width, height), interpolation=method)) <= 1


@pytest.mark.parametrize(
    ("source", "size"),
    [
        ((1, 1), (224, 224)),
        ((375, 500), (1, 1)),
        ((1, 4000), (7, 3)),
        ((4000, 1), (3, 7)),
        ((3000, 4000), (224, 224)),
        ((3000, 4000), (1, 1)),
        ((225, 223), (224, 224)),
        ((100, 900), (224, 224)),
        ((224, 225), (224, 224)),
        ((1001, 1001), (1000, 1000)),
    ],
)
def test_extreme_resizes_are_within_one_level_of_opencv(source, size):
    image = noise(1, *source)
    assert distance(feedline.preprocess(image, size=size, normalize=None), area(image, *size)) <= 1


@given(sides, sides, st.sampled_from(["area", "linear"]))
def test_half_the_size_is_the_rounded_mean_of_four(height, width, interpolation):
    image = noise(height, 2 * height + 3, 2 * width + 3)
    roi = 1, 2, 2 * width, 2 * height
    ours = feedline.preprocess(image, roi=roi, size=(height, width), interpolation=interpolation, normalize=None)
    assert np.array_equal(ours, (image[2:-1, 1:-2].reshape(height, 2, width, 2, 3).sum((1, 3)) + 2) // 4)


@given(sides, sides, sides, sides, st.sampled_from([0, 1, 254, 255]))
def test_a_flat_image_stays_exactly_flat(rows, columns, height, width, level):
    image = np.full((rows, columns, 3), level, np.uint8)
    assert (feedline.preprocess(image, size=(height, width), normalize=None) == level).all()


@pytest.mark.slow
def test_real_photos_are_within_one_level_of_opencv(real_data):
    photos = sorted((real_data / "photos").iterdir())
    assert len(photos) == 250
    for photo in photos:
        image = opencv_rgb(photo)
        for size in ((224, 224), (512, 512)):
            assert distance(feedline.preprocess(image, size=size, normalize=None), area(image, *size)) <= 1


@pytest.mark.parametrize("size", [None, (9, 37)])
@pytest.mark.parametrize(
    ("color", "normalize"),
    [
        *itertools.product(["rgb", "bgr", "gray", "mean"], [None, "rl", "tf", "max", (0.3, 0.2)]),
        *itertools.product(["rgb", "bgr"], ["imagenet", ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))]),
    ],
)
def test_colour_normalization_layout_and_type_follow_a_numpy_model(color, normalize, size):
    image = noise(2, 31, 70) // 5 * 4
    rgb = feedline.preprocess(image, size=size, normalize=None)
    levels = {
        "rgb": rgb,
        "bgr": rgb[..., ::-1],
        "gray": cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None],
        "mean": np.rint(rgb.mean(-1, keepdims=True)),
    }[color].astype(np.float64)
    order = -1 if color == "bgr" else 1
    named = {None: (0, 1 / 255), "rl": (0, 1), "tf": (0.5, 0.5), "imagenet": (MEAN[::order], STD[::order])}
    mean, std = {**named, "max": (0, levels.max() / 255)}.get(normalize, normalize)
    options = {"size": size, "color": color, "normalize": normalize}
    ours = feedline.preprocess(image, **options)
    assert ours.dtype == (np.uint8 if normalize is None else np.float32)
    assert distance(ours, (levels / 255 - mean) / std) < 1e-6
    assert np.array_equal(feedline.preprocess(image, layout="CHW", **options), ours.transpose(2, 0, 1))
    if normalize is not None:
        half = feedline.preprocess(image, dtype="float16", layout="CHW", **options)
        assert half.tobytes() == ours.transpose(2, 0, 1).astype(np.float16).tobytes()


def test_rl_is_exactly_a_float32_division():
    levels = np.arange(256, dtype=np.uint8).reshape(1, 256, 1).repeat(3, 2)
    assert np.array_equal(feedline.preprocess(levels), levels.astype(np.float32) / np.float32(255))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("std", [1e-7, 1e-5, 1.0, 3e3, 1e5, 1e7, 1e9])
def test_float16_rounds_as_numpy_does_from_subnormals_to_infinity(std):
    levels = np.arange(256, dtype=np.uint8).reshape(1, 256, 1).repeat(3, 2)
    single, half = (feedline.preprocess(levels, normalize=(0.4, std), dtype=t) for t in ("float32", "float16"))
    assert half.tobytes() == single.astype(np.float16).tobytes()


def test_the_mean_of_every_possible_sum_is_rounded_correctly():
    sums = np.arange(766)
    image = np.stack([(sums - 255 * k).clip(0, 255) for k in range(3)], -1)[None].astype(np.uint8)
    assert np.array_equal(feedline.preprocess(image, color="mean", normalize=None).ravel(), np.rint(sums / 3))


def test_max_leaves_a_black_frame_at_zero():
    assert not feedline.preprocess(np.zeros((4, 4, 3), np.uint8), normalize="max").any()


@given(st.data())
def test_roi_is_the_same_as_slicing_first(data):
    image = noise(3, 40, 50)
    x, y = data.draw(st.integers(0, 49)), data.draw(st.integers(0, 39))
    width, height = data.draw(st.integers(1, 50 - x)), data.draw(st.integers(1, 40 - y))
    size = data.draw(st.sampled_from([None, (7, 9), (64, 64)]))
    ours = feedline.preprocess(image, roi=(x, y, width, height), size=size)
    assert np.array_equal(ours, feedline.preprocess(image[y : y + height, x : x + width], size=size))


@pytest.mark.parametrize("target", [36, 84, 224, 512])
@pytest.mark.parametrize("interpolation", ["area", "linear"])
def test_every_source_width_is_within_one_level_of_opencv_while_the_height_grows(target, interpolation):
    method = cv2.INTER_AREA if interpolation == "area" else cv2.INTER_LINEAR
    for columns in range(1, 700):
        image = noise(columns, 1, columns)
        ours = feedline.preprocess(image, size=(2, target), interpolation=interpolation, normalize=None)
        assert distance(ours, cv2.resize(image, (target, 2), interpolation=method)) <= 1, columns
