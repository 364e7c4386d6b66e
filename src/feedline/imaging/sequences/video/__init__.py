"""Videos, by PyAV. Frame k is the frame k of sequential decoding, whichever frames are read."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample, missing
from feedline.core.files import Home
from feedline.imaging import sequences
from feedline.imaging.decoding import Decoder

try:
    import av
except ImportError as error:
    raise missing("Reading videos", "feedline[video]", error) from None


class Timeline(NamedTuple):
    times: NDArray[np.float64]
    """Each frame's presentation time in seconds, as stored."""
    group_starts: NDArray[np.int64]
    """The first frame of each group of pictures."""


def timeline_of(path: bytes) -> Timeline:
    """Raises `BadSample` if the file is missing or unreadable."""
    try:
        with av.open(path.decode()) as container:
            stream = container.streams.video[0]
            found = sorted((each.pts, each.is_keyframe) for each in container.demux(stream) if each.size)
            times = np.array([float(pts * stream.time_base) for pts, _ in found])
    except FileNotFoundError:
        raise BadSample("does not exist") from None
    except (av.FFmpegError, IndexError):
        raise BadSample("is cut short or damaged, or is not a video") from None
    return Timeline(times, np.union1d([0], np.flatnonzero([is_key for _, is_key in found])))


class Video:
    def __init__(self, path: bytes) -> None:
        self._path, self._timeline = path, timeline_of(path)

    def __len__(self) -> int:
        return len(self._timeline.times)

    def group_of(self, frame: int) -> range:
        starts = [*self._timeline.group_starts.tolist(), len(self)]
        at = int(self._timeline.group_starts.searchsorted(frame, "right"))
        return range(starts[at - 1], starts[at])

    def read(self, frames: list[int], decoder: Decoder) -> Iterator[tuple[int, sequences.Frame]]:
        with av.open(self._path.decode()) as container:
            container.streams.video[0].thread_count = 1
            for number, frame in zip(range(frames[-1] + 1), container.decode(video=0), strict=False):
                if number in frames:
                    yield number, np.ascontiguousarray(frame.to_ndarray(format="rgb24", threads=1))
        yield from ((each, sequences.beyond_the_end(each, len(self))) for each in frames if each >= len(self))


def opened(home: Home, stamp: int | None) -> Video:
    return Video(home.path)
