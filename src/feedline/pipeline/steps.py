"""One step of a sample: its frames, read, cropped and augmented with the sample's random numbers."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.diagnosis import AUGMENT
from feedline.core.errors import BadSample, shown
from feedline.core.moves import Move
from feedline.core.ops import Draws, Image
from feedline.core.views import DrawKey, Kind, View
from feedline.imaging.decoding import Decoder
from feedline.pipeline.annotations.task import Shown, TaskAnnotations
from feedline.pipeline.compiled import Pipeline
from feedline.pipeline.frames import Frames
from feedline.pipeline.full_range import FullRangeRenderer
from feedline.pipeline.masks import MaskRenderer
from feedline.pipeline.mosaic import Canvas
from feedline.pipeline.stopwatch import Stopwatch
from feedline.pipeline.user_calls import UserCalls
from feedline.protocol.messages import Assign
from feedline.transforms import user_function
from feedline.transforms.draws import drawn, drawn_for_clips, drawn_for_image_transform
from feedline.transforms.mosaic import mosaic_in

Arrays = dict[str, NDArray[Any]]


class Crop(NamedTuple):
    """The part of a frame that a view shows, with that view's random numbers."""

    view: View
    source: int
    window: Image
    draws: Draws


class Steps:
    """A position is a sample's place in the batch. Threads may work on different ones at once."""

    def __init__(
        self, assign: Assign, pipeline: Pipeline, frames: Frames, calls: UserCalls, annotations: TaskAnnotations | None
    ) -> None:
        self._annotations, self._mosaic = annotations, mosaic_in(pipeline.spec.augment)
        self.is_plain = not (annotations or self._mosaic)
        """Whether `of_own_frame` does no more than `cropped`."""
        self._assign, self._pipeline, self._frames, self._calls = assign, pipeline, frames, calls
        self._reading: dict[int, tuple[int, int]] = {}
        self.missed: set[int] = set()
        """The positions for which something had to be decoded."""
        is_planar = pipeline.spec.layout == "CHW"
        self._to_transpose = {view.key for view, _ in pipeline.views if is_planar and view.kind is not Kind.PICTURE}
        self.draws: dict[DrawKey, Sequence[Draws]] = {}
        """Each sample's random numbers, by `View.draw_key`."""
        self._seeds: dict[DrawKey, list[int]] = {}
        """Each sample's seed for the image transform."""
        for key in {view.draw_key for view, _ in pipeline.views}:
            self._draw(key)
        self._clip_draws = {
            view.key: drawn_for_clips(pipeline.spec.seed, assign.epoch, calls.keys, view.repeat)
            for view, _ in pipeline.views
            if view.clip
        }

    def _draw(self, key: DrawKey) -> None:
        spec, recipe, epoch, keys = self._pipeline.spec, self._pipeline.recipe, self._assign.epoch, self._calls.keys
        is_random = any(op.DRAWS for op in spec.augment)
        self.draws[key] = drawn(spec.augment, spec.seed, epoch, keys, *key).tolist() if is_random else [()] * len(keys)
        if recipe:
            draws, seeds = drawn_for_image_transform(recipe.draws, spec.seed, epoch, keys, *key)
            self.draws[key], self._seeds[key] = np.hstack([self.draws[key], draws]).tolist(), seeds.tolist()

    def file_of(self, position: int) -> tuple[int, int]:
        """Returns the source and the frame that a sample was reading when it failed, or else its own first ones."""
        return self._reading.get(position) or (0, self._frames.places.item(position, self._pipeline.own_frame))

    def path(self, position: int) -> str:
        if not self._pipeline.sources:
            return f"row {np.frombuffer(self._assign.rows, np.int64)[position]}"
        source, at = self.file_of(position)
        return shown(self._frames.files[source][at].name)

    def frame(
        self, position: int, source: int, at: int, only: Draws | None, decoder: Decoder, watch: Stopwatch
    ) -> tuple[Image, bool]:
        """Returns a frame, and whether it is in the cached form. With `only`, it may lack what those draws crop off."""
        if (image := self._frames.cached(source, at, watch)) is not None:
            return image, True
        image, is_cached_form, is_a_hit = self._frames.decoded(source, at, only, decoder, watch)
        if not is_a_hit:
            self.missed.add(position)
        return image if is_cached_form or not self._pipeline.holds_frames[source] else image.copy(), is_cached_form

    def _already_read(self, source: int, pixels: Mapping[int, tuple[Image, bool]]) -> tuple[Image, bool] | None:
        """Returns the frame that was read for a view of another size, unless it was cropped or resized for that one."""
        own = self._pipeline.sources[source]
        for at, (image, is_cached_form) in pixels.items():
            other = self._pipeline.sources[at]
            if (other.column, other.kind) == (own.column, own.kind):
                is_whole = not (is_cached_form or other.renderer.takes_a_part)
                if is_whole or other.renderer.cached_stages == own.renderer.cached_stages:
                    return image, is_cached_form
        return None

    def cropped(
        self, position: int, at: int, views: Sequence[tuple[View, int]], decoder: Decoder, watch: Stopwatch
    ) -> list[Crop]:
        """Returns what these views, each with its source, show of one of the task's frames."""
        pipeline, pixels = self._pipeline, dict[int, tuple[Image, bool]]()
        only = self.draws[views[0][0].draw_key][position] if views and len(pipeline.views) == 1 else None
        for source in sorted({source for _, source in views}):
            self._reading[position] = source, at
            shared = self._already_read(source, pixels) if pixels else None
            pixels[source] = shared or self.frame(position, source, at, only, decoder, watch)
        self._reading.pop(position, None)
        crops = []
        for view, source in views:
            draws, like = self.draws[view.draw_key][position], None if view.camera else next(iter(pixels.values()))[0]
            renderer, fill = pipeline.sources[source].renderer, view.mask.fill if view.mask else 0
            crops.append(Crop(view, source, renderer.crop(*pixels[source], draws, like, fill), draws))
        return crops

    def of_own_frame(
        self, position: int, views: Sequence[tuple[View, int]], decoder: Decoder, watch: Stopwatch
    ) -> list[Crop]:
        """Like `cropped`, for the frame at the sample's own row. It also makes the mosaic and the annotations."""
        places = self._frames.places[position].tolist()
        at = places[self._pipeline.own_frame]
        crops = self.cropped(position, at, views, decoder, watch)
        placed: list[tuple[int, Move | None]] = [(at, None)]
        if self._mosaic and crops and places[1] >= 0:
            crops, placed = self._as_mosaic(position, crops, places, decoder, watch)
        if self._annotations:
            first = next((crop for crop in crops if crop.source == 0), None)
            self._annotations.make(position, [self._shown(position, first, *each) for each in placed])
        return crops

    def _as_mosaic(
        self, position: int, own: list[Crop], places: list[int], decoder: Decoder, watch: Stopwatch
    ) -> tuple[list[Crop], list[tuple[int, Move | None]]]:
        """Returns each view's mosaic, and each of its frames with the move onto the first image's mosaic."""
        assert self._mosaic is not None
        (op, own_draws), pipeline = self._mosaic, self._pipeline
        canvases = [
            Canvas(op, each.draws[own_draws], pipeline.sources[each.source].renderer, each.view) for each in own
        ]
        first = min(range(len(own)), key=lambda view: own[view].source)
        placed: list[tuple[int, Move | None]] = []
        for tile, at in enumerate(places):
            if crops := self._partner(position, at, decoder, watch) if tile else own:
                moves = [canvas.paste(tile, crop.window) for canvas, crop in zip(canvases, crops, strict=True)]
                placed.append((at, moves[first]))
        return [crop._replace(window=canvas.pixels) for crop, canvas in zip(own, canvases, strict=True)], placed

    def _partner(self, position: int, at: int, decoder: Decoder, watch: Stopwatch) -> list[Crop]:
        """Where bad files are passed over, a bad partner only leaves its tile empty, so that no good sample is lost."""
        try:
            return self.cropped(position, at, self._pipeline.views, decoder, watch)
        except BadSample as error:
            if self._pipeline.spec.on_error == "raise":
                raise
            self._frames.doubts[at, 0] = f"{self.path(position)} {error}, so its place in a Mosaic is left empty."
            del self._reading[position]
            return []

    def _shown(self, position: int, first: Crop | None, at: int, tile: Move | None) -> Shown:
        entry = at if self._mosaic else position
        if not (first and self._pipeline.sources[0].keeps_shapes):
            return Shown(entry)
        shape, renderer = self._frames.shapes[at], self._pipeline.sources[0].renderer
        decoded = shape.upright if renderer.spec.exif else shape[:2]
        return Shown(entry, shape, *renderer.moves(*decoded, first.draws, tile))

    def of_clip(self, position: int, view: View, source: int, decoder: Decoder, watch: Stopwatch) -> list[Crop]:
        """Returns each step of a sample's clip."""
        assert view.clip is not None
        at, draws = self._frames.places.item(position, 0), self.draws[view.draw_key][position]
        self._reading[position] = source, at
        images, is_a_hit = self._frames.clip(
            source, at, view.clip, self._clip_draws[view.key][position], decoder, watch
        )
        del self._reading[position]
        if not is_a_hit:
            self.missed.add(position)
        renderer = self._pipeline.sources[source].renderer
        return [Crop(view, source, renderer.crop(image, True, draws), draws) for image in images]

    def uint8_images(self, position: int, crops: list[Crop], watch: Stopwatch) -> Arrays:
        """Returns one frame of each view, and any keys that a transform adds. The pictures are not yet normalized,
        unless a call of the image transform has finished them.
        """
        pipeline, images = self._pipeline, {}
        for view, source, window, draws in crops:
            renderer = pipeline.sources[source].renderer
            if view.mask and isinstance(renderer, MaskRenderer):
                images[view.key] = renderer.values(window, draws, view.mask.fill)
            elif isinstance(renderer, FullRangeRenderer):
                images[view.key] = renderer.values(window, draws)
            else:
                images[view.key] = renderer.augmented(window, draws)
        watch.lap(AUGMENT)
        sample: Mapping[str, NDArray[Any]] = images
        if pipeline.transform:
            given = images | self._annotations.of(position) if self._annotations else images
            result = self._calls.on_sample(position, given, functools.partial(self.path, position), watch)
            result = self._annotations.after_transform(position, result, images) if self._annotations else result
            sample = user_function.applied(result, images, [key for key in pipeline.pictures if key in images])
        arrays = {key: sample[key] for key in (*images, *sorted(sample))}
        for crop in crops if pipeline.recipe else ():
            arrays[crop.view.key] = self._image_transformed(position, crop, arrays[crop.view.key], watch)
        for key in self._to_transpose.intersection(images):
            if arrays[key].ndim == 3:
                arrays[key] = arrays[key].transpose(2, 0, 1)
        return arrays

    def _image_transformed(self, position: int, crop: Crop, pixels: Image, watch: Stopwatch) -> NDArray[Any]:
        pixels = self._pipeline.pictures[crop.view.key].after_transform(pixels, crop.draws)
        if not self._pipeline.image_transform:
            return pixels
        watch.lap(AUGMENT)
        seed = self._seeds[crop.view.draw_key][position]
        return self._calls.on_image(pixels, seed, functools.partial(self.path, position), watch)
