"""How many batches a stream may ask for ahead, and how many it may hold."""

from feedline.core.spec import MAX_PREFETCH, known_sample_bytes, memory_remedy
from feedline.loader.budget import Budget
from feedline.pipeline.datasets import StreamData
from feedline.protocol import batch_layout
from feedline.protocol.messages import HELD_BATCHES

LIGHT_TASKS_PER_WORKER = 8
_FOR_AN_UNKNOWN_SIZE = 6


class Credit:
    def __init__(self, peer: bytes, stream_data: StreamData, budget: Budget) -> None:
        self._peer, self._stream_data, self._budget = peer, stream_data, budget
        self.ahead = self.holdable = self._most_ahead = self._most_holdable = 0
        self.batch_bytes = stream_data.batch_size * known_sample_bytes(stream_data.spec)
        self._arrays: list[batch_layout.Placed] | None = None
        self._granted_for: tuple[int, int] | None = None

    @property
    def most_tasks(self) -> int:
        """The most tasks that the client may have at once. It may not yet have heard that its credit has shrunk."""
        return self._most_ahead + self._most_holdable + 2

    def measure(self, batch: list[batch_layout.Placed]) -> None:
        if batch != self._arrays:
            self.batch_bytes, self._arrays = max(self.batch_bytes, batch_layout.extent(batch)), batch

    def grant(self, workers: int, is_light: bool) -> None:
        """Sets the credit to as many batches as the workers take at once, plus some for workers that finish early.

        Raises `OptionError` if there is too little memory for the minimum.
        """
        wanted = LIGHT_TASKS_PER_WORKER * workers + 4 if is_light else 2 * workers + 2
        if self._arrays is None and not self.batch_bytes:
            wanted = min(wanted, _FOR_AN_UNKNOWN_SIZE)
        if self._granted_for == (wanted, self.batch_bytes):
            return
        budget, size, own = self._budget, max(1, self.batch_bytes), self._stream_data.bytes
        prefetch = self._stream_data.spec.prefetch
        least = prefetch or 4
        budget.reserve(self._peer, own + size * (least + 1), memory_remedy(self._stream_data.spec))
        most = prefetch or max(least, min(wanted, budget.memory // 8 // size, MAX_PREFETCH))
        fitting = (budget.reserve_optional(self._peer, own + size * (most + HELD_BATCHES)) - own) // size
        self.ahead = max(least, min(most, fitting - 2))  # A plain training loop holds two batches at a time.
        self.holdable = min(HELD_BATCHES, fitting - self.ahead)
        self._most_ahead = max(self._most_ahead, self.ahead)
        self._most_holdable = max(self._most_holdable, self.holdable)
        self._granted_for = wanted, self.batch_bytes
