"""TIFF. No one library reads every kind, so the tags choose among OpenCV, Pillow and tifffile.

The first two interpret samples as they read: they turn and invert them, and OpenCV multiplies them by alpha. So they
get the file relabelled as plain grey or RGB, and the samples are interpreted here.
"""

import contextlib
import importlib.util
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample, missing
from feedline.imaging.codecs import by_opencv, tiff_tags
from feedline.imaging.codecs.tiff_tags import BANDS, BITS, COMPRESSION, EXTRA_SAMPLES, ORIENTATION, PHOTOMETRIC, Tags
from feedline.imaging.raster import CUT_SHORT, NoPicture, Raster, Use, check_size, undecodable

_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_PREMULTIPLIED, _ALPHA = 1, 2
_UNSIGNED = _CONTIGUOUS = _UNCOMPRESSED = 1
_GREY_AND_ALPHA = _MIN_IS_BLACK, 2, _ALPHA
_PLAIN_PICTURES = (_RGB, 3, None), (_RGB, 4, _ALPHA), (_MIN_IS_BLACK, 1, None), (_MIN_IS_BLACK, 3, 0), _GREY_AND_ALPHA
"""Each has a photometric interpretation, a number of bands, and the meaning of the extra band."""
_CODECS_OF_TIFFFILE = (1, 8, 32773, 32946, 34925)
"""No compression, Deflate, PackBits, Deflate's old number and LZMA. The others need imagecodecs."""
_CODECS_THAT_OPENCV_LACKS = (34887, 34925, 50000, 50001, 50002)
"""LERC, LZMA, Zstandard, WebP and JPEG XL."""
_NUMPY_KINDS = {_UNSIGNED: "u", 2: "i", 3: "f"}


def read(data: bytes, use: Use) -> Raster:
    tags = Tags(data)
    first = tags.first
    check_size(first.get(tiff_tags.HEIGHT, 0), first.get(tiff_tags.WIDTH, 0), first.get(BANDS, 1))
    is_contiguous = first.get(tiff_tags.PLANAR, _CONTIGUOUS) == _CONTIGUOUS or first.get(BANDS, 1) == 1
    # OpenCV notices missing data only in plain files. Some writers overstate the last strip of those.
    if not (is_contiguous and first.get(COMPRESSION, _UNCOMPRESSED) == _UNCOMPRESSED) and not tags.has_all_pixels():
        raise BadSample(CUT_SHORT)
    if use is Use.VALUES and (pages := tags.pages()) > 1:
        raise BadSample(
            f"has {pages:,} pages, and full_range reads a single page with any number of bands. If the pages are "
            'bands, save them as one, as tifffile does with planarconfig="contig" or "separate"'
        )
    photometric = first.get(PHOTOMETRIC)
    has_samples = photometric in (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB) or (photometric == _PALETTE and use is Use.MASK)
    raster = None
    if use is Use.PICTURE:
        _check_is_a_picture(first)
        raster = _picture_by_opencv(tags, is_contiguous)
    if raster is None:
        raster = _interpreted(_stored(data, tags, is_contiguous), tags, use) if has_samples else _converted(tags, use)
    orientation = first.get(ORIENTATION, 1)
    return raster._replace(orientation=orientation) if 1 < orientation <= 8 else raster


def count(data: bytes) -> int:
    return Tags(data).pages()


def _check_is_a_picture(first: dict[int, int]) -> None:
    """Refuses a file by its tags, so that nobody installs a codec only to learn that its samples are no picture."""
    bands, bits = first.get(BANDS, 1), first.get(BITS, 1)
    kind = _NUMPY_KINDS.get(first.get(tiff_tags.SAMPLE_FORMAT, _UNSIGNED))
    # Unless they are called RGB, nothing says which three of four bands are the colours.
    are_too_many = first.get(PHOTOMETRIC) != _CMYK and bands > (4 if first.get(PHOTOMETRIC) == _RGB else 3)
    if kind and bits in (8, 16, 32, 64) and (kind, bits) != ("f", 8) and (kind != "u" or bits > 16 or are_too_many):
        raise NoPicture(Raster(np.empty((0, 0, bands), f"{kind}{bits // 8}")))


def _converted(tags: Tags, use: Use) -> Raster:
    """Reads a palette's colours, or another colour space than RGB, as 8-bit RGB."""
    data, photometric = tags.changed({ORIENTATION: 1}), tags.first.get(PHOTOMETRIC)
    if photometric not in (_CMYK, _LAB) and (raster := by_opencv.attempt(data, Use.PICTURE)):
        return Raster(raster.samples)
    from feedline.imaging.codecs import by_pillow

    try:
        return by_pillow.decoded(data, use, "Tiff")
    except BadSample as error:
        if "pixel mode" not in str(error):
            raise
        kind = f"photometric interpretation {photometric} and {tags.first.get(BITS, 1)}-bit samples"
        raise BadSample(f"is a TIFF with {kind}, which is not supported") from None


def _relabelled(tags: Tags, alpha: int) -> bytes:
    """`alpha` is the kind that the library leaves alone: OpenCV converts to premultiplied alpha, and Pillow from it."""
    bands = tags.first.get(BANDS, 1)
    photometric = _MIN_IS_BLACK if bands < 3 else _RGB
    return tags.changed({ORIENTATION: 1, PHOTOMETRIC: photometric, EXTRA_SAMPLES: None if bands % 2 else alpha})


def _by_opencv(tags: Tags, use: Use) -> Raster | None:
    """Does not try what OpenCV would refuse with a message on standard error, as it does most uncompressed tiles."""
    compression = tags.first.get(COMPRESSION, _UNCOMPRESSED)
    if compression in _CODECS_THAT_OPENCV_LACKS or (
        compression == _UNCOMPRESSED and tiff_tags.TILE_OFFSETS in tags.first
    ):
        return None
    return by_opencv.attempt(_relabelled(tags, _PREMULTIPLIED), use)


def _picture_by_opencv(tags: Tags, is_contiguous: bool) -> Raster | None:
    """Goes straight to RGB where that is exact. At 16 bits it rounds, so it is used only to spare imagecodecs."""
    first = tags.first
    layout = first.get(PHOTOMETRIC), first.get(BANDS, 1), first.get(EXTRA_SAMPLES)
    if layout not in _PLAIN_PICTURES or first.get(tiff_tags.SAMPLE_FORMAT, _UNSIGNED) != _UNSIGNED:
        return None
    if layout == _GREY_AND_ALPHA and tiff_tags.TILE_OFFSETS in first:  # libtiff shears those at the right edge.
        return None
    bits = first.get(BITS)
    if bits != 8 and (bits != 16 or _tifffile_can_read(first) or (is_contiguous and layout != _GREY_AND_ALPHA)):
        return None
    raster = _by_opencv(tags, Use.PICTURE)
    return Raster(raster.samples, is_reduced=layout[2] == _ALPHA) if raster else None


def _stored(data: bytes, tags: Tags, is_contiguous: bool) -> NDArray[Any]:
    first = tags.first
    bands, bits = first.get(BANDS, 1), first.get(BITS, 1)
    is_unsigned = first.get(tiff_tags.SAMPLE_FORMAT, _UNSIGNED) == _UNSIGNED
    is_narrow = is_unsigned and bits <= 8
    # Beyond 8 bits, OpenCV reads separate planes as if they were interleaved.
    is_in_order = is_narrow or is_contiguous
    if bands in (1, 3, 4) and bits in (1, 8, 16, 32, 64) and is_in_order and (is_unsigned or bits > 8):
        raster = _by_opencv(tags, Use.VALUES)
        if raster and raster.samples.shape[2] == bands and raster.samples.itemsize == max(1, bits // 8):
            return raster.samples & 1 if bits == 1 else raster.samples
    # Pillow loses the second of two separate planes, and the low byte of 16-bit colours.
    if (is_narrow and bands <= 4 and (is_contiguous or bands > 2)) or (is_unsigned and bands == 1 and bits in (12, 16)):
        from feedline.imaging.codecs import by_pillow

        with contextlib.suppress(BadSample) if _tifffile_can_read(first) else contextlib.nullcontext():
            samples = by_pillow.decoded(_relabelled(tags, _ALPHA), Use.VALUES, "Tiff").samples
            return samples // (255 // (2**bits - 1)) if bits in (2, 4) else samples  # Pillow scales these up.
    return _by_tifffile(data)


def _tifffile_can_read(first: dict[int, int]) -> bool:
    return first.get(BITS, 1) in (1, 8, 16) and first.get(COMPRESSION, 1) in _CODECS_OF_TIFFFILE


def _by_tifffile(data: bytes) -> NDArray[Any]:
    import tifffile

    with _failures_explained(), tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        check_size(page.imagelength, page.imagewidth, page.samplesperpixel * page.imagedepth)
        if page.is_tiled:  # imagecodecs allocates a whole tile before it decodes any of it.
            check_size(page.tilelength, page.tilewidth)
        planes, _, height, width, bands = page.shaped
        samples: NDArray[Any] = page.asarray(squeeze=False, maxworkers=1)[:, 0].transpose(1, 2, 0, 3)
        if samples.dtype.kind not in "buif":
            raise ValueError(f"its samples are {samples.dtype.name}")
        samples = samples.reshape(height, width, planes * bands)
        return samples.astype(np.uint8) if samples.dtype.kind == "b" else samples


@contextlib.contextmanager
def _failures_explained() -> Iterator[None]:
    try:
        yield
    except (BadSample, MemoryError):
        raise
    except Exception as error:  # tifffile passes on the errors of every codec.
        is_for_want = isinstance(error, ImportError) or "imagecodecs" in str(error)
        if is_for_want and not importlib.util.find_spec("imagecodecs"):
            raise missing("This TIFF's compression", "imagecodecs", str(error).strip('"')) from None
        raise undecodable("TIFF", error) from None


def _interpreted(samples: NDArray[Any], tags: Tags, use: Use) -> Raster:
    bands, bits, photometric = samples.shape[2], tags.first.get(BITS, 1), tags.first[PHOTOMETRIC]
    extra, is_rgb = tags.first.get(EXTRA_SAMPLES), photometric == _RGB
    has_alpha = bands == (4 if is_rgb else 2) and extra in (None, _PREMULTIPLIED, _ALPHA)
    raster = Raster(samples, has_alpha, 2**bits - 1 if bits < 16 and samples.dtype.kind == "u" else None)
    if use is Use.MASK and is_rgb and bands == 4 and not has_alpha:
        return Raster(samples[:, :, :3])
    if use is not Use.PICTURE or samples.dtype.kind != "u" or bits > 16:
        return raster
    if photometric == _MIN_IS_WHITE:
        return raster._replace(samples=min(2**bits, 256**samples.itemsize) - 1 - samples)
    if is_rgb and has_alpha and extra == _PREMULTIPLIED and samples[:, :, 3].min() < 2**bits - 1:
        levels = (samples >> max(0, bits - 8)).astype(np.uint16)
        colours, alpha = levels[:, :, :3], levels[:, :, 3:]
        levels[:, :, :3] = np.where(alpha, np.minimum(colours * 255 // np.maximum(alpha, 1), 255), 0)
        return Raster(levels.astype(np.uint8), True)
    return raster
