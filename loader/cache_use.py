"""What the workers' reports say about one stream's need for a cache."""

from feedline.protocol.messages import CacheBytes, Done

_RECENT_BATCHES = 100


class CacheUse:
    def __init__(self) -> None:
        self._batches_measured = self._bytes_measured = 0
        self._batches_since_full = _RECENT_BATCHES

    def note(self, done: Done) -> None:
        self._batches_since_full = 0 if done.cache_was_full else self._batches_since_full + 1
        if done.frame_bytes:
            self._batches_measured += 1
            self._bytes_measured += done.frame_bytes

    def added_to(self, cache: CacheBytes) -> CacheBytes:
        """Completes the hosts' figures with this stream's own."""
        row_bytes = self._bytes_measured // max(1, self._batches_measured)
        is_full = self._batches_since_full < _RECENT_BATCHES
        return CacheBytes(cache.used, cache.budget, cache.is_on_disk, cache.host_budget, row_bytes, is_full)
