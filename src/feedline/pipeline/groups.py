"""Frames of videos and arrays. They are decoded a group at a time, and the whole group is kept if there is room."""

import collections
import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from feedline.core import time_limits
from feedline.core.diagnosis import CACHE, DECODE, READ, RESIZE
from feedline.core.errors import BadSample, FeedlineError, shown
from feedline.core.files import FRAME, VIDEO, FileList, Home, Locator, located
from feedline.core.ops import Image
from feedline.core.texts import Rows
from feedline.core.views import Kind
from feedline.imaging import sequences
from feedline.imaging.codecs import raw
from feedline.imaging.decoding import Decoder
from feedline.pipeline import full_range, masks, stored_shapes
from feedline.pipeline.compiled import Source
from feedline.pipeline.interfaces import FrameCache, FrameRing
from feedline.pipeline.stopwatch import Stopwatch
from feedline.storage import waiting
from feedline.system import locks

Result = Image | BadSample
_POLL_SECONDS, _SECONDS_PER_FRAME = 0.001, 0.01


class Opened(NamedTuple):
    """A sequence, with what the cache knows it by."""

    sequence: sequences.Sequence
    row: int
    file: Locator
    stamp: int | None

    @classmethod
    def of(cls, row: int, file: Locator) -> "Opened":
        assert file.archive is not None
        stamp = sequences.stamp_of(file.archive)
        return cls(sequences.opened(file.archive, stamp), row, file, stamp)


class Needs(NamedTuple):
    """What a task needs of one sequence."""

    file: Locator
    uses: collections.Counter[int]
    """How many samples have yet to take each frame."""
    own: set[int]
    """The frames that are nearest to the samples' own rows."""


def needs_of(listed: FileList, places: Rows, own: Rows) -> dict[int, Needs]:
    """Returns a task's needs by each sequence's row in the cache. `places` has a row for each sample, with the indices
    in `listed` of the frames that it reads, and `own` has the index of the one that is nearest to each sample's row.
    """
    files, needs, own_places = located(listed), dict[int, Needs](), set(own.tolist())
    for at in (at for sample in places.tolist() for at in set(sample) if at >= 0 and files[at].length == FRAME):
        file = files[at]
        each = needs.setdefault(file.checksum, Needs(file, collections.Counter(), set()))
        each.uses[file.offset] += 1
        if at in own_places:
            each.own.add(file.offset)
    return needs


class GroupReader:
    """Reads one source for one task. Every frame that it returns is in the cached form."""

    def __init__(
        self,
        source: Source,
        cache: FrameCache | None,
        ring: FrameRing | None,
        stream: int,
        needs: Callable[[], Mapping[int, Needs]],
        may_work_ahead: bool,
    ) -> None:
        """`needs` gives the task's needs by each sequence's row in the cache. It is called only after a miss."""
        self._source, self._cache, self._ring, self._stream = source, cache, ring, stream
        self._needs, self._may_work_ahead = functools.cache(needs), may_work_ahead
        self._held: dict[tuple[int, int], Result] = {}
        """Frames that have been decoded for this task, until their last sample has taken them."""
        self._ahead: Iterator[tuple[int, int]] | None = None
        self.doubt = ""
        """A sentence about a frame that has decoded to a doubtful result."""

    def stored(self, row: int, file: Locator) -> Image | None:
        """Returns the frame if the cache or the ring has it."""
        home = file.archive
        assert home is not None
        if (row, file.offset) in self._held:
            return None
        image = self._cache.get(row, self._stream, file, functools.partial(_stamp_of, home)) if self._cache else None
        if image is None and self._ring and (stamp := sequences.stamp_of(home)) is not None:
            return self._ring.get(row, file.offset, stamp)
        return image

    def decoded(self, row: int, file: Locator, decoder: Decoder, watch: Stopwatch) -> Image:
        """Returns a frame that `stored` lacks. The same pass decodes all that the task needs of its group."""
        frame, uses = file.offset, self._needs()[row].uses
        if (result := self._held.get((row, frame))) is None:
            opened = Opened.of(row, file)
            watch.lap(READ)
            if frame >= len(opened.sequence):
                raise sequences.beyond_the_end(frame, len(opened.sequence))
            group = opened.sequence.group_of(frame)
            with self._claim(opened, group, decoder, watch):
                result = self._held.get((row, frame))
                result = self.stored(row, file) if result is None else result
                result = self._hold(opened, group, frame, decoder, watch) if result is None else result
        uses[frame] -= 1
        if uses[frame] <= 0:
            self._held.pop((row, frame), None)
        return _good(result)

    def video(self, row: int, file: Locator) -> Opened:
        """Opens a row's whole file as a sequence."""
        if not file.name:
            raise BadSample("has an empty cell where the path of a video should be")
        return Opened.of(row, Locator(file.name, Home(file.name, sequence=VIDEO), 0, FRAME))

    def clip(
        self, opened: Opened, frames: list[int], keeps_groups: bool, decoder: Decoder, watch: Stopwatch
    ) -> tuple[list[Image], bool]:
        """Returns these frames of a video, and whether the cache had all of them."""
        found: dict[int, Result] = {}

        def look_up(some: list[int]) -> list[int]:
            images = {frame: self.stored(opened.row, opened.file._replace(offset=frame)) for frame in some}
            found.update((frame, image) for frame, image in images.items() if image is not None)
            return [frame for frame in some if frame not in found]

        missing = look_up(sorted(set(frames)))
        watch.lap(CACHE)
        by_group = collections.defaultdict(list)
        for frame in missing:
            by_group[opened.sequence.group_of(frame)].append(frame)
        for group, some in by_group.items():
            with self._claim(opened, group, decoder, watch):
                if needed := look_up(some):
                    found |= self._decode(
                        opened, group, needed, keeps_groups and self._has_room(opened), decoder, watch
                    )
        return [_good(found[frame]) for frame in frames], not missing

    def store_all(self, opened: Opened, decoder: Decoder, watch: Stopwatch) -> None:
        """Stores a video's frames while there is room. Bad frames cost only the rest of their group, and then raise."""
        frame, errors = 0, list[str]()
        while frame < len(opened.sequence):
            try:
                self.clip(opened, [frame], True, decoder, watch)
                frame += 1
            except BadSample as error:
                frame, errors = opened.sequence.group_of(frame).stop, errors or [str(error)]
            waiting.sign_of_life()
            if not self._has_room(opened):
                break
        if errors:
            raise BadSample(errors[0])

    def _hold(self, opened: Opened, group: range, frame: int, decoder: Decoder, watch: Stopwatch) -> Result:
        """Decodes what the task needs of a group, and returns one frame of it."""
        needs = self._needs()[opened.row]
        needed = sorted({frame, *(each for each, uses in needs.uses.items() if uses > 0 and each in group)})
        # A group that only a window reaches into is not among those that are being mixed, and would crowd the ring.
        is_whole = self._has_room(opened) or bool(self._ring and opened.stamp is not None and needs.own & set(needed))
        results = self._decode(opened, group, needed, is_whole, decoder, watch)
        self._held.update(((opened.row, each), result) for each, result in results.items())
        return results[frame]

    def _has_room(self, opened: Opened) -> bool:
        cache = self._cache
        if not cache or cache.is_full or opened.stamp is None:
            return False
        return cache.start_sequence(opened.row, self._stream, opened.stamp, len(opened.sequence))

    def _decode(
        self, opened: Opened, group: range, needed: list[int], is_whole: bool, decoder: Decoder, watch: Stopwatch
    ) -> dict[int, Result]:
        """Returns the needed frames. They are stored too, and with `is_whole` so is the rest of their group."""
        results: dict[int, Result] = {}
        is_stored, wanted = self._has_room(opened), set(needed)
        decoder.doubt = None
        frames = opened.sequence.read(list(group) if is_whole else needed, decoder)
        for frame, stored_form in frames:
            watch.lap(DECODE)
            waiting.sign_of_life()
            if frame in wanted or is_stored or self._ring:
                result = self._cached_form(stored_form, decoder, watch)
                if decoder.doubt:  # It is not stored, so that every stream that reads it is warned.
                    self.doubt = f"{shown(opened.file.name)} {decoder.doubt}."
                else:
                    is_stored = self._store(opened, frame, result, is_stored)
                watch.lap(CACHE)
                if frame in wanted:
                    results[frame] = result
            decoder.doubt = None
            if len(results) == len(wanted) and not (is_stored or self._ring):
                break
        return results

    def _cached_form(self, frame: sequences.Frame, decoder: Decoder, watch: Stopwatch) -> Result:
        kind, renderer = self._source.kind, self._source.renderer
        if isinstance(frame, BadSample):
            return frame
        shape = None
        if isinstance(frame, bytes) or kind is not Kind.PICTURE:
            data, decoder.applies_exif = frame if isinstance(frame, bytes) else raw.file_of(frame), renderer.spec.exif
            try:
                if kind is Kind.PICTURE:
                    frame = decoder.decode(data)
                else:
                    frame = (masks if kind is Kind.MASK else full_range).decode(data, decoder)
            except BadSample as error:
                return error
            shape = stored_shapes.StoredShape.of_last(decoder)
            watch.lap(DECODE)
        image = renderer.cached_form(renderer.fitted(frame, frame.shape[:2]))
        if self._source.keeps_shapes:
            image = stored_shapes.attached(image, shape or stored_shapes.StoredShape(*frame.shape[:2]))
        image = image.copy() if np.may_share_memory(image, frame) else image
        watch.lap(RESIZE)
        return image

    def _store(self, opened: Opened, frame: int, result: Result, in_cache: bool) -> bool:
        """Stores a good frame in the cache or else in the ring, and returns whether the cache still has room."""
        cache, stamp = self._cache, opened.stamp
        if isinstance(result, BadSample) or stamp is None:
            return in_cache
        if self._ring:  # A ring that does not fit must not wait to say so until the cache is full, hours into a run.
            self._ring.open(result.size)
        if cache and in_cache:
            cache.put(opened.row, self._stream, opened.file._replace(offset=frame), b"%d" % stamp, stamp, result)
            in_cache = not cache.is_full
        if self._ring and not in_cache:
            self._ring.put(opened.row, frame, stamp, result)
        return in_cache

    @contextlib.contextmanager
    def _claim(self, opened: Opened, group: range, decoder: Decoder, watch: Stopwatch) -> Iterator[None]:
        """Waits until nobody else is decoding the group for the same store, and keeps them from starting to."""
        deadline = time.monotonic() + time_limits.CLAIMED_GROUP + _SECONDS_PER_FRAME * len(group)
        while len(group) > 1 and time.monotonic() < deadline:
            with locks.host_wide(self._claim_name(opened, group)) as is_ours:
                if is_ours:
                    yield
                    return
            if not self._work_ahead(decoder, watch):
                time.sleep(_POLL_SECONDS)
                waiting.sign_of_life()
                watch.lap(None)
        yield

    def _claim_name(self, opened: Opened, group: range) -> object:
        is_shared = self._ring or (self._cache and not self._cache.is_full)
        return opened.file.name, group.start, self._source.cached_stages if is_shared else (os.getpid(), id(self))

    def _work_ahead(self, decoder: Decoder, watch: Stopwatch) -> bool:
        """Decodes another group that the task needs and nobody has claimed. Returns False if there is none."""
        if self._ahead is None:
            by_row = self._needs() if self._may_work_ahead else {}
            self._ahead = iter([(row, frame) for row, each in by_row.items() for frame in sorted(each.own)][::-1])
        for row, frame in self._ahead:
            file = self._needs()[row].file._replace(offset=frame)
            if not self._lacks(row, file):
                continue
            with contextlib.suppress(FeedlineError, BadSample):  # That sample's own turn reports it.
                opened = Opened.of(row, file)
                if frame < len(opened.sequence):
                    group = opened.sequence.group_of(frame)
                    with locks.host_wide(self._claim_name(opened, group)) as is_ours:
                        if is_ours and self._lacks(row, file):  # Another may have finished the group meanwhile.
                            self._hold(opened, group, frame, decoder, watch)
                            return True
        return False

    def _lacks(self, row: int, file: Locator) -> bool:
        """Whether a sample has yet to take this frame, and nobody has decoded it."""
        is_awaited = self._needs()[row].uses[file.offset] > 0 and (row, file.offset) not in self._held
        return is_awaited and self.stored(row, file) is None


def _stamp_of(home: Home, _: bytes) -> int | None:
    return sequences.stamp_of(home)


def _good(result: Result) -> Image:
    if isinstance(result, BadSample):
        raise BadSample(str(result))  # A new error, since a traceback on the held one would keep the task alive.
    return result
