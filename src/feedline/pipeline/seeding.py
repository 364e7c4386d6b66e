"""Calling a user's transform so that whatever randomness it uses is a function of the sample."""

import collections
import contextlib
import gc
import itertools
import random
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline.core.ops import Transform

_MOST_SEARCHED, _MOST_PARTS = 20_000, 512


class _FairLock:
    """A first-in, first-out lock. With a plain lock, a later batch's calls would overtake those of the batch due."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._queue: collections.deque[threading.Lock] = collections.deque()

    def __enter__(self) -> None:
        turn = threading.Lock()
        with self._guard:
            if self._queue:
                turn.acquire()
            self._queue.append(turn)
        turn.acquire()

    def __exit__(self, *_: object) -> None:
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


@contextlib.contextmanager
def _generators_restored() -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := _libraries()[0]:
            restore.callback(torch.default_generator.set_state, torch.default_generator.get_state())
        yield


def _copied(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    return list(map(_copied, value)) if isinstance(value, list) else value


def _libraries() -> list[Any]:
    """Returns the modules torch and cv2, with None for one that is not fully imported."""
    torch, cv2 = sys.modules.get("torch"), sys.modules.get("cv2")
    return [torch if hasattr(torch, "default_generator") else None, cv2 if hasattr(cv2, "setRNGSeed") else None]


def _pipelines_in(transform: Transform) -> list[Any]:
    """Finds the Albumentations pipelines that a callable refers to, in an order that is the same in every worker.

    They have generators of their own, whose state would otherwise carry over from sample to sample.
    """
    pipelines, seen = [], {id(transform)}
    things: list[object] = [transform]
    for thing in itertools.islice(things, _MOST_SEARCHED):  # The list grows meanwhile: a breadth-first search.
        if any("set_random_seed" in vars(kind) for kind in type(thing).__mro__):
            pipelines.append(thing)
            continue
        for part in _parts(thing)[:_MOST_PARTS]:
            if id(part) not in seen and not isinstance(part, str | int | float):
                seen.add(id(part))
                things.append(part)
    return pipelines


def _parts(thing: object) -> list[Any]:
    """Returns the objects that `thing` refers to. A module's members count only if a function names them."""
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
