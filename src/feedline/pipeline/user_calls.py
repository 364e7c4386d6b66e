"""Calling a stream's transforms for one task: their arguments, seeds, time limits and errors."""

import functools
import math
import threading
import traceback
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import hashing
from feedline.core.diagnosis import TRANSFORM
from feedline.core.errors import DataError
from feedline.core.ops import Image
from feedline.pipeline import image_transform
from feedline.pipeline.compiled import Pipeline
from feedline.pipeline.interfaces import Status
from feedline.pipeline.members import MemberValues
from feedline.pipeline.seeding import Seeded
from feedline.pipeline.stopwatch import Stopwatch
from feedline.protocol import batch_layout
from feedline.protocol.messages import Activity, Assign

_SAMPLE_KEY, _BATCH_KEY = 4, 6
_LONGEST_TIME_LIMIT = 1 << 40


class UserCalls:
    def __init__(self, assign: Assign, pipeline: Pipeline, members: MemberValues | None = None) -> None:
        self._assign, self._pipeline, self._members = assign, pipeline, members
        self.keys: NDArray[np.int64] = np.frombuffer(assign.keys, np.int64)
        """For each sample, the number that its random draws are derived from."""
        self.cancelled = False
        self.traceback: TracebackType | None = None
        """Where the user's code has raised, if it runs in the trainer's process."""
        timeout = min(pipeline.spec.timeout, _LONGEST_TIME_LIMIT)
        self._first_limit = max(assign.time_limit, math.ceil(timeout))
        self._later_limit = max(assign.time_limit, math.ceil(timeout / 2))

    def on_sample(self, position: int, images: Mapping[str, Any], path: Callable[[], str], watch: Stopwatch) -> object:
        assert self._pipeline.transform is not None
        given = {name: column[position] for name, column in self._columns.items()}
        given |= self._members.given[position] if self._members else {}
        sample, seed = {**images, **given}, self._seeds[position]
        result = self._call(self._pipeline.transform, sample, seed, lambda: f"transform raised on {path()}", watch)
        return self._members.after_transform(position, result) if self._members else result

    def on_image(self, pixels: Image, seed: int, path: Callable[[], str], watch: Stopwatch) -> NDArray[Any]:
        """Runs the stages of the image transform that are not native."""
        function, given = self._pipeline.image_transform, {"image": pixels}
        assert function is not None
        result = self._call(function, given, seed, lambda: f"image_transform raised on {path()}", watch)
        return image_transform.checked(result)

    def on_batch(self, made: dict[str, Any], watch: Stopwatch) -> object:
        """Calls the batch transform on the pipeline's arrays, `made`, together with the columns."""
        assert self._pipeline.batch_transform is not None
        batch = batch_layout.with_columns(made, self._assign.columns)
        seed = int(hashing.of_rows(self.keys, _BATCH_KEY, self._pipeline.spec.seed, self._assign.epoch).sum())
        first_rows = np.frombuffer(self._assign.rows, np.int64)[:8].tolist()
        blame = f"batch_transform raised on the batch that starts with the rows {first_rows}"
        return self._call(self._pipeline.batch_transform, batch, seed, lambda: blame, watch)

    def _call(
        self, function: Seeded, given: dict[str, Any], seed: int, blame: Callable[[], str], watch: Stopwatch
    ) -> object:
        watch.status.enter(Activity.WAITING, self._assign.time_limit)
        try:
            result, seconds = function(given, seed, functools.partial(self._announce, watch.status))
        except BaseException as error:  # Even `sys.exit`, which would end only this thread.
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise  # The pipeline runs in the user's own process.
            ours = error.__traceback__ and error.__traceback__.tb_next
            if function.is_in_trainer:  # In a worker, the frames would keep the batch's slot alive.
                self.traceback = ours and ours.tb_next
            trace = "".join(traceback.format_exception(type(error), error, ours and ours.tb_next))
            if type(error).__name__ == "BdbQuit" and not function.is_in_trainer:
                trace += "A worker has no terminal. Pass workers=0 to use a debugger."
            if isinstance(error, TypeError) and "positional argument" in str(error):
                trace += "A transform is called with (sample, rng). One that takes an image is an image_transform."
            raise DataError(f"{blame()}:\n{trace[-20_000:]}") from None
        watch.status.enter(Activity.READING, self._assign.time_limit)
        watch.lap(None)  # Waiting for another thread's turn is not the transform's time.
        watch.seconds[TRANSFORM] += seconds
        return result

    def _announce(self, status: Status, last_seconds: float | None) -> None:
        """Publishes the call's time limit. A first call may load a model, so it gets the trainer's whole timeout. A
        later one gets half, which leaves time for a retry, or three times the last call's time if that is more.
        """
        if self.cancelled:
            raise InterruptedError  # The task was cancelled while this thread waited, so nobody sees this error.
        if last_seconds is None:
            status.enter(Activity.FIRST_CALL, self._first_limit)
        else:
            status.enter(Activity.TRANSFORMING, max(self._later_limit, math.ceil(3 * last_seconds)))

    @functools.cached_property
    def _columns(self) -> dict[str, Any]:
        """The columns for a transform. `valid` is left out: it describes a position, and a kept sample may move."""
        is_padded = self._pipeline.spec.pad_last
        return batch_layout.values_of(
            [each for each in self._assign.columns if not (is_padded and each.key == "valid")]
        )

    @functools.cached_property
    def _seeds(self) -> list[int]:
        seeds: list[int] = hashing.of_rows(
            self.keys, _SAMPLE_KEY, self._pipeline.spec.seed, self._assign.epoch
        ).tolist()
        return seeds
