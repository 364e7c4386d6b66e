"""Sequences: videos and arrays that hold many frames each, and are decoded a group of frames at a time.

Each kind has a module here, which is named by the first word of `Home.sequence`. The module has `opened(home, stamp)`,
which returns a `Sequence`, and may have its own `stamp_of(home)`. It may keep what it has opened for later calls with
the same stamp, but only within a fixed limit on memory and descriptors. Threads share what it keeps.
"""

import functools
import importlib
from collections.abc import Iterator
from typing import Any, Protocol

from feedline.core.errors import BadSample
from feedline.core.files import Home
from feedline.core.ops import Image
from feedline.imaging.decoding import Decoder
from feedline.storage import reading

Frame = Image | bytes | BadSample
"""Upright RGB pixels; or a file for `Decoder`, such as raw samples of another type; or why the frame is bad."""


class Sequence(Protocol):
    def __len__(self) -> int: ...

    def group_of(self, frame: int) -> range:
        """Returns the frames that are decoded together with this one: a group of pictures, or a chunk."""

    def read(self, frames: list[int], decoder: Decoder) -> Iterator[tuple[int, Frame]]:
        """Yields each of these rising frames of one group, in order. Pixels are valid until the next frame is taken.

        A frame's result does not depend on which others are asked for. Transient I/O errors raise `DataError`.
        """


def opened(home: Home, stamp: int | None) -> Sequence:
    """Raises `BadSample` if the whole sequence is missing or unreadable, and `OptionError` if a package is missing."""
    sequence: Sequence = _module(home.sequence.partition(b" ")[0]).opened(home, stamp)
    return sequence


def stamp_of(home: Home) -> int | None:
    """Returns a number that changes when any frame does, or None if there is no reliable one."""
    own = getattr(_module(home.sequence.partition(b" ")[0]), "stamp_of", None)
    return own(home) if own else reading.stamp_of(home.path)


def beyond_the_end(frame: int, length: int) -> BadSample:
    return BadSample(f"has only {length:,} frames, and frame {frame:,} is needed")


@functools.cache
def _module(kind: bytes) -> Any:
    return importlib.import_module(f"{__name__}.{kind.decode()}")
