"""The stored images that one task needs, from the cache or from their files."""

import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from feedline.core.diagnosis import CACHE, DECODE, READ, RESIZE
from feedline.core.files import Locator, has_urls, is_pinned, located
from feedline.core.messages import Assign
from feedline.imaging import masks
from feedline.imaging.decoding import Decoder
from feedline.imaging.rendering import Draws, Image
from feedline.worker import reading
from feedline.worker.order import Order
from feedline.worker.stopwatch import Stopwatch

if TYPE_CHECKING:
    from feedline.worker.remote_frames import RemoteFrames

Cached = list[tuple[Image, NDArray[np.int64]]]
"""For each source, its first frame and every frame's distance from that."""


class Frames:
    def __init__(self, assign: Assign, order: Order) -> None:
        self._assign, self._order = assign, order
        self.numbers = np.frombuffer(assign.frames or assign.rows, np.int64)
        # Each stream checks each cached file once, unless the index has a checksum of it.
        self._streams = [0 if is_pinned(listed) else assign.session for listed in assign.files]
        self._remote: RemoteFrames | None = None
        if any(map(has_urls, assign.files)):
            from feedline.worker import remote_frames

            self._remote = remote_frames.RemoteFrames(assign, order, self.numbers, self._streams)

    @functools.cached_property
    def files(self) -> list[list[Locator]]:
        return list(map(located, self._assign.files))

    def all_cached(self) -> Cached | None:
        cached = []
        for source, stream in zip(self._order.sources, self._streams, strict=True):
            if not source.shelf or not (found := source.shelf.get_all(self.numbers, stream)):
                return None
            cached.append(found)
        return cached

    def cached(self, source: int, at: int, watch: Stopwatch) -> Image | None:
        shelf = self._order.sources[source].shelf
        if not shelf:
            return None
        if self._remote:
            image = self._remote.cached(shelf, source, at, self.files[source][at], watch)
        else:
            image = shelf.get(self.numbers.item(at), self._streams[source], self.files[source][at].path)
        if image is not None:
            watch.lap(CACHE)
        return image

    def decoded(
        self, source: int, at: int, draws: Draws | None, decoder: Decoder, watch: Stopwatch
    ) -> tuple[Image, bool]:
        """The image so far, and whether it has been through all the stages that the cache holds the result of.

        With `draws`, only their crop is needed. The image is valid until the decoder's next.
        """
        renderer, shelf = self._order.sources[source].renderer, self._order.sources[source].shelf
        file = self.files[source][at]
        data, stamp = self._remote.read(source, at, file) if self._remote else reading.read(file)
        watch.lap(READ)
        if not shelf or shelf.is_full:
            stamp = None
        if renderer is self._order.mask_renderer:
            image = masks.decode(data, decoder)
        else:
            needed = functools.partial(renderer.needed, draws if stamp is None else None)
            image = decoder.decode(data, renderer.reducible_to, needed if renderer.takes_a_part else None)
        watch.lap(DECODE)
        image = renderer.fitted(image, decoder.full_size)
        if not shelf or stamp is None:
            return image, False
        image = renderer.settled(image)
        watch.lap(RESIZE)
        shelf.put(self.numbers.item(at), self._assign.session, stamp, image)
        watch.lap(CACHE)
        return image, True
