"""A spec compiled into the stages that make its samples. All choices between equivalent routes are made here."""

import dataclasses
import enum

from feedline.core import scaling
from feedline.core.spec import Spec
from feedline.core.views import View, sources_of, views_of
from feedline.pipeline.masks import MaskRenderer
from feedline.pipeline.rendering import Renderer
from feedline.pipeline.seeding import Seeded
from feedline.pipeline.stacking import Stacker


class Route(enum.Enum):
    """How a sample gets from its decoded frames into the batch."""

    STAGED = enum.auto()
    """One stage after the other. This defines the bytes."""
    FUSED = enum.auto()
    """Resizing, colour, flips, normalization and layout in one kernel."""
    STACKED = enum.auto()
    """Each frame as in `STAGED`, and then the frames are joined."""


@dataclasses.dataclass(frozen=True)
class Source:
    """A column that is read, once for each sample however many views show it."""

    column: str
    is_mask: bool
    renderer: Renderer

    @property
    def cache_key(self) -> tuple[str, bool, str]:
        """Equal for two streams of one dataset if they can share this column's cached frames."""
        return self.column, self.is_mask, self.renderer.settled_stages


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    spec: Spec
    """Without its normalization, if that is left to the client."""
    transform: Seeded | None
    route: Route
    copies_in_bulk: bool
    """Whether a batch whose frames are all cached is written by one call of a kernel."""
    sources: list[Source]
    views: list[tuple[View, int]]
    """Each with the number of its source."""
    pictures: list[str]
    """The keys of the views that are no masks."""
    parts: list[tuple[str, slice]]
    """For a sample's stack and its next one: the prefix of its keys, and which of the sample's frames it has."""
    unscaled: list[str]
    """The keys that are left for the client to normalize."""
    stacker: Stacker
    mask_renderer: MaskRenderer

    @property
    def renderer(self) -> Renderer:
        return self.stacker.renderer


def compile_pipeline(spec: Spec, transform: Seeded | None, *, is_far: bool = False, may_fuse: bool = True) -> Pipeline:
    """`spec` has each column under its own name. With `is_far` the batches cross a network, so they stay uint8, a
    quarter of the bytes, wherever the client can finish them.
    """
    if sends_levels := is_far and scaling.can_wait(spec):
        spec = dataclasses.replace(spec, normalize=None, dtype="float32")
    stacker, mask_renderer, views = Stacker(spec), MaskRenderer(spec), views_of(spec.images)
    read, pictures = sources_of(views), [view.key for view in views if view.mask is None]
    parts = [("", slice(spec.stack)), ("next_", slice(spec.stack, None))][: 1 + spec.transitions]
    fuses = may_fuse and stacker.renderer.is_fused and len(pictures) == len(views)
    is_stacked = bool(views) and (spec.stack > 1 or spec.transitions or stacker.changes_single_frames)
    return Pipeline(
        spec=spec,
        transform=transform,
        route=Route.STACKED if is_stacked else Route.FUSED if fuses else Route.STAGED,
        copies_in_bulk=(fuses and stacker.renderer.can_write_many) or not (views or transform),
        sources=[Source(column, is_mask, mask_renderer if is_mask else stacker.renderer) for column, is_mask in read],
        views=[(view, read.index((view.column, view.mask is not None))) for view in views],
        pictures=pictures,
        parts=parts,
        unscaled=[prefix + key for prefix, _ in parts for key in pictures if sends_levels],
        stacker=stacker,
        mask_renderer=mask_renderer,
    )
