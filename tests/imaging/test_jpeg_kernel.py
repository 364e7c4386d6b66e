"""Our own JPEG kernel either declines a file or gives libjpeg-turbo's very pixels, and stays within its buffers."""

import io
import math
import os
import random
import subprocess
import sys

import cv2
import numba
import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import feedline
from feedline.core.errors import BadSample
from feedline.imaging.headers import jpeg_header
from feedline.imaging.jpeg import ycbcr
from feedline.imaging.jpeg.layout import layout
from feedline.imaging.jpeg.scan import SPARE_OUTPUT_BYTES, decode_scan, scratch_bytes
from feedline.imaging.simd.float32 import pointer
from tests.marks import slow
from tests.pictures import encoded, noise, opencv_rgb, picture

FENCE = 4096


def ours(data, divisor=1, window=None):
    try:
        header = jpeg_header(data)
    except BadSample:
        return None
    numbers, size = layout(data, header), 3 * math.prod(header.size_at(divisor))
    if numbers is None or header.size_at(divisor)[1] < 5 or size > 10**7:
        return None
    sizes = scratch_bytes(len(data), header.width), size + SPARE_OUTPUT_BYTES
    fenced = [np.full(length + 2 * FENCE, 0xA5, np.uint8) for length in sizes]
    scratch, rgb = (buffer[FENCE:-FENCE] for buffer in fenced)
    window = window or (0, 0, *header.size_at(divisor))
    decoded = decode_scan(np.frombuffer(data, np.uint8), numbers, 8 // divisor, window, False, scratch, rgb)
    assert all((buffer[:FENCE] == 0xA5).all() and (buffer[-FENCE:] == 0xA5).all() for buffer in fenced)
    return rgb[:size].reshape(*header.size_at(divisor), 3) if decoded else None


def jpeg(rgb, sampling="420", quality=90, optimize=False, restarts=0):
    flags = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, int(optimize)]
    flags += [cv2.IMWRITE_JPEG_RST_INTERVAL, restarts]
    if sampling == "grey":
        return encoded(rgb[:, :, :1], ".jpg", *flags)
    factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
    return encoded(rgb, ".jpg", *flags, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor)


CONTENTS = {
    "smooth": picture,
    "noise": noise,
    "saturated": lambda *shape: (noise(*shape) > 127).astype(np.uint8) * 255,
    "edges": lambda *shape: (picture(*shape) > 127).astype(np.uint8) * 255,
}
SAMPLINGS = ["444", "422", "420", "grey"]


@settings(max_examples=400)
@given(
    st.integers(1, 70),
    st.one_of(st.integers(5, 40), st.integers(120, 136), st.integers(248, 264), st.integers(5, 600)),
    st.sampled_from(sorted(CONTENTS)),
    st.sampled_from(SAMPLINGS),
    st.one_of(st.just(100), st.integers(1, 100)),
    st.booleans(),
    st.sampled_from([0, 0, 1, 3, 16, 17]),
)
def test_a_flawless_file_is_taken_and_gives_opencvs_pixels(
    height, width, content, sampling, quality, optimize, restarts
):
    data = jpeg(CONTENTS[content](height, height, width), sampling, quality, optimize, restarts)
    assert np.array_equal(ours(data), opencv_rgb(data))
    for divisor in (2, 4, 8):
        if width >= 5 * divisor:
            flag = getattr(cv2, f"IMREAD_REDUCED_COLOR_{divisor}")
            assert np.array_equal(ours(data, divisor), cv2.imdecode(np.frombuffer(data, np.uint8), flag)[:, :, ::-1])


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("restarts", [slow(0), 2])
def test_whatever_it_takes_of_damaged_files_the_strict_library_takes_too_with_the_same_pixels(sampling, restarts):
    rng, taken = random.Random(sampling), 0
    original = jpeg(picture(1, 37, 45) // 2 + noise(1, 37, 45) // 2, sampling, 60, bool(restarts), restarts)
    header_length = jpeg_header(original).length
    for _ in range(4000):
        data = bytearray(original)
        for _ in range(rng.choice([1, 1, 2, 5])):
            at = rng.randrange(2, rng.choice([header_length, len(data)]))
            value = rng.choice([rng.randrange(256), rng.randrange(5), 0xFF, data[at] ^ 1 << rng.randrange(8)])
            data[at : at + rng.choice([1, 1, 1, 1, 0, 2])] = [value]
        if (pixels := ours(bytes(data))) is not None:
            taken += 1
            assert np.array_equal(pixels, simplejpeg.decode_jpeg(data, strict=True))
        divisor = rng.choice([2, 4, 8])
        if (pixels := ours(bytes(data), divisor)) is not None and jpeg_header(data).height >= 8:
            least = {"min_height": pixels.shape[0], "min_width": pixels.shape[1]}
            assert np.array_equal(pixels, simplejpeg.decode_jpeg(data, strict=True, **least))
    assert 300 < taken < 3000


def test_every_pair_of_chroma_levels_gives_libjpegs_colour():
    @numba.njit
    def convert(y, cb, cr, out):
        planes = pointer(y, 0, np.uint8), pointer(cb, 0, np.uint8), pointer(cr, 0, np.uint8)
        ycbcr.to_rgb(*planes, len(y), pointer(out, 0, np.uint8))

    y, cb, cr = (each.ravel() for each in np.meshgrid([0, 128, 255], range(256), range(256)))
    out = np.empty((len(y), 3), np.uint8)
    convert(y.astype(np.uint8), cb.astype(np.uint8), cr.astype(np.uint8), out)
    factors = np.array([[0, -22554, 116130], [91881, -46802, 0]])
    assert np.array_equal(out, np.clip(y[:, None] + ((np.stack([cb, cr], 1) - 128) @ factors + 32768 >> 16), 0, 255))


@pytest.mark.parametrize("divisor", [1, 2])
@pytest.mark.parametrize(
    ("level", "factor", "is_taken"),
    [(192, 7, True), (192, 8, False), (64, 8, True), (64, 9, False), (192, 128, False), (64, 128, False)],
)
def test_values_that_could_overflow_16_bits_are_declined_even_if_they_wrap_to_0(level, factor, is_taken, divisor):
    data = bytearray(jpeg(np.full((16, 16, 3), level, np.uint8), "grey", 100))  # The DC coefficient is ±512.
    data[data.index(b"\xff\xdb") + 5] = factor
    pixels = ours(bytes(data), divisor)
    assert (pixels is not None) == is_taken
    assert pixels is None or np.array_equal(pixels, opencv_rgb(bytes(data))[::divisor, ::divisor])


_DOT = """
import numba, numpy as np
from feedline.imaging.simd import float32, int16, int32

@numba.njit
def weigh(pairs, out):
    lanes = int16.load_shorts(float32.pointer(pairs, 0, np.int16), 0)
    int32.store(float32.pointer(out, 0, np.int32), 0, int16.dot(lanes, 11363, -10704))

pairs, out = np.random.default_rng(0).integers(-32768, 32768, (16, 2), np.int16), np.empty(16, np.int32)
weigh(pairs, out)
assert np.array_equal(out, pairs @ np.array([11363, -10704]))
"""


@pytest.mark.slow
def test_the_transforms_products_are_right_without_avx2():
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", _DOT], env=generic, check=True)


def test_every_truncation_is_declined():
    data = jpeg(noise(0, 24, 40), restarts=2)
    for length in range(2, len(data) - 2):
        assert ours(data[:length]) is None and ours(data[:length] + b"\xff\xd9") is None


@pytest.mark.parametrize("options", [{"progressive": True}, {"keep_rgb": True}, {"qtables": [[300] * 64]}])
def test_other_kinds_of_jpeg_are_declined(options):
    file = io.BytesIO()
    Image.fromarray(picture(0)).save(file, "JPEG", **options)
    assert ours(file.getvalue()) is None


@pytest.mark.slow
def test_real_photos_and_frames_are_taken_and_give_opencvs_pixels(real_data):
    paths = [*(real_data / "photos").iterdir(), *(real_data / "drive/IMG").iterdir()]
    assert len(paths) == 1000
    for path in paths:
        data = path.read_bytes()
        unturned = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        assert np.array_equal(ours(data), unturned[:, :, ::-1]), path


def test_a_stream_of_files_large_enough_for_it_with_shared_and_differing_headers(tmp_path):
    files = [jpeg(noise(i, 120, 200), SAMPLINGS[i // 3], optimize=i % 3 == 2) for i in range(12)]
    files.append(files[0][:-2])
    for number, data in enumerate(files):
        (tmp_path / f"{number:02}.jpg").write_bytes(data)
    with feedline.load(tmp_path, batch_size=13, shuffle=False, normalize=None, workers=1, threads=1) as stream:
        assert np.array_equal(stream.peek()["image"], [opencv_rgb(data) for data in files[:12] + files[:1]])


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_window_has_the_pixels_of_the_whole_and_a_flaw_outside_it_is_still_found(sampling):
    data, choose = jpeg(noise(0, 70, 600), sampling), random.Random(0).choice
    whole = opencv_rgb(data)
    near = lambda edges: [edge + by for edge in edges for by in range(-3, 4)]
    for _ in range(300):
        top, bottom = sorted(choose([0, 69, *near([8, 16, 32, 48])]) for _ in "ab")
        left, right = sorted(choose([0, 599, *near([128, 256, 384, 512])]) for _ in "ab")
        part = np.s_[top : bottom + 1, left : right + 1]
        assert np.array_equal(ours(data, window=(top, left, *whole[part].shape[:2]))[part], whole[part])
    assert ours(data[:-200] + data[-2:], window=(0, 0, 4, 4)) is None


@pytest.mark.parametrize(
    "options",
    [
        {"roi": (130, 20, 300, 60)},
        {"roi": (130, 20, 300, 60), "max_side": 100, "augment": [feedline.CenterCrop(0.5)]},
        {"roi": (130, 20, 300, 60), "augment": [feedline.RandomResizedCrop(), feedline.CenterCrop(0.5)]},
    ],
)
@pytest.mark.slow
def test_decoding_only_a_window_changes_no_byte_of_a_stream(tmp_path, options):
    for i in range(6):
        (tmp_path / f"{i}.jpg").write_bytes(data := jpeg(noise(i, 100, 600)))
        (tmp_path / f"{i}.png").write_bytes(encoded(opencv_rgb(data), ".png"))

    def epochs(kind, cache):
        with feedline.load(f"{tmp_path}/*.{kind}", batch_size=6, size=(20, 30), workers=1, cache=cache, **options) as s:
            return [batch["image"].tobytes() for _ in range(3) for batch in s]

    assert epochs("jpg", 0) == epochs("jpg", "10MB") == epochs("png", 0)
