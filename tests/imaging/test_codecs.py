"""Every format but JPEG, as a picture, as a mask and at full range."""

import importlib.util
import io
import re
import struct
import warnings

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFile

from feedline.core.errors import BadSample, OptionError
from feedline.imaging import codecs
from feedline.imaging.decoding import Decoder
from feedline.imaging.raster import Use
from feedline.pipeline import masks
from tests.image_files import (
    DEEP,
    GREY,
    RGB,
    RGBA,
    banded,
    bmp,
    in_mode,
    netpbm,
    npy,
    paletted,
    pillow_rgb,
    saved,
    tiff,
)

MODES = {
    "TIFF": "1 L LA P RGB RGBA CMYK LAB",
    "BMP": "1 L P RGB RGBA",
    "PPM": "1 L RGB",
    "GIF": "L P",
    "WEBP": "RGB RGBA",
    "JPEG2000": "L LA RGB RGBA CMYK YCbCr",
    "TGA": "L LA P RGB RGBA",
    "QOI": "RGBA",
    "SGI": "RGB",
    "DDS": "RGB",
    "ICO": "RGB",
}
FRAMES = {"save_all": True, "append_images": [in_mode("RGB").rotate(180)]}
AS_PILLOW = {f"{kind} {mode}": saved(in_mode(mode), kind) for kind, modes in MODES.items() for mode in modes.split()}
AS_PILLOW |= {f"{kind} with frames": saved(RGB, kind, **FRAMES) for kind in ("PNG", "GIF", "WEBP", "TIFF", "AVIF")}
AS_PILLOW |= {
    f"TIFF {mode} {compression}": saved(in_mode(mode), "TIFF", compression=compression)
    for mode in ("L", "LA", "RGB", "RGBA")
    for compression in ("tiff_lzw", "packbits", "tiff_adobe_deflate", "lzma")
}
AS_PILLOW |= {
    f"P{kind} up to {white}": netpbm(kind, DEEP[:, :, :bands].astype(int) * white // 65535, white)
    for kind, bands, whites in ((2, 1, [1, 100]), (5, 1, [1, 15, 100]), (3, 3, [15, 1023]), (6, 3, [100, 4095]))
    for white in whites
}
AS_PILLOW |= {
    "P1": b"P1 40 24\n" + "".join(map(str, GREY.ravel() // 128)).encode(),
    "transparent GIF": saved(paletted(GREY), "GIF", transparency=int(GREY[0, 0])),
    "TIFF fax": saved(in_mode("1"), "TIFF", compression="group4"),
    "TIFF JPEG": saved(in_mode("YCbCr"), "TIFF", compression="jpeg"),
    "TIFF white": tiff(GREY, photometric="miniswhite"),
    "TIFF tiled": tiff(RGB, tile=(16, 16)),
    "TIFF deflated strips": tiff(RGB, compression="zlib", rowsperstrip=5),
    "TIFF plain strips": tiff(RGB, rowsperstrip=5),
    "TIFF plain tiles": tiff(GREY, tile=(32, 32)),
    "TIFF tiles with alpha": banded(RGBA[:, :, :2], extrasamples=[2], tile=(16, 16), compression="zlib"),
    "TIFF big": tiff(RGB, bigtiff=True),
    "TIFF planes": tiff(RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
    "TIFF premultiplied": tiff(RGBA, photometric="rgb", extrasamples=[1]),
    "TIFF 16-bit": tiff(DEEP[:, :, :3], byteorder=">"),
    "TIFF 16-bit alpha": tiff(DEEP, photometric="rgb", extrasamples=[2]),
    "TIFF 16-bit CMYK": tiff(DEEP, photometric="separated"),
    "BMP 555": bmp(16, DEEP[:, :, 0].tobytes()),
    "BMP 565": bmp(16, DEEP[:, :, 0].tobytes(), 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F)),
    "BMP fields": bmp(32, RGBA.tobytes(), 3, struct.pack("<3I", 0xFF000000, 0xFF0000, 0xFF00)),
    "BMP runs": bmp(
        8, b"".join(bytes([20, y, 20, y + 50, 0, 0]) for y in range(24)) + b"\0\1", 1, RGB.tobytes()[:1024]
    ),
    "TGA runs": saved(RGB, "TGA", compression="tga_rle"),
}
THREE_GREYS = GREY[:, :, None].repeat(3, 2)
AS_GIVEN = {
    "bands": (banded(RGB), RGB),
    "16-bit bands": (banded(DEEP[:, :, :3]), RGB),
    "16-bit planes": (tiff(DEEP[:, :, :3].transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), RGB),
    "16-bit tiles": (tiff(DEEP[:, :, 0], tile=(16, 16), compression="zlib"), THREE_GREYS),
    "16-bit white": (tiff(DEEP[:, :, 0], photometric="miniswhite"), 255 - THREE_GREYS),
    "16-bit P5": (netpbm(5, DEEP[:, :, 0], 65535), THREE_GREYS),
    "16-bit P6": (netpbm(6, DEEP[:, :, :3], 65535), RGB),
    "npy": (npy(RGB), RGB),
    "npy in columns": (npy(np.asfortranarray(DEEP[:, :, 0])), THREE_GREYS),
}
AS_GIVEN |= {f"P7 of {n}": (netpbm(7, RGBA[:, :, :n], 255), RGB if n > 2 else THREE_GREYS) for n in (1, 2, 3, 4)}
PICTURES = {name: (data, pillow_rgb(data)) for name, data in AS_PILLOW.items()} | AS_GIVEN


def stored(data, use=Use.VALUES):
    return Decoder().as_stored(data, use).samples


def as_mask(data):
    mask = masks.decode(data, Decoder())
    return mask if mask.shape[2] == 3 else mask.view(masks._TYPES[mask.shape[2]])[:, :, 0]


@pytest.mark.parametrize("name", PICTURES)
def test_a_valid_file_gives_its_pixels_and_no_doubt(name, capfd):
    (data, expected), decoder = PICTURES[name], Decoder()
    image = decoder.decode(data)
    assert np.array_equal(image, expected) and image.dtype == np.uint8
    assert image.flags.c_contiguous and image.flags.writeable and decoder.doubt is None
    assert codecs.count(data) == 1 + ("with frames" in name)
    assert "WARN" not in capfd.readouterr().err


@pytest.mark.parametrize("name", [name for name in PICTURES if name[:3] not in ("P2 ", "P3 ")])
def test_a_truncated_file_is_bad_or_complete_even_if_the_user_has_told_pillow_to_go_on(name, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data, expected = PICTURES[name]
    with warnings.catch_warnings(action="ignore"):
        for length in range(0, len(data), len(data) // 23):
            try:
                assert np.array_equal(Decoder().decode(data[:length]), expected), length
            except BadSample as error:
                assert length < 20 or "cut short" in str(error)


@pytest.mark.parametrize("name", [name for name in PICTURES if re.match(r"TIFF|P\d|PPM|npy|BMP|WEBP RGB|16", name)])
def test_a_mutated_file_gives_an_image_or_a_bad_sample(name, monkeypatch):
    monkeypatch.setattr("feedline.imaging.raster.MAX_PIXELS", 10**6)
    random, decoder = np.random.default_rng(len(name)), Decoder()
    with warnings.catch_warnings(action="ignore"):
        for _ in range(30):
            data = bytearray(PICTURES[name][0])
            for at in random.integers(-150, 200, 2) % len(data):
                data[at] = random.choice([0, 1, 2, 3, 8, 16, 57, 255])
            for use in Use:
                try:
                    image = decoder.decode(bytes(data)) if use is Use.PICTURE else stored(bytes(data), use)
                except BadSample:
                    continue
                except OptionError as error:
                    assert "pip install imagecodecs" in str(error)
                    continue
                assert image.ndim == 3 and image.size
                assert use is not Use.PICTURE or (image.dtype, image.shape[2]) == (np.uint8, 3)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_for_every_use_unless_exif_is_false(kind, orientation):
    data, decoder = saved(RGB, kind, orientation), Decoder()
    for image in (decoder.decode(data), stored(data), as_mask(data)):
        assert np.array_equal(image, pillow_rgb(data))
    decoder.applies_exif = False
    assert np.array_equal(decoder.decode(data), pillow_rgb(saved(RGB, kind)))


LABELS = np.array([0, 3, 7, 255], np.uint8)[GREY % 4]
BITS = GREY > 128
MASKS = {f"{kind} grey": (saved(LABELS, kind), LABELS) for kind in ("PNG", "TIFF", "BMP", "PPM", "GIF", "TGA")}
MASKS |= {f"{kind} palette": (saved(paletted(LABELS), kind), LABELS) for kind in ("PNG", "TIFF", "BMP", "TGA")}
MASKS |= {f"{kind} bits": (saved(BITS, kind), BITS.astype(np.uint8)) for kind in ("PNG", "TIFF", "BMP", "PPM")}
MASKS |= {
    f"{kind} with alpha": (saved(np.dstack([LABELS, GREY]), kind), LABELS)
    for kind in ("PNG", "TIFF", "JPEG2000", "TGA")
}
MASKS |= {f"{kind} colours": (saved(RGBA, kind), RGB) for kind in ("PNG", "TIFF", "BMP", "TGA")}
MASKS |= {
    f"{write.__name__} {kind}": (write(values.astype(kind)), values.astype(kind).astype(delivered))
    for write in (tiff, npy)
    for values, kinds, delivered in [
        (DEEP[:, :, 0], ["<u2", ">u2"], np.uint16),
        (LABELS.astype(int) - 1, ["i1", "i2", "<i4", ">i4", "i8"], np.int64),
        (DEEP[:, :, 0].astype(int) << 12, ["u4", "u8"], np.int64),
        (LABELS / 8, ["f2", "<f4", ">f4", "f8"], np.float32),
        (BITS, ["?"], np.uint8),
    ]
    for kind in kinds
}
MASKS |= {
    "GIF palette": (saved(paletted(LABELS), "GIF", optimize=False), LABELS),
    "TIFF palette LZW": (saved(paletted(LABELS), "TIFF", compression="tiff_lzw"), LABELS),
    "TIFF fax": (saved(BITS, "TIFF", compression="group4"), BITS.astype(np.uint8)),
    "TIFF tiles": (tiff(LABELS, tile=(16, 16)), LABELS),
    "P5 up to 3": (netpbm(5, GREY % 4, 3), GREY % 4),
    "P2 up to 3": (netpbm(2, GREY % 4, 3), GREY % 4),
    "P2 up to 1020": (netpbm(2, LABELS * np.uint16(4), 1020), LABELS * np.uint16(4)),
    "PFM": (saved(LABELS / np.float32(8), "PPM"), LABELS / np.float32(8)),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_has_the_same_values_in_every_format(name):
    data, expected = MASKS[name]
    assert np.array_equal(mask := as_mask(data), expected) and mask.dtype == expected.dtype


DRAWING = np.dstack([0 * RGB, LABELS])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        *((saved(DRAWING, kind), "only in its alpha") for kind in ("PNG", "TIFF")),
        (saved(DRAWING[:, :, 2:], "PNG"), "only in its alpha"),
        (npy(LABELS.astype(int) << 30), "must fit in int32"),
        (npy(RGBA), "4 bands of uint8.*full_range"),
        (tiff(DEEP[:, :, :3]), "3 bands of uint16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_mask_is_refused(data, words):
    pytest.raises(BadSample, as_mask, data).match(words)


@pytest.mark.parametrize("kind", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("bands", [2, 3, 4, 13])
def test_every_band_of_a_tiff_keeps_its_values(kind, bands):
    values = np.random.default_rng(0).integers(-30_000, 30_000, (24, 40, bands)).astype(kind)
    for options in ({}, {"compression": "zlib", "tile": (16, 16)}, {"byteorder": ">", "rowsperstrip": 5}):
        assert np.array_equal(stored(banded(values, **options)), values), options
        planes = banded(values.transpose(2, 0, 1), planarconfig="separate", **options)
        assert np.array_equal(stored(planes), values), options
        assert np.array_equal(stored(tiff(values[:, :, 0], **options)), values[:, :, :1]), options


@pytest.mark.parametrize("extension", [".png", ".tif", ".jp2"])
@pytest.mark.parametrize("bands", [[0], [0, 1, 2], [0, 1, 2, 3]])
def test_16_bit_files_keep_their_values(extension, bands):
    values, lossless = DEEP.repeat(2, 0)[:, :, bands], [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000]
    as_bgr = values[:, :, [2, 1, 0, 3][: len(bands)]] if len(bands) > 1 else values
    data = cv2.imencode(extension, as_bgr, lossless if extension == ".jp2" else [])[1].tobytes()
    assert np.array_equal(stored(data), values)


def test_a_tiffs_overviews_are_no_pages_and_its_pages_are_no_bands():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(GREY)
        writer.write(GREY[::2, ::2], subfiletype=1)
    assert np.array_equal(stored(file.getvalue())[:, :, 0], GREY)
    pytest.raises(BadSample, stored, tiff(np.zeros((5, 8, 12), np.uint16))).match("has 5 pages")


JPEG = saved(RGB, "JPEG")
NAMED = {
    "13 bands of uint16.*full_range=True": banded(np.zeros((8, 12, 13), np.uint16)),
    "4 bands of uint8": banded(RGBA),
    "2 bands of uint8": banded(RGBA[:, :, :2]),
    "1 band of int16": tiff(DEEP[:, :, 0].view(np.int16)),
    "1 band of float32": tiff(GREY.astype(np.float32)),
    "3 bands of float32": cv2.imencode(".pfm", RGB.astype(np.float32))[1].tobytes(),
    "complex64": tiff(GREY.astype(np.complex64)),
    "holds object": npy(np.array([[None]])),
    r"shape \(24,\)": npy(GREY[:, 0]),
    r"looks like \(bands, height, width\)": npy(RGB.transpose(2, 0, 1)),
    "12-bit JPEG": JPEG.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"),
    "JPEG-LS": JPEG.replace(b"\xff\xc0\0\x11", b"\xff\xf7\0\x11"),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "DICOM": bytes(128) + b"DICM" + bytes(100),
    "JPEG XL": b"\0\0\0\x0cJXL \r\n\x87\n",
    "OpenEXR": b"v/1\x01\x02\0\0\0",
    "SVG": b'<?xml version="1.0"?>\n<!-- a logo -->\n<svg xmlns="http://www.w3.org/2000/svg"/>',
    "saved web page": b"<!DOCTYPE html><html><svg/></html>",
    "PostScript": saved(RGB, "EPS"),
    "a video": b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom",
}


@pytest.mark.parametrize("words", NAMED)
def test_what_is_not_supported_is_named_and_not_called_damaged(words):
    error = pytest.raises(BadSample, Decoder().decode, NAMED[words])
    assert error.match(words) and "damaged" not in str(error.value)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        *((saved(DRAWING, kind, lossless=True), "only in its alpha") for kind in ("PNG", "TIFF", "WEBP", "TGA")),
        *((saved(DEEP[:, :, 0] >> 4, kind), "nearly black") for kind in ("PNG", "TIFF", "PPM", "JPEG2000")),
        (tiff(RGBA, photometric="rgb", extrasamples=[0]), "fourth band"),
        (saved(0 * DEEP[:, :, 0], "PNG"), None),
        (saved(0 * RGBA, "PNG"), None),
        (saved(RGBA // 32, "PNG"), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_picture_that_lacks_what_its_file_holds_is_doubted(data, words):
    (decoder := Decoder()).decode(data)
    assert words in decoder.doubt if words else decoder.doubt is None


@pytest.mark.parametrize(
    "data",
    [
        b"P5 20000 20000 255\n",
        npy(np.zeros((20, 20), np.uint8)).replace(b"(20, 20), }      ", b"(20000, 20000), }"),
        saved(RGB, "TGA")[:12] + struct.pack("<HH", 20000, 20000) + b"\x18\0",
        saved(RGB, "GIF")[:6] + struct.pack("<HH", 20000, 20000) + saved(RGB, "GIF")[10:],
        tiff(GREY).replace(b"\1\1\4\0\1\0\0\0\x18\0\0\0", b"\1\1\4\0\1\0\0\0\0\0\0\1"),
    ],
    ids=["netpbm", "npy", "TGA", "GIF", "TIFF"],
)
def test_the_pixel_limit_holds_and_pillows_own_is_left_alone(data):
    before = Image.MAX_IMAGE_PIXELS
    pytest.raises(BadSample, Decoder().decode, data).match("is too large")
    assert before == Image.MAX_IMAGE_PIXELS


@pytest.mark.skipif(importlib.util.find_spec("imagecodecs") is not None, reason="imagecodecs is installed")
def test_a_tiff_that_needs_imagecodecs_says_so():
    as_lzw = banded(np.zeros((8, 12, 13), np.uint16)).replace(b"\3\1\3\0\1\0\0\0\1\0", b"\3\1\3\0\1\0\0\0\5\0")
    pytest.raises(OptionError, stored, as_lzw).match("LZW.*pip install imagecodecs")


def lossless_jpeg(grey):
    """Predicts each sample from the left, and gives each of the nine lengths of a difference a code of four bits."""
    predicted = np.hstack([np.vstack([[128], grey[:-1, :1]]), grey[:, :-1]])
    bits = ""
    for difference in (grey - predicted).ravel().tolist():
        length = abs(difference).bit_length()
        bits += f"{length:04b}" + f"{(difference - (difference < 0)) % 2**length:0{length}b}"[:length]
    bits += "1" * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    frame = b"\xff\xc3" + struct.pack(">HBHHB", 11, 8, *grey.shape, 1) + b"\1\x11\0"
    table = b"\xff\xc4\0\x1c\0" + bytes([0, 0, 0, 9, *[0] * 12, *range(9)])
    return b"\xff\xd8" + frame + table + b"\xff\xda\0\x08\1\1\0\1\0\0" + scan + b"\xff\xd9"


def test_a_lossless_jpeg_is_read_whole_or_not_at_all():
    data = lossless_jpeg(GREY)
    assert np.array_equal(Decoder().decode(data, 8), THREE_GREYS) and np.array_equal(as_mask(data), GREY)
    pytest.raises(BadSample, Decoder().decode, data[:-200] + b"\xff\xd9").match("cut short")


@pytest.mark.extras
def test_heic_gives_the_pixels_of_pillows_plugin_without_registering_it():
    pillow_heif = pytest.importorskip("pillow_heif")
    (exif := Image.Exif())[0x0112] = 6
    for image in (RGB, RGBA, GREY):
        pillow_heif.from_pillow(Image.fromarray(image[:, :37])).save(file := io.BytesIO(), exif=exif.tobytes())
        expected = pillow_heif.HeifImageFile(io.BytesIO(data := file.getvalue())).convert("RGB")
        assert np.array_equal(Decoder().decode(data), expected) and expected.size == (24, 37)
        pytest.raises(BadSample, Decoder().decode, data[:-50]).match("is HEIC, and is cut short")
    pillow_heif.from_bytes("I;16", (40, 24), DEEP[:, :, 0].tobytes()).save(file := io.BytesIO(), quality=-1)
    assert np.abs(Decoder().decode(file.getvalue()).astype(int) - THREE_GREYS).max() <= 1
    assert np.array_equal(stored(file.getvalue()), DEEP[:, :, :1] >> 6) and "HEIF" not in Image.OPEN
