"""Decodes chosen frames of one group of pictures, and tells the sound ones from the damaged.

A frame is sound if its own packet, and each earlier one of the group that other frames may refer to, has given a frame
with no error. That does not depend on which other frames are decoded.
"""

import collections
import contextlib
from collections.abc import Generator, Iterator
from typing import Any

from av.video.frame import PictureType

from feedline.imaging.sequences.video.codec import Codec, options_for
from feedline.imaging.sequences.video.file import File
from feedline.imaging.sequences.video.index import Index
from feedline.imaging.sequences.video.packets import packets_in
from feedline.storage import waiting

_PREDICTED = (PictureType.P, PictureType.B, PictureType.S)


class _Damage(Exception):
    def __init__(self, packet: int) -> None:
        self.packet = packet


class Group:
    def __init__(self, file: File, index: Index, number: int) -> None:
        self._file, self._index, self._number = file, index, number
        self._options = options_for(index.track, file, index.offsets)
        self._start, self._time = int(index.keys[number]), float(index.times[index.group_starts[number]])
        self._disposable: set[int] = set()

    def frames(self, packets: list[int]) -> Iterator[Any | None]:
        """Yields the frame of each of these packets, which are in presentation order, or None if it is bad."""
        left, bad = collections.deque(packets), set[int]()
        may_step_back, is_one_by_one = self._start > 0, False
        while left:
            wanted = [each for each in left if each not in bad][: 1 if is_one_by_one else None]
            try:
                for frame in self._pass(wanted) if wanted else ():
                    while left.popleft() in bad:
                        yield None
                    yield frame
            except _Damage as damage:
                if may_step_back and self._damage_up_to(self._start) is not None:
                    self._step_back()
                elif len(wanted) == 1:
                    bad.add(wanted[0])
                elif spoiled := self._spoiled_by(damage.packet, [each for each in left if each not in bad]):
                    bad.update(spoiled)
                else:  # Damage in one packet has upset the frame of another.
                    is_one_by_one = True
                may_step_back = False
            while left and left[0] in bad:
                left.popleft()
                yield None

    def _spoiled_by(self, suspect: int, packets: list[int]) -> list[int]:
        if (culprit := self._damage_up_to(suspect)) is None:
            return []
        return [each for each in packets if each == culprit or (each > culprit and culprit not in self._disposable)]

    def _step_back(self) -> None:
        """Looks for an earlier start, since containers also mark frames that are no key frames, as in intra refresh.

        If the key frame is damaged instead, decoding fails at the same packet again.
        """
        index = self._index
        for number in range(self._number - 1, -1, -1):
            self._start, self._time = int(index.keys[number]), float(index.times[index.group_starts[number]])
            if self._damage_up_to(self._start) is None:
                return
        self._start = 0

    def _damage_up_to(self, packet: int) -> int | None:
        """Returns the first damaged packet of those that this one's frame needs."""
        try:
            collections.deque(self._pass([packet]), 0)
        except _Damage as damage:
            return damage.packet
        return None

    def _pass(self, wanted: list[int]) -> Iterator[Any]:
        """Yields these packets' frames, each as soon as it has proved sound. Raises `_Damage` at the first fault."""
        ranks, asked, left = self._index.ranks, set(wanted), collections.deque(wanted)
        awaited: set[int] = set()
        held: dict[int, Any] = {}
        with contextlib.closing(self._decoded(asked, awaited)) as frames:
            for frame in frames:
                if (packet := frame.pts) not in awaited:
                    continue
                awaited.remove(packet)
                if dropped := [each for each in awaited if ranks[each] < ranks[packet]]:
                    raise _Damage(min(dropped))
                if frame.is_corrupt or (packet == self._start and not self._can_start_at(frame)):
                    raise _Damage(packet)
                if packet in asked:
                    held[packet] = frame
                while left and left[0] in held and left[0] < min(awaited, default=len(ranks)):
                    yield held.pop(left.popleft())
                if not left:
                    return
        raise _Damage(min(awaited or left))

    def _can_start_at(self, frame: Any) -> bool:
        if self._start:
            return bool(frame.key_frame) and frame.pict_type not in _PREDICTED
        return self._index.track.codec == "h264" or frame.pict_type not in _PREDICTED  # H.264 waits until it recovers.

    def _decoded(self, asked: set[int], awaited: set[int]) -> Generator[Any, None, None]:
        """Feeds a decoder from the start, and adds to `awaited` each packet that must give a frame."""
        index, start, stop = self._index, self._start, max(asked) + 1
        track, first_rank = index.track, max(0, int(index.ranks[start]))
        if track.codec == "h264" and stop < len(index.ranks) and index.ranks[stop] < 0 < index.sizes[stop]:
            stop += 1  # It may be the frame's second field.
        codec = Codec(track, index.delay, self._options)
        packets = packets_in(self._file, track, index.offsets, index.sizes, range(start, stop), self._time)
        with contextlib.closing(codec), contextlib.closing(packets):
            for number, data, size, is_sound, is_disposable in packets:
                if (number - start) % 64 == 63:
                    waiting.sign_of_life()
                rank = index.ranks[number]
                if is_disposable and self._stands_alone(number):
                    self._disposable.add(number)
                    if number not in asked:
                        continue
                if not is_sound:
                    raise _Damage(number)
                # The leading frames of an open GOP come after its key frame, but refer to the group before.
                if is_awaited := rank >= first_rank:
                    awaited.add(number)
                if (frames := codec.decode(number, data, size)) is None and is_awaited:
                    raise _Damage(number)
                yield from frames or ()
            yield from codec.drain()

    def _stands_alone(self, packet: int) -> bool:
        """False for either field of a frame that takes two packets."""
        return packet != self._start and min(self._index.ranks[packet : packet + 2].tolist()) >= 0
