"""The stored images that one task needs, from the cache or from their files."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import clips
from feedline.core.diagnosis import CACHE, DECODE, READ, RESIZE
from feedline.core.errors import shown
from feedline.core.files import FRAME, FileList, Locator, has_checksums, has_urls, located
from feedline.core.ops import Draws, Image
from feedline.core.views import Kind
from feedline.imaging import doubts
from feedline.imaging.decoding import Decoder
from feedline.pipeline import full_range, masks, stored_shapes
from feedline.pipeline.cached_sizes import CachedSizes
from feedline.pipeline.compiled import Pipeline
from feedline.pipeline.interfaces import FrameCache, FrameRing
from feedline.pipeline.stopwatch import Stopwatch
from feedline.pipeline.stored_shapes import StoredShape
from feedline.protocol.messages import Assign
from feedline.storage import reading

if TYPE_CHECKING:
    from feedline.pipeline.groups import GroupReader
    from feedline.pipeline.remote_frames import RemoteFrames

Cached = list[tuple[Image, NDArray[np.int64]]]
"""For each source, its first frame and every frame's byte offset from that one."""


class CacheEntries(NamedTuple):
    """Where the cache has a task's frames of one source."""

    rows: NDArray[np.int64]
    frames: NDArray[np.int64] | None
    """Each one's number in its sequence, or -1 for an image on its own. None if there is no sequence."""

    @classmethod
    def of(cls, listed: FileList, numbers: NDArray[np.int64]) -> "CacheEntries":
        if not any(home.sequence for home in listed.homes):
            return cls(numbers, None)
        _, frames, lengths, rows = np.frombuffer(listed.places, np.int64).reshape(-1, 4).T
        return cls(np.where(lengths == FRAME, rows, numbers), np.where(lengths == FRAME, frames, -1))


class Frames:
    def __init__(
        self, assign: Assign, pipeline: Pipeline, caches: Sequence[FrameCache | None], rings: Sequence[FrameRing] = ()
    ) -> None:
        self._assign, self._pipeline, self._caches = assign, pipeline, caches
        self.numbers = np.frombuffer(assign.frames or assign.rows, np.int64)
        count = len(assign.rows) // 8
        self.places = (np.frombuffer(assign.places, np.int64) if assign.places else np.arange(count)).reshape(count, -1)
        """For each sample, the indices of its frames among the task's frames; -1 for a frame of zeros."""
        self._entries = [CacheEntries.of(listed, self.numbers) for listed in assign.files]
        # Each stream checks each cached file once, unless the index has a checksum of it.
        self._streams = [0 if has_checksums(listed) else assign.session for listed in assign.files]
        self.doubts: dict[tuple[int, int], str] = {}
        """A sentence about each file that decodes to a doubtful result, by frame and source."""
        self._has_masks = any(source.kind is Kind.MASK for source in pipeline.sources)
        self.cached_sizes = [CachedSizes() for _ in caches]
        self._sizes: dict[tuple[int, int], tuple[int, int]] = {}
        self.shapes: dict[int, StoredShape] = {}
        """The shape of each frame that has been read from the source that keeps shapes."""
        self._readers: dict[int, GroupReader] = {}
        for at, source in enumerate(pipeline.sources):
            if source.is_of_clips or self._entries[at].frames is not None:
                from feedline.pipeline import groups

                places = self.places[:0] if source.is_of_clips else self.places[:, source.frames]
                nearest = min(source.frames, key=lambda frame: abs(frame - pipeline.own_frame))
                needs = functools.partial(groups.needs_of, assign.files[at], places, self.places[:, nearest])
                ring = rings[at] if rings else None
                self._readers[at] = groups.GroupReader(
                    source, caches[at], ring, assign.session, needs, not assign.alone
                )
        self._remote: RemoteFrames | None = None
        if any(map(has_urls, assign.files)):
            from feedline.pipeline import remote_frames

            self._remote = remote_frames.RemoteFrames(assign, pipeline, caches, self.numbers, self._streams)

    @functools.cached_property
    def files(self) -> list[list[Locator]]:
        return list(map(located, self._assign.files))

    def all_cached(self) -> Cached | None:
        cached: Cached = []
        for source, (cache, (rows, frames)) in enumerate(zip(self._caches, self._entries, strict=True)):
            if not cache or (frames is not None and frames.min() < 0):
                return None
            is_whole = len(self._pipeline.sources[source].frames) == self.places.shape[1]
            read = slice(None) if is_whole else self._read_for(source, slice(None))
            if not (
                found := cache.get_all(rows[read], self._streams[source], None if frames is None else frames[read])
            ):
                return None
            offsets = np.zeros(len(self.numbers), np.int64)
            offsets[read] = found[1]
            self.cached_sizes[source].seen.append(found[0].size)
            cached.append((found[0], offsets))
        return cached

    def _read_for(self, source: int, run: slice) -> list[int]:
        """Returns the indices, among the task's frames, of those that these samples read of a source."""
        places = self.places[run].take(self._pipeline.sources[source].frames, 1)
        return [at for at in dict.fromkeys(places.ravel().tolist()) if at >= 0]

    def expected_from_disk(self) -> int:
        """Returns about how many bytes `read_all` would give for each frame, or 0 if it is not worth a try."""
        sizes = [cache.last_hit_bytes if cache else 0 for cache in self._caches]
        return sum(sizes) if all(sizes) and not self._remote else 0

    def read_all(self, run: slice) -> Cached | None:
        """Like `all_cached`, for some of the samples and a cache on disk. The offsets of the other frames are 0."""
        cached: Cached = []
        for source, (cache, stream, files) in enumerate(zip(self._caches, self._streams, self.files, strict=True)):
            frames = self._read_for(source, run)
            rows = self._entries[source].rows[frames].tolist()
            if not cache or (pixels := cache.read_all(rows, stream, [files[at] for at in frames])) is None:
                return None
            offsets = np.zeros(len(self.numbers), np.int64)
            offsets[frames] = np.arange(0, pixels.size, pixels[0].size)
            self.cached_sizes[source].seen.append(pixels[0].size)
            cached.append((pixels[0], offsets))
        return cached

    def read_ahead(self) -> None:
        for source, cache in enumerate(self._caches):
            if cache:
                cache.read_ahead(functools.partial(lambda source: self.files[source], source))

    def cached(self, source: int, at: int, watch: Stopwatch) -> Image | None:
        cache = self._caches[source]
        if source in self._readers and (file := self.files[source][at]).length == FRAME:
            image = self._readers[source].stored(self._entries[source].rows.item(at), file)
        elif not cache:
            return None
        elif self._remote:
            image = self._remote.cached(cache, source, at, self.files[source][at], watch)
        else:
            image = cache.get(self.numbers.item(at), self._streams[source], self.files[source][at])
        if image is not None:
            image = self._pixels_of(image, source, at)
            watch.lap(CACHE)
        return image

    def _pixels_of(self, record: Image, source: int, at: int) -> Image:
        """Takes note of a record of the cache, and returns its pixels."""
        self.cached_sizes[source].seen.append(record.size)
        if self._pipeline.sources[source].keeps_shapes:
            record, self.shapes[at] = stored_shapes.detached(record)
        return record

    def decoded(
        self, source: int, at: int, draws: Draws | None, decoder: Decoder, watch: Stopwatch
    ) -> tuple[Image, bool, bool]:
        """Returns the image; whether it is in the cached form, that is, past all the stages that are not random; and
        whether the cache had it after all, under the file's content.

        With `draws`, only their crop need be decoded. The image is valid until the decoder's next call.
        """
        renderer, cache = self._pipeline.sources[source].renderer, self._caches[source]
        file = self.files[source][at]
        if file.length == FRAME:
            image = self._readers[source].decoded(self._entries[source].rows.item(at), file, decoder, watch)
            if doubt := self._readers[source].doubt:
                self.doubts[at, source] = doubt
            return self._pixels_of(image, source, at), True, False
        data, stamp = self._remote.read(source, at, file) if self._remote else reading.read(file)
        watch.lap(READ)
        row = self.numbers.item(at)
        if cache and stamp is not None and (found := cache.get_by_content(row, file, data, stamp)) is not None:
            watch.lap(CACHE)
            return self._pixels_of(found, source, at), True, True
        if not cache or cache.is_full:
            stamp = None
        decoder.applies_exif = self._pipeline.spec.exif
        kind = self._pipeline.sources[source].kind
        if kind is not Kind.PICTURE:
            image = (masks if kind is Kind.MASK else full_range).decode(data, decoder)
        else:
            needed = functools.partial(renderer.needed, draws if stamp is None else None)
            image = decoder.decode(data, renderer.reducible_to, needed if renderer.takes_a_part else None)
        if decoder.doubt:  # It is not cached, so that every stream that reads it is warned.
            self.doubts[at, source], stamp = f"{shown(file.name)} {decoder.doubt}.", None
        if self._has_masks:
            self._compare_sizes(source, at, decoder.full_size)
        if keeps_shapes := self._pipeline.sources[source].keeps_shapes:
            self.shapes[at] = StoredShape.of_last(decoder)
        watch.lap(DECODE)
        image = renderer.fitted(image, decoder.full_size)
        if not cache or stamp is None:
            if self.cached_sizes[source].measures:
                self.cached_sizes[source].measure(image, renderer.cached_form)
            return image, False, False
        image = renderer.cached_form(image)
        self.cached_sizes[source].seen.append(image.size)
        watch.lap(RESIZE)
        record = stored_shapes.attached(image, self.shapes[at]) if keeps_shapes else image
        cache.put(row, self._assign.session, file, data, stamp, record)
        watch.lap(CACHE)
        return image, True, False

    def clip(
        self, source: int, at: int, clip: clips.Clip, draw: float, decoder: Decoder, watch: Stopwatch
    ) -> tuple[list[Image], bool]:
        """Returns the frames of a clip in the cached form, and whether the cache had all of them."""
        reader, file = self._readers[source], self.files[source][at]
        opened = reader.video(self.numbers.item(at), file)
        watch.lap(READ)
        if (length := len(opened.sequence)) < clips.span_of(clip):
            self.doubts[at, source] = (
                f"{shown(file.name)} has only {length:,} frames, and a clip spans {clips.span_of(clip):,}, so some are "
                "repeated. To avoid that, lower Clip's frames or stride, or leave out the short videos. "
                '"feedline check --json" lists the length of each.'
            )
        if isinstance(clip, clips.WholeVideo):
            reader.store_all(opened, decoder, watch)
        is_random = clip.start == "random"
        images, is_a_hit = reader.clip(opened, clips.frames_of(clip, length, draw), is_random, decoder, watch)
        self.cached_sizes[source].seen.append(images[0].size * (length if is_random else min(length, clip.frames)))
        return images, is_a_hit

    def _compare_sizes(self, source: int, at: int, size: tuple[int, int]) -> None:
        """Doubts a mask that has the shape of none of its sample's images, which are decoded before it."""
        sources = self._pipeline.sources
        if sources[source].kind is not Kind.MASK:
            self._sizes[at, source] = size
            return
        images = [self._sizes.get((at, other)) for other, each in enumerate(sources) if each.kind is not Kind.MASK]
        if images and images[0] and all(each and not doubts.have_one_shape(size, each) for each in images):
            name = shown(self.files[source][at].name)
            self.doubts[at, source] = f"The mask {name} {doubts.about_shapes(size, images[0])}."
