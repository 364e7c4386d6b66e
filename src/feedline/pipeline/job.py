"""One batch in the making, shared by the pool's threads."""

import functools
import math
import threading
import traceback
from collections.abc import Callable, Container, Sequence
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from feedline.core import hashing
from feedline.core.diagnosis import AUGMENT, RESIZE, TRANSFORM
from feedline.core.errors import BadSample, DataError, FeedlineError, NoRoom, OptionError, shown
from feedline.core.ops import Draws, Image
from feedline.imaging.decoding import Decoder
from feedline.pipeline.collate import AnyBuffer, Collator, Form
from feedline.pipeline.compiled import Pipeline, Route
from feedline.pipeline.frames import Cached, Frames
from feedline.pipeline.interfaces import FrameCache, Status
from feedline.pipeline.stopwatch import Stopwatch
from feedline.protocol import batch_layout
from feedline.protocol.messages import Activity, Assign, BadSamples, Seen, TaskError
from feedline.storage.fingerprint import probes_of
from feedline.transforms import user_function
from feedline.transforms.draws import drawn

_BAD_PER_MESSAGE = 1024
_TRANSFORM_KEY = 4
_LONGEST_PATIENCE = 1 << 40
Arrays = dict[str, NDArray[Any]]
Cut = list[tuple[Image, Draws]]
"""A frame's window for each view, with that view's random numbers."""


class Job(Generic[AnyBuffer]):
    def __init__(
        self,
        assign: Assign,
        pipeline: Pipeline,
        new_buffer: Callable[[int], AnyBuffer],
        caches: Sequence[FrameCache | None],
        threads: int = 1,
        first_try: "Job[AnyBuffer] | None" = None,
    ) -> None:
        """`caches` has an entry for each source. `first_try` is the same task before its bad samples were taken out;
        its good ones are kept.
        """
        self.assign, self._pipeline, self._frames = assign, pipeline, Frames(assign, pipeline, caches)
        self.has_transform = pipeline.transform is not None
        self.cancelled = False
        self.fetches = 0
        self.stopwatches: list[Stopwatch] = first_try.stopwatches if first_try else []
        self._bad: dict[int, str] = {}
        self._errors: dict[int, FeedlineError] = {}
        self.rows: list[int] = np.frombuffer(assign.rows, np.int64).tolist()
        self._keys: NDArray[np.int64] = np.frombuffer(assign.keys, np.int64)
        count = len(self.rows)
        self._stacks = (np.frombuffer(assign.stacks, np.int64) if assign.stacks else np.arange(count)).reshape(
            count, -1
        )
        self._in_hand: dict[int, tuple[int, int]] = {}
        """The source and the frame that a sample is reading, to name the right file if it fails."""
        self._missed: set[int] = set()
        self._draws = [
            self._draws_for(each) for each in range(1 + max((view.repeat for view, _ in pipeline.views), default=0))
        ]
        self._cached: Cached | None = None
        self.collator: Collator[AnyBuffer] = (
            first_try.collator if first_try else Collator(count, new_buffer, pipeline.spec)
        )
        if first_try:
            self.collator.rearrange(first_try._keys.tolist(), self._keys.tolist())
        elif pipeline.copies_in_bulk:
            self._cached = self._frames.all_cached()
        self._run = -(-count // threads)
        forms = self.collator.forms
        todo = [i for i in range(count) if forms[i] is None] if self._cached is None else range(0, count, self._run)
        self._made = count if self._cached is not None else len(todo)
        self.positions = iter(todo)
        """Where each piece of work starts. Threads share it: `next` on it is atomic."""

    def _draws_for(self, repeat: int) -> Sequence[Draws]:
        """Each sample's random numbers, for the views that name their column for the `repeat`th time."""
        spec = self._pipeline.spec
        if not any(op.DRAWS for op in spec.augment):
            return [()] * len(self._keys)
        draws: list[list[float]] = drawn(spec.augment, spec.seed, self.assign.epoch, self._keys, repeat).tolist()
        return draws

    @property
    def is_a_copy(self) -> bool:
        """Whether all its pixels are in the cache, and need only the last kernel."""
        return self._cached is not None

    def _file_of(self, position: int) -> tuple[int, int]:
        return self._in_hand.get(position) or (0, self._stacks.item(position, self._pipeline.spec.stack - 1))

    def _path(self, position: int) -> str:
        if not self._pipeline.sources:
            return f"row {self.rows[position]}"
        source, at = self._file_of(position)
        return shown(self._frames.files[source][at].name)

    def start_watch(self, status: Status) -> Stopwatch:
        self.stopwatches.append(watch := Stopwatch(status, may_read=self._cached is None))
        return watch

    def make(self, position: int, decoder: Decoder, watch: Stopwatch) -> None:
        """Does one piece of the work. Whatever goes wrong is kept for `failure`."""
        pipeline, forms = self._pipeline, self.collator.forms
        try:
            if self._cached is not None:
                self._copy_run(position, self._cached)
            elif pipeline.route is Route.STACKED:
                forms[position] = self._write(position, self._stacked(position, decoder, watch))
            elif pipeline.route is Route.FUSED:
                forms[position] = self._write_fused(position, self._cut(position, position, decoder, watch))
            else:
                sample = self._levels(position, self._cut(position, position, decoder, watch), watch)
                forms[position] = self._write(position, sample, pipeline.pictures)
            watch.lap(RESIZE)
        except BadSample as error:
            self._bad[position] = str(error)
        except Exception as error:
            self._errors[position] = _explained(error, self._path(position))

    def _copy_run(self, start: int, cached: Cached) -> None:
        """Many cached samples in one call: at a few microseconds each, a Python loop would double the cost."""
        run, pipeline = slice(start, start + self._run), self._pipeline
        arrays = [
            (prefix + view.key, part, view, *cached[at])
            for prefix, part in pipeline.parts
            for view, at in pipeline.views
        ]
        form = tuple(pipeline.stacker.form(key, first) for key, _, _, first, _ in arrays)
        for (_, part, view, first, distances), rows in zip(arrays, self.collator.room_for(form) or (), strict=True):
            draws = self._draws[view.repeat][run]
            if pipeline.route is Route.STACKED:
                places = self._stacks[run, part]
                pipeline.stacker.write_many(first, distances[places], places < 0, draws, rows[run])
            else:
                pipeline.renderer.write_many(first, distances[run], draws, rows[run])
        self.collator.forms[run] = [form] * len(self.rows[run])

    def _write_fused(self, position: int, cut: Cut) -> Form:
        renderer, keys = self._pipeline.renderer, self._pipeline.pictures
        form = tuple([renderer.form(key, window) for key, (window, _) in zip(keys, cut, strict=True)])
        for rows, (window, draws) in zip(self.collator.room_for(form) or (), cut, strict=False):
            renderer.write(window, draws, rows[position])
        return form

    def _write(self, position: int, arrays: Arrays, to_normalize: Container[str] = ()) -> Form:
        renderer = self._pipeline.renderer
        form = tuple(
            renderer.form_of_levels(key, each) if key in to_normalize else (key, each.dtype.str, each.shape)
            for key, each in arrays.items()
        )
        for rows, (key, array) in zip(self.collator.room_for(form) or (), arrays.items(), strict=False):
            if key in to_normalize:
                renderer.write_levels(array, rows[position])
            else:
                rows[position] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return form

    def _stacked(self, position: int, decoder: Decoder, watch: Stopwatch) -> Arrays:
        """What a transform adds is taken from the sample's own frame."""
        pipeline, places = self._pipeline, self._stacks[position].tolist()
        frames: dict[int, Arrays] = {}
        for at in dict.fromkeys(at for at in places if at >= 0):
            levels = self._levels(position, self._cut(position, at, decoder, watch), watch)
            frames[at] = levels | {key: pipeline.renderer.array_of(levels[key]) for key in pipeline.pictures}
            if self.collator.buffer is None:  # One frame shows whether the batch can fit, and a stack may have 1,024.
                frame_bytes = sum(frames[at][view.key].nbytes for view, _ in pipeline.views)
                self.collator.check_room(frame_bytes * self._stacks.size)
            watch.lap(RESIZE)
        stacks = {}
        for start, part in pipeline.parts:
            for view, _ in pipeline.views:
                own = [frames[at][view.key] if at >= 0 else None for at in places[part]]
                stacks[start + view.key] = pipeline.stacker.finished(own, self._draws[view.repeat][position])
        return stacks | {
            key: each for key, each in frames[places[pipeline.spec.stack - 1]].items() if key not in stacks
        }

    def _cut(self, position: int, at: int, decoder: Decoder, watch: Stopwatch) -> Cut:
        pipeline, pixels = self._pipeline, []
        for source in range(len(pipeline.sources)):
            self._in_hand[position] = source, at
            if (image := self._frames.cached(source, at, watch)) is not None:
                pixels.append((image, True))
                continue
            self._missed.add(position)
            only = self._draws[0][position] if len(pipeline.views) == 1 else None
            image, is_settled = self._frames.decoded(source, at, only, decoder, watch)
            pixels.append((image if source == len(pipeline.sources) - 1 else image.copy(), is_settled))
        self._in_hand.pop(position, None)
        cut = []
        for view, source in pipeline.views:
            draws = self._draws[view.repeat][position]
            cut.append((pipeline.renderer.crop(*pixels[source], draws, like=pixels[0][0]), draws))
        return cut

    def _levels(self, position: int, cut: Cut, watch: Stopwatch) -> Arrays:
        """One frame of each view and what a transform adds, all done but for normalizing the pictures."""
        pipeline = self._pipeline
        images = {
            view.key: pipeline.mask_renderer.values(*own, view.mask.fill)
            if view.mask
            else pipeline.renderer.augmented(*own)
            for (view, _), own in zip(pipeline.views, cut, strict=True)
        }
        watch.lap(AUGMENT)
        sample = self._transformed(position, images, watch) if pipeline.transform else images
        arrays = {key: sample[key] for key in (*images, *sorted(sample))}
        for key in images.keys() - pipeline.pictures:
            if arrays[key].ndim == 3 and pipeline.spec.layout == "CHW":
                arrays[key] = arrays[key].transpose(2, 0, 1)
        return arrays

    def _transformed(self, position: int, images: Arrays, watch: Stopwatch) -> Arrays:
        assert self._pipeline.transform is not None
        columns = {name: column[position] for name, column in self._columns.items()}
        watch.status.enter(Activity.WAITING, self.assign.patience)
        try:
            on_call = functools.partial(self._announce_call, watch.status)
            result, seconds = self._pipeline.transform(images | columns, self._seeds[position], on_call)
        except BaseException as error:  # Even `sys.exit`, which would end only this thread.
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise  # The pipeline runs in the user's own process.
            ours = error.__traceback__ and error.__traceback__.tb_next
            trace = "".join(traceback.format_exception(type(error), error, ours and ours.tb_next))
            raise DataError(f"transform raised on {self._path(position)}:\n{trace[-20_000:]}") from None
        watch.status.enter(Activity.READING, self.assign.patience)
        watch.lap(None)  # Waiting for another thread's turn is not the transform's time.
        watch.seconds[TRANSFORM] += seconds
        return user_function.applied(result, images, self._pipeline.pictures)

    def _announce_call(self, status: Status, last_seconds: float | None) -> None:
        """A first call may load a model, so it gets as long as its trainer waits. A later one gets half of that, which
        leaves time to try again, or three times as long as the last took.
        """
        if self.cancelled:
            raise InterruptedError  # It was cancelled while this thread waited for its turn, and is never reported on.
        timeout = min(self._pipeline.spec.timeout, _LONGEST_PATIENCE)
        if last_seconds is None:
            activity, seconds = Activity.FIRST_CALL, timeout
        else:
            activity, seconds = Activity.TRANSFORMING, max(timeout / 2, 3 * last_seconds)
        status.enter(activity, max(self.assign.patience, math.ceil(seconds)))

    @functools.cached_property
    def _columns(self) -> dict[str, NDArray[Any]]:
        return batch_layout.arrays(self.assign.columns)

    @functools.cached_property
    def _seeds(self) -> list[int]:
        seeds: list[int] = hashing.of_rows(
            self._keys, _TRANSFORM_KEY, self._pipeline.spec.seed, self.assign.epoch
        ).tolist()
        return seeds

    @property
    def abandoned(self) -> bool:
        """Whether making more samples is pointless. All before a failed one are under way, so the first is known."""
        return self.cancelled or bool(self._errors)

    def failure(self, with_probes: bool) -> BadSamples | TaskError | None:
        """What went wrong, once every thread has finished. It depends on no thread's timing."""
        task, collator = self.assign.task, self.collator
        error = self._errors[min(self._errors)] if self._errors else collator.mismatch(self._path)
        bad_comes_first = bool(self._bad) and min(self._bad) < min(self._errors, default=len(self.rows))
        if error is not None and not (bad_comes_first and self._pipeline.spec.on_error == "raise"):
            return TaskError(task, type(error).__name__, str(error), self._seen(sorted(self._errors)[:with_probes]))
        if self._bad:
            bad = sorted(self._bad)[:_BAD_PER_MESSAGE]
            files = ((self.rows[position], *self._file_of(position), self._bad[position]) for position in bad)
            listed = [(row, source, self._frames.numbers.item(at), why) for row, source, at, why in files]
            return BadSamples(task, listed, self._seen(bad if with_probes else []))
        return None

    def seconds(self) -> list[float]:
        """For each of the workers' stages."""
        return [sum(stage) for stage in zip(*(watch.seconds for watch in self.stopwatches), strict=True)]

    @property
    def hits(self) -> int:
        return self._made - len(self._missed)

    def _seen(self, positions: list[int]) -> Seen:
        files = [self._file_of(position) for position in positions if self._pipeline.sources]
        # Every host sees the same at a URL, and asking again would hold up the loader.
        files = [(source, at) for source, at in files if not self._frames.files[source][at].is_remote]
        probes = probes_of([self._frames.files[source][at] for source, at in files])
        return [
            (source, self._frames.numbers.item(at), probe) for (source, at), probe in zip(files, probes, strict=True)
        ]


def _explained(error: Exception, path: str) -> FeedlineError:
    """A new error, since the caught one would keep the job alive through its traceback."""
    if isinstance(error, NoRoom):  # That is not the fault of any one file.
        return NoRoom(str(error))
    if isinstance(error, OptionError):
        return OptionError(f"{path}: {error}")
    if isinstance(error, DataError):
        return DataError(str(error))
    if isinstance(error, MemoryError):
        return DataError(f"A worker ran out of memory on {path}. Lower batch_size, prefetch, workers or threads.")
    return DataError(f"A worker failed on {path}:\n{traceback.format_exc()}")
