"""Which columns a batch has pictures and masks of, and under which keys: the `images` option, and part of `fields`."""

import collections
import dataclasses
import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline.core import checks
from feedline.core.checks import Fixed, Invalid
from feedline.core.clips import Clip

_MOST = 64


@dataclasses.dataclass(frozen=True)
class Image:
    """In `fields`, a column of images. `size` overrides the stream's, for cameras that differ.

    With `full_range`, the batch has float32 with every band that the files have, in their own units. Such an image
    follows the stream's geometry, and is neither recoloured nor normalized.
    """

    column: str = checks.option(checks.name)
    size: int | tuple[int, int] | None = checks.option(checks.optional(checks.size), None)
    full_range: bool = checks.option(checks.flag, False, kw_only=True)

    def __post_init__(self) -> None:
        checks.standardize(self, prefix="Image's ")


@dataclasses.dataclass(frozen=True)
class Mask:
    """A column of per-pixel labels. It follows the image's geometry, and its values never change.

    `fill` is the value for what a warp or padding brings into view.
    """

    column: str = checks.option(checks.name)
    fill: int = checks.option(checks.whole(0, 255), 0, kw_only=True)

    def __post_init__(self) -> None:
        checks.standardize(self, prefix="Mask's ")


@dataclasses.dataclass(frozen=True)
class Camera(Image):
    """An `Image` of a robot dataset, in a resolved spec. Fields with different numbers get different draws."""

    camera: int = checks.option(checks.whole(1), kw_only=True)


@dataclasses.dataclass(frozen=True)
class CameraMask(Mask):
    """The same for a `Mask`."""

    camera: int = checks.option(checks.whole(1), kw_only=True)


Images = Mapping[str, str | Mask]


class Kind(enum.Enum):
    """What a column's files are decoded to."""

    PICTURE = enum.auto()
    FULL_RANGE = enum.auto()
    MASK = enum.auto()


ViewSource = tuple[str, Kind, tuple[int, int] | None]
DrawKey = tuple[int, int]


class View(NamedTuple):
    key: str
    column: str
    mask: Mask | None
    repeat: int
    """How many earlier views name the same column. Views with equal counts share their random draws."""
    size: tuple[int, int] | None
    full_range: bool = False
    clip: Clip | None = None
    camera: int = 0
    """If not 0, the view shares its random draws only with others that have this number."""

    @property
    def draw_key(self) -> DrawKey:
        return self.repeat, self.camera

    @property
    def kind(self) -> Kind:
        return Kind.MASK if self.mask else Kind.FULL_RANGE if self.full_range else Kind.PICTURE

    @property
    def source(self) -> ViewSource:
        """What is read and cached for this view."""
        return self.column, self.kind, self.size


def check(value: Any) -> Images:
    """Also accepts the output of `as_json`."""
    # A source with no images gets {}, and any other source can pass it to get only its columns.
    if isinstance(value, Mapping) and not value:
        return Fixed()
    if isinstance(value, str):
        value = {"image": value}
    elif isinstance(value, list | tuple) and all(isinstance(each, str | Mask) for each in value):
        named = {getattr(each, "column", each): each for each in value}
        value = named if len(named) == len(value) else None
    if isinstance(value, Mapping) and 0 < len(value) <= _MOST and "index" not in value:
        images = {key: _mask(each) if isinstance(each, Mapping) else each for key, each in value.items()}
        if all(isinstance(key, str) and isinstance(each, str | Mask) for key, each in images.items()):
            return Fixed(images)
    raise Invalid(
        f'a dict from up to {_MOST} keys other than "index" to columns, such as '
        '{"image": "center", "mask": feedline.Mask("seg")}'
    )


def _mask(saved: Mapping[str, Any]) -> Mask | None:
    return Mask(**saved) if {"column"} <= saved.keys() <= {"column", "fill"} else None


def as_json(images: Images | None) -> Any:
    return images and {key: each if isinstance(each, str) else vars(each) for key, each in images.items()}


def views_of(spec: Any) -> list[View]:
    """Lists the spec's views. A plain name in `fields` counts only after the spec is resolved against a dataset."""
    shown: Mapping[str, Any] = {"image": "image"} if spec.images is None else spec.images
    if spec.fields is not None:
        shown = {key: each for key, each in spec.fields.items() if isinstance(each, Image | Mask | Clip)}
    views, named = [], collections.Counter[tuple[str, bool]]()
    first_picture = next((each for each in shown.values() if not isinstance(each, Mask)), None)
    for key, each in shown.items():
        column, mask = getattr(each, "column", each), each if isinstance(each, Mask) else None
        size = getattr(first_picture if mask else each, "size", None) or spec.size
        full_range, clip = getattr(each, "full_range", False), each if isinstance(each, Clip) else None
        repeat, camera = named[column, mask is None], getattr(each, "camera", 0)
        views.append(View(key, column, mask, repeat, size, full_range, clip, camera))
        named[column, mask is None] += 1
    return views


def sources_of(views: list[View]) -> list[ViewSource]:
    """Returns the distinct sources that must be read for these views, with images before masks."""
    return sorted(dict.fromkeys(view.source for view in views), key=lambda source: source[1] is Kind.MASK)
