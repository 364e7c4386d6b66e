"""One task's annotations in a worker: each sample's, moved with its image, and then the batch's lists."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import outlines
from feedline.core.annotations import Boxes, InstanceMasks, Keypoints, PerObject, Placement
from feedline.core.errors import OptionError
from feedline.core.moves import Move
from feedline.imaging.instance_masks import rasterize
from feedline.pipeline.annotations import returned
from feedline.pipeline.annotations.geometry import Path
from feedline.pipeline.compiled import Pipeline
from feedline.pipeline.stored_shapes import StoredShape
from feedline.protocol.messages import Assign

Arrays = dict[str, NDArray[Any]]
_SPARE_BYTES, _SPARE_BYTES_PER_ARRAY = 4096, 64


class Shown(NamedTuple):
    """One stored image in a sample. A mosaic has four."""

    entry: int
    """Its index in each `AnnotationList`."""
    shape: StoredShape = StoredShape(0, 0)
    """This and the next two fields are left out if no annotation has a geometry."""
    moves: Sequence[Move] = ()
    """They lead from the decoded image to the output."""
    size: tuple[int, int] = 0, 0
    """The output's height and width."""


class TaskAnnotations:
    """A position is a sample's place in the batch. Threads may work on different ones at once."""

    def __init__(self, assign: Assign, pipeline: Pipeline, first_try: "TaskAnnotations | None") -> None:
        """`first_try` is from the same task before its bad samples were removed."""
        self._pipeline, self._fields = pipeline, pipeline.annotations
        self._keys: list[int] = np.frombuffer(assign.keys, np.int64).tolist()
        self._values = {
            each.values.key: np.frombuffer(each.values.data, each.values.dtype).reshape(each.values.shape)
            for each in assign.annotations
        }
        self._starts = {each.values.key: np.frombuffer(each.starts, np.int64).tolist() for each in assign.annotations}
        self._spaces = {each.values.key: each.space for each in assign.annotations}
        self._made: dict[int, Arrays] = first_try._made if first_try else {}
        """Each sample's arrays by its key, which stays the same when the sample moves."""

    @property
    def spare_bytes(self) -> int:
        """Room for the lists in the batch's buffer. It is a power of two, so that batches can reuse slots."""
        needed = _SPARE_BYTES + _SPARE_BYTES_PER_ARRAY * len(self._keys) * len(self._fields)
        sources = self._pipeline.sources
        height, width = (sources and sources[0].renderer.spec.size) or (0, 0)
        for key, values in self._values.items():
            needed += 8 * values.size
            if isinstance(self._fields[key], InstanceMasks):
                rows = (self._stored(key, entry) for entry in range(len(self._starts[key]) - 1))
                needed += height * width * sum(map(outlines.count, rows))
        return 1 << needed.bit_length()

    def make(self, position: int, shown: Sequence[Shown]) -> None:
        """Makes and keeps the sample's arrays. The sample's own image comes first in `shown`."""
        made, *others = map(self._of_image, shown)
        for key, field in self._fields.items() if others else ():
            if not isinstance(field, Placement):
                made[key] = np.concatenate([made[key], *(each[key] for each in others)])
        self._made[self._keys[position]] = made

    def of(self, position: int) -> Arrays:
        return self._made[self._keys[position]]

    def after_transform(self, position: int, result: object, images: Mapping[str, Any]) -> object:
        """Keeps what a transform has returned under the annotations' keys, and returns the rest of its result."""
        if not isinstance(result, Mapping):
            return result
        returned.refuse_left_behind(result, self.of(position), self._fields, images, self._pipeline.pictures)
        if not result.keys() & self._fields.keys():
            return result
        rest = {**images, **{key: value for key, value in result.items() if key not in self._fields}}
        size = np.shape(next(iter(rest.values()), ()))[:2]
        self._made[self._keys[position]] = returned.checked(result, self.of(position), self._fields, size)
        return rest

    def collated(self) -> dict[str, Any]:
        made = [self._made[key] for key in self._keys]
        lists = {key: [each[key] for each in made] for key in self._fields}
        return {
            key: np.stack(each) if isinstance(self._fields[key], Placement) else each for key, each in lists.items()
        }

    def _stored(self, key: str, entry: int) -> NDArray[Any]:
        return self._values[key][self._starts[key][entry] : self._starts[key][entry + 1]]

    def _of_image(self, shown: Shown) -> Arrays:
        path_in = functools.cache(lambda space: Path(space, shown.shape, self._pipeline.spec.exif, shown.moves))
        made, kept = Arrays(), dict[str, NDArray[np.bool_]]()
        for key, field in self._fields.items():
            if isinstance(field, Boxes):
                made[key], is_kept = path_in(self._spaces[key]).boxes(self._stored(key, shown.entry), field.format)
                kept |= dict.fromkeys([key, *(field.labels or ())], is_kept)
        for key, field in self._fields.items():
            stored, space = self._stored(key, shown.entry), self._spaces[key]
            if isinstance(field, PerObject):
                made[key] = stored
            elif isinstance(field, Keypoints):
                made[key] = path_in(space).keypoints(stored, field.flip_map)
            elif isinstance(field, Placement):
                made[key] = path_in(space).placement()
            elif isinstance(field, InstanceMasks):
                made[key] = _masks(key, stored, path_in(space), shown.size, kept.pop(key, None))
        return {key: made[key][kept[key]] if key in kept else made[key] for key in self._fields}


def _masks(
    key: str, stored: NDArray[np.uint8], path: Path, size: tuple[int, int], is_kept: NDArray[np.bool_] | None
) -> NDArray[np.uint8]:
    if is_kept is not None and outlines.count(stored) != len(is_kept):
        raise OptionError(
            f"It has {len(is_kept)} boxes, and {outlines.count(stored)} masks in {key!r}. Give each box one mask."
        )
    matrix = np.reshape(path.whole[:6], (2, 3)) * (*path.unit, 1)
    masks = rasterize(stored, None if is_kept is None else np.flatnonzero(is_kept), matrix, *size)
    if len(masks):
        masks &= path.in_view(*size).view(np.uint8)
    return masks
