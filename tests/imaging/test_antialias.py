"""`interpolation="bilinear"` and `"bicubic"`, and `fit="crop"`, against Pillow."""

import json

import numpy as np
import PIL
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import feedline
from tests import pictures
from tests.pictures import area, distance, frozen, noise

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
every_filter = pytest.mark.parametrize("name", FILTERS)
sides = st.integers(1, 90)


def pillow(rgb, height, width, name):
    image = Image.fromarray(rgb)
    if int(PIL.__version__.partition(".")[0]) < 13 and image.height - height > max(0, 2 * (image.width - width)):
        image = image.resize((image.width, height), FILTERS[name])  # Older versions always resize the width first.
    return np.asarray(image.resize((width, height), FILTERS[name]))


def resized_then_cropped(rgb, shorter, side, resize):
    """As torchvision's `Resize(shorter)` and `CenterCrop(side)` lay out their result."""
    rows, columns = rgb.shape[:2]
    height, width = (
        (shorter, int(shorter * columns / rows)) if rows < columns else (int(shorter * rows / columns), shorter)
    )
    top, left = round((height - side) / 2), round((width - side) / 2)
    return resize(rgb, height, width)[top : top + side, left : left + side]


@every_filter
@settings(max_examples=200)
@given(rows=sides, columns=sides, height=sides, width=sides, is_harsh=st.booleans())
@example(rows=1500, columns=2000, height=3, width=5, is_harsh=True)
@example(rows=2, columns=3, height=700, width=901, is_harsh=True)
def test_any_resize_has_pillows_bytes(name, rows, columns, height, width, is_harsh):
    """Black and white noise makes the cubic overshoot, which has to be clipped after each axis."""
    image = noise(rows * columns, rows, columns)
    image = image // 128 * 255 if is_harsh else image
    ours = feedline.preprocess(image, size=(height, width), interpolation=name, normalize=None)
    assert np.array_equal(ours, pillow(image, height, width, name))


@every_filter
def test_a_region_is_resized_as_if_it_had_been_cut_out(name):
    image = noise(0, 60, 70)
    ours = feedline.preprocess(image, roi=(5, 7, 40, 30), size=(11, 50), interpolation=name, normalize=None)
    assert np.array_equal(ours, pillow(image[7:37, 5:45], 11, 50, name))


@every_filter
@pytest.mark.parametrize("shape", [(375, 500), (500, 333), (224, 224), (100, 131)])
@pytest.mark.parametrize(
    ("options", "shorter"),
    [
        ({"fit": "crop"}, 224),
        ({"augment": [feedline.CenterCrop(0.875)]}, 256),
        ({"augment": [feedline.CenterCrop(0.95)], "fit": "crop"}, 235),
    ],
)
def test_a_centre_crop_comes_after_the_resize(name, shape, options, shorter):
    image = noise(1, *shape)
    ours = feedline.preprocess(image, size=224, interpolation=name, normalize=None, **options)
    assert np.array_equal(ours, resized_then_cropped(image, shorter, 224, lambda *given: pillow(*given, name)))


def test_fit_crop_cuts_the_overhang_with_any_interpolation_and_any_shape():
    image = noise(2, 40, 100)
    wide, tall = (feedline.preprocess(image, size=size, fit="crop", normalize=None) for size in ((10, 15), (5, 25)))
    assert distance(wide, area(image[:, 20:80], 10, 15)) <= 1 and distance(tall, area(image[10:30], 5, 25)) <= 1
    ours = feedline.preprocess(image, size=(5, 25), fit="crop", interpolation="bicubic", normalize=None)
    assert np.array_equal(ours, pillow(image, 10, 25, "bicubic")[2:7])


def test_a_mask_stays_on_its_picture(tmp_path):
    paths = [pictures.write(tmp_path / f"{rows}.png", noise(rows, rows, 77)) for rows in (33, 110)]
    options = {"size": 21, "augment": [feedline.CenterCrop(0.7)], "interpolation": "bilinear", "workers": 0}
    nearest = lambda rgb, height, width: np.asarray(
        Image.fromarray(rgb).resize((width, height), Image.Resampling.NEAREST)
    )
    with feedline.load(
        paths, batch_size=2, shuffle=False, fields={"mask": feedline.Mask("image")}, **options
    ) as stream:
        for path, mask in zip(paths, stream.peek()["mask"], strict=True):
            assert np.array_equal(mask, resized_then_cropped(pictures.opencv_rgb(path), 30, 21, nearest))


def test_streams_have_these_bytes_and_share_no_cached_images_that_differ(served, pets):
    cases = [
        {"interpolation": "bicubic"},
        {"interpolation": "bicubic", "fit": "crop"},
        {"interpolation": "bicubic", "augment": [feedline.CenterCrop(0.5)]},
        {"interpolation": "bilinear", "fit": "crop", "color": "gray", "augment": [feedline.HorizontalFlip()]},
        {"interpolation": "bilinear", "fit": "crop", "augment": [feedline.RandomResizedCrop()]},
        {"fit": "crop"},
    ]
    for case in cases:
        options = {"batch_size": 50, "size": 12, "shuffle": False, "normalize": None, "prefetch": 1} | case
        with served.connect(**options) as stream, feedline.load(pets.folder, workers=0, **options) as alone:
            assert [frozen(stream) for _ in range(2)] == [frozen(alone) for _ in range(2)], case
            assert stream.stats()["cache_hits"] >= 50
            if case == cases[0]:
                expected = [pillow(pictures.opencv_rgb(path), 12, 12, "bicubic") for path in pets.paths]
                assert np.array_equal(stream.peek()["image"], expected)


def test_a_spec_with_them_is_of_version_2():
    for options, version in (({}, 1), ({"fit": "crop"}, 2), ({"interpolation": "bicubic"}, 2)):
        spec = feedline.Spec(batch_size=1, **options)
        assert json.loads(spec.to_json())["version"] == version and feedline.Spec.from_json(spec.to_json()) == spec
