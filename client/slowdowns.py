"""Warnings that a stream runs without shared memory or without its cache."""

from feedline.core.errors import warn

_FRAMES = "Batches arrive as ZeroMQ frames, which is slower than shared memory."
_NO_CACHE = "This stream has no cache, so every epoch decodes again."


class Slowdowns:
    """Issues each of the two warnings at most once for a stream."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def warn(self, no_shared_memory: str, no_cache: str) -> None:
        """Each argument is a cause with its remedy, or empty. If both are new, they share one warning."""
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
