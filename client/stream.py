"""The trainer's iterable."""

import dataclasses
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from feedline.client.batch_source import IN_PROCESS, BatchSource
from feedline.client.bucket_plan import BucketPlan
from feedline.client.cache_report import cache_report
from feedline.client.conversion import converter, sink_for
from feedline.client.cursor import Cursor
from feedline.client.plan import Plan
from feedline.core.errors import FeedlineError, FeedlineWarning, OptionError, too_many_errors, warn
from feedline.core.spec import Spec, errors_allowed
from feedline.core.table import Table
from feedline.protocol.batch_layout import like
from feedline.protocol.messages import BadRow
from feedline.storage.fingerprint import Fingerprint

if TYPE_CHECKING:
    from feedline.pipeline.local import LocalPipeline


class Stream:
    """Batches of one dataset, from `feedline.load` or `feedline.connect`. One pass over it is one epoch."""

    batch_sampler = None
    """Training frameworks look for this wherever there is a `sampler`."""

    def __init__(
        self, source: BatchSource, latest_spec: Callable[[], Spec] | None = None, objects: object = None
    ) -> None:
        """`latest_spec` is called between passes, and may return a spec with another rank and world size.

        `objects` is the source if that is a dataset object in this process.
        """
        self._source, self._latest_spec, self._objects = source, latest_spec, objects
        try:
            about = source.about
            source.sink = sink_for(source.spec, about.pictures)
            self._convert = converter(source.spec.to, about.wide_columns)
            for text in about.warnings:
                warn(text)
            self._cursor = Cursor(self._plan_for(source.spec), Fingerprint.parse(about.fingerprint), about.selection)
        except BaseException:
            source.close()
            raise
        self._pass: weakref.ref[_Pass] | None = None
        self._source_is_at: tuple[int, int] | None = None
        self._table: Table | None = None
        self._local: LocalPipeline | None = None
        self._bad_rows: set[int] = set()
        self._bad_sequences: set[str] = set()
        self._has_doubted = False
        self._counts = {"batches": 0, "samples": 0, "skipped": 0, "replaced": 0, "cache_hits": 0}

    @property
    def spec(self) -> Spec:
        """The options, checked and in standard form."""
        return self._source.spec

    @property
    def batch_size(self) -> int:
        """The samples in a full batch, on this rank."""
        return self.spec.batch_size

    @property
    def classes(self) -> list[str]:
        """The name of each label; empty if the source has no classes."""
        return list(self._source.about.classes)

    @property
    def table(self) -> Table:
        """A copy of the whole source's table, whose rows a batch's "index" counts. It is fetched on first use."""
        if self._table is None:
            self._table = Table(self._source.catalog())
        return self._table

    @property
    def epoch(self) -> int:
        """The epoch of the present pass, or of the next one once a pass has ended."""
        return self._cursor.epoch

    @property
    def sampler(self) -> "_Sampler":
        """For frameworks and loops that were written for PyTorch's loader, and so call `sampler.set_epoch`."""
        return _Sampler(self)

    def __len__(self) -> int:
        """The number of batches in a whole epoch, the same on every rank."""
        if not self._is_in_a_pass:
            self._follow_launcher()
        return self._cursor.plan.steps()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._follow_launcher()
        self._cursor.begin_pass()
        current = _Pass(self)
        self._pass = weakref.ref(current)
        return current

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. Naming the epoch of a restored state keeps its position."""
        self._jump(lambda: self._cursor.set_epoch(epoch))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch delivered, as plain JSON values and the same on every rank."""
        return self._cursor.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass continue from `state`, with any batch size and any number of ranks."""
        self._jump(lambda: self._cursor.restore(state))

    def peek(self) -> dict[str, Any]:
        """A copy of the batch that comes next. The stream does not move."""
        cursor = self._cursor
        with self._source.locked():
            if not (in_a_pass := self._is_in_a_pass):
                self._follow_launcher()
            self._seek(*((cursor.epoch, cursor.position) if in_a_pass else cursor.next_pass()))
            self._source_is_at = None
            self._warn_once(self._source.head().doubt)
            batch: dict[str, Any] = self._take(peek=True)
            return batch

    def sample(self, row: int) -> dict[str, Any]:
        """This row of the source as the present epoch gives it, before any `batch_transform`, and with no batch axis.

        It is made in this process and thread, so `breakpoint()` works in a transform.
        """
        with self._source.locked():
            self._local = self._local or self._local_pipeline()
            made, sink = self._local.sample(row, self.epoch), self._source.sink
            sample: dict[str, Any] = sink.moved(made, self._local.deferred) if sink else self._converted(made)
            return sample

    def _local_pipeline(self) -> "LocalPipeline":
        # These import Numba, which a trainer otherwise does not need.
        from feedline.pipeline.local import LocalPipeline
        from feedline.pipeline.objects.local import LocalObjects

        name, catalog = self._source.about.dataset, self._source.catalog()
        # `drop_last` changes no sample, and like `pad_last` it keeps a bucket that has fewer samples than ranks.
        keeps_buckets = self.spec.pad_last or self.spec.drop_last
        spec = dataclasses.replace(self.spec, batch_transform=None, pad_last=False, drop_last=keeps_buckets)
        if not catalog.is_of_objects:
            return LocalPipeline(name, catalog, spec)
        if self._objects is None:
            raise OptionError(
                "The dataset object is in the daemon. Make it here, and pass it to load(), to use sample()."
            )
        return LocalObjects(name, catalog, spec, self._objects)

    def explain(self) -> str:
        """A line for each stage of a batch: where it runs, what it does, and whether its result is cached."""
        from feedline.pipeline.explanation import explained

        source = self._source
        return explained(self.spec, source.catalog(), source.last_transport == IN_PROCESS, source.cache.budget > 0)

    def stats(self) -> dict[str, Any]:
        """Counts and seconds by stage since the stream was opened, the cache's size, and what limits it now."""
        return self._counts | {
            "bad_samples": len(self._bad_rows),
            "transport": self._source.last_transport,
            **(times := self._source.timer.stage_times.report()),
            **cache_report(self._source.cache, self._source.about.samples, times["bottleneck"]),
        }

    def close(self) -> None:
        """Ends the stream, and the daemon if `load` started it. Batches already delivered stay valid."""
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        about = self._source.about
        return f"<feedline.Stream {about.dataset!r}: {about.samples:,} samples, {len(self):,} batches an epoch>"

    def __reduce__(self) -> NoReturn:
        raise _NotPicklable("A Stream cannot be pickled or copied. Save state_dict(), or open one in each process.")

    @property
    def _is_in_a_pass(self) -> bool:
        return self._pass is not None and self._pass() is not None

    def _plan_for(self, spec: Spec) -> Plan | BucketPlan:
        about = self._source.about
        return BucketPlan(about.buckets, spec) if spec.buckets else Plan(about.samples, spec)

    def _follow_launcher(self) -> None:
        """Adopts a new rank and world size. The position counts all ranks' samples together, so it stays valid."""
        if self._latest_spec and self._source.is_usable:
            with self._source.locked():
                if (spec := self._latest_spec()) is not self.spec:
                    (plan := self._plan_for(spec)).check(self._cursor.position)
                    self._source.change_rank(spec)
                    self._cursor.plan, self._source_is_at = plan, None

    def _jump(self, move: Callable[[], None]) -> None:
        """Moves the cursor and ends the present pass. A pass that has delivered nothing just starts from there."""
        was_under_way = self._cursor.has_delivered
        move()
        if was_under_way:
            self._pass = None

    def _seek(self, epoch: int, position: int) -> None:
        if self._source_is_at != (epoch, position):
            self._source.follow(self._cursor.plan.ranges(epoch, position))
            self._source_is_at = epoch, position

    def _take(self, peek: bool = False) -> Any:
        batch = self._source.take(peek)
        return batch if self._source.sink else self._converted(batch)

    def _converted(self, value: Any, key: str = "") -> Any:
        if isinstance(value, np.ndarray):
            return self._convert(key, value) if value.dtype.kind in "biufc" else value
        if type(value) is dict:
            return {own: self._converted(each, f"{key}.{own}" if key else own) for own, each in value.items()}
        if isinstance(value, tuple):
            return like(value, [self._converted(each, f"{key}.{at}") for at, each in enumerate(value)])
        return [self._converted(each, key) for each in value] if isinstance(value, list) else value

    def _next(self, current: "_Pass") -> dict[str, Any] | None:
        cursor = self._cursor
        if self._pass is None or self._pass() is not current:
            raise FeedlineError(
                "This pass was overtaken by another iter(), set_epoch() or load_state_dict(). Iterate the stream "
                "again; use peek() to see a batch, or a second stream for a second loop."
            )
        if cursor.at_end:
            cursor.end_pass()
            self._pass = None
            return None
        self._seek(cursor.epoch, cursor.position)
        self._source_is_at = None  # If anything below fails, the next call seeks again.
        summary = self._source.head()
        self._count_bad(summary.bad)
        self._warn_once(summary.doubt)
        batch: dict[str, Any] = self._take()
        self._counts["batches"] += 1
        self._counts["samples"] += summary.samples
        self._counts["cache_hits"] += summary.cache_hits
        self._counts["skipped" if self.spec.on_error == "skip" else "replaced"] += summary.bad_drawn
        cursor.advance()
        self._source_is_at = cursor.epoch, cursor.position
        return batch

    def _warn_once(self, doubt: str) -> None:
        if doubt and not self._has_doubted:
            self._has_doubted = True
            remedy = ' Run "feedline check" on the source to list all such files.'
            warn(doubt if '"feedline check' in doubt else doubt + remedy)

    def _count_bad(self, bad: list[BadRow]) -> None:
        for each in bad:
            row, sentence = each.row, each.sentence
            if row not in self._bad_rows:
                allowed = errors_allowed(self.spec, self._source.about.samples)
                if len(self._bad_rows) >= allowed:
                    raise too_many_errors(allowed, sentence)
                self._bad_rows.add(row)
                fate = "skipped" if self.spec.on_error == "skip" else "replaced"
                if not each.sequence:
                    warnings.warn(f"{sentence} It is {fate}.", FeedlineWarning, stacklevel=4)
                elif each.sequence not in self._bad_sequences:
                    self._bad_sequences.add(each.sequence)
                    outcome = f"Each sample that needs a bad frame of it is {fate}."
                    warnings.warn(f"{sentence} {outcome}", FeedlineWarning, stacklevel=4)


class _Sampler:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def set_epoch(self, epoch: int) -> None:
        self._stream._jump(lambda: self._stream._cursor.follow_epoch(epoch))


class _NotPicklable(FeedlineError, TypeError):
    """Also a `TypeError`, which is what libraries expect of an object that cannot be pickled."""


class _Pass:
    """One epoch's iterator. It is not a generator, so that a trainer can catch an error and continue."""

    def __init__(self, stream: Stream) -> None:
        self._stream: Stream | None = stream

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> dict[str, Any]:
        stream, position = self._stream, None
        if stream is None:
            raise StopIteration
        try:
            with stream._source.locked():
                position = stream._cursor.position
                if self._stream is not None and (batch := stream._next(self)) is not None:
                    return batch
                self._stream = None
        except BaseException as error:
            if not isinstance(error, FeedlineError) and position is not None and stream._cursor.position > position:
                stream._cursor.retreat(position)  # An interrupt kept this batch from reaching the caller.
            raise
        raise StopIteration
