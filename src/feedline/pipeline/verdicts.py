"""What `feedline check` says about one file or frame, and about the images and masks of one row."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample
from feedline.imaging import codecs, doubts, headers
from feedline.imaging.decoding import Decoder
from feedline.imaging.raster import NoPicture, Use
from feedline.imaging.sequences import Frame
from feedline.pipeline import masks

SUSPECT, NO_PICTURE = "suspect", "no picture"


class Verdict(NamedTuple):
    findings: list[tuple[str, str]]
    """Each finding's kind and sentence. `NO_PICTURE` is for a file that is right only as a mask or at full range."""
    looks_like_a_mask: bool


def on_file(data: bytes, is_mask: bool, is_first: bool, decoder: Decoder) -> Verdict:
    """Raises `BadSample` if no stream can use the file. `is_first` is for the column that is loaded by default."""
    findings, is_jpeg = [], data.startswith(headers.JPEG_START)
    if is_mask:
        masks.decode(data, decoder)
    else:
        try:
            decoder.decode(data)
        except NoPicture as error:
            decoder.as_stored(data, Use.MASK)
            findings.append((NO_PICTURE, str(error)))
        if decoder.doubt:
            findings.append((NO_PICTURE if decoder.doubt.startswith(doubts.NEARLY_BLACK) else SUSPECT, decoder.doubt))
    if decoder.warning:
        findings.append((SUSPECT, f"decodes, with a complaint: {decoder.warning}"))
    if not is_jpeg and (count := codecs.count(data)) > 1:
        findings.append((SUSPECT, f"has {count:,} pages or frames, and only the first is read"))
    return Verdict(findings, is_mask or (not is_first and not is_jpeg and _has_one_band(data)))


def on_frame(frame: Frame, is_mask: bool, decoder: Decoder) -> tuple[list[tuple[str, str]], tuple[int, int] | None]:
    """Returns the findings about a frame of a sequence, and its height and width unless it is bad."""
    if isinstance(frame, np.ndarray):
        return [], (frame.shape[0], frame.shape[1])
    if isinstance(frame, BadSample):
        return [("bad", str(frame))], None
    try:
        return on_file(frame, is_mask, True, decoder).findings, decoder.full_size
    except BadSample as error:
        return [("bad", str(error))], None


def _has_one_band(data: bytes) -> bool:
    with contextlib.suppress(BadSample):
        return bool(codecs.read(data, Use.MASK).colours.shape[2] == 1)
    return False


def on_shapes(column: NDArray[np.int32], others: list[NDArray[np.int32]]) -> Iterator[tuple[int, str]]:
    """Yields each row whose file has the shape of no image in the other columns, and seems to be a mask of one.

    Each array has a row's height, width and `looks_like_a_mask`, or zeros for a bad file. Cameras may differ in
    shape, so a file that does not look like a mask counts only if it has the first image's size, turned.
    """
    is_turned = (column[:, :2] == others[0][:, 1::-1]).all(1)
    rows = np.flatnonzero((column[:, :2] != others[0][:, :2]).any(1) & (is_turned | (column[:, 2] > 0)))
    for row in rows.tolist():
        size, first = column[row, :2].tolist(), others[0][row, :2].tolist()
        images = [first, *(each[row, :2].tolist() for each in others[1:] if not each[row, 2])]
        if all(map(all, images)) and not any(doubts.have_one_shape(size, image) for image in images):
            yield row, doubts.about_shapes(size, first)
