"""Making one task's samples: from their frames to their places in the batch's buffer, by the pipeline's route."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.diagnosis import AUGMENT, RESIZE
from feedline.core.errors import MixedSizes, shown
from feedline.core.ops import Draws, Image
from feedline.core.views import Kind, View
from feedline.imaging.decoding import Decoder
from feedline.pipeline.collate import Collator, Form
from feedline.pipeline.compiled import Output, Pipeline, Route
from feedline.pipeline.frames import Cached, Frames
from feedline.pipeline.full_range import FullRangeRenderer
from feedline.pipeline.masks import MaskRenderer
from feedline.pipeline.rendering import Renderer, Shaped
from feedline.pipeline.stopwatch import Stopwatch
from feedline.pipeline.user_calls import UserCalls
from feedline.protocol.messages import Assign
from feedline.transforms import user_function
from feedline.transforms.draws import drawn, drawn_for_image_transform

Arrays = dict[str, NDArray[Any]]
Crops = list[tuple[Image, Draws]]
"""The part of a frame that each view shows, with that view's random numbers."""


class Samples:
    """A position is a sample's place in the batch. Threads may make different ones at once."""

    def __init__(
        self, assign: Assign, pipeline: Pipeline, frames: Frames, collator: Collator[Any], calls: UserCalls
    ) -> None:
        self._pipeline, self._frames, self._collator, self._calls = pipeline, frames, collator, calls
        self._assign, count = assign, len(calls.keys)
        places = np.frombuffer(assign.places, np.int64) if assign.places else np.arange(count)
        self._places = places.reshape(count, -1)
        """For each sample, the indices of its frames among the task's frames; -1 for a frame of zeros."""
        self._reading: dict[int, tuple[int, int]] = {}
        self.missed: set[int] = set()
        """The positions for which something had to be decoded."""
        is_planar = pipeline.spec.layout == "CHW"
        self._to_transpose = [view.key for view, _ in pipeline.views if is_planar and view.kind is not Kind.PICTURE]
        repeats = 1 + max((view.repeat for view, _ in pipeline.views), default=0)
        self._draws = [self._draws_for(repeat) for repeat in range(repeats)]
        self._seeds: list[list[int]] = []
        """For each `View.repeat`, each sample's seed for the image transform."""
        for repeat in range(repeats if pipeline.recipe else 0):
            self._draw_for_image_transform(repeat)
        self._to_normalize = {} if pipeline.image_transform else pipeline.pictures
        is_one_picture = pipeline.route is Route.FUSED and len(pipeline.views) == 1
        self._only_picture = next(iter(pipeline.pictures.items())) if is_one_picture else None

    def _draws_for(self, repeat: int) -> Sequence[Draws]:
        """Returns each sample's random numbers, for the views with this `View.repeat`."""
        spec, keys = self._pipeline.spec, self._calls.keys
        if not any(op.DRAWS for op in spec.augment):
            return [()] * len(keys)
        draws: list[list[float]] = drawn(spec.augment, spec.seed, self._assign.epoch, keys, repeat).tolist()
        return draws

    def _draw_for_image_transform(self, repeat: int) -> None:
        recipe, seed = self._pipeline.recipe, self._pipeline.spec.seed
        assert recipe is not None
        draws, seeds = drawn_for_image_transform(recipe.draws, seed, self._assign.epoch, self._calls.keys, repeat)
        self._draws[repeat] = np.hstack([self._draws[repeat], draws]).tolist()
        self._seeds.append(seeds.tolist())

    def file_of(self, position: int) -> tuple[int, int]:
        """Returns the source and the frame that a sample was reading when it failed, or else its own first ones."""
        return self._reading.get(position) or (0, self._places.item(position, self._pipeline.own_frame))

    def path(self, position: int) -> str:
        if not self._pipeline.sources:
            return f"row {np.frombuffer(self._assign.rows, np.int64)[position]}"
        source, at = self.file_of(position)
        return shown(self._frames.files[source][at].name)

    def make(self, position: int, decoder: Decoder, watch: Stopwatch) -> Form:
        if self._only_picture:
            return self._make_only_picture(position, *self._only_picture, decoder, watch)
        pipeline = self._pipeline
        if pipeline.route is Route.SEVERAL_FRAMES:
            return self._write(position, self._joined(position, decoder, watch), {})
        crops = self._cropped(position, self._places.item(position, 0), decoder, watch)
        if pipeline.route is Route.FUSED:
            return self._write_fused(position, crops)
        return self._write(position, self._uint8_images(position, crops, watch), self._to_normalize)

    def frames_of(self, run: slice) -> list[int]:
        """Returns the indices, among the task's frames, of those that these samples show."""
        return [at for at in dict.fromkeys(self._places[run].ravel().tolist()) if at >= 0]

    def form_of_cached(self, cached: Cached) -> Form:
        return tuple(self._form_of(output, cached[output.source][0]) for output in self._pipeline.outputs)

    def copy_cached(self, run: slice, cached: Cached) -> Form:
        """Writes many cached samples in one call. Each takes microseconds, so a Python loop would double the cost."""
        pipeline, form = self._pipeline, self.form_of_cached(cached)
        assert self._collator.accepts(form)  # The kernels check nothing.
        for output, rows in zip(pipeline.outputs, self._collator.room_for_all(form), strict=True):
            source, (first, distances) = pipeline.sources[output.source], cached[output.source]
            draws, out = self._draws[output.view.repeat][run], rows[run]
            if pipeline.route is Route.FUSED:
                source.renderer.write_many(first, distances[self._places[run, 0]], draws, out)
                continue
            places = self._places[run].take(output.frames, 1)
            if output.is_window:
                source.renderer.write_many(first, distances[places], draws, out)
                out.reshape(*places.shape, -1)[places < 0] = 0
            else:
                source.stacker.write_many(first, distances[places], places < 0, draws, out)
        return form

    def _form_of(self, output: Output, first: Image) -> Shaped:
        source = self._pipeline.sources[output.source]
        if not output.is_window:
            return source.stacker.form(output.key, first)
        key, kind, shape = source.renderer.form(output.key, first)
        return key, kind, (len(output.frames), *shape)

    def _make_only_picture(
        self, position: int, key: str, renderer: Renderer, decoder: Decoder, watch: Stopwatch
    ) -> Form:
        """`_cropped` and `_write_fused` for the usual sample. Their loops would slow a small JPEG down."""
        draws = self._draws[0][position]
        image, is_cached_form = self._frame(position, 0, self._places.item(position, 0), draws, decoder, watch)
        window = renderer.crop(image, is_cached_form, draws)
        form = (renderer.form(key, window),)
        if rooms := self._collator.room_for(position, form):
            renderer.write(window, draws, rooms[0][position])
        return form

    def _write_fused(self, position: int, crops: Crops) -> Form:
        pictures = self._pipeline.pictures
        form = tuple([each.form(key, part) for (key, each), (part, _) in zip(pictures.items(), crops, strict=True)])
        rooms = self._collator.room_for(position, form)
        for rows, renderer, (part, draws) in zip(rooms, pictures.values(), crops, strict=False):
            renderer.write(part, draws, rows[position])
        return form

    def _write(self, position: int, arrays: Arrays, to_normalize: Mapping[str, Renderer]) -> Form:
        shaped = [
            to_normalize[key].form_of_uint8(key, each) if key in to_normalize else (key, each.dtype.str, each.shape)
            for key, each in arrays.items()
        ]
        form = tuple(shaped)
        for rows, (key, array) in zip(self._collator.room_for(position, form), arrays.items(), strict=False):
            if key in to_normalize:
                to_normalize[key].write_uint8(array, rows[position])
            else:
                rows[position][:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return form

    def _joined(self, position: int, decoder: Decoder, watch: Stopwatch) -> Arrays:
        """Makes a sample of several frames. Keys that a transform adds are taken from the sample's own frame."""
        pipeline, places = self._pipeline, self._places[position].tolist()
        frames: dict[int, Arrays] = {}
        for at in dict.fromkeys(at for at in places if at >= 0):
            images = self._uint8_images(position, self._cropped(position, at, decoder, watch), watch)
            frames[at] = images | {key: each.array_of(images[key]) for key, each in self._to_normalize.items()}
            if self._collator.buffer is None:  # One frame shows whether the batch can fit, and a stack may have 1,024.
                sample_bytes = sum(frames[at][each.view.key].nbytes * len(each.frames) for each in pipeline.outputs)
                self._collator.check_room(sample_bytes * len(self._places))
            watch.lap(RESIZE)
        joined, own = {}, frames[places[pipeline.own_frame]]
        for key, view, source, chosen, is_window in pipeline.outputs:
            parts = [frames[places[each]][view.key] if places[each] >= 0 else None for each in chosen]
            if is_window:
                joined[key] = _window(parts, like=own[view.key])
            else:
                joined[key] = pipeline.sources[source].stacker.finished(parts, self._draws[view.repeat][position])
        return joined | {key: each for key, each in own.items() if key not in joined}

    def _frame(
        self, position: int, source: int, at: int, only: Draws | None, decoder: Decoder, watch: Stopwatch
    ) -> tuple[Image, bool]:
        """Returns a frame, and whether it is in the cached form. With `only`, it may lack what those draws crop off."""
        if (image := self._frames.cached(source, at, watch)) is not None:
            return image, True
        image, is_cached_form, is_a_hit = self._frames.decoded(source, at, only, decoder, watch)
        if not is_a_hit:
            self.missed.add(position)
        return image if source == len(self._pipeline.sources) - 1 else image.copy(), is_cached_form

    def _cropped(self, position: int, at: int, decoder: Decoder, watch: Stopwatch) -> Crops:
        pipeline, pixels = self._pipeline, []
        only = self._draws[0][position] if len(pipeline.views) == 1 else None
        for source in range(len(pipeline.sources)):
            self._reading[position] = source, at
            pixels.append(self._frame(position, source, at, only, decoder, watch))
        self._reading.pop(position, None)
        crops = []
        for view, source in pipeline.views:
            draws = self._draws[view.repeat][position]
            crops.append((pipeline.sources[source].renderer.crop(*pixels[source], draws, like=pixels[0][0]), draws))
        return crops

    def _uint8_images(self, position: int, crops: Crops, watch: Stopwatch) -> Arrays:
        """Returns one frame of each view, and any keys that a transform adds. The pictures are not yet normalized,
        unless a call of the image transform has finished them.
        """
        pipeline, images = self._pipeline, {}
        for (view, source), own in zip(pipeline.views, crops, strict=True):
            renderer = pipeline.sources[source].renderer
            if view.mask and isinstance(renderer, MaskRenderer):
                images[view.key] = renderer.values(*own, view.mask.fill)
            elif isinstance(renderer, FullRangeRenderer):
                images[view.key] = renderer.values(*own)
            else:
                images[view.key] = renderer.augmented(*own)
        watch.lap(AUGMENT)
        sample = images
        if pipeline.transform:
            result = self._calls.on_sample(position, images, functools.partial(self.path, position), watch)
            sample = user_function.applied(result, images, list(pipeline.pictures))
        arrays = {key: sample[key] for key in (*images, *sorted(sample))}
        for view, _ in pipeline.views if pipeline.recipe else ():
            arrays[view.key] = self._image_transformed(position, view, arrays[view.key], watch)
        for key in self._to_transpose:
            if arrays[key].ndim == 3:
                arrays[key] = arrays[key].transpose(2, 0, 1)
        return arrays

    def _image_transformed(self, position: int, view: View, pixels: Image, watch: Stopwatch) -> NDArray[Any]:
        pixels = self._pipeline.pictures[view.key].after_transform(pixels, self._draws[view.repeat][position])
        if not self._pipeline.image_transform:
            return pixels
        watch.lap(AUGMENT)
        seed = self._seeds[view.repeat][position]
        return self._calls.on_image(pixels, seed, functools.partial(self.path, position), watch)


def _window(frames: Sequence[NDArray[Any] | None], like: NDArray[Any]) -> NDArray[Any]:
    """Stacks the frames on a new axis. None stands for a frame of zeros."""
    if any(frame is not None and frame.shape != like.shape for frame in frames):
        raise MixedSizes("the frames of its window differ in size. Pass size=(height, width) to resize them.")
    return np.stack([np.zeros_like(like) if frame is None else frame for frame in frames])
