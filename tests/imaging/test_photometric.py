"""Changes of tone and affine warps, against Pillow."""

import numpy as np
import PIL.Image
import pytest
from PIL import ImageEnhance, ImageOps

from feedline.imaging import noise, padding, photometric, warping
from tests import pictures

IMAGES = {
    "grainy": pictures.grainy(0, 61, 83),
    "dull": pictures.picture(1, 40, 50) // 3 + np.uint8([20, 70, 130]),
    "extreme": pictures.noise(2, 33, 17) // 128 * 255,
    "flat": np.full((30, 30, 3), (255, 7, 200), np.uint8),
    "grey": pictures.grainy(3, 45, 31)[:, :, :1].copy(),
    "a view": pictures.grainy(4)[10:50, 20:77],
    "one row": pictures.noise(5, 1, 9),
    "one column": pictures.noise(6, 9, 1),
}


@pytest.fixture(params=IMAGES)
def image(request):
    IMAGES[request.param].flags.writeable = False
    return IMAGES[request.param]


def by_pillow(image, function, *arguments, **keywords):
    given = PIL.Image.fromarray(image[:, :, 0] if image.shape[2] == 1 else image)
    return np.asarray(function(given, *arguments, **keywords)).reshape(image.shape)


def test_lookup_tables_give_pillows_bytes(image):
    cases = [("autocontrast",), ("equalize",), ("invert",), *(("posterize", bits) for bits in range(1, 9))]
    for name, *arguments in cases + [("solarize", threshold) for threshold in (0, 100, 178.5, 255, 256)]:
        expected = by_pillow(image, getattr(ImageOps, name), *arguments)
        assert np.array_equal(getattr(photometric, name)(image, *arguments), expected), (name, arguments)
    added = by_pillow(image, PIL.Image.eval, lambda level: min(255, level + 140) if level < 128 else level)
    assert np.array_equal(photometric.solarize_add(image, 140), added)
    assert np.array_equal(photometric.grayscale(image), by_pillow(image, lambda it: it.convert("L").convert(it.mode)))


@pytest.mark.parametrize("name", ["Brightness", "Color", "Contrast", "Sharpness"])
def test_enhancements_give_pillows_bytes(image, name):
    for factor in (0, 0.1, 0.73, 1, 1.27, 1.9):
        expected = by_pillow(image, lambda it, factor=factor: getattr(ImageEnhance, name)(it).enhance(factor))
        assert np.array_equal(getattr(photometric, name.lower())(image, factor), expected), factor


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_warps_are_within_a_level_of_pillows(image, interpolation):
    (height, width, channels), kind = image.shape, PIL.Image.Resampling[interpolation.upper()]
    fill, size = (124, 116, 104)[:channels], (width, height)
    pairs = [
        (warping.rotation(angle, height, width), by_pillow(image, PIL.Image.Image.rotate, angle, kind, fillcolor=fill))
        for angle in (-27.3, 0, 9, 135, 180)
    ]
    for inverse in [(1, 0.27, 0, 0, 1, 0), (1, 0, 0, -0.9, 1, 0), (1, 0, 5.3, 0, 1, 0), (1, 0, 2, 0, 1, -3)]:
        pairs += [(inverse, by_pillow(image, PIL.Image.Image.transform, size, 0, inverse, kind, fillcolor=fill))]
    errors = np.array([warping.affine(image, each, interpolation, fill).astype(int) - want for each, want in pairs])
    assert np.abs(errors).max() <= (interpolation != "nearest") and (errors != 0).mean() < 0.02


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_a_window_outside_the_image_is_padded_as_numpy_pads(image, mode):
    whole = np.pad(
        image, ((200, 200), (200, 200), (0, 0)), mode, **{"constant_values": 9} if mode == "constant" else {}
    )
    for top, left, height, width in [(-4, -3, 20, 20), (5, 7, 150, 150), (-90, 100, 8, 9), (70, -30, 5, 12)]:
        ours = padding.padded_window(image, (top, left, height, width), mode, [9] * image.shape[2])
        assert np.array_equal(ours, whole[200 + top :, 200 + left :][:height, :width])


def test_noise_is_standard_normal_and_differs_with_the_seed():
    one, other = noise.normal(1, (3, 200, 201)).ravel(), noise.normal(2, (3, 200, 201)).ravel()
    assert abs(one.mean()) < 0.01 and abs(one.std() - 1) < 0.01 and abs((np.abs(one) > 2).mean() - 0.0455) < 0.003
    assert np.abs(np.corrcoef([one[1:], one[:-1], other[1:]]) - np.eye(3)).max() < 0.015
