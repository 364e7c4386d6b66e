"""The part of an `image_transform` that runs as written: how it is called, and how its result becomes an array."""

import functools
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import OptionError
from feedline.core.ops import Image
from feedline.pipeline.seeding import Seeded
from feedline.transforms.recipes import Recipe


class SeededRecipe(Seeded):
    """Calls `result_of` as a transform of the sample `{"image": pixels}`."""

    def __init__(self, recipe: Recipe, is_in_trainer: bool = False) -> None:
        def call(sample: dict[str, Any], _: object) -> Any:
            return result_of(recipe, sample["image"])

        super().__init__(call, is_in_trainer=is_in_trainer)
        self.recipe = recipe


def result_of(recipe: Recipe, pixels: Image) -> NDArray[Any] | OptionError:
    """Finishes the result of `recipe.augmented` as a new array.

    Our own complaint is returned and not raised, so that the caller can tell it from an exception in the user's code.
    """
    if not recipe.stages and len(recipe.rest) == 1 and _is_from(recipe.rest[0], "albumentations"):
        result = recipe.rest[0](image=pixels)["image"]  # type: ignore[call-arg]
    elif recipe.dtype is None and not _has_pillow():
        return OptionError("image_transform is given a PIL image, which needs Pillow. Run: pip install pillow")
    else:
        result = recipe.finished(pixels)
    if isinstance(result, Mapping) and _is_from(result, "transformers") and "pixel_values" in result:
        values = result["pixel_values"]
        result = values[0] if len(values) == 1 else values  # A processor returns a batch of one image.
    return _as_array(result)


def checked(result: object) -> NDArray[Any]:
    """Returns the array from `result_of`, or raises its complaint."""
    if isinstance(result, OptionError):
        raise result
    assert isinstance(result, np.ndarray)
    return result


def _as_array(result: Any) -> NDArray[Any] | OptionError:
    if hasattr(result, "__array__") or hasattr(result, "__array_interface__"):
        try:
            is_tensor = isinstance(result, getattr(sys.modules.get("torch"), "Tensor", ()))
            array = np.array(result.numpy(force=True) if is_tensor else result, order="C")
            if array.dtype.kind in "biufc":
                return array
        except (TypeError, ValueError, RuntimeError):
            pass
        return OptionError(
            f"image_transform returned a {type(result).__name__} of {getattr(result, 'dtype', 'values')}, which NumPy "
            "cannot hold as numbers. Return a dense array of uint8, float16 or float32, and convert it in your loop."
        )
    return OptionError(
        f"image_transform must return one PIL image, array or tensor; it returned a {type(result).__name__}. "
        'For several views of an image, pass fields={"one": "image", "other": "image"}, or stack them.'
    )


def _is_from(thing: object, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(thing).__mro__)


@functools.cache
def _has_pillow() -> bool:
    return importlib.util.find_spec("PIL") is not None
