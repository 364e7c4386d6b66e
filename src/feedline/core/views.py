"""The `images` option: which columns a batch has pictures of, and under which keys."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline.core import checks
from feedline.core.checks import Fixed, Invalid

_MOST = 64


@dataclasses.dataclass(frozen=True)
class Mask:
    """In `images`, a column of per-pixel labels. It follows the image's geometry, and its values never change.

    `fill` is the value for what `RandomAffine` brings into view.
    """

    column: str = checks.option(checks.name)
    fill: int = checks.option(checks.whole(0, 255), 0, kw_only=True)

    def __post_init__(self) -> None:
        checks.standardize(self, prefix="Mask's ")


Images = Mapping[str, str | Mask]


class View(NamedTuple):
    key: str
    column: str
    mask: Mask | None
    repeat: int
    """How often its column has been named before. Views share their random draws if this is equal."""


def check(value: Any) -> Images:
    """Takes what `as_json` gives, too."""
    if (
        isinstance(value, Mapping) and not value
    ):  # A source with no images has this, and any other can ask for its columns alone.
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


def views_of(images: Images | None) -> list[View]:
    views, named = [], collections.Counter[tuple[str, bool]]()
    for key, each in ({"image": "image"} if images is None else images).items():
        column, mask = (each, None) if isinstance(each, str) else (each.column, each)
        views.append(View(key, column, mask, named[column, mask is None]))
        named[column, mask is None] += 1
    return views


def sources_of(views: list[View]) -> list[tuple[str, bool]]:
    """What has to be read for them: each column once, and whether as a mask. Pictures come before masks."""
    return sorted(dict.fromkeys((view.column, view.mask is not None) for view in views), key=lambda source: source[1])
