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
    """Threads get it in the order that they asked. With a plain lock, a later batch's calls overtake the one due."""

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
    def __init__(self, transform: Transform, is_for_batches: bool = False, restores_generators: bool = False) -> None:
        """A transform gets copies of its arrays. One that `is_for_batches` does not, since nothing else uses them.

        In a trainer's own process, `restores_generators` keeps seeding from disturbing what its model draws.
        """
        self._around_a_call = _generators_restored if restores_generators else contextlib.nullcontext
        self._transform, self._is_for_batches = transform, is_for_batches
        self._pipelines = _pipelines_in(transform)
        self._last_seconds: float | None = None
        self._bits = np.random.Philox(0)
        self._blank, self._rng = self._bits.state, np.random.Generator(self._bits)

    def __call__(
        self, sample: Mapping[str, Any], seed: int, on_call: Callable[[float | None], None] = lambda _: None
    ) -> tuple[object, float]:
        """The result, and the seconds that it took. One call runs at a time, since the generators are global.

        `on_call` is told when the wait is over, with the seconds of the last call, or None if this is the first.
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
                # Or else the call itself imported or built something, too late for it to be seeded.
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
    if isinstance(value, list):
        return list(map(_copied, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def _libraries() -> list[Any]:
    """torch and OpenCV, where they are fully imported."""
    wanted = (("torch", "default_generator"), ("cv2", "setRNGSeed"))
    return [module if hasattr(module := sys.modules.get(name), attribute) else None for name, attribute in wanted]


def _pipelines_in(transform: Transform) -> list[Any]:
    """The Albumentations pipelines that a callable holds or names, in an order that is the same in every worker.

    They have generators of their own, which would otherwise run on from sample to sample.
    """
    pipelines, seen = [], {id(transform)}
    things: list[object] = [transform]
    for thing in itertools.islice(things, _MOST_SEARCHED):  # It grows meanwhile, so the nearest come first.
        if any("set_random_seed" in vars(kind) for kind in type(thing).__mro__):
            pipelines.append(thing)
            continue
        for part in _parts(thing)[:_MOST_PARTS]:
            if id(part) not in seen and not isinstance(part, str | int | float):
                seen.add(id(part))
                things.append(part)
    return pipelines


def _parts(thing: object) -> list[Any]:
    """What it refers to, but of a module only what a function names."""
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
