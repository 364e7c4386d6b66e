"""One batch in the making, shared by a pool's threads: what is left to do, and what has gone wrong."""

import contextlib
import functools
import traceback
from collections.abc import Sequence
from typing import Generic

import numpy as np

from feedline.core.diagnosis import AUGMENT, CACHE, READ, RESIZE
from feedline.core.errors import BadSample, DataError, FeedlineError, NoRoom, OptionError
from feedline.core.files import Locator
from feedline.imaging.decoding import Decoder
from feedline.pipeline.annotations.task import TaskAnnotations
from feedline.pipeline.cached_sizes import CachedSizes
from feedline.pipeline.collate import Collator
from feedline.pipeline.compiled import Pipeline
from feedline.pipeline.frames import Cached, Frames
from feedline.pipeline.interfaces import AnyBuffer, Buffers, FrameCache, FrameRing, Status
from feedline.pipeline.members import MemberValues
from feedline.pipeline.samples import Samples
from feedline.pipeline.steps import Steps
from feedline.pipeline.stopwatch import Stopwatch
from feedline.pipeline.user_calls import UserCalls
from feedline.protocol.messages import WHOLE_BATCH, Activity, Assign, BadFile, BadSamples, FileProbe, TaskError
from feedline.storage import waiting
from feedline.storage.fingerprint import probes_of
from feedline.transforms import user_function

_BAD_PER_MESSAGE = 1024
_BYTES_READ_AT_ONCE = 4 << 20
"""The limit for one read from a cache on disk, so that the pixels are still in the CPU's cache for the kernel."""


class Job(Generic[AnyBuffer]):
    """Call `make` for each of `positions`, and then `start_finishing`. If that returns true, `positions` has one more
    entry, which stands for the work on the whole batch.
    """

    def __init__(
        self,
        assign: Assign,
        pipeline: Pipeline,
        buffers: Buffers[AnyBuffer],
        caches: Sequence[FrameCache | None],
        threads: int = 1,
        first_try: "Job[AnyBuffer] | None" = None,
        rings: Sequence[FrameRing] = (),
    ) -> None:
        """`caches` has an entry for each source, and so has `rings` unless it is empty. `first_try` is the job for the
        same task before its bad samples were removed; its good samples are kept.
        """
        # A sample's members are needed before its images, so by URL they are also asked for first.
        self._members: MemberValues | None = None
        if assign.members:
            with waiting.limited_to(pipeline.spec.timeout):
                self._members = MemberValues(assign, first_try._members if first_try else None)
        self.assign, self._pipeline, self._frames = assign, pipeline, Frames(assign, pipeline, caches, rings)
        self.has_transform = bool(pipeline.transform or pipeline.image_transform or pipeline.batch_transform)
        self.fetches = 0
        self._earlier_doubt: str = first_try.doubt if first_try else ""
        self.stopwatches: list[Stopwatch] = first_try.stopwatches if first_try else []
        self._bad: dict[int, str] = {}
        self._errors: dict[int, FeedlineError] = {}
        self.rows: list[int] = np.frombuffer(assign.rows, np.int64).tolist()
        count, spare = len(self.rows), self._members.spare_bytes if self._members else 0
        spare += pipeline.batch_ops.spare_bytes(count) if pipeline.batch_ops else 0
        self._annotations: TaskAnnotations | None = None
        if pipeline.annotations:
            self._annotations = TaskAnnotations(assign, pipeline, first_try._annotations if first_try else None)
            spare += self._annotations.spare_bytes
        self.collator: Collator[AnyBuffer] = (
            first_try.collator if first_try else Collator(count, buffers, pipeline, spare)
        )
        self.calls: UserCalls = UserCalls(assign, pipeline, self._members)
        self._steps = Steps(assign, pipeline, self._frames, self.calls, self._annotations)
        self._samples = Samples(pipeline, self._frames.places, self._steps, self.collator)
        self._cached: Cached | None = None
        if first_try:
            self.collator.rearrange(first_try.calls.keys.tolist(), self.calls.keys.tolist())
        elif pipeline.copies_in_bulk:
            self._cached = self._frames.all_cached()
        self._run, forms = -(-count // threads), self.collator.forms
        todo = [i for i in range(count) if forms[i] is None] if self._cached is None else range(0, count, self._run)
        self._made = count if self._cached is not None else len(todo)
        self._is_finishing = False
        is_plain = pipeline.copies_in_bulk and not (first_try or self._members or assign.alone)
        frame_bytes = self._frames.expected_from_disk() if is_plain and self._cached is None else 0
        self._reads_runs = frame_bytes > 0
        if self._reads_runs:
            self._run = min(self._run, 1 + _BYTES_READ_AT_ONCE * count // (frame_bytes * len(self._frames.numbers)))
            todo = range(0, count, self._run)
        self.positions = iter(todo)
        """The first position of each piece of work. Threads share this iterator, whose `next` is atomic."""

    @property
    def is_fully_cached(self) -> bool:
        """Whether all the job's pixels are in the cache, and need only the last kernel."""
        return self._cached is not None and not (self.has_transform or self._pipeline.batch_ops or self._members)

    @property
    def cancelled(self) -> bool:
        return self.calls.cancelled

    def cancel(self) -> None:
        self.calls.cancelled = True

    @property
    def abandoned(self) -> bool:
        """Whether making more samples is pointless. Samples start in order, so stopping hides no earlier error."""
        return self.calls.cancelled or bool(self._errors)

    def row_at(self, position: int) -> int:
        """Returns the row to blame if this piece of work hangs or crashes."""
        return WHOLE_BATCH if self._is_finishing else self.rows[position]

    def start_watch(self, status: Status) -> Stopwatch:
        waiting.report_to(functools.partial(status.enter, Activity.READING, self.assign.time_limit))
        self.stopwatches.append(watch := Stopwatch(status, may_read=self._cached is None or bool(self._members)))
        return watch

    def make(self, position: int, decoder: Decoder, watch: Stopwatch) -> None:
        """Does one piece of the work. Whatever goes wrong is kept for `failure`."""
        if not (position or self._is_finishing):
            self._frames.read_ahead()
        if self._reads_runs and not self._is_finishing:
            self._make_run(slice(position, position + self._run), decoder, watch)
        else:
            self._make(position, decoder, watch)

    def _make_run(self, run: slice, decoder: Decoder, watch: Stopwatch) -> None:
        """Makes neighbouring samples from the cache on disk in one call, or else one by one."""
        cached = self._frames.read_all(run)
        watch.lap(CACHE)
        with contextlib.suppress(FeedlineError, OSError, MemoryError):  # The loop below meets and reports it.
            if cached is not None and self.collator.accepts(self._samples.form_of_cached(cached)):
                self._make(run.start, decoder, watch, cached)
                return
        for position in range(len(self.rows))[run]:
            watch.status.begin(self.assign.task, self.rows[position], self.assign.time_limit)
            self._make(position, decoder, watch)
            if self.cancelled or position in self._errors:
                return

    def _make(self, position: int, decoder: Decoder, watch: Stopwatch, cached: Cached | None = None) -> None:
        cached = self._cached if cached is None else cached
        try:
            if self._is_finishing:
                self._finish(watch)
            elif cached is None:
                if not self._members or self._has_read_members(position, watch):
                    self.collator.forms[position] = self._samples.make(position, decoder, watch)
            else:
                run = slice(position, position + self._run)
                self.collator.forms[run] = [self._samples.copy_cached(run, cached)] * len(self.rows[run])
                watch.lap(RESIZE)
                for each in range(len(self.rows))[run] if self._members else ():
                    if not self._has_read_members(each, watch):
                        self.collator.forms[each] = None
            watch.lap(RESIZE)
        except BadSample as error:
            self._bad[position] = str(error)
        except Exception as error:
            self._errors[position] = _explained(error, None if self._is_finishing else self._steps.path(position))

    def _has_read_members(self, position: int, watch: Stopwatch) -> bool:
        """Reads the sample's members, if there are any, and returns whether they are good."""
        if self._members:
            try:
                self._members.read(position)
            except BadSample as error:
                self._bad[position] = str(error)
            watch.lap(READ)
        return position not in self._bad

    def start_finishing(self) -> bool:
        """Starts the work on the whole batch, if it has lists, members, ops or a transform, and returns whether."""
        has_stages = self._pipeline.batch_ops or self._pipeline.batch_transform
        if self._is_finishing or not (has_stages or self._members or self._annotations or self.collator.has_lists):
            return False
        if self.abandoned or self._bad or self.collator.mismatch(self._steps.path):
            return False
        self._is_finishing, self.positions = True, iter([0])
        return True

    def _finish(self, watch: Stopwatch) -> None:
        batch = self.collator.values() | (self._members.collated() if self._members else {})
        if self._pipeline.batch_ops:
            batch = self._pipeline.batch_ops.applied(batch, self.assign)
            watch.lap(AUGMENT)
        batch |= self._annotations.collated() if self._annotations else {}
        result = self.calls.on_batch(batch, watch) if self._pipeline.batch_transform else batch
        self.collator.replace(user_function.batch_arrays(result))

    def failure(self, with_probes: bool) -> BadSamples | TaskError | None:
        """Returns what went wrong, once every thread has finished. The result does not depend on thread timing."""
        task, collator = self.assign.task, self.collator
        error = self._errors[min(self._errors)] if self._errors else collator.mismatch(self._steps.path)
        bad_comes_first = bool(self._bad) and min(self._bad) < min(self._errors, default=len(self.rows))
        if error is not None and not (bad_comes_first and self._pipeline.spec.on_error == "raise"):
            return TaskError(task, type(error).__name__, str(error), self._probes(sorted(self._errors)[:with_probes]))
        if self._bad:
            bad = sorted(self._bad)[:_BAD_PER_MESSAGE]
            listed = [BadFile(self.rows[at], *self._blamed(at)[:2], self._bad[at]) for at in bad]
            return BadSamples(task, listed, self._probes(bad if with_probes else []))
        return None

    def seconds(self) -> list[float]:
        """Returns the seconds spent in each worker stage, summed over the threads."""
        return [sum(stage) for stage in zip(*(watch.seconds for watch in self.stopwatches), strict=True)]

    @property
    def doubt(self) -> str:
        """A sentence about the first file that has decoded to a doubtful result, or else empty."""
        doubts = self._frames.doubts
        return doubts[min(doubts)] if doubts else self._earlier_doubt

    @property
    def hits(self) -> int:
        return self._made - len(self._steps.missed)

    @property
    def cached_sizes(self) -> list[CachedSizes]:
        """An entry for each source."""
        return self._frames.cached_sizes

    def _probes(self, positions: list[int]) -> list[FileProbe]:
        files = [self._blamed(position) for position in positions if self._pipeline.sources or position in self._bad]
        # Every host sees the same content at a URL, and probing it again would hold up the loader.
        files = [(source, frame, file) for source, frame, file in files if not file.is_remote]
        probes = probes_of([file for _, _, file in files])
        return [FileProbe(source, frame, probe) for (source, frame, _), probe in zip(files, probes, strict=True)]

    def _blamed(self, position: int) -> tuple[int, int, Locator]:
        """Returns the source, the frame and the file that a sample has failed on, as `BadFile` counts them."""
        if self._members and position in self._members.failed:
            source = len(self._pipeline.sources) + self._members.failed[position]
            return source, self.rows[position], self._members.bad_file(position)
        source, at = self._steps.file_of(position)
        return source, self._frames.numbers.item(at), self._frames.files[source][at]


def _explained(error: Exception, path: str | None) -> FeedlineError:
    """Returns a new error, since the caught one's traceback would keep the job alive. A whole batch has no path."""
    if isinstance(error, NoRoom):  # That is not the fault of any one file.
        return NoRoom(str(error))
    if isinstance(error, OptionError):
        return OptionError(f"{path}: {error}" if path else str(error))
    if isinstance(error, DataError):
        return DataError(str(error))
    path = path or "a batch"
    if isinstance(error, MemoryError):
        return DataError(f"A worker ran out of memory on {path}. Lower batch_size, prefetch, workers or threads.")
    return DataError(f"A worker failed on {path}:\n{traceback.format_exc()}")
