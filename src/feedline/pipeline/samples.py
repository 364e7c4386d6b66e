"""Making one task's samples: from their frames to their places in the batch's buffer, by the pipeline's route."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.diagnosis import RESIZE
from feedline.core.errors import MixedSizes
from feedline.core.ops import Image
from feedline.core.views import View
from feedline.imaging.decoding import Decoder
from feedline.pipeline.collate import Collator, Form
from feedline.pipeline.compiled import Output, Pipeline, Route
from feedline.pipeline.frames import Cached
from feedline.pipeline.rendering import Renderer, Shaped
from feedline.pipeline.steps import Arrays, Crop, Steps
from feedline.pipeline.stopwatch import Stopwatch


class Samples:
    """A position is a sample's place in the batch. Threads may make different ones at once."""

    def __init__(self, pipeline: Pipeline, places: NDArray[np.int64], steps: Steps, collator: Collator[Any]) -> None:
        """`places` is `Frames.places`."""
        self._pipeline, self._places, self._steps, self._collator = pipeline, places, steps, collator
        self._to_normalize = {} if pipeline.image_transform else pipeline.pictures
        self._has_clips = any(source.is_of_clips for source in pipeline.sources)
        is_one_picture = pipeline.route is Route.FUSED and len(pipeline.views) == 1 and steps.is_plain
        self._only_picture = pipeline.views[0][0] if is_one_picture else None

    def make(self, position: int, decoder: Decoder, watch: Stopwatch) -> Form:
        if self._only_picture:
            return self._make_only_picture(position, self._only_picture, decoder, watch)
        pipeline = self._pipeline
        if pipeline.route is Route.FUSED_FRAMES:
            return self._write_fused_frames(position, decoder, watch)
        if pipeline.route is Route.SEVERAL_FRAMES:
            return self._write(position, self._joined(position, decoder, watch), {})
        crops = self._steps.of_own_frame(position, pipeline.views, decoder, watch)
        if pipeline.route is Route.FUSED:
            return self._write_fused(position, crops)
        return self._write(position, self._steps.uint8_images(position, crops, watch), self._to_normalize)

    def form_of_cached(self, cached: Cached) -> Form:
        return tuple(self._form_of(output, cached[output.source][0]) for output in self._pipeline.outputs)

    def copy_cached(self, run: slice, cached: Cached) -> Form:
        """Writes many cached samples in one call. Each takes microseconds, so a Python loop would double the cost."""
        pipeline, form = self._pipeline, self.form_of_cached(cached)
        assert self._collator.accepts(form)  # The kernels check nothing.
        for output, rows in zip(pipeline.outputs, self._collator.room_for_all(form), strict=True):
            source, (first, distances) = pipeline.sources[output.source], cached[output.source]
            draws, out = self._steps.draws[output.view.draw_key][run], rows[run]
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

    def _make_only_picture(self, position: int, view: View, decoder: Decoder, watch: Stopwatch) -> Form:
        """`Steps.cropped` and `_write_fused` for the usual sample. Their loops would slow a small JPEG down."""
        draws, renderer = self._steps.draws[view.draw_key][position], self._pipeline.sources[0].renderer
        image, is_cached_form = self._steps.frame(position, 0, self._places.item(position, 0), draws, decoder, watch)
        window = renderer.crop(image, is_cached_form, draws)
        form = (renderer.form(view.key, window),)
        if rooms := self._collator.room_for(position, form):
            renderer.write(window, draws, rooms[0][position])
        return form

    def _write_fused(self, position: int, crops: list[Crop]) -> Form:
        pictures = self._pipeline.pictures
        form = tuple([pictures[view.key].form(view.key, window) for view, _, window, _ in crops])
        for rows, (view, _, window, draws) in zip(self._collator.room_for(position, form), crops, strict=False):
            pictures[view.key].write(window, draws, rows[position])
        return form

    def _write_fused_frames(self, position: int, decoder: Decoder, watch: Stopwatch) -> Form:
        pipeline, steps = self._pipeline, self._cropped_steps(position, decoder, watch)
        crops = {(step, crop.view.key): crop for step, own in steps for crop in own}
        shown, shaped = [], []
        for output in pipeline.outputs:
            key, renderer = output.view.key, pipeline.pictures[output.view.key]
            shown.append([crops.get((step, key)) for step in self._steps_of(position, output)])
            like = next(filter(None, shown[-1]), None) or crops[self._own_step(position), key]
            _, kind, shape = form = renderer.form(output.key, like.window)
            if any(crop and renderer.form(output.key, crop.window) != form for crop in shown[-1]):
                raise _mixed_sizes()
            shaped.append((output.key, kind, (len(shown[-1]), *shape) if output.is_window else shape))
        for rows, frames in zip(self._collator.room_for(position, tuple(shaped)), shown, strict=False):
            for out, crop in zip(rows[position].reshape(len(frames), -1), frames, strict=True):
                if crop:
                    pipeline.pictures[crop.view.key].write(crop.window, crop.draws, out)
                else:
                    out[:] = 0
        return tuple(shaped)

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

    def _own_step(self, position: int) -> int:
        return 0 if self._has_clips else self._places.item(position, self._pipeline.own_frame)

    def _steps_of(self, position: int, output: Output) -> Sequence[int]:
        """Returns the steps that an array shows, as `_cropped_steps` numbers them, with -1 for a frame of zeros."""
        if self._has_clips:
            return range(output.view.clip.frames if output.view.clip else 1)
        return [self._places.item(position, each) for each in output.frames]

    def _cropped_steps(self, position: int, decoder: Decoder, watch: Stopwatch) -> Iterator[tuple[int, list[Crop]]]:
        """Yields each of a sample's steps with what its views show of it. A step's number is its index among the task's
        frames. With clips it counts from 0 instead, and still images belong to the first step.
        """
        pipeline, places = self._pipeline, self._places[position].tolist()
        if self._has_clips:
            stills = [(view, source) for view, source in pipeline.views if not view.clip]
            steps = {0: self._steps.of_own_frame(position, stills, decoder, watch)}
            for view, source in (each for each in pipeline.views if each not in stills):
                for step, crop in enumerate(self._steps.of_clip(position, view, source, decoder, watch)):
                    steps.setdefault(step, []).append(crop)
            yield from steps.items()
            return
        read = [{places[each] for each in source.frames} for source in pipeline.sources]
        for at in dict.fromkeys(at for at in places if at >= 0):
            views = [(view, source) for view, source in pipeline.views if at in read[source]]
            if at == places[pipeline.own_frame] and not self._steps.is_plain:
                yield at, self._steps.of_own_frame(position, views, decoder, watch)
            elif views:
                yield at, self._steps.cropped(position, at, views, decoder, watch)

    def _joined(self, position: int, decoder: Decoder, watch: Stopwatch) -> Arrays:
        """Makes a sample of several frames. Keys that a transform adds are taken from the sample's own frame."""
        pipeline = self._pipeline
        shown = [self._steps_of(position, output) for output in pipeline.outputs]
        frames: dict[int, Arrays] = {}
        for step, crops in self._cropped_steps(position, decoder, watch):
            images = self._steps.uint8_images(position, crops, watch)
            pictures = {key: each.array_of(images[key]) for key, each in self._to_normalize.items() if key in images}
            frames[step] = images = images | pictures
            if self._collator.buffer is None:  # One frame shows whether the batch can fit, and a stack may have 1,024.
                lengths = ((output.view.key, len(steps)) for output, steps in zip(pipeline.outputs, shown, strict=True))
                sample_bytes = sum(images[key].nbytes * length for key, length in lengths if key in images)
                self._collator.check_room(sample_bytes * len(self._places))
            watch.lap(RESIZE)
        joined, own = {}, frames.get(self._own_step(position), {})
        for (key, view, source, _, is_window), steps in zip(pipeline.outputs, shown, strict=True):
            parts = [frames[step][view.key] if step >= 0 else None for step in steps]
            if is_window:
                joined[key] = _window(parts, like=own[view.key] if max(steps) < 0 else frames[max(steps)][view.key])
            else:
                draws = self._steps.draws[view.draw_key][position]
                joined[key] = pipeline.sources[source].stacker.finished(parts, draws)
        return joined | {key: each for key, each in own.items() if key not in joined}


def _mixed_sizes() -> MixedSizes:
    return MixedSizes("the frames of its window differ in size. Pass size=(height, width) to resize them.")


def _window(frames: Sequence[NDArray[Any] | None], like: NDArray[Any]) -> NDArray[Any]:
    """Stacks the frames on a new axis. None stands for a frame of zeros."""
    if any(frame is not None and frame.shape != like.shape for frame in frames):
        raise _mixed_sizes()
    return np.stack([np.zeros_like(like) if frame is None else frame for frame in frames])
