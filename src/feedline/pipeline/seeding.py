"""Calling a user's code so that whatever randomness it uses is a function of the sample."""

import collections
import contextlib
import gc
import itertools
import random
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline.core import hashing
from feedline.core.ops import Transform

_MOST_SEARCHED, _MOST_PARTS = 20_000, 512
_ALL_BUT_THE_SIGN = 2**63 - 1


class _FairLock:
    """A first-in, first-out lock. With a plain lock, a later batch's calls would overtake those of the batch due."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._queue: collections.deque[threading.Lock] = collections.deque()
        self._owner = self._depth = 0

    def __enter__(self) -> None:
        if self._owner == threading.get_ident():  # A dataset may itself use a loader.
            self._depth += 1
            return
        turn = threading.Lock()
        with self._guard:
            if self._queue:
                turn.acquire()
            self._queue.append(turn)
        turn.acquire()
        self._owner = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        if self._depth:
            self._depth -= 1
            return
        self._owner = 0
        with self._guard:
            self._queue.popleft()
            if self._queue:
                self._queue[0].release()


_GLOBAL_GENERATORS = _FairLock()


class Seeded:
    def __init__(self, transform: Transform, is_for_batches: bool = False, is_in_trainer: bool = False) -> None:
        """A transform gets copies of its arrays, but a batch transform does not, since nothing else uses them.

        With `is_in_trainer`, the global generators are restored after each call, since the model draws from them too.
        """
        self.is_in_trainer = is_in_trainer
        self._around_a_call = _generators_restored if is_in_trainer else contextlib.nullcontext
        self._transform, self._is_for_batches = transform, is_for_batches
        self._pipelines = _pipelines_in(transform)
        self._last_seconds: float | None = None
        self._bits = np.random.Philox(0)
        self._blank, self._rng = self._bits.state, np.random.Generator(self._bits)

    def __call__(
        self, sample: Mapping[str, Any], seed: int, on_call: Callable[[float | None], None] = lambda _: None
    ) -> tuple[object, float]:
        """Returns the result and the seconds taken. One call runs at a time, since the generators are global.

        `on_call` is called once the lock is held, with the last call's seconds, or None if this is the first.
        """
        with _GLOBAL_GENERATORS, self._around_a_call():
            started, is_searched = time.perf_counter(), self._last_seconds is not None
            while True:
                on_call(self._last_seconds)
                seeded = self._seed(seed)
                if self._is_for_batches and self._last_seconds is not None:
                    result = self._transform(dict(sample), self._rng)
                    break
                result = self._transform({key: _copied(each) for key, each in sample.items()}, self._rng)
                known = len(self._pipelines)
                if not is_searched:
                    is_searched, self._pipelines = True, _pipelines_in(self._transform)
                # Otherwise the call imported or built a generator too late for seeding, so it is repeated.
                if seeded == _libraries() and known == len(self._pipelines):
                    break
            if isinstance(result, Mapping):  # The transform may reuse its own buffers in the next call.
                result = {key: each if each is sample.get(key) else _copied(each) for key, each in result.items()}
            self._last_seconds = seconds = time.perf_counter() - started
            return result, seconds

    def _seed(self, seed: int) -> list[Any]:
        # Setting a Philox key takes a tenth of the time of making a generator.
        self._blank["state"]["key"][0] = seed
        self._bits.state = self._blank
        python, numpy, for_torch, for_opencv, *others = self._bits.random_raw(4 + len(self._pipelines)).tolist()
        random.seed(python)
        np.random.seed(numpy >> 32)
        torch, cv2 = libraries = _libraries()
        if torch:
            torch.default_generator.manual_seed(for_torch >> 1)
        if cv2:
            cv2.setRNGSeed(for_opencv >> 33)
        for pipeline, own in zip(self._pipelines, others, strict=True):
            pipeline.set_random_seed(own >> 32)
        return libraries


class Generators:
    """Seeds all that a dataset may draw from. It takes a third of `Seeded`'s time, which counts for tiny samples."""

    def __init__(self, users_objects: Sequence[object] = ()) -> None:
        self._roots, self._is_searched = users_objects, False
        self._found: tuple[Any, Any, list[Any]] | None = None

    def seed(self, seed: int) -> None:
        torch, cv2, pipelines = self._found = self._found or self._search()
        random.seed(seed)
        np.random.seed(seed >> 32)
        if torch:
            torch.default_generator.manual_seed(seed & _ALL_BUT_THE_SIGN)  # It uses the half that NumPy does not.
        if cv2:
            cv2.setRNGSeed(seed >> 16 & 0x7FFFFFFF)
        for number, pipeline in enumerate(pipelines):
            pipeline.set_random_seed(int(hashing.key(seed, number)) >> 32)

    def found_late(self) -> bool:
        """Call after a batch. Returns whether it imported or built a generator too late for seeding."""
        if self._found is None or (self._is_searched and _libraries() == list(self._found[:2])):
            return False
        before, self._found, self._is_searched = self._found, self._search(), True
        return self._found[:2] != before[:2] or len(self._found[2]) != len(before[2])

    def _search(self) -> tuple[Any, Any, list[Any]]:
        torch, cv2 = _libraries()
        return torch, cv2, _pipelines_in(self._roots, _is_library_code) if "albumentations" in sys.modules else []

    def __reduce__(self) -> tuple[Any, ...]:
        return Generators, (self._roots,)


@contextlib.contextmanager
def exclusively(restoring: bool) -> Iterator[None]:
    """Reserves the global generators for this thread."""
    with _GLOBAL_GENERATORS, _generators_restored() if restoring else contextlib.nullcontext():
        yield


def saved_generators() -> Callable[[], None]:
    """Returns a function that puts the global generators back to their present states."""
    python, numpy, torch = random.getstate(), np.random.get_state(legacy=False), _libraries()[0]
    torchs = torch and torch.default_generator.get_state()
    if "key" in numpy["state"]:  # NumPy reads these words one by one, which is ten times as fast from a list.
        numpy["state"]["key"] = numpy["state"]["key"].tolist()

    def restore() -> None:
        random.setstate(python)
        np.random.set_state(numpy)
        if torch:
            torch.default_generator.set_state(torchs)

    return restore


@contextlib.contextmanager
def _generators_restored() -> Iterator[None]:
    restore = saved_generators()
    try:
        yield
    finally:
        restore()


def _copied(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    return list(map(_copied, value)) if isinstance(value, list) else value


def _libraries() -> list[Any]:
    """Returns the modules torch and cv2, with None for one that is not fully imported."""
    torch, cv2 = sys.modules.get("torch"), sys.modules.get("cv2")
    return [torch if hasattr(torch, "default_generator") else None, cv2 if hasattr(cv2, "setRNGSeed") else None]


def _pipelines_in(transform: object, is_skipped: Callable[[object], bool] = lambda _: False) -> list[Any]:
    """Finds the Albumentations pipelines that a callable refers to, in an order that is the same in every worker.

    They have generators of their own, whose state would otherwise carry over from sample to sample.
    """
    pipelines, seen = [], {id(transform)}
    things: list[object] = [transform]
    for thing in itertools.islice(things, _MOST_SEARCHED):  # The list grows meanwhile: a breadth-first search.
        if _has_own_generators(type(thing)):
            pipelines.append(thing)
            continue
        for part in _parts(thing)[:_MOST_PARTS]:
            if id(part) not in seen and not isinstance(part, str | int | float) and not is_skipped(part):
                seen.add(id(part))
                things.append(part)
    return pipelines


def _has_own_generators(kind: type) -> bool:
    return any("set_random_seed" in vars(each) for each in kind.__mro__)


def _is_library_code(thing: object) -> bool:
    """Searching these would take a tenth of a second, and a worker may be new in each epoch."""
    if not isinstance(thing, type | types.FunctionType):
        return False
    package = str(thing.__module__).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("feedline", "numpy", "torch", "torchvision")


def _parts(thing: object) -> list[Any]:
    """Returns the objects that `thing` refers to. A module's members count only if a function names them."""
    if type(thing) is list:  # The same as below, without touching each item of a long list in a forked worker.
        return thing[: -_MOST_PARTS - 1 : -1]
    if not isinstance(thing, types.FunctionType):
        return [] if isinstance(thing, types.ModuleType) else gc.get_referents(thing)
    names = _names(thing.__code__)
    named = [thing.__globals__[name] for name in names if name in thing.__globals__]
    for module in [each for each in named if isinstance(each, types.ModuleType)]:
        named += [vars(module)[name] for name in names if name in vars(module)]
    return [thing.__closure__, *named, thing.__defaults__, thing.__kwdefaults__, vars(thing)]


def _names(code: types.CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names(each))]
