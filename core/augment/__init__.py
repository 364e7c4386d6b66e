"""The augmentations as options: their settings, and what a sample's random numbers make of them.

`feedline.imaging` does the work on pixels.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from feedline.core.augment.affine import RandomAffine
from feedline.core.augment.base import Augmentation
from feedline.core.augment.crops import CenterCrop, RandomResizedCrop
from feedline.core.augment.flip import HorizontalFlip
from feedline.core.augment.imitation import MirrorCopies, Wobble
from feedline.core.augment.jitter import ColorJitter
from feedline.core.checks import Invalid

_KINDS: dict[str, type[Augmentation]] = {
    kind.__name__: kind for kind in (RandomResizedCrop, CenterCrop, HorizontalFlip, ColorJitter, RandomAffine)
}
_MOST = 32
RULE = f"a list of up to {_MOST} of Feedline's {', '.join(f'{name}()' for name in _KINDS)}"
_KINDS |= {kind.__name__: kind for kind in (MirrorCopies, Wobble)}


def made(name: object, *arguments: Any, **keywords: Any) -> Augmentation:
    try:
        augmentation: Augmentation = _KINDS[str(name)](*arguments, **keywords)
    except (KeyError, TypeError):
        raise Invalid(f"{RULE}, with the arguments that each takes") from None
    return augmentation


def check(value: Any) -> tuple[Augmentation, ...]:
    """Takes what `as_json` gives, too."""
    items = [] if value is None else [value] if isinstance(value, Augmentation) else value
    if isinstance(items, list | tuple) and len(items) <= _MOST:
        items = [_from_json(**item) if isinstance(item, Mapping) and "kind" in item else item for item in items]
        if all(type(item) in _KINDS.values() for item in items):
            return tuple(items)
    raise Invalid(f"{RULE} (for anything else, use transform=)")


def as_json(augmentation: Augmentation) -> dict[str, Any]:
    return {"kind": type(augmentation).__name__, **dataclasses.asdict(augmentation)}


def _from_json(kind: object, **settings: Any) -> Augmentation:
    return made(kind, **settings)
