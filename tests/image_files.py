"""Image files of many kinds, made for the tests."""

import io
import struct

import cv2
import numpy as np
import tifffile
from PIL import Image, ImageOps

_random = np.random.default_rng(0)
RGBA = cv2.resize(_random.integers(0, 256, (5, 6, 4), np.uint8), (40, 24), interpolation=cv2.INTER_CUBIC)
DEEP = RGBA.astype(np.uint16) * 256 + _random.integers(0, 256, RGBA.shape, np.uint16)
RGB, GREY = RGBA[:, :, :3], RGBA[:, :, 0]


def saved(image, kind, orientation=None, **options):
    file, exif = io.BytesIO(), Image.Exif()
    if orientation:
        exif[0x0112] = orientation
        options["exif"] = exif
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def in_mode(mode):
    return Image.fromarray(RGBA if mode.endswith("A") else RGB).convert(mode)


def paletted(indexes):
    image = Image.fromarray(indexes)
    image.putpalette(np.random.default_rng(1).bytes(768))
    return image


def tiff(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


def banded(array, **options):
    return tiff(array, photometric="minisblack", **{"planarconfig": "contig"} | options)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def netpbm(kind, array, white):
    height, width, bands = np.atleast_3d(array).shape
    header = b"P%d\n# a comment 7\n%d %d\n%d\n" % (kind, width, height, white)
    if kind == 7:
        header = b"P7\nWIDTH %d\nHEIGHT %d\nDEPTH %d\nMAXVAL %d\nENDHDR\n" % (width, height, bands, white)
    if kind < 4:
        return header + " ".join(map(str, array.ravel())).encode()
    return header + array.astype(">u2" if white > 255 else "u1").tobytes()


def bmp(bits, rows, compression=0, table=b""):
    start = 54 + len(table)
    fields = start + len(rows), start, 40, 40, 24, 1, bits, compression, len(rows)
    return b"BM" + struct.pack("<I4xIIiiHHII16x", *fields) + table + rows


def pillow_rgb(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA"))[:, :, :3]
