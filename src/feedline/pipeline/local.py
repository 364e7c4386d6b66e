"""The whole pipeline in the caller's own process and thread, with no socket, cache or worker."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks, subsets
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, OptionError, error_named
from feedline.core.spec import Spec, functions_of
from feedline.imaging.decoding import Decoder
from feedline.pipeline.batch_plan import BatchPlanner, plan_batch
from feedline.pipeline.compiled import by_bucket
from feedline.pipeline.datasets import Dataset, StreamData
from feedline.pipeline.interfaces import Unwatched
from feedline.pipeline.job import Job
from feedline.pipeline.request import BatchRequest, assignment_of
from feedline.pipeline.user_functions import UserFunctions
from feedline.protocol import batch_layout
from feedline.protocol.messages import Assign, BadSamples, TaskError
from feedline.sampling.selection import checked_rows

Arrays = dict[str, Any]


class _Memory(NamedTuple):
    bytes: NDArray[np.uint8]


class _Heap:
    def take(self, size: int) -> _Memory:
        return _Memory(np.empty(size, np.uint8))

    def give_back(self, buffer: _Memory) -> None:
        """Does nothing, since the buffer is freed with its last reference."""


class Made(NamedTuple):
    batch: Arrays
    request: BatchRequest
    seconds: list[float]
    """The seconds spent in each worker stage."""
    doubt: str = ""


class LocalPipeline:
    """Not thread-safe. The constructor raises `OptionError` if the spec does not fit the data."""

    def __init__(self, name: str, catalog: Catalog, spec: Spec, may_fuse: bool = True) -> None:
        named = {}
        for option, function in functions_of(spec).items():
            if isinstance(function, str):
                raise OptionError(
                    f"The {option} {function!r} is only a name here, and its code is the daemon's. Open the source "
                    f"with load(..., {option}=function, workers=0) to run it in this process."
                )
            named[option] = function
        self._functions = UserFunctions(named, is_in_trainer=True).of(spec)
        data, mask_length = subsets.for_upload(spec.subset)
        rows = checked_rows(np.frombuffer(data, "<i8"), mask_length, len(catalog)) if data else None
        self.dataset = Dataset(name, catalog)
        self.stream_data = StreamData(self.dataset, spec, rows)
        self._planner, self._decoder = BatchPlanner(self.stream_data), Decoder()
        self._pipelines = by_bucket(self.stream_data.spec, self._functions, may_fuse=may_fuse)
        self.deferred = self._pipelines(0).deferred

    def batch(self, epoch: int, start: int, stop: int) -> Made:
        """Makes the batch for these positions in the epoch."""
        request, job = BatchRequest(self._planner, {}, epoch, start, stop), None
        while True:
            job, bad = self._run(request.assignment(), job)
            if bad is None:
                return Made(_arrays(job, request.columns), request, job.seconds(), job.doubt)
            request.note_bad(bad)

    def sample(self, row: int, epoch: int) -> Arrays:
        """Makes one sample, with no batch axis. A bad file is an error, whatever `on_error` says."""
        rows = np.array([checks.checked("row", row, checks.whole(0, len(self.dataset.catalog) - 1))], np.int64)
        if self.stream_data.episodes and not self.stream_data.episodes.has(row):
            raise OptionError(f"Row {row} is not in this stream's subset, so it has no stack. Choose one that is.")
        plan = plan_batch(self.stream_data, epoch, rows, rows)
        assign, buckets = assignment_of(plan, epoch, self.stream_data), self.stream_data.selection.buckets
        assign.bucket = buckets.of_row.item(row) if buckets else 0
        job, bad = self._run(assign, None)
        if bad is not None:
            raise DataError(self.stream_data.sentence(bad.bad[0]))
        return {
            key: each[0] if isinstance(each, list) else each[0, ...] for key, each in _arrays(job, plan.columns).items()
        }

    def _run(self, assign: Assign, first_try: Job[_Memory] | None) -> tuple[Job[_Memory], BadSamples | None]:
        pipeline = self._pipelines(assign.bucket)
        job = Job(assign, pipeline, _Heap(), [None] * len(pipeline.sources), 1, first_try)
        watch = job.start_watch(Unwatched())
        while not job.abandoned and (position := next(job.positions, None)) is not None:
            job.make(position, self._decoder, watch)
        if job.start_finishing():
            job.make(next(job.positions), self._decoder, watch)
        watch.stop()
        if isinstance(failure := job.failure(with_probes=False), TaskError):
            # With the frames of a transform that has raised, a post-mortem debugger opens inside it.
            raise error_named(failure.kind, failure.text).with_traceback(job.calls.traceback)
        return job, failure


def _arrays(job: Job[_Memory], columns: list[batch_layout.ColumnValues]) -> Arrays:
    buffer = job.collator.buffer
    assert buffer is not None
    return batch_layout.batch_of({each.key: each.view(buffer.bytes) for each in job.collator.layout()}, columns)
