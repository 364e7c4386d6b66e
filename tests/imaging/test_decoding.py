import io
import os
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from feedline.core.errors import BadSample
from feedline.imaging.decoding import Decoder
from feedline.imaging.jpeg import libjpeg
from tests.pictures import encoded, noise, opencv_rgb, picture

SCENE = picture(1, 72, 88) // 2 + noise(1, 72, 88) // 4


@pytest.fixture(autouse=True, scope="module", params=["simplejpeg", "OpenCV"])
def _strict_decoder(request):
    """Pixels and verdicts are the same on a Python that has no simplejpeg."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "OpenCV":
            patch.setattr(libjpeg, "_simplejpeg", None)
        yield


def decode(data):
    return Decoder().decode(data)


def by_pillow(mode="RGB", kind="JPEG", orientation=None, **options):
    file, exif = io.BytesIO(), Image.Exif()
    if orientation is not None:
        exif[0x0112] = orientation
        options["exif"] = exif
    Image.fromarray(SCENE).convert(mode).save(file, kind, **options)
    return file.getvalue()


def with_junk_in_header(jpeg):
    at = jpeg.index(b"\xff\xdb")
    return jpeg[:at] + b"junk" + jpeg[at:]


JPEGS = {
    "baseline": by_pillow(),
    "444": by_pillow(subsampling=0),
    "grey": by_pillow("L"),
    "progressive": by_pillow(progressive=True),
    "cmyk": by_pillow("CMYK"),
    "subsampled cmyk": by_pillow("CMYK", subsampling=2),
    "restarts": encoded(SCENE, ".jpg", cv2.IMWRITE_JPEG_RST_INTERVAL, 2),
    "junk in header": with_junk_in_header(by_pillow()),
    "progressive with junk": with_junk_in_header(by_pillow(progressive=True)),
}
OTHERS = {kind: by_pillow(kind=kind) for kind in ("PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF", "AVIF", "JPEG2000")}
OTHERS["16-bit PNG"] = encoded(SCENE.astype(np.uint16) * 256 + 200, ".png")
OTHERS["alpha PNG"] = by_pillow("RGBA", "PNG")
EVERY = JPEGS | OTHERS


@pytest.mark.parametrize("name", EVERY)
def test_every_kind_decodes_to_what_opencv_gives(name):
    assert np.array_equal(decode(EVERY[name]), opencv_rgb(EVERY[name]))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_is_applied_as_pillow_does(kind, orientation):
    data = by_pillow(kind=kind, orientation=orientation)
    image = decode(data)
    assert image.flags.c_contiguous
    assert np.array_equal(image, np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))))


def test_little_endian_exif_is_read_too():
    tiff = b"Exif\0\0II*\0" + struct.pack("<IHHHIHHI", 8, 1, 0x0112, 3, 1, 6, 0, 0)
    data = JPEGS["baseline"][:2] + b"\xff\xe1" + struct.pack(">H", len(tiff) + 2) + tiff + JPEGS["baseline"][2:]
    assert np.array_equal(decode(data), np.rot90(opencv_rgb(JPEGS["baseline"]), -1))


@pytest.mark.parametrize("name", EVERY)
def test_a_truncated_file_is_bad_or_else_complete(name):
    data, refused = EVERY[name], 0
    for length in range(0, len(data), len(data) // 97):
        try:
            image = decode(data[:length])
        except BadSample:
            refused += 1
        else:
            assert np.array_equal(image, opencv_rgb(data)), length
    assert refused > 90


@pytest.mark.parametrize("name", JPEGS)
@pytest.mark.parametrize("share", [0.55, 0.8, 0.97])
def test_a_truncated_jpeg_that_was_given_an_end_marker_is_bad(name, share):
    with pytest.raises(BadSample, match=r"cut short|damaged"):
        decode(JPEGS[name][: int(share * len(JPEGS[name]))] + b"\xff\xd9")


@pytest.mark.parametrize("name", [name for name in JPEGS if "progressive" not in name])
def test_a_baseline_jpeg_needs_no_end_marker_and_may_have_a_tail(name):
    whole = opencv_rgb(JPEGS[name])
    assert np.array_equal(decode(JPEGS[name][:-2]), whole)
    assert np.array_equal(decode(JPEGS[name] + b"\0tail\xff\xd8\xff"), whole)


def test_only_a_file_with_a_complaint_is_doubted():
    decoder, doubted = Decoder(), set()
    for name, data in EVERY.items():
        decoder.decode(data)
        doubted |= {name} if decoder.warning else set()
    assert doubted == {"junk in header", "progressive with junk"}


@settings(max_examples=400)
@given(st.sampled_from(sorted(JPEGS)), st.lists(st.tuples(st.integers(2, 700), st.integers(0, 255)), max_size=3))
def test_a_damaged_header_gives_an_image_or_a_bad_sample_and_nothing_else(name, changes):
    data = bytearray(JPEGS[name])
    size_at = min(at for marker in (b"\xff\xc0", b"\xff\xc2") if (at := data.find(marker)) > 0) + 5
    for at, value in changes:
        if at not in (size_at, size_at + 2):  # Those make huge images, which only take long.
            data[at] = value
    try:
        image = decode(bytes(data))
    except BadSample:
        return
    assert image.dtype == np.uint8 and image.shape[2] == 3 and image.flags.c_contiguous


@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_whose_tail_was_never_written_is_bad(name):
    for share in (0.6, 0.7, 0.8, 0.9):
        with pytest.raises(BadSample):
            decode(JPEGS[name][: int(share * len(JPEGS[name]))] + bytes(100_000))
    assert np.array_equal(decode(JPEGS[name] + bytes(100_000)), opencv_rgb(JPEGS[name]))


def test_a_progressive_jpeg_that_ends_between_scans_is_doubted():
    data, decoder = JPEGS["progressive"], Decoder()
    decoder.decode(data[: data.rindex(b"\xff\xc4")] + b"\xff\xd9")
    assert "last scans" in decoder.warning


@pytest.mark.parametrize("name", ["baseline", "grey", "progressive"])
@pytest.mark.parametrize("divisor", [2, 4, 8])
def test_reduced_decoding_gives_pillows_draft(name, divisor):
    image = Image.open(io.BytesIO(JPEGS[name]))
    image.draft(image.mode, (88 // divisor, 72 // divisor))
    assert np.array_equal(Decoder().decode(JPEGS[name], 88 // divisor), np.asarray(image.convert("RGB")))


def photo(seed, flat_rows=0, **options):
    """A JPEG of one of many bit rates, with a white band above and below it if there are `flat_rows`."""
    scene = picture(seed, 160, 400) // 2 + noise(seed, 160, 400) // (2 + seed % 7)
    file = io.BytesIO()
    padded = np.pad(scene, [(flat_rows, flat_rows), (0, 0), (0, 0)], constant_values=255)
    Image.fromarray(padded).save(file, "JPEG", quality=40 + 5 * (seed % 12), **options)
    return file.getvalue()


def zeroed(data, start, stop):
    return data[:start] + bytes(stop - start) + data[stop:]


ENCODINGS = {
    "standard tables": {},
    "optimized": {"optimize": True},
    "restarts": {"optimize": True, "restart_marker_rows": 1},
    "progressive": {"progressive": True},
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("flat_rows", [0, 400])
def test_a_jpeg_whose_last_quarter_is_zeros_is_bad_even_with_its_end_marker(encoding, flat_rows):
    for seed in range(12):
        data = photo(seed, flat_rows, **ENCODINGS[encoding])
        for file in (data, with_junk_in_header(data)):
            with pytest.raises(BadSample, match="cut short"):
                decode(zeroed(file, len(file) * 3 // 4, len(file) - 2))


@pytest.mark.parametrize("encoding", ["standard tables", "restarts"])
def test_a_jpeg_with_a_sector_of_zeros_in_its_middle_is_bad(encoding):
    for seed in range(24):
        data = photo(seed, **ENCODINGS[encoding])
        with pytest.raises(BadSample, match="cut short"):
            decode(zeroed(data, len(data) // 2, len(data) // 2 + 512))


@pytest.mark.parametrize("encoding", ["optimized", "progressive"])
def test_zeros_that_stand_for_a_flat_area_are_no_damage(encoding):
    photos = [photo(seed, 400, **ENCODINGS[encoding]) for seed in range(12)]
    assert sum(bytes(64) in data[data.index(b"\xff\xda") :] for data in photos) >= 3
    for data in photos:
        for file in (data, with_junk_in_header(data), data + bytes(1000)):
            assert np.array_equal(decode(file), opencv_rgb(data))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_zeros_that_pad_a_whole_jpeg_before_its_end_marker_are_no_damage(encoding):
    for seed in range(6):
        data = photo(seed, **ENCODINGS[encoding])
        assert np.array_equal(decode(data[:-2] + bytes(3000) + data[-2:]), opencv_rgb(data))


@pytest.mark.slow
def test_every_real_photo_is_bad_once_its_last_quarter_is_zeros(real_data):
    paths = sorted((real_data / "photos").iterdir())
    assert len(paths) == 250
    for path in paths:
        assert np.array_equal(decode(data := path.read_bytes()), opencv_rgb(data)), path
        with pytest.raises(BadSample):
            decode(data[: len(data) * 3 // 4].ljust(len(data) - 2, b"\0") + b"\xff\xd9")


def test_stray_bytes_after_a_progressive_jpeg_say_nothing_against_its_flat_areas():
    for seed in range(12):
        data = photo(seed, 400, progressive=True)
        assert np.array_equal(decode(data[:-2] + b"\x11" * 200 + data[-2:]), opencv_rgb(data))


def test_what_others_print_meanwhile_is_no_complaint(monkeypatch):
    real, decoder = cv2.imdecode, Decoder()
    monkeypatch.setattr(cv2, "imdecode", lambda *given: os.write(2, b"W1227 a library's log\n") and real(*given))
    assert decoder.decode(JPEGS["progressive"], 22).shape == (18, 22, 3) and decoder.warning is None
