"""What differs before PyAV 18. LeRobot pins PyAV 15, which is enough for ordinary MP4s such as LeRobot's own."""

from typing import Any

import av

from feedline.core.errors import OptionError, shown

IS_IN_USE = int(av.__version__.partition(".")[0]) < 18
_BT709, _BT601, _FULL_RANGE = 1, 6, 2


def conversion(frame: Any) -> dict[str, int]:
    """Returns the keywords that make `reformat` heed the frame's matrix and range.

    It heeds them only if the two matrices differ, and takes 5, BT.601's other number, to mean that of its last call.
    """
    matrix = _BT601 if frame.colorspace == 5 else frame.colorspace
    return {
        "src_colorspace": matrix,
        "dst_colorspace": _BT601 if matrix == _BT709 else _BT709,
        "src_color_range": _FULL_RANGE if frame.format.name.startswith(("yuvj", "gray")) else frame.color_range,
    }


def refusal(path: bytes) -> OptionError:
    """For a video that has to be demuxed, since older versions show neither a container's index nor side data."""
    return OptionError(
        f"{shown(path)} is no ordinary MP4, and PyAV {av.__version__} is too old to read it exactly. "
        'Install a newer one with: pip install "av>=18"'
    )
