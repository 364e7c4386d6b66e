"""`Clip`: the frames of a video that a sample shows."""

import dataclasses

from feedline.core import checks
from feedline.core.errors import OptionError

MAX_FRAMES = 1024
DEFAULT_FRAMES = 16
"""The length of a clip if `fields` gives just a column's name, or is left out."""


@dataclasses.dataclass(frozen=True)
class Clip:
    """In `fields`, frames of a column of videos. The key gains an axis of time after the batch's.

    The frames are `stride` apart, and begin at a `start` that is "random" or puts them at the "center". With "spread",
    they are evenly spaced from the video's first frame to its last. A video that is too short repeats its last frame.
    """

    column: str = checks.option(checks.name)
    frames: int = checks.option(checks.whole(1, MAX_FRAMES))
    stride: int = checks.option(checks.whole(1, 2**20), 1)
    start: str = checks.option(checks.one_of("random", "center", "spread"), "random")

    def __post_init__(self) -> None:
        checks.standardize(self, prefix="Clip's ")
        if self.start == "spread" and self.stride != 1:
            raise OptionError("With start=\"spread\", the video's length decides the stride. Leave Clip's stride out.")


@dataclasses.dataclass(frozen=True)
class WholeVideo(Clip):
    """A clip by which `feedline cache fill` has every frame of its video stored."""


def span_of(clip: Clip) -> int:
    """Returns the length of the shortest video that the clip repeats no frame of."""
    return (clip.frames - 1) * clip.stride + 1


def frames_of(clip: Clip, length: int, draw: float) -> list[int]:
    """Returns the clip's frames in a video of this length. `draw` is a random number in [0, 1)."""
    if clip.start == "spread" and clip.frames > 1:
        return [step * (length - 1) // (clip.frames - 1) for step in range(clip.frames)]
    slack = max(0, length - span_of(clip))
    first = int(draw * (slack + 1)) if clip.start == "random" else slack // 2
    return [min(first + step * clip.stride, length - 1) for step in range(clip.frames)]
