"""One batch in the making, shared by the pool's threads."""

import functools
import math
import os
import threading
import traceback

import numpy as np
from numpy.typing import NDArray

from feedline.core import machine
from feedline.core.errors import BadSample, DataError, FeedlineError, MixedSizes, OptionError, shown
from feedline.core.messages import Assign, Broke, Done, Spoiled
from feedline.core.spec import Spec, sample_shape
from feedline.imaging.decoding import Decoder
from feedline.imaging.rendering import Renderer
from feedline.worker.reading import read
from feedline.worker.slots import Slot, Slots

_BAD_PER_MESSAGE = 1024
_memory = functools.cache(machine.usable_memory)


@functools.lru_cache(256)
def renderer_for(spec: str) -> Renderer:
    return Renderer(Spec.from_json(spec))


class Job:
    def __init__(self, assign: Assign, slots: Slots, first_try: "Job | None" = None) -> None:
        """`first_try` is the same task before the loader took its bad samples out; its good ones are kept."""
        self.assign = assign
        self.slots = slots
        self.slot: Slot | None = None
        self.cancelled = False
        self._renderer = renderer_for(assign.spec)
        self._root = os.path.join(assign.root, b"")
        self._lock = threading.Lock()
        self._size: tuple[int, int] | None = None
        self._out: NDArray[np.uint8] = np.empty((0, 0), np.uint8)
        self._sizes: list[tuple[int, int] | None] = [None] * len(assign.rows)
        self._bad: dict[int, str] = {}
        self._errors: dict[int, FeedlineError] = {}
        if first_try is not None:
            self._take_over(first_try)
        self.positions = iter([i for i, size in enumerate(self._sizes) if size is None])
        """Those still to make. Threads share it: `next` on a list's iterator is atomic."""

    def _take_over(self, old: "Job") -> None:
        self.slot, self._size, self._out = old.slot, old._size, old._out
        made = {row: at for at, row in enumerate(old.assign.rows) if old._sizes[at] is not None}
        for position, row in enumerate(self.assign.rows):
            if old.assign.rows[position] == row and old._sizes[position] is not None:
                self._sizes[position] = self._size
            elif made.get(row, -1) > position:  # Samples only ever move forward, so none is overwritten first.
                self._out[position] = self._out[made[row]]
                self._sizes[position] = self._size

    def _path(self, position: int) -> bytes:
        name = self.assign.names[position]
        return name if name.startswith(b"/") else self._root + name

    def make(self, position: int, decoder: Decoder) -> None:
        """Reads, decodes and renders one sample into its place. Whatever goes wrong is kept for `outcome`."""
        path = self._path(position)
        try:
            image = decoder.decode(read(path))
            size = self._sizes[position] = self._renderer.size_for(image)
            if self._size is None:
                self._allocate(size)
            if size == self._size:
                self._renderer.render(image, self._out[position])
        except BadSample as error:
            self._bad[position] = str(error)
        except OptionError as error:
            self._errors[position] = OptionError(f"{shown(path)}: {error}")
        except DataError as error:
            self._errors[position] = DataError(str(error))
        except MemoryError:
            self._errors[position] = DataError(
                f"A worker ran out of memory on {shown(path)}. Lower batch_size, prefetch, workers or threads."
            )
        except Exception:
            self._errors[position] = DataError(f"A worker failed on {shown(path)}:\n{traceback.format_exc()}")

    @property
    def abandoned(self) -> bool:
        """Whether making more samples is pointless. All before a failed one are under way, so the first is known."""
        return self.cancelled or bool(self._errors)

    def _allocate(self, size: tuple[int, int]) -> None:
        """Left until a sample is decoded, since without `size` nobody knows sooner how much it takes."""
        spec, count = self._renderer.spec, len(self._sizes)
        each = math.prod(sample_shape(spec, size)) * self._renderer.dtype.itemsize
        with self._lock:
            if self._size is None:
                machine.check_room(count * each, spec.prefetch or 1, _memory())
                self.slot = self.slots.take(count * each)
                self._out = self.slot.bytes[: count * each].reshape(count, each)
                self._size = size

    def outcome(self) -> Done | Spoiled | Broke:
        """The report, once every thread has finished. It depends on no thread's timing."""
        task, spec = self.assign.task, self._renderer.spec
        error = self._errors[min(self._errors)] if self._errors else self._mixed_sizes()
        raises_first = spec.on_error == "raise" and self._bad and min(self._bad) < min(self._errors, default=2**63)
        if error is not None and not raises_first:
            return Broke(task, type(error).__name__, str(error))
        if self._bad:
            bad = sorted(self._bad.items())[:_BAD_PER_MESSAGE]
            return Spoiled(task, [(self.assign.rows[position], why) for position, why in bad])
        assert self.slot is not None and self._size is not None
        shape = [len(self._sizes), *sample_shape(spec, self._size)]
        return Done(task, self.slot.name, self.slot.fd, self.slots.names(), shape)

    def _mixed_sizes(self) -> MixedSizes | None:
        firsts: dict[tuple[int, int], int] = {}
        for position, size in enumerate(self._sizes):
            if size is not None:
                firsts.setdefault(size, position)
        if len(firsts) < 2:
            return None
        one, other = (f"{shown(self._path(at))} is {size[0]}×{size[1]}" for size, at in list(firsts.items())[:2])
        return MixedSizes(
            f"The images of a batch must have one size, but {one} and {other} (height×width). "
            "Pass size=(height, width) to resize them."
        )

    def pixels(self) -> NDArray[np.uint8]:
        return self._out[: len(self._sizes)].ravel()
