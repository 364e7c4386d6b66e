"""Feedline feeds training loops: images as they lie on disk, to minibatches, in worker processes.

    with feedline.load("photos/", batch_size=64, size=(224, 224), normalize="imagenet") as stream:
        for batch in stream:
            step(batch["image"], batch["label"])

The names in `__all__`, here and in `feedline.torch`, `feedline.compat` and `feedline.rl`, are public.
Every other module is private, and may change.
"""

import importlib as _importlib
import typing as _typing

from feedline.core import op_registry as _ops

if _typing.TYPE_CHECKING:
    from feedline import compat, rl
    from feedline.client.stream import Stream
    from feedline.core.annotations import Boxes, Keypoints, Placement
    from feedline.core.clips import Clip
    from feedline.core.errors import DataError, FeedlineError, FeedlineWarning, OptionError, ServiceError
    from feedline.core.fields import Text
    from feedline.core.spec import Spec
    from feedline.core.table import Table
    from feedline.core.views import Image, Mask
    from feedline.service.inference import denormalize, preprocess, preprocess_input
    from feedline.service.mapping_back import map_back
    from feedline.service.opening import connect, index, load
    from feedline.transforms.affine import RandomAffine
    from feedline.transforms.auto_augment import RandAugment, TrivialAugmentWide
    from feedline.transforms.blur import GaussianBlur
    from feedline.transforms.crops import CenterCrop, RandomResizedCrop
    from feedline.transforms.erasing import RandomErasing
    from feedline.transforms.flip import HorizontalFlip, VerticalFlip
    from feedline.transforms.grayscale import RandomGrayscale
    from feedline.transforms.jitter import ColorJitter
    from feedline.transforms.mixing import CutMix, MixUp
    from feedline.transforms.mosaic import Mosaic
    from feedline.transforms.random_crop import RandomCrop

    __version__: str

__all__ = [
    "Boxes",
    "CenterCrop",
    "Clip",
    "ColorJitter",
    "CutMix",
    "DataError",
    "FeedlineError",
    "FeedlineWarning",
    "GaussianBlur",
    "HorizontalFlip",
    "Image",
    "Keypoints",
    "Mask",
    "MixUp",
    "Mosaic",
    "OptionError",
    "Placement",
    "RandAugment",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomResizedCrop",
    "ServiceError",
    "Spec",
    "Stream",
    "Table",
    "Text",
    "TrivialAugmentWide",
    "VerticalFlip",
    "compat",
    "connect",
    "denormalize",
    "index",
    "load",
    "map_back",
    "preprocess",
    "preprocess_input",
    "rl",
]

_ops.register("RandomResizedCrop", "feedline.transforms.crops")
_ops.register("CenterCrop", "feedline.transforms.crops")
_ops.register("HorizontalFlip", "feedline.transforms.flip")
_ops.register("ColorJitter", "feedline.transforms.jitter")
_ops.register("RandomAffine", "feedline.transforms.affine")
_ops.register("RandomCrop", "feedline.transforms.random_crop")
_ops.register("VerticalFlip", "feedline.transforms.flip")
_ops.register("RandomGrayscale", "feedline.transforms.grayscale")
_ops.register("GaussianBlur", "feedline.transforms.blur")
_ops.register("RandAugment", "feedline.transforms.auto_augment")
_ops.register("TrivialAugmentWide", "feedline.transforms.auto_augment")
_ops.register("RandomErasing", "feedline.transforms.erasing")
_ops.register("MixUp", "feedline.transforms.mixing")
_ops.register("CutMix", "feedline.transforms.mixing")
_ops.register("Mosaic", "feedline.transforms.mosaic")
_ops.register("MirrorCopies", "feedline.compat._imitation_ops", is_public=False)
_ops.register("Wobble", "feedline.compat._imitation_ops", is_public=False)

# Imported on first use, so that each kind of process pays only for its own part.
_HOMES = {
    "service.inference": ("denormalize", "preprocess", "preprocess_input"),
    "service.opening": ("connect", "index", "load"),
    "service.mapping_back": ("map_back",),
    "client.stream": ("Stream",),
    "core.annotations": ("Boxes", "Keypoints", "Placement"),
    "core.errors": ("DataError", "FeedlineError", "FeedlineWarning", "OptionError", "ServiceError"),
    "core.clips": ("Clip",),
    "core.spec": ("Spec",),
    "core.table": ("Table",),
    "core.fields": ("Text",),
    "core.views": ("Image", "Mask"),
}

if not _typing.TYPE_CHECKING:  # Type checkers would take any misspelled name for valid.

    def __getattr__(name: str) -> object:
        if name in ("compat", "rl"):
            return _importlib.import_module(f"feedline.{name}")
        if name == "__version__":
            return _importlib.import_module("importlib.metadata").version("feedline")
        if name in _ops.public_names:
            return _ops.class_named(name)
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(_importlib.import_module(f"feedline.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'feedline' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
