"""Checking the annotations that a user's `transform` returns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.annotations import Annotation, Boxes, InstanceMasks, Keypoints
from feedline.core.errors import OptionError

Arrays = dict[str, NDArray[Any]]


def checked(result: Mapping[str, Any], given: Arrays, fields: Mapping[str, Annotation], size: Sequence[int]) -> Arrays:
    """Returns `given`, with the arrays that the transform has replaced. `size` is that of the image it returned."""
    arrays = {key: _like(given[key], key, result[key], fields[key], size) for key in given if key in result}
    arrays = given | arrays
    for key, field in fields.items():
        for label in field.labels or () if isinstance(field, Boxes) else ():
            if len(arrays[label]) != len(arrays[key]):
                raise OptionError(
                    f"transform left {len(arrays[key])} entries in {key!r}, and {len(arrays[label])} in {label!r}. "
                    "Return both, with an entry for each object."
                )
    return arrays


def refuse_left_behind(
    result: Mapping[str, Any],
    given: Arrays,
    fields: Mapping[str, Annotation],
    images: Mapping[str, Any],
    pictures: Iterable[str],
) -> None:
    """A new size is the one sign that a transform has moved the first picture's pixels."""
    first = next((key for key in pictures if key in images), "")
    size = tuple(getattr(result.get(first), "shape", ()))[:2]
    if len(size) < 2 or size == images[first].shape[:2]:
        return
    for key, field in fields.items():
        if isinstance(field, Boxes | Keypoints | InstanceMasks) and key not in result and len(given[key]):
            raise OptionError(
                f"transform changed the shape of {first!r} from {images[first].shape} to {tuple(result[first].shape)}, "
                f"and did not return {key!r}. Move it with the image and return it, or leave it out of fields."
            )


def _like(given: NDArray[Any], key: str, value: Any, field: Annotation, size: Sequence[int]) -> NDArray[Any]:
    """Converts the value to the given type if that loses nothing, since Albumentations returns labels as floats."""
    has_a_form = isinstance(field, Boxes | Keypoints | InstanceMasks)
    shape = tuple(size) if isinstance(field, InstanceMasks) else given.shape[1:]
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.asarray(None)
    if array.ndim and not len(array):
        return np.empty((0, *shape), given.dtype)
    if array.dtype.kind not in "biuf" or not array.ndim or (has_a_form and array.shape[1:] != shape):
        raise OptionError(
            f"transform must return {key!r} as numbers of the shape {('n', *shape)}, with an entry for each object; it "
            f"returned {array.dtype} of shape {array.shape}."
        )
    with np.errstate(invalid="ignore"):
        converted = array.astype(given.dtype)
    return converted if has_a_form or given.dtype.kind == "f" or np.array_equal(converted, array) else array
