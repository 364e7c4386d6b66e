"""A batch's buffer, as threads fill it sample by sample."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import MixedSizes, NoRoom, OptionError, shown_bytes
from feedline.core.spec import memory_remedy
from feedline.pipeline.compiled import Pipeline
from feedline.pipeline.interfaces import AnyBuffer, Buffers
from feedline.protocol import batch_layout
from feedline.protocol.batch_layout import Placed
from feedline.system import machine

Form = tuple[tuple[str, str, tuple[int, ...]], ...]
"""The name, NumPy type and shape of each array of a sample, the images first."""
_EMPTY_LIST = np.dtype(float).str, (0,)
"""The type and shape that NumPy gives `[]`, which says nothing about what the other samples' lists hold."""
_memory = functools.cache(machine.usable_memory)


class Collator(Generic[AnyBuffer]):
    """The buffer is allocated when the first sample is done, since its form is not known before then.

    A sample of another form is stored separately. `values` then returns a list for each key whose shapes differ.
    """

    def __init__(self, count: int, buffers: Buffers[AnyBuffer], pipeline: Pipeline, spare: int = 0) -> None:
        """The buffer gets `spare` bytes at its end, so that `replace` can add values without moving the images."""
        self._buffers, self._spec, self._outputs = buffers, pipeline.spec, pipeline.outputs
        self.buffer: AnyBuffer | None = None
        self.forms: list[Form | None] = [None] * count
        """The form of each sample, or None until it is done."""
        self._form: Form | None = None
        self._offsets: list[int] = []
        self._spare, self._spare_at = spare, 0
        self._rows: list[NDArray[np.uint8]] = []
        self._aside: dict[int, list[NDArray[np.uint8]]] = {}
        self._replaced: list[Placed] | None = None
        self._lock = threading.Lock()

    def room_for_all(self, form: Form) -> list[NDArray[np.uint8]]:
        """Returns each array's bytes, with a row for each sample. The first call fixes the batch's form."""
        if self._form is None:
            with self._lock:
                if self._form is None:
                    count, sizes = len(self.forms), _sizes(form)
                    buffer, offsets = self._allocate([*(count * size for size in sizes), self._spare])
                    *self._offsets, self._spare_at = offsets
                    spans = zip(self._offsets, sizes, strict=True)
                    self._rows = [buffer.bytes[at : at + count * size].reshape(count, size) for at, size in spans]
                    self.buffer, self._form = buffer, form
        return self._rows

    def accepts(self, form: Form) -> bool:
        """Whether `room_for_all` is for samples of this form. The first call fixes the batch's form."""
        self.room_for_all(form)
        return form == self._form

    def room_for(self, position: int, form: Form) -> Sequence[Any]:
        """Returns where to write a sample: its array number `i` goes to `result[i][position]`.

        The result is empty if the sample cannot be in this batch, which `mismatch` then reports.
        """
        rows = self.room_for_all(form)
        if form == self._form:
            return rows
        if self._spec.transform is None and self._spec.fields is None:
            return ()
        self._aside[position] = [np.empty(size, np.uint8) for size in _sizes(form)]
        return [{position: each} for each in self._aside[position]]

    def _allocate(self, sizes: list[int]) -> tuple[AnyBuffer, list[int]]:
        """Returns a buffer for arrays of these sizes, and the offset of each."""
        *offsets, end = _aligned(sizes, 0)
        self.check_room(end)
        return self._buffers.take(max(1, end)), offsets

    def check_room(self, batch_bytes: int) -> None:
        """Refuses a stream whose batches in flight, and the one in use, would take over half of the memory."""
        batches = (self._spec.prefetch or 1) + 1
        if batches * batch_bytes > _memory() // 2:
            raise NoRoom(
                f"A batch takes {shown_bytes(batch_bytes)}, and the stream needs at least {batches} at once. That is "
                f"over half of this host's {shown_bytes(_memory())} of memory. {memory_remedy(self._spec)}."
            )

    def rearrange(self, old: Sequence[int], new: Sequence[int]) -> None:
        """Moves the finished samples to their new positions, after the loader has removed or replaced bad rows."""
        made = {key: at for at, key in enumerate(old) if self.forms[at] is not None}
        forms: list[Form | None] = []
        aside, self._aside = self._aside, {}
        for position, key in enumerate(new):
            at = position if old[position] == key else made.get(key, -1)
            if at > position:  # Samples only move towards the front, so none is overwritten before it moves.
                for rows in self._rows:
                    rows[position] = rows[at]
            if at >= position and at in aside:
                self._aside[position] = aside[at]
            forms.append(self.forms[at] if at >= position else None)
        self.forms = forms

    @property
    def has_lists(self) -> bool:
        """Whether the buffer does not yet hold the batch as it is to be delivered."""
        return bool(self._aside) or any(kind == batch_layout.PACKED for _, kind, _ in self._form or ())

    def values(self) -> dict[str, Any]:
        """Returns the batch once every sample is done and there is no `mismatch`. Arrays may be views of the buffer."""
        values: dict[str, Any] = {}
        for at, (placed, (key, kind, shape)) in enumerate(zip(self.layout(), self._typical_form(), strict=True)):
            if not self._aside and kind != batch_layout.PACKED:
                values[key] = self._rows[at][: len(self.forms)].reshape(-1).view(kind).reshape(placed.shape)
                continue
            parts: list[Any] = []
            for position, form in enumerate(self.forms):
                assert form is not None
                if form[at][1:] == _EMPTY_LIST:
                    parts.append([] if kind == batch_layout.PACKED else np.empty((0, *shape[1:]), kind))
                    continue
                data = self._aside[position][at] if position in self._aside else self._rows[at][position]
                parts.append(batch_layout.unpacked(data.view(kind).reshape(form[at][2])))
            is_even = kind != batch_layout.PACKED and len({part.shape for part in parts}) == 1
            values[key] = np.stack(parts) if is_even else parts
        return values

    def replace(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Makes these arrays the batch. They may be views of the buffer, and move to a new one unless they fit."""
        if self._spare and self._add_in_place(arrays):
            return
        buffer, offsets = self._allocate([array.nbytes for array in arrays.values()])
        placed = zip(arrays.items(), offsets, strict=True)
        self._replaced = [Placed(key, array.dtype.str, list(array.shape), offset) for (key, array), offset in placed]
        for each in self._replaced:
            each.view(buffer.bytes)[...] = arrays[each.key]
        if self.buffer is not None:
            self._buffers.give_back(self.buffer)
        self.buffer, self._rows, self._aside = buffer, [], {}

    def _add_in_place(self, arrays: Mapping[str, NDArray[Any]]) -> bool:
        """Copies the new arrays into the spare bytes, if they fit and the first array is still where it was made."""
        assert self.buffer is not None
        memory, old = self.buffer.bytes, self.layout()
        placed = {
            each.key: each
            for each in old
            if each.key in arrays and arrays[each.key].__array_interface__ == each.view(memory).__array_interface__
        }
        new = {key: array for key, array in arrays.items() if key not in placed}
        *offsets, end = _aligned([array.nbytes for array in new.values()], self._spare_at)
        if end > self._spare_at + self._spare or (old and old[0].key not in placed):
            return False
        for (key, array), offset in zip(new.items(), offsets, strict=True):
            placed[key] = Placed(key, array.dtype.str, list(array.shape), offset)
            placed[key].view(memory)[...] = array
        self._replaced, self._rows, self._aside = [placed[key] for key in arrays], [], {}
        return True

    def layout(self) -> list[Placed]:
        if self._replaced is not None:
            return self._replaced
        placed = zip(self._form or (), self._offsets, strict=True)
        return [Placed(name, kind, [len(self.forms), *shape], offset) for (name, kind, shape), offset in placed]

    def _typical_form(self) -> Form:
        """Returns the first sample's form, with each empty list's entry taken from the first sample that fills it."""
        forms = [form for form in dict.fromkeys(self.forms) if form is not None]
        filled = {entry[0]: entry for form in reversed(forms) for entry in form if entry[1:] != _EMPTY_LIST}
        return tuple(filled.get(entry[0], entry) for entry in forms[0])

    def _invariants(self, form: Form, typical: Form) -> object:
        """Returns what all samples must agree in. Shapes may differ, except for pictures, which may do so only with
        `fields` and no image transform.
        """
        may_differ = self._spec.fields is not None and self._spec.image_transform is None
        fixed = () if may_differ else {output.key for output in self._outputs}
        lists = {entry[0]: entry for entry in typical if entry[2]}
        entries = (lists.get(entry[0], entry) if entry[1:] == _EMPTY_LIST else entry for entry in form)
        return tuple((key, kind, shape if key in fixed else len(shape)) for key, kind, shape in entries)

    def mismatch(self, path_at: Callable[[int], str]) -> OptionError | None:
        """Returns the error for the first two samples that cannot be in one batch, or None."""
        forms = [form for form in dict.fromkeys(self.forms) if form is not None]
        if len(forms) < 2:
            return None
        typical, by_invariants = self._typical_form(), dict[object, Form]()
        for form in forms:
            by_invariants.setdefault(self._invariants(form, typical), form)
        if len(distinct := list(by_invariants.values())[:2]) < 2:
            return None
        paths = [path_at(self.forms.index(form)) for form in distinct]
        pictures = [form[: len(self._outputs)] for form in distinct]
        if self._spec.image_transform is not None and pictures[0] != pictures[1]:
            return MixedSizes(
                f"image_transform must give every image one shape and type, but it gave {_listed(pictures[0])} for "
                f"{paths[0]}, and {_listed(pictures[1])} for {paths[1]}. Add a crop or a resize to a fixed size."
            )
        if self._spec.transform is not None or len(distinct[0]) != 1 or len(distinct[0][0][2]) < 3:
            one, other = (f"{_listed(form)} for {path}" for form, path in zip(distinct, paths, strict=True))
            remedy = "have the transform return the same for every sample"
            return (OptionError if self._spec.transform or self._spec.size else MixedSizes)(
                f"The samples of a batch must agree in their keys, types and images' sizes, but there is {one}, "
                f"and {other}. "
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


def _aligned(sizes: list[int], start: int) -> list[int]:
    """Returns the offset of each array, followed by the end of the last."""
    return list(itertools.accumulate(((size + 63) & -64 for size in sizes), initial=start))


def _sizes(form: Form) -> list[int]:
    return [math.prod(shape) * np.dtype(kind).itemsize for _, kind, shape in form]


def _listed(form: Form) -> str:
    return ", ".join(
        f"{name}: text or a list" if kind == batch_layout.PACKED else f"{name}: {np.dtype(kind)} {shape}"
        for name, kind, shape in form
    )
