"""Measuring what a batch's frames take in the cache, for the advice in `stats()`."""

from collections.abc import Callable

from feedline.core.ops import Image


class CachedSizes:
    def __init__(self, measures: bool = False) -> None:
        self.seen: list[int] = []
        """The bytes of each frame that has been seen in the cached form."""
        self.measures = measures
        """Whether to `measure` the frames that are not stored."""

    def measure(self, image: Image, cached_form: Callable[[Image], Image]) -> None:
        """Whole images cost nothing to measure. Resized ones do, but are usually alike, so one of those is enough."""
        cached = cached_form(image)
        self.seen.append(cached.size)
        self.measures = cached is image

    @property
    def mean(self) -> int:
        """0 if no frame has been seen."""
        return sum(self.seen) // max(1, len(self.seen))
