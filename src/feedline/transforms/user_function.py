"""Checking what a user's `transform` or `batch_transform` returns."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import OptionError
from feedline.protocol import batch_layout

_MOST_LIKELY_CHANNELS = 15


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
