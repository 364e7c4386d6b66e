"""Videos, by PyAV. Frame k is the frame k of sequential decoding, whichever frames are read.

`indexing.py` makes a table of a file's packets, and `group.py` feeds a decoder from it. A file leaves only its table in
memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import BadSample, missing
from feedline.core.files import Home
from feedline.imaging import sequences
from feedline.imaging.decoding import Decoder
from feedline.storage.recent import Recent

try:
    import av  # noqa: F401
except ImportError as error:
    raise missing("Reading videos", "feedline[video]", error) from None

from feedline.imaging.sequences.video import indexing
from feedline.imaging.sequences.video.file import File
from feedline.imaging.sequences.video.group import Group
from feedline.imaging.sequences.video.pixels import as_rgb

_KEPT_BYTES, _KEPT_VIDEOS = 48 << 20, 1024
"""Small tables take several times their size, since they keep the heap between the decoders' buffers from shrinking."""


class Timeline(NamedTuple):
    times: NDArray[np.float64]
    """Each frame's presentation time in seconds, as stored."""
    group_starts: NDArray[np.int64]
    """The first frame of each group of pictures."""


class Video:
    def __init__(self, path: bytes) -> None:
        with File(path) as file:
            self.index = indexing.indexed(file)
        self._path, self._edition = path, file.edition

    def __len__(self) -> int:
        return len(self.index.times)

    def group_of(self, frame: int) -> range:
        number, starts = self._group_number(frame), self.index.group_starts
        return range(starts[number], starts[number + 1] if number + 1 < len(starts) else len(self))

    def read(self, frames: list[int], decoder: Decoder) -> Iterator[tuple[int, sequences.Frame]]:
        left, index = [each for each in frames if each < len(self)], self.index
        done = 0
        try:
            if left:
                with File(self._path, self._edition) as file:
                    for frame in Group(file, index, self._group_number(left[0])).frames(index.packets[left].tolist()):
                        yield left[done], self._damaged(left[done]) if frame is None else as_rgb(frame, index.track)
                        done += 1
        except BadSample as error:  # The file has gone.
            yield from ((each, error) for each in left[done:])
        yield from ((each, sequences.beyond_the_end(each, len(self))) for each in frames[len(left) :])

    def _group_number(self, frame: int) -> int:
        return int(self.index.group_starts.searchsorted(np.int32(min(frame, len(self))), "right")) - 1

    def _damaged(self, frame: int) -> BadSample:
        seconds = self.index.times[frame] - self.index.times[0]
        return BadSample(f"is cut short or damaged at {seconds:.2f} s (frame {frame:,})")


_recent = Recent[Video](_KEPT_BYTES)


def opened(home: Home, stamp: int | None) -> Video:
    if stamp is None:
        return Video(home.path)
    if (video := _recent.get((home.path, stamp))) is None:
        video = Video(home.path)
        _recent.put((home.path, stamp), video, max(video.index.nbytes, _KEPT_BYTES // _KEPT_VIDEOS))
    return video


def timeline_of(path: bytes) -> Timeline:
    """Raises `BadSample` if the file is missing or unreadable."""
    index = Video(path).index
    return Timeline(index.times, index.group_starts.astype(np.int64))
