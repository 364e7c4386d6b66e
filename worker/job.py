"""One batch in the making, shared by the pool's threads."""

import dataclasses
import functools
import os
import traceback
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import hashing, transforms
from feedline.core.diagnosis import AUGMENT, CACHE, DECODE, READ, RESIZE, TRANSFORM
from feedline.core.errors import BadSample, DataError, FeedlineError, OptionError, shown
from feedline.core.messages import Assign, Broke, Done, Spoiled
from feedline.imaging.decoding import Decoder
from feedline.imaging.rendering import Image, Renderer
from feedline.worker import reading
from feedline.worker.assembly import Assembly, Form
from feedline.worker.cache.shelf import Shelf
from feedline.worker.seeding import Seeded
from feedline.worker.slots import Slots
from feedline.worker.stopwatch import Stopwatch

_BAD_PER_MESSAGE = 1024
_TRANSFORM_KEY = 4


@dataclasses.dataclass
class Order:
    """What a worker keeps for one stream."""

    renderer: Renderer
    slots: Slots
    transform: Seeded | None
    shelf: Shelf | None = None


class Job:
    def __init__(self, assign: Assign, order: Order, threads: int, first_try: "Job | None" = None) -> None:
        """`first_try` is the same task before the loader took its bad samples out; its good ones are kept."""
        self.assign, self._order, self._renderer = assign, order, order.renderer
        self.cancelled = False
        self.stopwatches: list[Stopwatch] = first_try.stopwatches if first_try else []
        self._root = os.path.join(assign.root, b"")
        self._bad: dict[int, str] = {}
        self._errors: dict[int, FeedlineError] = {}
        self._rows = np.frombuffer(assign.rows, np.int64)
        self.rows: list[int] = self._rows.tolist()
        self._draws = self._renderer.draws(assign.epoch, self._rows)
        self._cached = None
        count = len(self.rows)
        self.assembly: Assembly = first_try.assembly if first_try else Assembly(count, order.slots, self._renderer.spec)
        if first_try:
            self.assembly.rearrange(first_try.rows, self.rows)
        elif order.shelf and self._renderer.can_write_many:
            self._cached = order.shelf.get_all(self._rows, assign.session)
        self._run = -(-count // threads)
        todo = range(0, count, self._run) if self._cached else [i for i in range(count) if not self.assembly.forms[i]]
        self.positions = iter(todo)
        """Where each piece of work starts. Threads share it: `next` on it is atomic."""

    @functools.cached_property
    def _names(self) -> list[bytes]:
        return self.assign.names.split(b"\0")

    def _path(self, position: int) -> bytes:
        name = self._names[position]
        return name if name.startswith(b"/") else self._root + name

    def start_watch(self) -> Stopwatch:
        self.stopwatches.append(watch := Stopwatch(may_read=not self._cached))
        return watch

    def make(self, position: int, decoder: Decoder, watch: Stopwatch) -> None:
        """Does one piece of the work. Whatever goes wrong is kept for `outcome`."""
        try:
            if self._cached:
                self._copy_run(position, *self._cached, watch)
            else:
                self._make_sample(position, decoder, watch)
        except BadSample as error:
            self._bad[position] = str(error)
        except Exception as error:
            self._errors[position] = _explained(error, shown(self._path(position)))

    def _copy_run(self, start: int, first: Image, distances: NDArray[np.int64], watch: Stopwatch) -> None:
        """Many cached samples in one call: at a few microseconds each, a Python loop would double the cost."""
        run, form = slice(start, start + self._run), (self._renderer.form(first),)
        rows = self.assembly.room_for(form)
        assert rows is not None
        self._renderer.write_many(first, distances[run], self._draws[run], rows[0][run])
        self.assembly.forms[run] = [form] * len(distances[run])
        watch.hits += len(distances[run])
        watch.lap(RESIZE)

    def _make_sample(self, position: int, decoder: Decoder, watch: Stopwatch) -> None:
        renderer, draws = self._renderer, self._draws[position]
        window = renderer.crop(*self._pixels(position, decoder, watch), draws)
        if renderer.is_fused:
            form: Form = (renderer.form(window),)
            if rows := self.assembly.room_for(form):
                renderer.write(window, draws, rows[0][position])
        else:
            levels = renderer.augmented(window, draws)
            watch.lap(AUGMENT)
            arrays = self._transformed(position, levels, watch) if self._order.transform else {"image": levels}
            levels, extras = arrays.pop("image"), sorted(arrays.items())
            form = (renderer.form_of_levels(levels), *((name, each.dtype.str, each.shape) for name, each in extras))
            if rows := self.assembly.room_for(form):
                renderer.write_levels(levels, rows[0][position])
                for out, (_, array) in zip(rows[1:], extras, strict=True):
                    out[position] = np.frombuffer(array.tobytes(), np.uint8)
        self.assembly.forms[position] = form
        watch.lap(RESIZE)

    def _pixels(self, position: int, decoder: Decoder, watch: Stopwatch) -> tuple[Image, bool]:
        """The sample so far, and whether it has been through all the stages that the cache holds the result of."""
        renderer, shelf, row, path = self._renderer, self._order.shelf, self.rows[position], self._path(position)
        if shelf and (cached := shelf.get(row, self.assign.session, path)) is not None:
            watch.hits += 1
            watch.lap(CACHE)
            return cached, True
        data, stamp = reading.read(path)
        watch.lap(READ)
        if not shelf or shelf.is_full:
            stamp = None
        needed = functools.partial(renderer.needed, self._draws[position], stamp is not None)
        image = decoder.decode(data, renderer.reducible_to, needed if renderer.takes_a_part else None)
        watch.lap(DECODE)
        image = renderer.fitted(image, decoder.full_size)
        if not shelf or stamp is None:
            return image, False
        image = renderer.settled(image)
        watch.lap(RESIZE)
        shelf.put(row, self.assign.session, stamp, image)
        watch.lap(CACHE)
        return image, True

    def _transformed(self, position: int, levels: Image, watch: Stopwatch) -> dict[str, NDArray[Any]]:
        assert self._order.transform is not None
        columns = {name: np.frombuffer(data, kind)[position] for name, kind, data in self.assign.columns}
        try:
            result, seconds = self._order.transform({"image": levels, **columns}, self._seeds[position])
        except BaseException as error:  # Even `sys.exit`, which would end only this thread.
            ours = error.__traceback__ and error.__traceback__.tb_next
            trace = "".join(traceback.format_exception(type(error), error, ours and ours.tb_next))
            raise DataError(f"transform raised on {shown(self._path(position))}:\n{trace[-20_000:]}") from None
        watch.lap(None)  # Waiting for another thread's turn is not the transform's time.
        watch.seconds[TRANSFORM] += seconds
        return transforms.arrays_of(result)

    @functools.cached_property
    def _seeds(self) -> list[int]:
        seeds: list[int] = hashing.of_rows(
            self._rows, _TRANSFORM_KEY, self._renderer.spec.seed, self.assign.epoch
        ).tolist()
        return seeds

    @property
    def abandoned(self) -> bool:
        """Whether making more samples is pointless. All before a failed one are under way, so the first is known."""
        return self.cancelled or bool(self._errors)

    def outcome(self) -> Done | Spoiled | Broke:
        """The report, once every thread has finished. It depends on no thread's timing."""
        task, assembly = self.assign.task, self.assembly
        error = self._errors[min(self._errors)] if self._errors else assembly.mismatch(lambda at: shown(self._path(at)))
        bad_comes_first = bool(self._bad) and min(self._bad) < min(self._errors, default=len(self.rows))
        if error is not None and not (bad_comes_first and self._renderer.spec.on_error == "raise"):
            return Broke(task, type(error).__name__, str(error))
        if self._bad:
            return Spoiled(task, [(self.rows[at], why) for at, why in sorted(self._bad.items())[:_BAD_PER_MESSAGE]])
        assert assembly.slot is not None
        seconds = [sum(stage) for stage in zip(*(watch.seconds for watch in self.stopwatches), strict=True)]
        hits = min(len(self.rows), sum(watch.hits for watch in self.stopwatches))
        return Done(
            task, assembly.slot.name, assembly.slot.fd, assembly.slots.names(), assembly.fields(), seconds, hits
        )


def _explained(error: Exception, path: str) -> FeedlineError:
    """A new error, since the caught one would keep the job alive through its traceback."""
    if isinstance(error, OptionError):
        return OptionError(f"{path}: {error}")
    if isinstance(error, DataError):
        return DataError(str(error))
    if isinstance(error, MemoryError):
        return DataError(f"A worker ran out of memory on {path}. Lower batch_size, prefetch, workers or threads.")
    return DataError(f"A worker failed on {path}:\n{traceback.format_exc()}")
