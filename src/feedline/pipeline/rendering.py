"""A spec's pixel stages, in their order.

    decode → `fitted` (roi, max_side) → `crop` → resize, pad, color, flip → other augmentations → normalize, layout

`write` runs every stage after the crop in one kernel. `augmented` and `write_uint8` split that work in two, for
augmentations and transforms that need the pixels in between. `cached_form` runs the stages that no random draw affects.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import OptionError
from feedline.core.moves import Move
from feedline.core.ops import Crop, Draws, Image, PixelOp, ResizeAndCrop, Window
from feedline.core.scaling import centre_and_spread, check_channels
from feedline.core.spec import ANTIALIASED, Spec, channels, pixel_type
from feedline.imaging.padding import is_within, padded_window
from feedline.imaging.precompiled import render
from feedline.imaging.resizing import antialiased, in_two_steps, resized
from feedline.transforms import fills
from feedline.transforms.crops import CenterCrop
from feedline.transforms.draws import draw_slices
from feedline.transforms.flip import HorizontalFlip
from feedline.transforms.random_crop import RandomCrop

_COLORS = {"rgb": render.RGB, "bgr": render.BGR, "gray": render.LUMA, "mean": render.MEAN}
_AS_IT_IS, _MIRRORED = np.array([0], np.int64), np.array([1], np.int64)
_ROW_VALUES = 1024
Shaped = tuple[str, str, tuple[int, ...]]
"""An array's name, type and shape."""


@functools.lru_cache(64)
def _in_long_rows(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Returns a shape for the same pixels with neighbouring rows joined, since the kernel has a cost per row."""
    height, width, depth = shape
    joined = max(each for each in range(1, max(1, _ROW_VALUES // (width * depth)) + 1) if height % each == 0)
    return height // joined, width * joined, depth


def _in_proportion(start: int, length: int, old: int, new: int) -> tuple[int, int]:
    first = min(new - 1, round(start * new / old))
    return first, max(1, round((start + length) * new / old) - first)


class Renderer:
    """Runs a spec's pixel stages. It is immutable, so threads can share it."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self._dtype, self._channels = spec, pixel_type(spec).str, channels(spec)
        self._linear, self._color, self._planar = (
            spec.interpolation == "linear",
            _COLORS[spec.color],
            spec.layout == "CHW",
        )
        # The swap to BGR is left to the last kernel, so that BGR and RGB streams share the cache.
        self._early_color = render.RGB if spec.color == "bgr" else self._color
        self._scaling = centre_and_spread(spec.normalize, spec.color == "bgr").ravel()
        steps = draw_slices(spec.augment)
        self._crops = [(each, own) for each, own in steps if isinstance(each, Crop)]
        self._padding = next((each for each, _ in steps if isinstance(each, RandomCrop) and each.pads), None)
        self._radius = ANTIALIASED.get(spec.interpolation, 0)
        self._resizes_outside = bool(self._radius) or spec.interpolation == "two-step"
        self._crop_after_resizing: CenterCrop | None = None
        has_the_shape = self._crops and isinstance(self._crops[-1][0], CenterCrop)
        self._pads = bool(spec.size and spec.fit == "pad" and not has_the_shape)
        if spec.size and spec.fit == "crop" and not has_the_shape:
            self._crops.append((CenterCrop(1.0), slice(0)))
        if spec.size and self._radius and self._crops and isinstance(last := self._crops[-1][0], CenterCrop):
            # torchvision and timm resize before they crop. Cropping first would change the pixels at the crop's edges.
            self._crop_after_resizing, self._crops = last, self._crops[:-1]
        self._others = [(each, own) for each, own in steps if isinstance(each, PixelOp)]
        self._flips = [(own.start, each.p) for each, own in steps if isinstance(each, HorizontalFlip)]
        self._crops_at_random = any(each.DRAWS for each, _ in self._crops)
        self.is_fused = spec.transform is None and spec.normalize != "max" and len(self._others) == len(self._flips)
        self.can_write_many = self.is_fused and not (self._crops_at_random or self._pads)
        self.takes_a_part = bool(spec.roi or self._crops)
        self.reducible_to = None if spec.roi else spec.max_side
        """The longest side that the decoder must keep. `roi` is in stored pixels, so it rules out any reduction."""
        later = (
            [each for each, _ in self._crops],
            self._crop_after_resizing,
            spec.size,
            spec.interpolation,
            self._early_color,
            *["without its padding"] * self._pads,
        )
        self.cached_stages = repr((spec.exif, spec.roi, spec.max_side, None if self._crops_at_random else later))
        """A key that is equal for two specs if `cached_form` gives the same pixels for both."""

    def needed(self, draws: Draws | None, rows: int, columns: int) -> Window:
        """Returns the part of a stored image that `fitted` and `crop` will read; without `draws`, for any draws."""
        left, top, columns, rows = self.spec.roi or (0, 0, columns, rows)
        if max(rows, columns) > (self.spec.max_side or max(rows, columns)) or (draws is None and self._crops_at_random):
            return top, left, rows, columns
        down, across, height, width = window = self._window(rows, columns, draws or ())
        if self._padding and not is_within(window, rows, columns):
            return top, left, rows, columns
        return top + down, left + across, height, width

    def _window(self, rows: int, columns: int, draws: Draws) -> Window:
        top = left = 0
        for crop, own in self._crops:
            down, across, rows, columns = crop.window(rows, columns, self.spec.size, draws[own])
            top, left = top + down, left + across
        return top, left, rows, columns

    def _padding_pixel(self, fill: fills.Fill, depth: int, mask_fill: int) -> Image:
        """Returns the bytes of a pixel that a crop finds outside the image."""
        return np.array(fills.levels(fill, depth), np.uint8)

    def _shrunk(self, image: Image, size: Sequence[int]) -> Image:
        return resized(image, size)

    def _sized(self, window: Image) -> Image:
        size = self._size(window)
        if window.shape == (*size, 3) and self._early_color == render.RGB:
            return window.copy()  # This is the usual case from the cache, and faster than a call of the kernel.
        return resized(self._resized_outside_the_kernel(window), size, self._linear, self._early_color)

    def _resized_outside_the_kernel(self, window: Image) -> Image:
        """Resizes by the interpolations that the fused kernel lacks. For the others, it returns the window."""
        if window.shape[:2] == (size := self._size(window)):
            return window
        if self._radius:
            return self._resized_and_cropped(window, size, ResizeAndCrop(*size))
        return in_two_steps(window, size) if self.spec.interpolation == "two-step" else window

    def _resized_and_cropped(self, image: Image, size: Sequence[int], geometry: ResizeAndCrop) -> Image:
        return antialiased(image, self._radius, size, geometry)

    def fitted(self, image: Image, full_size: Sequence[int]) -> Image:
        """Applies `roi` and `max_side`. `image` may have been decoded smaller than its `full_size`."""
        if self.spec.roi:
            x, y, width, height = self.spec.roi
            if x + width > image.shape[1] or y + height > image.shape[0]:
                raise OptionError(
                    f"roi={self.spec.roi} reaches outside an image {image.shape[1]} wide and {image.shape[0]} high. "
                    "roi is (x, y, width, height), in the stored image's pixels."
                )
            image, full_size = image[y : y + height, x : x + width], (height, width)
        if (limit := self.spec.max_side) and max(full_size) > limit:
            size = self._within_max_side(*full_size)
            return image if size == image.shape[:2] else self._shrunk(image, size)
        return image

    def _within_max_side(self, rows: int, columns: int) -> tuple[int, int]:
        if (longest := max(rows, columns)) <= (limit := self.spec.max_side or longest):
            return rows, columns
        return max(1, round(rows * limit / longest)), max(1, round(columns * limit / longest))

    def cached_form(self, fitted: Image) -> Image:
        """Applies the remaining stages that no random draw affects. The cache stores the result."""
        if self._crops_at_random:
            return np.ascontiguousarray(fitted)
        return self._sized(self.crop(fitted, False, ()))

    def crop(
        self, image: Image, is_cached_form: bool, draws: Draws, like: Image | None = None, mask_fill: int = 0
    ) -> Image:
        """Applies the crops. A random window is chosen on `like`, so that views of other sizes show the same part."""
        if is_cached_form and not self._crops_at_random:
            return image
        window = self._crop_window(image, draws, like, mask_fill) if self._crops else image
        if self._crop_after_resizing is None:
            return window
        (rows, columns, _), size = window.shape, self._size(window)
        return self._resized_and_cropped(window, size, self._crop_after_resizing.after_resizing(rows, columns, size))

    def _crop_window(self, image: Image, draws: Draws, like: Image | None, mask_fill: int) -> Image:
        rows, columns, _ = (like if like is not None and self._crops_at_random else image).shape
        top, left, height, width = self._window(rows, columns, draws)
        if (rows, columns) != image.shape[:2]:
            top, height = _in_proportion(top, height, rows, image.shape[0])
            left, width = _in_proportion(left, width, columns, image.shape[1])
        if self._padding and not is_within(window := (top, left, height, width), *image.shape[:2]):
            pixel = self._padding_pixel(self._padding.fill, image.shape[2], mask_fill)
            return padded_window(image, window, self._padding.padding_mode, pixel)
        return image[top : top + height, left : left + width]

    def _size(self, window: Image) -> tuple[int, int]:
        """Returns the size that the window is resized to, before any padding."""
        return self._size_for(window.shape[0], window.shape[1])

    def _size_for(self, rows: int, columns: int) -> tuple[int, int]:
        height, width = self.spec.size or (rows, columns)
        if not self._pads:
            return height, width
        scale = min(height / rows, width / columns)
        return max(1, round(rows * scale)), max(1, round(columns * scale))

    def _in_output(self, height: int, width: int) -> Window:
        """Returns where a resized window lies in the output."""
        rows, columns = self.spec.size or (height, width)
        return (rows - height) // 2, (columns - width) // 2, height, width

    def unpadded(self, window: Image) -> Image:
        """Returns the resized window, which may be `window` itself."""
        return window if window.shape == (*self._size(window), self._channels) else self._sized(window)

    def scaled(self, pixels: Image, size: Sequence[int]) -> Image:
        """Resizes a part of what `unpadded` has returned."""
        if pixels.shape[2] == 1:  # The kernel resizes only RGB.
            return resized(pixels.repeat(3, 2), size, self._linear, render.LUMA)
        return resized(pixels, size, self._linear)

    def padded(self, pixels: Image, place: Window, mask_fill: int) -> Image:
        """Returns new pixels of the output's size, with these at `place`."""
        assert self.spec.size is not None
        fill = self._padding_pixel(self.spec.fill, pixels.shape[2], mask_fill)
        return padded_window(pixels, (-place[0], -place[1], *self.spec.size), "constant", fill)

    def _at_output_size(self, window: Image, mask_fill: int = 0) -> Image:
        if not self._pads or self.spec.size in (None, self._size(window)):
            return self._sized(window)
        return self.padded(self.unpadded(window), self._in_output(*self._size(window)), mask_fill)

    def moves(self, rows: int, columns: int, draws: Draws, tile: Move | None) -> tuple[list[Move], tuple[int, int]]:
        """Returns where the stages put a decoded image of this size, and the output's size.

        In a mosaic, `tile` takes the place of the padding.
        """
        x, y, columns, rows = self.spec.roi or (0, 0, columns, rows)
        window, (rows, columns) = (y, x, rows, columns), self._within_max_side(rows, columns)
        moves = [Move.onto(window, (0, 0, rows, columns))]
        for crop, own in self._crops:
            _, _, rows, columns = window = crop.window(rows, columns, self.spec.size, draws[own])
            moves.append(Move.onto(window, (0, 0, rows, columns)))
        size, whole = self._size_for(rows, columns), (0, 0, rows, columns)
        if self._crop_after_resizing:
            height, width, top, left = self._crop_after_resizing.after_resizing(rows, columns, size)
            moves.append(Move.onto(whole, (-top, -left, height, width)))
            whole = 0, 0, *size
        moves += [Move.onto(whole, (0, 0, *size)), tile] if tile else [Move.onto(whole, self._in_output(*size))]
        size = self.spec.size or size
        matrices = (each for op, own in self._others for each in op.matrices(*size, draws[own]))
        return moves + [Move.of_centres(matrix, *size) for matrix in matrices], size

    def _form(self, key: str, height: int, width: int, depth: int) -> Shaped:
        return key, self._dtype, (depth, height, width) if self._planar else (height, width, depth)

    def form(self, key: str, window: Image) -> Shaped:
        """Returns the name, type and shape of the array that `write` makes of this window."""
        height, width = self.spec.size or window.shape[:2]
        return self._form(key, height, width, self._channels)

    def form_of_uint8(self, key: str, pixels: Image) -> Shaped:
        return self._form(key, *pixels.shape)

    def _is_flipped(self, draws: Draws) -> bool:
        is_flipped = False
        for at, p in self._flips:
            is_flipped ^= draws[at] < p
        return is_flipped

    def write(self, window: Image, draws: Draws, out: NDArray[np.uint8]) -> None:
        """Fills `out`, the bytes of one sample."""
        items = _MIRRORED if self._flips and self._is_flipped(draws) else _AS_IT_IS
        height, width = self.spec.size or window.shape[:2]
        if self._pads and self._size(window) != (height, width):
            window = self._at_output_size(window)
        elif self._resizes_outside:
            window = self._resized_outside_the_kernel(window)
        render.render(window, items, height, width, self._linear, self._color, self._planar, self._scaling, out)

    def only_copies(self, cached_form: Image) -> bool:
        """Whether `write` would only copy this cached image, and change no byte."""
        is_arranged = cached_form.shape[2] == 1 or (self._color == render.RGB and not self._planar)
        return self.spec.normalize is None and is_arranged and not self._flips

    def write_many(self, first: Image, distances: NDArray[np.int64], draws: Sequence[Draws], out: Image) -> None:
        """Like `write`, for cached images of one shape. `distances` has their byte offsets from `first`: one for each
        entry of `draws`, or a row of them.
        """
        items = 2 * distances.reshape(len(draws), -1)
        if self._flips:
            items += np.array(list(map(self._is_flipped, draws)))[:, None]
        else:
            first = first.reshape(_in_long_rows(first.shape))
        height, width, _ = first.shape
        render.render(first, items.ravel(), height, width, False, self._color, self._planar, self._scaling, out.ravel())

    def augmented(self, window: Image, draws: Draws) -> Image:
        """Resizes and augments a window, and returns new uint8 pixels in the output's size and colours."""
        pixels = self._at_output_size(window)
        for augmentation, own in self._others:
            shape, pixels = pixels.shape, np.ascontiguousarray(augmentation.apply(pixels, draws[own]))
            if pixels.shape != shape or pixels.dtype != np.uint8:  # The kernels check nothing.
                raise TypeError(f"{augmentation} must return uint8 {shape}, and not {pixels.dtype} {pixels.shape}.")
        return resized(pixels, pixels.shape[:2], color=render.BGR) if self._color == render.BGR else pixels

    def after_transform(self, pixels: Image, draws: Draws) -> Image:
        """Applies the geometry that comes after the user's `transform`. Only an image transform has any."""
        return pixels

    def write_uint8(self, pixels: Image, out: NDArray[np.uint8]) -> None:
        """Normalizes and lays out pixels of any size and any number of channels."""
        height, width, depth = pixels.shape
        scaling = self._scaling
        if self.spec.normalize == "max":
            scaling = np.array([0] * 3 + [max(1, pixels.max())] * 3, np.float32)
        check_channels(self.spec.normalize, scaling, depth)
        if depth not in (1, 3):  # All channels share one scaling, so they can be treated as one long grey row.
            pixels = np.ascontiguousarray(pixels.transpose(2, 0, 1) if self._planar else pixels).reshape(1, -1, 1)
            height, width, depth = pixels.shape
        color = render.RGB if depth == 3 else render.LUMA
        render.render(pixels, _AS_IT_IS, height, width, False, color, self._planar, scaling, out)

    def array_of(self, pixels: Image) -> NDArray[Any]:
        _, kind, shape = self.form_of_uint8("", pixels)
        out = np.empty(shape, kind)
        self.write_uint8(pixels, out.ravel().view(np.uint8))
        return out
