"""Pickles between a trainer and the workers that it has started itself. Nothing from a network is ever unpickled.

A pickle is a list of parts: the stream, and then each large array or tensor, which is not copied.
"""

import io
import marshal
import pickle
import types
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np

from feedline.protocol import tensors
from feedline.protocol.batch_layout import SMALL_BYTES, Parts

Classes = Sequence[type]
"""The classes that a worker got by value, such as those of the main script. Both sides refer to them by position, so
that a batch's named tuple arrives as an instance of the trainer's own class.
"""


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, known: Classes = (), one_file: io.BytesIO | None = None) -> None:
        """With `one_file`, the arrays are written to it too, and there are no further parts."""
        self.file, self._known = one_file or io.BytesIO(), {id(kind): at for at, kind in enumerate(known)}
        large: Parts = []

        def is_in_the_stream(buffer: pickle.PickleBuffer) -> bool:
            if (data := buffer.raw()).nbytes >= SMALL_BYTES:
                large.append(np.frombuffer(data, np.uint8))
            return data.nbytes < SMALL_BYTES

        self._large = large
        super().__init__(self.file, 5, buffer_callback=None if one_file else is_in_the_stream)

    def parts(self) -> Parts:
        return [np.frombuffer(self.file.getvalue(), np.uint8), *self._large]

    def reducer_override(self, thing: Any) -> Any:
        if id(thing) in self._known:
            return known_class, (self._known[id(thing)],)
        if isinstance(thing, types.CodeType):
            # cloudpickle would drop the file's name, which tracebacks need. Version 2 gives the same bytes each time.
            return marshal.loads, (marshal.dumps(thing, 2),)
        if tensors.is_ordinary(thing):
            data, form = tensors.taken_apart(thing)
            return _tensor, (pickle.PickleBuffer(data.data), tuple(form), type(thing), thing.requires_grad, vars(thing))
        return super().reducer_override(thing)


class Unpickler(pickle.Unpickler):
    def __init__(self, parts: Sequence[Any], known: Classes = ()) -> None:
        super().__init__(io.BytesIO(parts[0]), buffers=parts[1:])
        self._known = known

    def find_class(self, module: str, name: str) -> Any:
        is_known = (module, name) == (__name__, known_class.__name__)
        return self._known.__getitem__ if is_known else super().find_class(module, name)


class _Limited(io.BytesIO):
    def __init__(self, most_bytes: int | None) -> None:
        self._most_bytes = most_bytes

    def write(self, data: Any) -> int:
        if self._most_bytes is not None and self.tell() + memoryview(data).nbytes > self._most_bytes:
            raise OverflowError
        return super().write(data)


def pickled(value: object, known: Classes = ()) -> Parts:
    pickler = Pickler(known)
    pickler.dump(value)
    return pickler.parts()


def in_one_part(value: object, known: Classes, most_bytes: int | None = None) -> bytes:
    """Raises `OverflowError` as soon as the pickle is longer than `most_bytes`."""
    pickler = Pickler(known, _Limited(most_bytes))
    pickler.dump(value)
    return pickler.file.getvalue()


def unpickled(parts: Sequence[Any], known: Classes = ()) -> Any:
    return Unpickler(parts, known).load()


def known_class(position: int) -> type:
    """A name that `Unpickler` resolves to a lookup in its own classes."""
    raise pickle.UnpicklingError(f"Class {position} is known only to Feedline's unpickler.")


def _tensor(data: Any, form: tuple[Any, ...], kind: type, requires_grad: bool, attributes: dict[str, Any]) -> Any:
    tensor = tensors.put_together(data, *form)
    if kind is not type(tensor):
        tensor = tensor.as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor.requires_grad_() if requires_grad else tensor
