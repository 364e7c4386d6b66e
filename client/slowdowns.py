"""Warnings that a stream runs without shared memory or without its cache."""

from feedline.core.errors import warn

_FRAMES = "Batches arrive as ZeroMQ frames, which is slower than shared memory."
_NO_CACHE = "This stream has no cache, so every epoch decodes again."
_NO_DISK = "The cache cannot grow, so every epoch decodes what it lacks."


class Slowdowns:
    """Issues each warning at most once for a stream."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def warn(self, no_shared_memory: str, no_cache: str, is_on_disk: bool) -> None:
        """Each argument is a cause with its remedy, or empty. If both are new, they share one warning."""
        if is_on_disk:
            if no_cache and _NO_DISK not in self._said:
                self._said.add(_NO_DISK)
                warn(f"{_NO_DISK} The cause: {no_cache}. Free some space there, or choose another cache_dir.")
            no_cache = ""
        if not (no_shared_memory or no_cache):
            return
        losses = (_FRAMES, no_shared_memory, 'transport="frames"'), (_NO_CACHE, no_cache, "cache=0")
        if new := [loss for loss in losses if loss[1] and loss[0] not in self._said]:
            effects, causes, options = zip(*new, strict=True)
            self._said.update(effects)
            warn(
                f"{' '.join(effects)} The cause: {'. Also: '.join(dict.fromkeys(causes))}. "
                f"To accept that, pass {' and '.join(options)}."
            )
