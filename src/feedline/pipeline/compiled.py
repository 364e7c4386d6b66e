"""A spec compiled into the stages that make its samples. All choices between equivalent routes are made here."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from feedline.core import scaling
from feedline.core.annotations import Annotation, PerObject
from feedline.core.fields import annotations_of
from feedline.core.spec import Spec, before_image_transform, image_offsets, of_bucket, offsets_of, state_prefixes
from feedline.core.views import Kind, View, sources_of, views_of
from feedline.pipeline.batch_ops import BatchOps
from feedline.pipeline.full_range import FullRangeRenderer
from feedline.pipeline.image_transform import SeededRecipe
from feedline.pipeline.masks import MaskRenderer
from feedline.pipeline.recipe_rendering import RecipeRenderer
from feedline.pipeline.rendering import Renderer
from feedline.pipeline.seeding import Seeded
from feedline.pipeline.stacking import Stacker
from feedline.transforms.mosaic import TILES, mosaic_in
from feedline.transforms.recipes import Recipe

_RENDERERS: dict[Kind, type[Renderer]] = {Kind.MASK: MaskRenderer, Kind.FULL_RANGE: FullRangeRenderer}


class Route(enum.Enum):
    """How a sample gets from its decoded frames into the batch."""

    STAGED = enum.auto()
    """One stage after the other. This defines the bytes."""
    FUSED = enum.auto()
    """Resizing, colour, flips, normalization and layout in one kernel."""
    SEVERAL_FRAMES = enum.auto()
    """Each frame as in `STAGED`, and then the frames are joined as stacks or windows."""
    FUSED_FRAMES = enum.auto()
    """Each frame of a window or a clip as in `FUSED`, straight to its place."""


@dataclasses.dataclass(frozen=True)
class Source:
    """A column that is read, once for each frame however many views show it."""

    column: str
    kind: Kind
    renderer: Renderer
    stacker: Stacker
    frames: tuple[int, ...] = ()
    """The indices, among a sample's frames, of those that are read."""
    is_of_clips: bool = False
    keeps_shapes: bool = False
    """Whether annotations follow it, so that each frame is cached with its `StoredShape`."""

    @property
    def cached_stages(self) -> str:
        """A key that is equal for two streams if they cache the same pixels for a file."""
        more = " of videos" * self.is_of_clips + " with shapes" * self.keeps_shapes
        return f"{self.kind.name} {self.renderer.cached_stages}{more}"


class Output(NamedTuple):
    """One array of pictures or masks in the batch."""

    key: str
    view: View
    source: int
    frames: list[int]
    """The indices, among a sample's frames, of the frames in this array."""
    is_window: bool
    """Whether the frames get an axis of their own, instead of being joined on the channel axis."""


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    spec: Spec
    """The stream's spec, without its normalization if that is left to the client."""
    transform: Seeded | None
    recipe: Recipe | None
    """The image transform, if the spec has one."""
    image_transform: Seeded | None
    """The call that finishes each picture, if any stage of the image transform runs as written."""
    batch_ops: BatchOps | None
    batch_transform: Seeded | None
    route: Route
    copies_in_bulk: bool
    """Whether a batch whose frames are all cached is written by one call of a kernel for each output."""
    sources: list[Source]
    views: list[tuple[View, int]]
    """Each view, with the index of its source."""
    holds_frames: list[bool]
    """For each source, whether a frame may still be in use when the decoder is called again."""
    pictures: dict[str, Renderer]
    """The renderer of each view that is an 8-bit picture, by key."""
    outputs: list[Output]
    own_frame: int
    """The index, among a sample's frames, of the frame at the sample's own row."""
    deferred: scaling.Deferred
    """What is left for the client to normalize."""
    annotations: dict[str, Annotation]
    """They follow the first image, which is the first source."""


def compile_pipeline(
    spec: Spec, functions: Mapping[str, Seeded], *, over_socket: bool = False, may_fuse: bool = True
) -> Pipeline:
    """`spec` must be resolved, and `functions` has the user's code by option. With `over_socket` or a device,
    batches stay uint8, a quarter of the bytes, wherever the client can normalize them.
    """
    seeded = functions.get("image_transform")
    spec, recipe, later = _deferring(spec, seeded.recipe if isinstance(seeded, SeededRecipe) else None, over_socket)
    read = sources_of(views_of(spec))
    views = [(view, read.index(view.source)) for view in views_of(spec)]
    with_size = functools.cache(lambda size: dataclasses.replace(before_image_transform(spec), size=size))
    sized = functools.cache(lambda size: Stacker(with_size(size)))
    sources = [
        Source(
            column, kind, _RENDERERS[kind](with_size(size)) if kind in _RENDERERS else sized(size).renderer, sized(size)
        )
        for column, kind, size in read
    ]
    if recipe:
        sources = [dataclasses.replace(each, renderer=RecipeRenderer(each.renderer.spec, recipe)) for each in sources]
    pictures = {view.key: sources[source].renderer for view, source in views if view.kind is Kind.PICTURE}
    outputs = _outputs(spec, views)
    fuses = may_fuse and bool(views) and len(pictures) == len(views) and sources[0].renderer.is_fused
    has_several = any(each.is_window or len(each.frames) > 1 for each in outputs) or len(outputs) > len(views)
    has_stack_op = any(source.stacker.changes_single_frames for source in sources)
    route = Route.FUSED if fuses else Route.STAGED
    if has_several or has_stack_op:
        route = Route.FUSED_FRAMES if fuses and spec.stack == 1 and not has_stack_op else Route.SEVERAL_FRAMES
    own_frame, has_clips = image_offsets(spec).index(0), any(view.clip for view, _ in views)
    # A transform is called on the row's own frame, and that also gives a window of nothing but zeros its shape.
    annotations, has_mosaic = annotations_of(spec.fields), mosaic_in(spec.augment) is not None
    always = [own_frame] * ("transform" in functions or spec.pad == "zeros" or bool(annotations))
    always += range(TILES * has_mosaic)
    if not all(isinstance(each, PerObject) for each in annotations.values()):
        sources[0] = dataclasses.replace(sources[0], keeps_shapes=True)
    sources = [_with_its_frames(each, at, outputs, always, "transform" in functions) for at, each in enumerate(sources)]
    can_write_many = fuses and sources[0].renderer.can_write_many and not has_clips
    return Pipeline(
        spec=spec,
        transform=functions.get("transform"),
        recipe=recipe,
        image_transform=seeded if recipe and recipe.rest else None,
        batch_ops=BatchOps.of(spec),
        batch_transform=functions.get("batch_transform"),
        route=route,
        copies_in_bulk=(can_write_many or not (views or "transform" in functions)) and not (annotations or has_mosaic),
        sources=sources,
        views=views,
        holds_frames=[route is Route.FUSED_FRAMES or has_clips or each is not sources[-1] for each in sources],
        pictures=pictures,
        outputs=outputs,
        own_frame=own_frame,
        deferred=scaling.Deferred([each.key for each in outputs if later and each.view.key in pictures], later),
        annotations=annotations,
    )


def by_bucket(spec: Spec, functions: Mapping[str, Seeded], **how: bool) -> Callable[[int], Pipeline]:
    """Returns a function that compiles each bucket's pipeline on first use. Without buckets, there is only number 0."""
    return functools.cache(lambda bucket: compile_pipeline(of_bucket(spec, bucket), functions, **how))


def _with_its_frames(source: Source, at: int, outputs: list[Output], always: list[int], has_transform: bool) -> Source:
    """A robot's camera is read only where it is shown. Other sources are read together, since a transform gets them all
    and a random crop is chosen on the first.
    """
    own = [each for each in outputs if each.source == at]
    shown = own if own[0].view.camera and not has_transform else outputs
    frames = tuple(sorted({*always, *(frame for each in shown for frame in each.frames)}))
    return dataclasses.replace(source, frames=frames, is_of_clips=own[0].view.clip is not None)


def _deferring(spec: Spec, recipe: Recipe | None, over_socket: bool) -> tuple[Spec, Recipe | None, scaling.Scaling]:
    """Returns the spec and the recipe without any normalization that is left to the client, and that normalization."""
    if (over_socket or spec.device) and scaling.can_defer_normalizing(spec):
        later = scaling.scaling_of(spec.normalize, spec.color == "bgr")
        return dataclasses.replace(spec, normalize=None, dtype="float32"), recipe, later
    shorter = recipe.without_normalizing() if recipe and spec.device else None
    if recipe and shorter and scaling.can_be_last(spec, recipe.mean_and_std):
        return spec, shorter, scaling.scaling_of(recipe.mean_and_std)
    return spec, recipe, ()


def _outputs(spec: Spec, views: list[tuple[View, int]]) -> list[Output]:
    """A sample's frames are those at `image_offsets` around its own state, followed by those around its next one."""
    place = {offset: at for at, offset in enumerate(image_offsets(spec))}
    return [
        Output(
            key=prefix + view.key,
            view=view,
            source=source,
            frames=[state * len(place) + place[offset] for offset in offsets_of(spec, view.key)],
            is_window=view.key in (spec.windows or ()) or view.clip is not None,
        )
        for state, prefix in enumerate(state_prefixes(spec))
        for view, source in views
    ]
