"""What a worker keeps for one stream."""

import dataclasses
import hashlib

from feedline.core import scaling
from feedline.core.messages import Assign
from feedline.core.spec import Spec
from feedline.core.views import sources_of, views_of
from feedline.imaging.masks import MaskRenderer
from feedline.imaging.rendering import Renderer
from feedline.imaging.stacking import Stacker
from feedline.worker.cache.shelf import Shelf, Shelves
from feedline.worker.seeding import Seeded
from feedline.worker.slots import Slots


@dataclasses.dataclass
class Source:
    """A column that is read, once for each sample however many views show it."""

    column: str
    renderer: Renderer
    shelf: Shelf | None = None


class Order:
    def __init__(self, spec: Spec, transform: Seeded | None, is_far: bool) -> None:
        if sends_levels := is_far and scaling.can_wait(spec):  # A quarter of the bytes.
            spec = dataclasses.replace(spec, normalize=None, dtype="float32")
        self.spec, self.transform, self.slots = spec, transform, Slots(shared=not is_far)
        self.stacker, self.mask_renderer = Stacker(spec), MaskRenderer(spec)
        self.renderer, self.draws = self.stacker.renderer, Renderer(spec).draws
        self.is_stacked = spec.stack > 1 or spec.transitions or self.stacker.changes_single_frames
        self.parts = [("", slice(spec.stack)), ("next_", slice(spec.stack, None))][: 1 + spec.transitions]
        """The start of a stack's key, and which of a sample's frames it has."""
        views = views_of(spec.images)
        read = sources_of(views)
        self.sources = [Source(column, self.mask_renderer if is_mask else self.renderer) for column, is_mask in read]
        self.views = [(view, read.index((view.column, view.mask is not None))) for view in views]
        """Each with the number of its source."""
        self.pictures = [view.key for view in views if view.mask is None]
        self.unscaled = [start + key for start, _ in self.parts for key in self.pictures if sends_levels]
        self.is_fused = self.renderer.is_fused and len(self.pictures) == len(views)
        self.independent_draws = 1 + max((view.repeat for view in views), default=0)
        self.cache_obstacle = ""

    def open_shelves(self, shelves: Shelves, assign: Assign) -> None:
        """Call before each batch, since room may have come free."""
        for source in self.sources:
            if source.shelf:
                source.shelf.is_full = False
            else:
                key = assign.dataset, source.column, type(source.renderer).__name__, source.renderer.settled_stages
                digest = hashlib.sha256(ascii(key).encode()).hexdigest()
                source.shelf, self.cache_obstacle = shelves.open(digest, assign.frame_count)
