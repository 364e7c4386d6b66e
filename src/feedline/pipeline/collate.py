"""A batch's buffer, as threads fill it sample by sample."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import MixedSizes, NoRoom, OptionError, shown_bytes
from feedline.core.spec import Spec, memory_remedy
from feedline.pipeline.interfaces import Buffer
from feedline.protocol import batch_layout
from feedline.system import machine

Form = tuple[tuple[str, str, tuple[int, ...]], ...]
"""The name, NumPy type and shape of each array of a sample, the images first."""
AnyBuffer = TypeVar("AnyBuffer", bound=Buffer)
_memory = functools.cache(machine.usable_memory)


class Collator(Generic[AnyBuffer]):
    """It is allocated for the first sample that is done, since nobody need know the form sooner."""

    def __init__(self, count: int, new_buffer: Callable[[int], AnyBuffer], spec: Spec) -> None:
        self._new_buffer, self._spec = new_buffer, spec
        self.buffer: AnyBuffer | None = None
        self.forms: list[Form | None] = [None] * count
        """Of each sample that is done."""
        self._form: Form | None = None
        self._offsets: list[int] = []
        self._rows: list[NDArray[np.uint8]] = []
        self._lock = threading.Lock()

    def room_for(self, form: Form) -> list[NDArray[np.uint8]] | None:
        """For each array, its bytes with a row for each sample. None if the batch has taken another form."""
        if self._form is None:
            with self._lock:
                if self._form is None:
                    self._allocate(form)
        return self._rows if form == self._form else None

    def _allocate(self, form: Form) -> None:
        count, end = len(self.forms), 0
        sizes = [math.prod(shape) * np.dtype(kind).itemsize for _, kind, shape in form]
        offsets = []
        for size in sizes:
            offsets.append(end)
            end += (count * size + 63) & -64
        self.check_room(end)
        self.buffer = buffer = self._new_buffer(max(1, end))
        spans = zip(offsets, sizes, strict=True)
        self._rows = [buffer.bytes[at : at + count * size].reshape(count, size) for at, size in spans]
        self._offsets, self._form = offsets, form

    def check_room(self, batch_bytes: int) -> None:
        """Refuses a stream whose batches in flight, and the one in use, would take over half of the memory."""
        batches = (self._spec.prefetch or 1) + 1
        if batches * batch_bytes > _memory() // 2:
            raise NoRoom(
                f"A batch takes {shown_bytes(batch_bytes)}, and the stream needs at least {batches} at once. That is "
                f"over half of this host's {shown_bytes(_memory())} of memory. {memory_remedy(self._spec)}."
            )

    def rearrange(self, old: Sequence[int], new: Sequence[int]) -> None:
        """Keeps the samples that are done, when the loader has taken the bad rows out or replaced them."""
        made = {key: at for at, key in enumerate(old) if self.forms[at] is not None}
        forms: list[Form | None] = []
        for position, key in enumerate(new):
            at = position if old[position] == key else made.get(key, -1)
            if at > position:  # Samples only ever move forward, so none is overwritten first.
                for rows in self._rows:
                    rows[position] = rows[at]
            forms.append(self.forms[at] if at >= position else None)
        self.forms = forms

    def fields(self) -> list[batch_layout.Field]:
        placed = zip(self._form or (), self._offsets, strict=True)
        return [(name, kind, [len(self.forms), *shape], offset) for (name, kind, shape), offset in placed]

    def mismatch(self, path_at: Callable[[int], str]) -> OptionError | None:
        """The error for the first two samples that differ in form, if any do."""
        distinct = [form for form in dict.fromkeys(self.forms) if form is not None][:2]
        if len(distinct) < 2:
            return None
        paths = [path_at(self.forms.index(form)) for form in distinct]
        if self._spec.transform is not None or len(distinct[0]) != 1 or len(distinct[0][0][2]) < 3:
            one, other = (f"{_listed(form)} for {path}" for form, path in zip(distinct, paths, strict=True))
            remedy = "have the transform return the same for every sample"
            return (OptionError if self._spec.transform or self._spec.size else MixedSizes)(
                f"The samples of a batch must have the same keys, types and shapes, but there is {one}, and {other}. "
                f"Pass size=, or {remedy if self._spec.transform else 'store all masks in one way'}."
            )
        sides: Any = slice(1, 3) if self._spec.layout == "CHW" else slice(0, 2)
        one, other = (
            "{} is {}×{}".format(path, *form[0][2][sides]) for form, path in zip(distinct, paths, strict=True)
        )
        return MixedSizes(
            f"The images of a batch must have one size, but {one} and {other} (height×width). "
            "Pass size=(height, width) to resize them."
        )


def _listed(form: Form) -> str:
    return ", ".join(f"{name}: {np.dtype(kind)} {shape}" for name, kind, shape in form)
