"""The pixel stages of a stream with an `image_transform`, whose native stages replace normalization and layout."""

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import OptionError
from feedline.core.ops import Draws, Image, Window
from feedline.core.spec import Spec
from feedline.pipeline.rendering import Renderer, Shaped
from feedline.transforms.recipes import Recipe


class RecipeRenderer(Renderer):
    """Runs the spec's own stages, and then those of the recipe. The recipe's draws follow the augmentations' draws."""

    def __init__(self, spec: Spec, recipe: Recipe) -> None:
        """`spec` must give uint8 HWC pixels, as that from `before_image_transform` does."""
        super().__init__(spec)
        self.recipe, self._first_draw = recipe, sum(op.DRAWS for op in spec.augment)
        self.is_fused = self.can_write_many = False
        self.recipe_is_first = not (spec.size or spec.augment or spec.color != "rgb") and spec.transform is None
        """Whether the recipe directly follows `fitted`. Then it takes over `crop`, and decides what is cached."""
        self._recipe_reads_the_file = self.recipe_is_first and not (spec.roi or spec.max_side)
        self.takes_a_part |= self._recipe_reads_the_file
        if self.recipe_is_first:
            self.cached_stages = repr((spec.exif, spec.roi, spec.max_side, recipe.cache_key))

    def needed(self, draws: Draws | None, rows: int, columns: int) -> Window:
        return (self.recipe.needed if self._recipe_reads_the_file else super().needed)(draws, rows, columns)

    def cached_form(self, fitted: Image) -> Image:
        return self.recipe.cached_form(fitted) if self.recipe_is_first else super().cached_form(fitted)

    def crop(
        self, image: Image, is_cached_form: bool, draws: Draws, like: Image | None = None, mask_fill: int = 0
    ) -> Image:
        if self.recipe_is_first:
            return self.recipe.augmented(image, is_cached_form, draws)
        return super().crop(image, is_cached_form, draws, like)

    def augmented(self, window: Image, draws: Draws) -> Image:
        return window if self.recipe_is_first else super().augmented(window, draws)

    def after_transform(self, pixels: Image, draws: Draws) -> Image:
        if self.recipe_is_first:
            return pixels
        if pixels.shape[2] != 3:
            raise OptionError(
                f"image_transform takes RGB images, and transform returned {pixels.shape[2]} channels. Return three."
            )
        return self.recipe.augmented(pixels, False, draws[self._first_draw :])

    def form_of_uint8(self, key: str, pixels: Image) -> Shaped:
        if self.recipe.dtype is None:
            return super().form_of_uint8(key, pixels)
        return key, np.dtype(self.recipe.dtype).str, (3, *pixels.shape[:2])

    def write_uint8(self, pixels: Image, out: NDArray[np.uint8]) -> None:
        (self.recipe.write if self.recipe.dtype else super().write_uint8)(pixels, out)
