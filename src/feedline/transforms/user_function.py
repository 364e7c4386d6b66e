"""A user's `transform`: handing it to our own children, and checking what it returns."""

import contextlib
import functools
import hashlib
import importlib.util
import io
import json
import marshal
import os
import sys
import sysconfig
import types
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import OptionError
from feedline.core.ops import Transform
from feedline.protocol import batch_layout
from feedline.system import shm

_MOST_LIKELY_CHANNELS = 15


def packed(transforms: Mapping[str, Transform | str]) -> int:
    """Stores transforms, each a callable or "module:function", and returns a descriptor for `unpacked` in a child.

    Code travels only this way, from a process to its own children, and never over a socket.
    """
    pickles = {name: b"" if isinstance(each, str) else _pickled(each) for name, each in transforms.items()}
    entries = [(name, each if isinstance(each, str) else len(pickles[name])) for name, each in transforms.items()]
    paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
    return shm.file_of("transforms", json.dumps([paths, entries]).encode() + b"\n" + b"".join(pickles.values()))


@functools.cache
def unpacked(fd: int) -> dict[str, Transform]:
    import cloudpickle

    paths, entries, pickles = _opened(fd)
    sys.path[:] = dict.fromkeys([*paths, *sys.path])  # The transform's imports must find what they do in the parent.
    transforms = {}
    for name, entry in entries:
        if isinstance(entry, str):
            module, _, attribute = entry.partition(":")
            transforms[name] = functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
            if not callable(transforms[name]):
                raise OptionError(f"{entry} is not callable.")
        else:
            transforms[name], pickles = cloudpickle.loads(pickles[:entry]), pickles[entry:]
    return transforms  # type: ignore[return-value]


def names_in(fd: int | None) -> list[str]:
    return [] if fd is None else [name for name, _ in _opened(fd)[1]]


def _opened(fd: int) -> tuple[list[str], list[tuple[str, str | int]], bytes]:
    """Returns the parent's `sys.path`, each name with its import path or its pickle's length, and the pickles."""
    header, _, pickles = shm.content(fd).partition(b"\n")
    paths, entries = json.loads(header)
    return paths, entries, pickles


def origins(fd: int) -> dict[str, str]:
    """Returns, without running any transform, a text for each that is equal on hosts that have the same code."""
    paths, entries, pickles = _opened(fd)
    found = {}
    for name, entry in entries:
        code = _source(entry.partition(":")[0], paths) if isinstance(entry, str) else pickles
        digest = "no source" if code is None else f"source {hashlib.sha256(code).hexdigest()[:8]}"
        found[name] = f"{entry} with {digest}" if isinstance(entry, str) else digest
    return found


def _source(module: str, paths: list[str]) -> bytes | None:
    top, *rest = module.split(".")
    with contextlib.suppress(OSError, ValueError, ImportError):
        spec = PathFinder.find_spec(top, paths) or importlib.util.find_spec(top)
        for name in rest:
            spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
        if spec and spec.origin:
            return Path(spec.origin).read_bytes()
    return None


def _pickled(transform: Transform) -> bytes:
    import cloudpickle

    # Pickle by value even if the module is importable: importing would run it again, and lose globals set since.
    module = sys.modules.get(getattr(getattr(transform, "func", transform), "__module__", ""))
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    file = getattr(module, "__file__", None) or ""
    is_users = file.endswith(".py") and not file.startswith(libraries) and "site-packages" not in file
    if module and is_users and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
        cloudpickle.register_pickle_by_value(module)
        try:
            with contextlib.suppress(Exception):  # It may hold a lock or a file. Then it is pickled by reference.
                return _dumped(transform)
        finally:
            cloudpickle.unregister_pickle_by_value(module)
    try:
        return _dumped(transform)
    except Exception as error:
        raise OptionError(
            f"transform cannot be handed to the workers: {error}. Have it open files, locks and connections "
            "itself, on its first call."
        ) from None


def _dumped(transform: Transform) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: object) -> Any:
            if isinstance(thing, types.CodeType):  # cloudpickle would drop its file's name, which tracebacks need.
                return marshal.loads, (marshal.dumps(thing),)
            return super().reducer_override(thing)

    file = io.BytesIO()
    Pickler(file).dump(transform)
    return file.getvalue()


def applied(result: object, sample: Mapping[str, NDArray[Any]], pictures: list[str]) -> dict[str, NDArray[Any]]:
    """Checks a transform's result and merges it into the sample as arrays. `pictures` become contiguous and 3-D."""
    first = next(iter(sample), "entry")
    if not isinstance(result, Mapping) or (sample and not sample.keys() & result.keys()):
        got = f"the keys {list(result)!r:.200}" if isinstance(result, Mapping) else f"the type {type(result).__name__}"
        raise OptionError(f'transform must return a dict with the key "{first}"; it returned {got}.')
    arrays = {key: _array("transform", key, value) for key, value in {**sample, **result}.items()}
    for key in pictures:
        image = arrays[key]
        if image.dtype != np.uint8 or image.ndim not in (2, 3) or not image.size:
            raise OptionError(
                f'transform must return "{key}" as uint8 of shape (height, width, channels); it returned {image.dtype} '
                f"of shape {image.shape}. Leave normalizing and layout to the options, which come after it."
            )
        if (
            image.ndim == 3
            and image.shape[:2] != sample[key].shape[:2]
            and len(image) in (1, 3)
            and min(image.shape[1:]) > 4
            and (image.shape[1:] == sample[key].shape[:2] or image.shape[2] > _MOST_LIKELY_CHANNELS)
        ):
            raise OptionError(
                f'transform returned "{key}" with the shape {image.shape}, which looks like (channels, height, width). '
                'Return (height, width, channels), and pass layout="CHW".'
            )
        arrays[key] = np.ascontiguousarray(image if image.ndim == 3 else image[:, :, None])
    return arrays


def batch_arrays(result: object) -> dict[str, NDArray[Any]]:
    """Checks a batch transform's result and converts it to arrays. A list is packed, so it arrives as a list."""
    if not isinstance(result, Mapping) or not result:
        raise OptionError(f"batch_transform must return a dict of the batch's values; it returned {result!r:.60}.")
    return {key: _array("batch_transform", key, value, isinstance(value, list)) for key, value in result.items()}


def _array(option: str, key: object, value: Any, is_a_list: bool = False) -> NDArray[Any]:
    """Converts numbers to an array, and texts and ragged lists to a `PACKED` array."""
    if isinstance(key, str):
        if not (is_a_list or isinstance(value, str)):
            try:  # This runs for every value of every sample, where `contextlib.suppress` would cost a microsecond.
                if (array := np.asarray(value)).dtype.kind in "biufc":
                    return array
            except (ValueError, TypeError, RuntimeError):
                pass
        with contextlib.suppress(ValueError, TypeError, OverflowError, RuntimeError):
            plain = value.tolist() if isinstance(value, np.ndarray) else value
            if isinstance(plain, str | list | tuple):
                return batch_layout.packed(plain)
    raise OptionError(
        f"{option} must return numbers, arrays, texts or lists of them under text keys; {key!r} holds {value!r:.60}."
    )
