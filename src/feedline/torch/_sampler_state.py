"""What a user's sampler carries from one epoch to the next: generators, counters and lists that it shuffles in place.

With that restored, running the sampler again gives the same indices. So a state dict needs no list of them.
"""

import base64
import contextlib
import random
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from feedline.protocol import plain_data

Saved = dict[str, tuple[int, str]]
"""For an attribute's path, a checksum of its first value, and its value as plain data in Base64."""
_GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)
_DEEPEST, _GENERATOR = 8, "__generator__"
_NOT_STATE = ("dataset", "data_source", "_sampler_list")
"""Lightning's wrapper of a user's sampler fills the last one anew in each epoch."""


class SamplerState:
    def __init__(self, roots: Mapping[str, Any], dataset: object) -> None:
        """`roots` has the sampler and the loader's generator."""
        self._roots, self._dataset = dict(roots), dataset
        self._first = {path: data for path, _, _, data in self._attributes()}

    def saved(self) -> Saved:
        """Holds each generator, which may be seeded anew in each run, and whatever else has changed."""
        return {
            path: (zlib.crc32(self._first.get(path, b"")), base64.b64encode(data).decode())
            for path, owner, name, data in self._attributes()
            if data != self._first.get(path) or isinstance(owner[name], _GENERATORS)
        }

    def restore(self, saved: Saved, is_own: bool) -> list[str]:
        """Returns the paths that it has left alone. Unless the state `is_own`, it is another rank's, and then only
        generators and numbers are restored, if they began with the same value on both.
        """
        left = []
        for path, owner, name, present in list(self._attributes(saved)):
            checksum, text = saved.get(path, (None, None))
            data = self._first.get(path, present) if text is None else base64.b64decode(text, validate=True)
            if text is None and path not in self._first and isinstance(owner[name], _GENERATORS):
                del owner[name]  # The sampler had not made it yet.
            if data == present:
                continue
            value, is_alike = plain_data.decoded([data]), checksum == zlib.crc32(self._first.get(path, b""))
            if is_own or text is None or (is_alike and (isinstance(owner[name], _GENERATORS) or type(value) is int)):
                _set(owner, name, value)
            else:
                left.append(path)
        return left

    def _attributes(self, wanted: Saved | None = None) -> Iterator[tuple[str, dict[str, Any], str, bytes]]:
        """Yields each attribute that is plain data or has a state, as its path, dict, name and present value."""
        owners = [("", self._roots)]
        for prefix, owner in owners:
            # A sampler may set an attribute only in its first epoch.
            names = [path[len(prefix) :] for path in wanted or () if path.startswith(prefix)]
            for name in [name for name in names if "." not in name and name not in owner]:
                owner[name] = None
            for name, value in list(owner.items()):
                if value is self._dataset or name.startswith("__") or (not prefix and isinstance(value, list)):
                    continue
                if _is_a_sampler(name, value) and not _has_a_state_dict(value):
                    owners += [(f"{prefix}{name}.", vars(value))] * (prefix.count(".") < _DEEPEST)
                elif name not in _NOT_STATE:
                    with contextlib.suppress(TypeError, ValueError, NotImplementedError, RecursionError):
                        data = plain_data.encoded(_state_of(name, value), in_one_part=True)[0].tobytes()
                        yield prefix + name, owner, name, data

    def epoch(self) -> int | None:
        """Returns the number that a `set_epoch` has left in the sampler, if there is one."""
        numbers = (getattr(each, "epoch", None) for each in self.samplers() if hasattr(each, "set_epoch"))
        return next((int(each) for each in numbers if isinstance(each, int | np.integer) and each >= 0), None)

    def samplers(self) -> Iterator[Any]:
        return nested(self._roots["sampler"])


def nested(sampler: Any) -> Iterator[Any]:
    """Yields the sampler, and those that it wraps."""
    for _ in range(_DEEPEST):
        if sampler is not None:
            yield sampler
            attributes = getattr(sampler, "__dict__", {})
            sampler = attributes.get("sampler", attributes.get("batch_sampler"))


def _is_a_sampler(name: str, value: object) -> bool:
    is_named_so = "sampler" in name.lower() or "Sampler" in type(value).__name__
    is_one = is_named_so or isinstance(value, torch.utils.data.Sampler)
    return is_one and hasattr(value, "__dict__") and not isinstance(value, _GENERATORS)


def _has_a_state_dict(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _state_of(name: str, value: Any) -> object:
    if isinstance(value, torch.Generator):
        return {_GENERATOR: "torch", "state": value.get_state().numpy()}
    if isinstance(value, random.Random):
        return {_GENERATOR: "random", "state": value.getstate()}
    if isinstance(value, np.random.RandomState):
        return {_GENERATOR: "RandomState", "state": value.get_state()}
    if isinstance(value, np.random.Generator):
        return {_GENERATOR: "numpy", "state": value.bit_generator.state}
    return value.state_dict() if _is_a_sampler(name, value) else value


def _set(owner: dict[str, Any], name: str, state: Any) -> None:
    value = owner[name]
    if isinstance(state, dict) and _GENERATOR in state:
        owner[name] = _generator(state[_GENERATOR], state["state"], value)
    elif _has_a_state_dict(value):
        value.load_state_dict(state)
    elif isinstance(value, dict) and isinstance(state, dict):  # In place, so that a `defaultdict` stays one.
        value.clear()
        value.update(state)
    else:
        owner[name] = state


def _generator(kind: str, state: Any, generator: Any) -> Any:
    """Returns `generator` in this state. It is None if the sampler makes its own only in its first epoch."""
    if kind == "torch":
        return (generator or torch.Generator()).set_state(torch.from_numpy(state))
    if kind == "random":
        (generator := generator or random.Random()).setstate(state)
    elif kind == "RandomState":
        (generator := generator or np.random.RandomState()).set_state(state)
    else:
        bits = {each.__name__: each for each in np.random.BitGenerator.__subclasses__()}[state["bit_generator"]]
        (generator := generator or np.random.Generator(bits())).bit_generator.state = state
    return generator
