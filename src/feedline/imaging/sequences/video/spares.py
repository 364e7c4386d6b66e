"""A few idle decoders or converters. New ones would touch new memory, which adds a tenth to a short group's time."""

import collections
import contextlib
from typing import Any

from feedline.imaging.sequences.video.index import Track

_MOST, _MOST_PIXELS = 8, 1920 * 1088


class Spares:
    """Threads share it with no lock, since each operation on a deque is atomic."""

    def __init__(self) -> None:
        self._idle = collections.deque[tuple[Track, Any]](maxlen=_MOST)

    def take(self, track: Track) -> Any:
        """Returns one that has served a track with these settings, or None."""
        for each in self._idle.copy():
            if each[0] == track:
                with contextlib.suppress(ValueError):  # Another thread has taken it.
                    self._idle.remove(each)
                    return each[1]
        return None

    def give(self, track: Track, spare: Any) -> None:
        if 0 < track.width * track.height <= _MOST_PIXELS:
            self._idle.appendleft((track, spare))
