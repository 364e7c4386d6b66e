"""Calling a user's transform so that whatever randomness it uses is a function of the sample."""

import functools
import random
import sys
import threading
import time
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline.core.transforms import Transform

_GLOBAL_GENERATORS = threading.Lock()
_SEARCH_DEPTH, _SEARCH_WIDTH = 6, 256


class Seeded:
    def __init__(self, transform: Transform) -> None:
        self._transform = transform
        self._pipelines = list(_pipelines_in(transform, _SEARCH_DEPTH, set()))
        self._bits = np.random.Philox(0)
        self._blank, self._rng = self._bits.state, np.random.Generator(self._bits)

    def __call__(self, sample: Mapping[str, Any], seed: int) -> tuple[object, float]:
        """The result, and the seconds that it took. One call runs at a time, since the generators are global."""
        with _GLOBAL_GENERATORS:
            started = time.perf_counter()
            while True:
                seeded = self._seed(seed)
                result = self._transform({**sample, "image": sample["image"].copy()}, self._rng)
                if seeded == _libraries():  # Or else the call itself imported one, too late to be seeded.
                    break
            if isinstance(result, Mapping):  # The transform may reuse its buffers in the next call.
                result = {key: np.array(each) if isinstance(each, np.ndarray) else each for key, each in result.items()}
            return result, time.perf_counter() - started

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


def _libraries() -> list[Any]:
    """torch and OpenCV, where they are fully imported."""
    wanted = (("torch", "default_generator"), ("cv2", "setRNGSeed"))
    return [module if hasattr(module := sys.modules.get(name), attribute) else None for name, attribute in wanted]


def _pipelines_in(thing: object, depth: int, seen: set[int]) -> Iterator[Any]:
    """The Albumentations pipelines that a callable holds or names, in an order that is the same in every worker.

    They have generators of their own, which would otherwise run on from sample to sample.
    """
    if id(thing) in seen or not depth:
        return
    seen.add(id(thing))
    if callable(getattr(type(thing), "set_random_seed", None)):
        yield thing
    else:
        for part in _parts(thing)[:_SEARCH_WIDTH]:
            yield from _pipelines_in(part, depth - 1, seen)


def _parts(thing: object) -> list[Any]:
    if isinstance(thing, types.FunctionType):
        named = [thing.__globals__[name] for name in _names(thing.__code__) if name in thing.__globals__]
        for module in [each for each in named if isinstance(each, types.ModuleType)]:
            named += [vars(module)[name] for name in _names(thing.__code__) if name in vars(module)]
        cells = [cell.cell_contents for cell in thing.__closure__ or () if cell != types.CellType()]
        return [*cells, *named, thing.__defaults__, thing.__kwdefaults__]
    if isinstance(thing, types.MethodType):
        return [thing.__self__, thing.__func__]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, dict | list | tuple):
        return list(thing.values() if isinstance(thing, dict) else thing)
    if isinstance(thing, types.ModuleType | type):
        return []
    return [*getattr(thing, "__dict__", {}).values(), *vars(type(thing)).values()] if hasattr(thing, "__dict__") else []


def _names(code: types.CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names(each))]
