"""Converts a decoded frame to upright RGB, by its own colour matrix and range."""

from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from feedline.core.errors import BadSample
from feedline.core.ops import Image
from feedline.imaging.raster import upright
from feedline.imaging.sequences.video import old_pyav
from feedline.imaging.sequences.video.index import UNSPECIFIED_MATRIX, Track
from feedline.imaging.sequences.video.spares import Spares

_ORIENTATIONS = (1, 8, 3, 6)
"""EXIF's number for each number of quarter turns."""
_MATRICES = {1: 1, 4: 4, 5: 5, 6: 6, 7: 7, 9: 9, 10: 9}
"""Those that swscale accepts, and BT.2020 with constant luminance. Any other counts as BT.601."""
_spares = Spares()


def as_rgb(frame: Any, track: Track) -> Image | BadSample:
    name = frame.format.name
    frame.colorspace = _MATRICES.get(frame.colorspace, UNSPECIFIED_MATRIX)
    converter = _spares.take(track) or VideoReformatter()  # It sets itself up again if a frame differs from the last.
    try:
        settings = old_pyav.conversion(frame) if old_pyav.IS_IN_USE else {"threads": 1}
        converted = converter.reformat(frame, format="rgb24", **settings)
    except av.FFmpegError:
        return BadSample(f"has pixels in the format {name}, which cannot be converted to RGB")
    _spares.give(track, converter)
    # A frame that was RGB already is still the decoder's, which may refer to it.
    pixels = converted.to_ndarray().copy() if converted is frame else np.ascontiguousarray(converted.to_ndarray())
    return upright(pixels, _ORIENTATIONS[track.rotation])
