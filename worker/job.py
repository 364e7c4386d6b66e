"""One batch in the making, shared by the pool's threads."""

import functools
import traceback
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import fields, hashing, transforms
from feedline.core.diagnosis import AUGMENT, CACHE, DECODE, READ, RESIZE, TRANSFORM
from feedline.core.errors import BadSample, DataError, FeedlineError, OptionError, shown
from feedline.core.files import Locator, located
from feedline.core.messages import Assign, Broke, Done, Spoiled
from feedline.imaging import masks
from feedline.imaging.decoding import Decoder
from feedline.imaging.rendering import Draws, Image
from feedline.worker import reading
from feedline.worker.assembly import Assembly, Form
from feedline.worker.order import Order
from feedline.worker.stopwatch import Stopwatch

_BAD_PER_MESSAGE = 1024
_TRANSFORM_KEY = 4
Cut = list[tuple[Image, Draws]]
"""A sample's window for each view, with that view's random numbers."""


class Job:
    def __init__(self, assign: Assign, order: Order, threads: int, first_try: "Job | None" = None) -> None:
        """`first_try` is the same task before the loader took its bad samples out; its good ones are kept."""
        self.assign, self._order, self._renderer = assign, order, order.renderer
        self.cancelled = False
        self.stopwatches: list[Stopwatch] = first_try.stopwatches if first_try else []
        self._bad: dict[int, str] = {}
        self._errors: dict[int, FeedlineError] = {}
        rows = np.frombuffer(assign.rows, np.int64)
        self.rows: list[int] = rows.tolist()
        self._keys: NDArray[np.int64] = np.frombuffer(assign.keys, np.int64)
        count = len(self.rows)
        self._reading = [0] * count
        """The source that each sample has in hand, to name the right file if it fails."""
        self._draws = [self._renderer.draws(assign.epoch, self._keys, each) for each in range(order.independent_draws)]
        self._cached: list[tuple[Image, NDArray[np.int64]]] = []
        self.assembly: Assembly = first_try.assembly if first_try else Assembly(count, order.slots, order.spec)
        if first_try:
            self.assembly.rearrange(first_try._keys.tolist(), self._keys.tolist())
        elif order.is_fused and self._renderer.can_write_many:
            found = [each.shelf.get_all(rows, assign.session) if each.shelf else None for each in order.sources]
            self._cached = list(filter(None, found)) if all(found) else []
        self._run = -(-count // threads)
        todo = range(0, count, self._run) if self._cached else [i for i in range(count) if not self.assembly.forms[i]]
        self.positions = iter(todo)
        """Where each piece of work starts. Threads share it: `next` on it is atomic."""

    @functools.cached_property
    def _files(self) -> list[list[Locator]]:
        return list(map(located, self.assign.files))

    def _path(self, position: int) -> str:
        return shown(self._files[self._reading[position]][position].name)

    def start_watch(self) -> Stopwatch:
        self.stopwatches.append(watch := Stopwatch(may_read=not self._cached))
        return watch

    def make(self, position: int, decoder: Decoder, watch: Stopwatch) -> None:
        """Does one piece of the work. Whatever goes wrong is kept for `outcome`."""
        try:
            if self._cached:
                self._copy_run(position, watch)
            else:
                write = self._write_fused if self._order.is_fused else self._write_in_steps
                self.assembly.forms[position] = write(position, self._cut(position, decoder, watch), watch)
            watch.lap(RESIZE)
        except BadSample as error:
            self._bad[position] = str(error)
        except Exception as error:
            self._errors[position] = _explained(error, self._path(position))

    def _copy_run(self, start: int, watch: Stopwatch) -> None:
        """Many cached samples in one call: at a few microseconds each, a Python loop would double the cost."""
        run, views = slice(start, start + self._run), self._order.views
        form = tuple(self._renderer.form(view.key, self._cached[source][0]) for view, source in views)
        for (view, source), rows in zip(views, self.assembly.room_for(form) or (), strict=True):
            first, distances = self._cached[source]
            self._renderer.write_many(first, distances[run], self._draws[view.repeat][run], rows[run])
        count = len(self.rows[run])
        self.assembly.forms[run] = [form] * count
        watch.hits += count

    def _write_fused(self, position: int, cut: Cut, _: Stopwatch) -> Form:
        renderer, keys = self._renderer, self._order.pictures
        form = tuple([renderer.form(key, window) for key, (window, _) in zip(keys, cut, strict=True)])
        for rows, (window, draws) in zip(self.assembly.room_for(form) or (), cut, strict=False):
            renderer.write(window, draws, rows[position])
        return form

    def _write_in_steps(self, position: int, cut: Cut, watch: Stopwatch) -> Form:
        order, renderer = self._order, self._renderer
        images = {
            view.key: order.mask_renderer.values(*own, view.mask.fill) if view.mask else renderer.augmented(*own)
            for (view, _), own in zip(order.views, cut, strict=True)
        }
        watch.lap(AUGMENT)
        sample = self._transformed(position, images, watch) if order.transform else images
        arrays = {key: sample[key] for key in (*images, *sorted(sample))}
        for key in images.keys() - order.pictures:
            if arrays[key].ndim == 3 and order.spec.layout == "CHW":
                arrays[key] = arrays[key].transpose(2, 0, 1)
        form = tuple(
            renderer.form_of_levels(key, each) if key in order.pictures else (key, each.dtype.str, each.shape)
            for key, each in arrays.items()
        )
        for rows, (key, array) in zip(self.assembly.room_for(form) or (), arrays.items(), strict=False):
            if key in order.pictures:
                renderer.write_levels(array, rows[position])
            else:
                rows[position] = np.frombuffer(array.tobytes(), np.uint8)
        return form

    def _cut(self, position: int, decoder: Decoder, watch: Stopwatch) -> Cut:
        pixels, is_hit = [], True
        for number, source in enumerate(self._order.sources):
            self._reading[position], file = number, self._files[number][position]
            cached = source.shelf.get(self.rows[position], self.assign.session, file.path) if source.shelf else None
            if cached is not None:
                watch.lap(CACHE)
            pixels.append(self._decoded(position, number, decoder, watch) if cached is None else (cached, True))
            is_hit = is_hit and cached is not None
        self._reading[position] = 0
        watch.hits += is_hit
        cut = []
        for view, number in self._order.views:
            draws = self._draws[view.repeat][position]
            cut.append((self._renderer.crop(*pixels[number], draws, like=pixels[0][0]), draws))
        return cut

    def _decoded(self, position: int, number: int, decoder: Decoder, watch: Stopwatch) -> tuple[Image, bool]:
        """The image so far, and whether it has been through all the stages that the cache holds the result of."""
        order = self._order
        renderer, shelf = order.sources[number].renderer, order.sources[number].shelf
        data, stamp = reading.read(self._files[number][position])
        watch.lap(READ)
        if not shelf or shelf.is_full:
            stamp = None
        if renderer is order.mask_renderer:
            image = masks.decode(data, decoder)
        else:
            draws = self._draws[0][position] if stamp is None and len(order.views) == 1 else None
            needed = functools.partial(renderer.needed, draws) if renderer.takes_a_part else None
            image = decoder.decode(data, renderer.reducible_to, needed)
        watch.lap(DECODE)
        image, is_settled = renderer.fitted(image, decoder.full_size), False
        if shelf and stamp is not None:
            image, is_settled = renderer.settled(image), True
            watch.lap(RESIZE)
            shelf.put(self.rows[position], self.assign.session, stamp, image)
            watch.lap(CACHE)
        return image if number == len(order.sources) - 1 else image.copy(), is_settled  # The decoder reuses its buffer.

    def _transformed(self, position: int, images: dict[str, Image], watch: Stopwatch) -> dict[str, NDArray[Any]]:
        assert self._order.transform is not None
        columns = {name: column[position] for name, column in self._columns.items()}
        try:
            result, seconds = self._order.transform(images | columns, self._seeds[position])
        except BaseException as error:  # Even `sys.exit`, which would end only this thread.
            ours = error.__traceback__ and error.__traceback__.tb_next
            trace = "".join(traceback.format_exception(type(error), error, ours and ours.tb_next))
            raise DataError(f"transform raised on {self._path(position)}:\n{trace[-20_000:]}") from None
        watch.lap(None)  # Waiting for another thread's turn is not the transform's time.
        watch.seconds[TRANSFORM] += seconds
        return transforms.applied(result, images, self._order.pictures)

    @functools.cached_property
    def _columns(self) -> dict[str, NDArray[Any]]:
        return fields.arrays(self.assign.columns)

    @functools.cached_property
    def _seeds(self) -> list[int]:
        seeds: list[int] = hashing.of_rows(
            self._keys, _TRANSFORM_KEY, self._order.spec.seed, self.assign.epoch
        ).tolist()
        return seeds

    @property
    def abandoned(self) -> bool:
        """Whether making more samples is pointless. All before a failed one are under way, so the first is known."""
        return self.cancelled or bool(self._errors)

    def outcome(self) -> Done | Spoiled | Broke:
        """The report, once every thread has finished. It depends on no thread's timing."""
        task, assembly = self.assign.task, self.assembly
        error = self._errors[min(self._errors)] if self._errors else assembly.mismatch(self._path)
        bad_comes_first = bool(self._bad) and min(self._bad) < min(self._errors, default=len(self.rows))
        if error is not None and not (bad_comes_first and self._renderer.spec.on_error == "raise"):
            return Broke(task, type(error).__name__, str(error))
        if self._bad:
            bad = sorted(self._bad.items())[:_BAD_PER_MESSAGE]
            return Spoiled(task, [(self.rows[at], self._reading[at], why) for at, why in bad])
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
