"""A stream's pixels for one frame that comes from a camera or an environment."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.core.clips import Clip
from feedline.core.errors import OptionError
from feedline.core.spec import Spec, before_image_transform, functions_of
from feedline.core.views import Image, View, views_of
from feedline.pipeline import full_range, image_transform
from feedline.pipeline.recipe_rendering import RecipeRenderer
from feedline.pipeline.rendering import Renderer
from feedline.transforms import recipes, user_function


class Live:
    """Processes one frame like the spec's first image, without random ops, stacks, windows or the batch transform."""

    def __init__(self, spec: Spec) -> None:
        for option, function in functions_of(spec).items():
            if isinstance(function, str) and option != "batch_transform":
                raise OptionError(
                    f"This spec only names its {option}, {function!r}. Pass the function as {option}=, or "
                    f"{option}=None to do without."
                )
        if spec.buckets:
            raise OptionError("buckets gives frames several sizes, and this needs one. Pass buckets=None and size.")
        self._spec, self._transform = spec, spec.transform if callable(spec.transform) else None
        self._recipe = None if spec.image_transform is None else recipes.recognized(spec.image_transform, spec.native)
        first = _first_image(spec)
        plain = dataclasses.replace(
            before_image_transform(spec),
            augment=tuple(each for each in spec.augment if not each.DRAWS),
            size=first.size if first else spec.size,
            subset=None,
            transform=spec.transform and "any",
            batch_transform=None,
        )
        self._renderer = RecipeRenderer(plain, self._recipe) if self._recipe else _renderer(plain)
        self._full_range = full_range.FullRangeRenderer(plain) if first and first.full_range else None
        self._draws = np.random.default_rng(spec.seed).random(self._recipe.draws).tolist() if self._recipe else ()

    def __call__(self, frame: ArrayLike) -> NDArray[Any]:
        """Returns the processed frame, always as a new array."""
        image = np.asarray(frame)
        if image.ndim == 2:
            image = image[:, :, None]
        if self._full_range:
            return self._at_full_range(image, self._full_range)
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] not in (1, 3, 4) or not image.size:
            raise OptionError(
                f"A frame must be a uint8 array of shape (height, width, 3); got {image.dtype} of shape "
                f"{np.shape(frame)}. Pass one frame at a time, as it was decoded."
            )
        # Grey is repeated and alpha dropped, as when a file is decoded.
        rgb = image.repeat(3, 2) if image.shape[2] == 1 else np.ascontiguousarray(image[:, :, :3])
        renderer = self._renderer
        pixels = renderer.augmented(renderer.crop(renderer.fitted(rgb, rgb.shape[:2]), False, self._draws), ())
        pixels = renderer.after_transform(self._transformed(pixels), self._draws)
        if self._recipe and self._recipe.rest:
            return image_transform.checked(image_transform.result_of(self._recipe, pixels))
        return renderer.array_of(pixels)

    def _at_full_range(self, image: NDArray[Any], renderer: full_range.FullRangeRenderer) -> NDArray[Any]:
        if image.dtype.kind not in "buif" or image.ndim != 3 or not image.size:
            raise OptionError(
                f"A frame for full_range must be numbers of shape (height, width, bands); got {image.dtype} of shape "
                f"{image.shape}. Pass one frame at a time, as it was decoded."
            )
        window = renderer.crop(renderer.fitted(full_range.as_bytes(image), image.shape[:2]), False, ())
        values = self._transformed(renderer.values(window, ()))
        return (values.transpose(2, 0, 1) if self._spec.layout == "CHW" and values.ndim == 3 else values).copy()

    def _transformed(self, pixels: NDArray[Any]) -> NDArray[Any]:
        if self._transform is None:
            return pixels
        key = key_of_first_image(self._spec)
        result = self._transform({key: pixels, "index": np.int64(0)}, np.random.default_rng(self._spec.seed))
        return user_function.applied(result, {key: pixels}, [] if self._full_range else [key])[key]


def key_of_first_image(spec: Spec) -> str:
    """Without a dataset, a plain name in `fields` is known to be an image only if it is "image" or the only field."""
    if spec.fields is None:
        return next((view.key for view in views_of(spec) if view.mask is None), "image")
    named = {key: each for key, each in spec.fields.items() if isinstance(each, str | Image | Clip)}
    for key, each in named.items():
        if not isinstance(each, str) or each == "image" or len(named) == 1:
            return key
    raise _unknown_image(list(named))


def _first_image(spec: Spec) -> View | None:
    """Returns the first image's view, or None if that image has only the stream's own settings."""
    first = next((view for view in views_of(spec) if view.mask is None), None)
    if first is None or (first.size == spec.size and not first.full_range):
        return None
    before = itertools.takewhile(lambda field: field[0] != first.key, (spec.fields or {}).items())
    if plain := {key: each for key, each in before if isinstance(each, str)}:
        if "image" in plain.values():
            return None
        raise _unknown_image([*plain, first.key])
    return first


def _unknown_image(keys: list[str]) -> OptionError:
    return OptionError(
        f"Without the dataset, it is not known which of the fields {keys} is the first image. Put it first in "
        "fields, as feedline.Image(column)."
    )


_renderer = functools.lru_cache(16)(Renderer)
