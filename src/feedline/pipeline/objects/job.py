"""One batch of a user's dataset object in the making. One thread makes all of it, as in a worker of torch's."""

import dataclasses
import traceback
from collections.abc import Callable
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from feedline.core.diagnosis import TRANSFORM
from feedline.core.errors import CannotUnpickle, DataError, OptionError, RaisedByDataset, listed
from feedline.core.spec import Spec
from feedline.pipeline.cached_sizes import CachedSizes
from feedline.pipeline.interfaces import AnyBuffer, Buffers, FrameCache, SegmentKey, Status
from feedline.pipeline.objects.calls import BatchMaker, Calls
from feedline.pipeline.objects.plain_batches import BadSamplesFound, PlainBatches
from feedline.pipeline.objects.slot import ObjectSlot
from feedline.pipeline.stopwatch import Stopwatch
from feedline.protocol import batch_layout, pickling, plain_data
from feedline.protocol.messages import WHOLE_BATCH, Activity, Assign, BadSamples, Encoding, TaskError
from feedline.system import machine
from feedline.transforms import long_lists, module_state
from feedline.transforms.handover import LoadedDataset

_LONGEST_TIME_LIMIT = 1 << 40


@dataclasses.dataclass
class ObjectWork(Generic[AnyBuffer]):
    """What the jobs of one stream share in a worker."""

    spec: Spec
    loaded: LoadedDataset
    maker: BatchMaker
    buffers: Buffers[AnyBuffer]
    encoding: Encoding
    last_bytes: int = 0


class ObjectJob(Generic[AnyBuffer]):
    """It has the interface of `Job`, with a single piece of work."""

    has_transform, is_fully_cached = True, False

    def __init__(
        self,
        assign: Assign,
        stream: ObjectWork[AnyBuffer],
        start_worker: Callable[[], bool],
        cache: Callable[[SegmentKey], FrameCache | None],
    ) -> None:
        """`start_worker` prepares the dataset for this worker unless that is done, and returns whether it had to."""
        self.assign, self.stream, self.start_worker, self.cache = assign, stream, start_worker, cache
        self.collator = ObjectSlot(stream.buffers, stream.last_bytes)
        self.rows: list[int] = np.frombuffer(assign.rows, np.int64).tolist()
        self.positions, self.fetches, self.hits, self.cancelled = iter([0]), 0, 0, False
        self.cached_sizes = [CachedSizes()]
        self._failure: BadSamples | TaskError | None = None
        self._watches: list[Stopwatch] = []

    @property
    def abandoned(self) -> bool:
        return self.cancelled

    def cancel(self) -> None:
        self.cancelled = True

    def row_at(self, position: int) -> int:
        return WHOLE_BATCH

    def start_watch(self, status: Status) -> Stopwatch:
        self._watches.append(watch := Stopwatch(status, may_read=self.stream.maker.reads_files))
        return watch

    def start_finishing(self) -> bool:
        return False

    def failure(self, with_probes: bool) -> BadSamples | TaskError | None:
        return self._failure

    def seconds(self) -> list[float]:
        return [sum(stage) for stage in zip(*(watch.seconds for watch in self._watches), strict=True)]

    def make(self, position: int, decoder: object, watch: Stopwatch) -> None:
        assign, stream = self.assign, self.stream
        calls, indices, blame = _WorkerCalls(self, watch), self.rows, "worker_init_fn"
        try:
            calls.prepare()
            blame = ""
            if assign.indices:
                is_plain, parts = stream.encoding == "plain", [assign.indices]
                indices = plain_data.decoded(parts) if is_plain else pickling.unpickled(parts, stream.loaded.classes)
            calls.columns = batch_layout.values_of(assign.columns)
            self._store(calls.run(stream.maker, indices))
        except BadSamplesFound as found:
            self._failure = found.report(assign.task, self.rows)
        except BaseException as error:  # Even `sys.exit`.
            blame = blame or calls.blame(indices)
            self._failure = TaskError(assign.task, *_reported(error, blame, stream.maker), [])
        self.hits = calls.cache_hits
        long_lists.after_a_batch()
        watch.lap(TRANSFORM)

    def _store(self, batch: object) -> None:
        stream = self.stream
        try:
            is_plain = stream.encoding == "plain"
            parts = plain_data.encoded(batch) if is_plain else pickling.pickled(batch, stream.loaded.classes)
        except Exception as error:
            if stream.encoding == "plain":
                raise _Unsendable(
                    f"A batch holds a {error}. From a shared daemon or another host, it can hold only dicts, lists, "
                    "tuples, text, bytes, numbers and arrays. Convert the value in __getitem__."
                ) from None
            raise _Unsendable(f"A batch cannot be pickled: {error}. Leave that value out of the samples.") from None
        self.collator.fill(parts if is_plain else [*parts, np.frombuffer(stream.loaded.secret, np.uint8)])
        stream.last_bytes = batch_layout.extent(self.collator.layout())


class _Unsendable(DataError):
    pass


def _reported(error: BaseException, blame: str, maker: BatchMaker) -> tuple[str, str]:
    """Returns the kind and the text of a `TaskError`."""
    if isinstance(error, _Unsendable):
        return DataError.__name__, str(error)
    if isinstance(error, CannotUnpickle) or (
        isinstance(maker, PlainBatches) and isinstance(error, OptionError | DataError)
    ):
        return type(error).__name__, str(error)
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith("feedline."):
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames))[-20_000:]
    if type(error).__name__ == "BdbQuit":
        trace += "A worker has no terminal. To use a debugger, run with 0 workers."
    if module_state.left_behind:
        trace += (
            f"Workers lack the script's value of {listed(sorted(module_state.left_behind), 5)}, since it cannot be "
            "pickled. If that is the cause, set it in worker_init_fn or in the first __getitem__."
        )
    return RaisedByDataset.kind_for(error), f"{type(error).__name__} in a worker, on {blame}:\n{trace}"


class _WorkerCalls(Calls):
    restores_generators = False

    def __init__(self, job: ObjectJob[Any], watch: Stopwatch) -> None:
        assign, spec = job.assign, job.stream.spec
        super().__init__(np.frombuffer(assign.keys, np.int64), spec.seed, assign.epoch, watch)
        self._status, [self.cached_sizes] = watch.status, job.cached_sizes
        self._job, timeout = job, min(spec.timeout, _LONGEST_TIME_LIMIT)
        # As for a transform, a first call gets the whole timeout, and a later one leaves time for a retry.
        self._first = max(assign.time_limit, int(timeout)), int(Activity.FIRST_CALL)
        self._later = self._next = max(assign.time_limit, int(timeout / 2)), int(Activity.TRANSFORMING)

    def prepare(self) -> None:
        self._status.enter(Activity.FIRST_CALL, self._first[0])
        if self._job.start_worker():
            machine.keep_freed_memory()
            self._next = self._first
        self._status.enter(Activity.WAITING, self._first[0])

    def _announce(self) -> None:
        job = self._job
        if job.cancelled:
            raise InterruptedError  # Nobody waits for this batch any longer, so nobody sees the error.
        self._status.begin(
            job.assign.task, WHOLE_BATCH if self.position is None else job.rows[self.position], *self._next
        )
        self._next = self._later

    def allocate(self, size: int) -> NDArray[np.uint8]:
        return self._job.collator.allocate(size)

    def cache(self, key: SegmentKey) -> FrameCache | None:
        return self._job.cache(key)
