"""Running a recognized transform: its steps on uint8, its conversion to a tensor, its erasing, and then the rest."""

import dataclasses
import functools
import importlib
import itertools
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from feedline.core.ops import Draws, Image, Window
from feedline.core.scaling import centre_and_spread
from feedline.transforms.recipes.erasing import Erasing, MeanAndStd
from feedline.transforms.recipes.geometry import KeepRatio, Resize
from feedline.transforms.recipes.steps import Step, applied, needed

_ONE_IMAGE = np.array([0], np.int64)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A sample goes through `augmented` and then `finished`. If there is no `rest`, `write` can replace the latter.

    The native stages are plain data, so only `rest` can make a pickle depend on torch.
    """

    steps: tuple[Step, ...] = ()
    dtype: Literal["uint8", "float32"] | None = None
    """The type of the CHW tensor that the native stages give, or None if they give a PIL image."""
    is_tv_image: bool = False
    """Whether that tensor is a `tv_tensors.Image`."""
    is_array: bool = False
    """Whether it is a NumPy array instead."""
    mean_and_std: MeanAndStd | None = None
    erasings: tuple[Erasing, ...] = ()
    """What is erased as floats, after all the steps. Its draws follow theirs."""
    rest: tuple[Callable[[Any], Any], ...] = ()
    """The stages that run as written."""
    stages: tuple[tuple[str, int], ...] = ()
    """The name of each native stage, and how many of `steps` it stands for."""

    @functools.cached_property
    def draws(self) -> int:
        """How many uniform random numbers in [0, 1) a sample needs."""
        return self._draws_of_steps + sum(each.DRAWS for each in self.erasings)

    @functools.cached_property
    def _draws_of_steps(self) -> int:
        return sum(step.DRAWS for step in self.steps)

    @functools.cached_property
    def _fixed(self) -> tuple[Step, ...]:
        return tuple(itertools.takewhile(lambda step: not step.DRAWS, self.steps))

    @functools.cached_property
    def _scaling(self) -> NDArray[np.float32]:
        return centre_and_spread(self.mean_and_std).ravel()

    @property
    def cache_key(self) -> str:
        """A key that is equal for two recipes if `cached_form` gives the same pixels for both."""
        return repr(self._fixed)

    def without_normalizing(self) -> Self | None:
        """Returns the recipe that stops at uint8, if normalizing by `mean_and_std` is all that this one then does."""
        is_last = self.dtype == "float32" and not (self.rest or self.erasings)
        return dataclasses.replace(self, dtype="uint8", mean_and_std=None) if is_last else None

    @property
    def cached_steps(self) -> list[str]:
        """The same in words."""
        return list(map(_in_words, self._fixed))

    def needed(self, draws: Draws | None, rows: int, columns: int) -> Window:
        """Returns the part of a stored image that will be read; without `draws`, for any draws."""
        return needed(self._fixed if draws is None else self.steps, () if draws is None else draws, rows, columns)

    def cached_form(self, image: Image) -> Image:
        """Applies the leading stages that are not random. The result is contiguous, and may be `image` itself."""
        return applied(self._fixed, image, ()) if self._fixed else np.ascontiguousarray(image)

    def augmented(self, image: Image, is_cached_form: bool, draws: Draws) -> NDArray[Any]:
        """Applies all the steps that the RGB `image` has not had yet, and returns new pixels as height × width × 3.

        They are uint8, unless part of them has been erased as floats. Then they have their final float32 values.
        """
        pixels = applied(self.steps[len(self._fixed) :] if is_cached_form else self.steps, image, draws)
        planes, at = None, self._draws_of_steps
        for erasing in self.erasings:
            for rectangle in erasing.rectangles(pixels.shape[0], pixels.shape[1], draws[at:]):
                planes = self.converted(pixels) if planes is None else planes
                erasing.erase(planes, rectangle)
            at += erasing.DRAWS
        return pixels if planes is None else planes.transpose(1, 2, 0)

    def write(self, pixels: NDArray[Any], out: NDArray[np.uint8]) -> None:
        """Converts and normalizes the result of `augmented` into `out`, the bytes of one CHW sample of `dtype`."""
        from feedline.imaging.precompiled import render

        height, width, _ = pixels.shape
        if len(out) != height * width * (12 if self.dtype == "float32" else 3):  # The kernel checks nothing.
            raise ValueError(f"{len(out)} bytes are not the size of a {height}×{width} image of {self.dtype}.")
        if pixels.dtype == np.uint8:
            render.render(pixels, _ONE_IMAGE, height, width, False, render.RGB, True, self._scaling, out)
        else:
            out.view(np.float32).reshape(3, height, width)[...] = pixels.transpose(2, 0, 1)

    def converted(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Like `write`, but into a new array."""
        array = np.empty((3, *pixels.shape[:2]), self.dtype)
        self.write(pixels, array.reshape(-1).view(np.uint8))
        return array

    def finished(self, pixels: NDArray[Any], info: Mapping[Any, Any] | None = None) -> Any:
        """Returns what the whole transform gives, from the result of `augmented`. A PIL image gets `info` as its own.

        The rest may draw from the global generators, which the caller must seed.
        """
        if self.dtype is None:
            result = importlib.import_module("PIL.Image").fromarray(pixels)
            result.info.update(info or {})
        elif self.is_array:
            result = self.converted(pixels)
        else:
            result = importlib.import_module("torch").from_numpy(self.converted(pixels))
            if self.is_tv_image:
                result = importlib.import_module("torchvision.tv_tensors").Image(result)
        for stage in self.rest:
            result = stage(result)
        return result

    def described(self) -> tuple[list[str], list[str], list[str]]:
        """Returns the names of the stages in `cached_form`, of the other native stages, and of the rest."""
        cached, native, end = list[str](), list[str](), 0
        for name, steps in self.stages:
            end += steps
            (cached if steps and end <= len(self._fixed) else native).append(name)
        return cached, native, [getattr(stage, "__name__", type(stage).__name__) for stage in self.rest]


def _in_words(step: Step) -> str:
    if isinstance(step, KeepRatio):
        return _in_words(step.target).replace("Resize", "ResizeKeepRatio")
    return f"Resize to {'×'.join(map(str, step.size))}" if isinstance(step, Resize) else repr(step)
