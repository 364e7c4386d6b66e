"""The ops that work on a finished batch, in place: first erasing, and then MixUp or CutMix."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Catalog
from feedline.core.errors import MixedSizes, OptionError
from feedline.core.fields import annotations_of
from feedline.core.ops import BatchOp
from feedline.core.spec import Spec
from feedline.core.texts import Rows
from feedline.core.views import Kind, views_of
from feedline.protocol import batch_layout
from feedline.protocol.messages import Assign
from feedline.transforms import erasing
from feedline.transforms.draws import drawn_for_erasing, seed_for_mixing
from feedline.transforms.mixing import Mixing, mixed_labels

Array = NDArray[Any]


def has_mixing(spec: Spec) -> bool:
    return any(isinstance(op, Mixing) for op in spec.augment)


def _label_key(spec: Spec) -> str:
    """Returns "label", unless `fields` has the column of that name only under another key."""
    fields = spec.fields or {}
    return "label" if "label" in fields else next((key for key, each in fields.items() if each == "label"), "label")


def resolved(spec: Spec, catalog: Catalog, numbers: Mapping[str, str]) -> Spec:
    """Checks these ops against the data, and sets `num_classes`. The spec's fields must be resolved.

    `numbers` has the column behind each numeric key.
    """
    has_pictures = any(view.kind is Kind.PICTURE for view in views_of(spec))
    if not has_pictures and any(isinstance(op, erasing.RandomErasing) for op in spec.augment):
        raise OptionError("RandomErasing applies only to images without full_range, and there are none. Leave it out.")
    if not (mixings := [op for op in spec.augment if isinstance(op, Mixing)]):
        return spec
    name, views = type(mixings[0]).__name__, views_of(spec)
    if placed := [*(view.key for view in views if view.mask), *annotations_of(spec.fields)]:
        raise OptionError(f"{name} mixes whole images, and {placed[0]!r} cannot follow that. Leave one of them out.")
    if not views:
        raise OptionError(f"{name} mixes images, and this stream has none. Leave it out, or name an image.")
    if _label_key(spec) not in numbers:
        raise OptionError(
            f'{name} mixes labels, and the batch has no "label". Name its column with label=, and keep it in fields.'
        )
    given = {op.num_classes for op in mixings if op.num_classes}
    if len(given) > 1:
        raise OptionError(f"MixUp and CutMix must have the same num_classes; got {sorted(given)}.")
    column = numbers[_label_key(spec)]
    known = len(catalog.classes) if column == "label" else 0
    count = _class_count(name, catalog.numbers[column], max(given, default=None), known)
    counted = [dataclasses.replace(op, num_classes=count) if isinstance(op, Mixing) else op for op in spec.augment]
    return dataclasses.replace(spec, augment=tuple(counted))


def _class_count(name: str, labels: Array, given: int | None, known: int) -> int:
    if labels.ndim == 2:
        if given not in (None, labels.shape[1]):
            raise OptionError(f"{name} has num_classes={given}, and each label has {labels.shape[1]}. Leave it out.")
        return int(labels.shape[1])
    if labels.ndim != 1 or labels.dtype.kind not in "biu":
        raise OptionError(
            f"{name} needs a class or a row of weights for each sample, and the label is {labels.dtype} of shape "
            f"{labels.shape[1:]}. Choose another column with label=."
        )
    return given or known or int(labels.max(initial=0)) + 1


def check_labels(spec: Spec, catalog: Catalog, numbers: Mapping[str, str], rows: Rows | None) -> None:
    """Checks that each of these rows, or else every row, has one of the classes that a resolved spec mixes."""
    if op := next((op for op in spec.augment if isinstance(op, Mixing)), None):
        labels = catalog.numbers[numbers[_label_key(spec)]]
        if labels.ndim == 1:
            _check_classes(op, labels if rows is None else labels[rows])


def _check_classes(op: Mixing, labels: Array) -> None:
    name, count = type(op).__name__, op.num_classes or 0
    if (low := int(labels.min(initial=0))) < 0:
        raise OptionError(f"{name} needs classes from 0, and a sample has the label {low}. Leave those rows out.")
    if (high := int(labels.max(initial=0))) >= count:
        raise OptionError(f"{name} has {count:,} classes, and a sample has the label {high:,}. Raise num_classes.")


class BatchOps:
    """Runs a resolved spec's `BatchOp`s. It is immutable, so threads can share it."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._views = spec, [view for view in views_of(spec) if not view.mask]
        self._erasings = [op for op in spec.augment if isinstance(op, erasing.RandomErasing)]
        self._mixings = [op for op in spec.augment if isinstance(op, Mixing)]
        self._classes = (self._mixings[0].num_classes or 0) if self._mixings else 0

    @classmethod
    def of(cls, spec: Spec) -> "BatchOps | None":
        return cls(spec) if any(isinstance(op, BatchOp) for op in spec.augment) else None

    def described(self) -> list[str]:
        mixing = " or ".join(type(op).__name__ for op in self._mixings) + f", with labels of {self._classes:,} classes"
        return ["RandomErasing"] * len(self._erasings) + [mixing] * bool(self._mixings)

    def spare_bytes(self, count: int) -> int:
        """Returns the room that soft labels need. It is never 0, so that the images stay where they were made."""
        return 4 * count * self._classes + 64

    def applied(self, made: dict[str, Any], assign: Assign) -> dict[str, Any]:
        """Changes the images among the pipeline's arrays, and returns those arrays with any soft labels."""
        keys = np.frombuffer(assign.keys, np.int64)
        as_rgb = slice(None, None, -1 if self._spec.color == "bgr" else 1)
        for number, op in enumerate(self._erasings):
            for view in (view for view in self._views if view.kind is Kind.PICTURE):
                draws = drawn_for_erasing(erasing.NUMBERS, self._spec.seed, assign.epoch, keys, number, *view.draw_key)
                for key in [view.key] + [f"next_{view.key}"] * self._spec.transitions:
                    for image, own in zip(made[key], draws.tolist(), strict=True):
                        op.erase(self._as_planes(image, 0)[..., as_rgb, :, :], own)
        return made | self._mixed(made, assign, keys) if self._mixings else made

    def _mixed(self, made: dict[str, Any], assign: Assign, keys: NDArray[np.int64]) -> dict[str, Array]:
        """The repeats of `pad_last` come last. They take no part, so the others are mixed as they are without them."""
        batch, key = batch_layout.with_columns(made, assign.columns), _label_key(self._spec)
        labels, count = self._as_weights(batch[key]), int(batch["valid"].sum()) if self._spec.pad_last else len(keys)
        if any(isinstance(made[view.key], list) for view in self._views):
            raise MixedSizes("MixUp and CutMix need images of one size. Pass size=(height, width) to resize them.")
        if count > 1:
            # NumPy promises that the values of this older generator never change.
            rng = np.random.RandomState(seed_for_mixing(self._spec.seed, assign.epoch, keys[:count]))
            op = self._mixings[rng.randint(len(self._mixings))]
            share = op.mix([self._as_planes(made[view.key][:count], 1) for view in self._views], rng)
            labels[:count] = mixed_labels(labels[:count], share)
        return {key: labels}

    def _as_weights(self, labels: Any) -> Array:
        """A transform may have replaced the labels, so they are checked again."""
        labels = np.asarray(labels)
        _class_count(type(self._mixings[0]).__name__, labels, self._classes, 0)
        if labels.ndim == 2:
            return np.array(labels, np.float32)
        _check_classes(self._mixings[0], labels)
        weights = np.zeros((len(labels), self._classes), np.float32)
        weights[np.arange(len(labels)), labels.astype(np.int64)] = 1
        return weights

    def _as_planes(self, images: Array, batch_axes: int) -> Array:
        """Returns a view whose last axes are channels, height and width. An image transform chooses its own layout."""
        if images.ndim - batch_axes < 3:
            return images[..., None, :, :]
        is_planar = self._spec.layout == "CHW" if self._spec.image_transform is None else images.shape[-1] > 4
        return images if is_planar else images.swapaxes(-1, -2).swapaxes(-2, -3)
