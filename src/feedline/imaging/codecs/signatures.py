"""Telling a file's format from its first bytes, and saying what it is if no codec reads it."""

import re

from feedline.core.errors import BadSample

BY_PILLOW = {
    "Ico": rb"\0\0\x01\0[^\0]\0",
    "Psd": rb"8BPS",
    "Qoi": rb"qoif",
    "Dds": rb"DDS ",
    "Sgi": rb"\x01\xda[\0\x01][\x01\x02]",
    # TGA has no signature, so this has the values that its type and its depth can take.
    "Tga": rb".(\x01[\x01\x09]|[\0\x01][\x02\x03\x0a\x0b]).{13}[\x01\x08\x10\x18\x20]",
}
"""The formats that only Pillow reads, by the names of its plugins. Those that run another program are left out."""
_CODECS = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "netpbm": rb"P[1-7][\s#]",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "bmp": rb"BM",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "npy": rb"\x93NUMPY",
    "raw": rb"FEEDLINE-RAW ",
    "avif": rb"....ftyp(?:avi[fs]|(?:mif1|msf1)....(?:....){0,6}avi[fs])",
    "heic": rb"....ftyp(?:hei[cxms]|hev[cxms]|mif1|msf1)",
    "jpeg2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "by_opencv": rb"P[Ff]\s|#\?R(?:ADIANCE|GBE)|\x59\xa6\x6a\x95",  # PFM, Radiance HDR and Sun raster
    "by_pillow": b"|".join(BY_PILLOW.values()),
}
_ANY_CODEC = re.compile(b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in _CODECS.items()), re.DOTALL)
_DICOM = b"DICM"
_DICOM_AT = 128
_MARKUP = rb"(\xef\xbb\xbf)?\s*"
_UNSUPPORTED = {
    "DICOM": rb".{%d}%b" % (_DICOM_AT, _DICOM),
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "SVG": _MARKUP + rb"(<[?!][^<]*)*<svg",
    "PCX": rb"\x0a[\0\x02\x03\x05]\x01",
    "PDF": rb"%PDF",
    "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
    "NIfTI": rb".{344}n[+i]1\0|....n[+i]2\0",
    "FITS": rb"SIMPLE  =",
    "HDF5": rb"\x89HDF",
    "a camera's raw file": rb"....ftypcrx |FUJIFILMCCD|IIR[OS]|IIU\0",
    "a video": rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3",
    "a zip or .npz archive": rb"PK\x03\x04",
    "a gzip file": rb"\x1f\x8b",
}
_NO_IMAGE = {
    "is empty": rb"\Z",
    'is a Git LFS pointer, and not the image itself. Run "git lfs pull" in its repository': rb"version https://git-lfs",
    'is a git-annex pointer, and not the image itself. Run "git annex get" in its repository': rb"/annex/objects/",
    "is not an image: it holds HTML or XML, like a saved web page": _MARKUP + b"<",
}


def codec_for(data: bytes) -> str:
    """Returns the name of the module that reads this file. Raises `BadSample` if there is none."""
    found = _ANY_CODEC.match(data)
    # A DICOM file may start with any bytes, which the weak signatures of Pillow's formats could match.
    if found and (found.lastgroup != "by_pillow" or not data.startswith(_DICOM, _DICOM_AT)):
        return str(found.lastgroup)
    if (kind := first_match(_UNSUPPORTED, data)) == "a video":
        raise BadSample('is a video, not an image. To draw clips from it, pass types={COLUMN: "video"}')
    if kind:
        raise BadSample(f"is {kind}, which is not supported as an image. Convert it to PNG, TIFF or .npy")
    raise BadSample(
        first_match(_NO_IMAGE, data) or f"is not an image of any supported format: it starts with {data[:12]!r}"
    )


def first_match(patterns: dict[str, bytes], data: bytes) -> str | None:
    return next((name for name, pattern in patterns.items() if re.match(pattern, data[:2048], re.DOTALL)), None)
