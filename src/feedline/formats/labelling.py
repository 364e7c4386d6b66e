"""Applying the options `types`, `label` and `classes`, which mean the same in every format."""

import dataclasses
import os
import unicodedata

import numpy as np

from feedline.core import values
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, OptionError, listed, quoted
from feedline.core.files import Files
from feedline.core.members import Members
from feedline.core.ragged import Ragged
from feedline.core.texts import Texts
from feedline.formats import column_types, tags
from feedline.formats.options import SourceOptions


def labelled(catalog: Catalog, options: SourceOptions) -> Catalog:
    """Applies `label` and `types`. A column that the reader has already given its type stays as it is."""
    if any(isinstance(column, Members) for column in catalog.columns.values()):
        from feedline.formats import member_columns

        catalog, options = member_columns.applied(catalog, options)
    types = {catalog.find(name, "types"): kind for name, kind in (options.types or {}).items()}
    label = options.label and catalog.find(options.label, "label")
    tagged = [name for name, kind in types.items() if kind == "tags"]
    if len(set(tagged) - {"label"}) > 1 or (tagged and label and label not in tagged and "label" not in tagged):
        raise OptionError(f"Tags become the label, so there can be only one of {listed({*tagged, label} - {None})}.")
    for name, kind in types.items():
        if kind != "tags" and (column := _as_type(catalog, name, kind, options.root)) is not catalog.columns[name]:
            catalog = _with(catalog, name, column)
    if tagged:
        name = label or min(tagged, key="label".__eq__)
        hot, classes = tags.multi_hot(name, texts_of(catalog, name))
        return dataclasses.replace(_with(catalog, "label", hot), classes=classes)
    if label and label != "label":
        if label in catalog.images:
            raise OptionError(
                f'label names {label!r}, which holds images. For a mask, pass types={{{label!r}: "mask"}}.'
            )
        return _with(_setting_label_aside(catalog), "label", catalog.columns[label])
    return catalog


def _with(catalog: Catalog, name: str, column: Column) -> Catalog:
    if name != "label":
        return catalog.with_column(name, column)
    if isinstance(column, Texts):
        texts = column.tolist()
        if "" in texts:
            raise DataError(f"The label of row {texts.index('')} is empty. Fill it in, or leave that row out.")
        column = Texts.of_any(unicodedata.normalize("NFC", text) for text in texts)
    return dataclasses.replace(catalog, classes=[]).with_column(name, column)


def _setting_label_aside(catalog: Catalog) -> Catalog:
    """Keeps the source's own `label` as `source_label`, when another column takes its place."""
    if "label" not in catalog.columns:
        return catalog
    own = Texts.of_any(texts_of(catalog, "label")) if _has_class_names(catalog) else catalog.columns["label"]
    return catalog.with_column("source_label", own)


def _has_class_names(catalog: Catalog) -> bool:
    return bool(catalog.classes) and catalog.numbers["label"].ndim == 1


def texts_of(catalog: Catalog, name: str) -> list[str]:
    """A column as text. A label gives its class's name, or an empty text if it is negative."""
    column = catalog.columns[name]
    if name == "label" and _has_class_names(catalog):
        return [catalog.classes[label] if label >= 0 else "" for label in catalog.numbers[name].tolist()]
    if isinstance(column, np.ndarray):
        return column.astype(str).tolist() if column.ndim == 1 else list(map(str, column.tolist()))
    if isinstance(column, Ragged):
        return [str(row.tolist()) for row in column.tolist()]
    return column.tolist()


def _as_type(catalog: Catalog, name: str, kind: str, root: str | None) -> Column:
    column, is_named = catalog.columns[name], name == "label" and bool(catalog.classes)
    if kind == "text":
        return column if is_named or isinstance(column, Texts) else Texts.of_any(texts_of(catalog, name))
    if kind == "number":
        if isinstance(column, np.ndarray | Ragged) and not is_named:
            return column
        if isinstance(column, Texts) and (lists := values.ragged_of_json(name, column.tolist())) is not None:
            return lists
        numbers = column_types.column(name, texts_of(catalog, name), lambda row: f"Row {row}", kind=float)
        assert isinstance(numbers, np.ndarray)
        return numbers.astype(np.int64) if is_named and not (numbers % 1).any() else numbers
    if not isinstance(column, Files):
        if isinstance(column, np.ndarray | Ragged) and not is_named:
            raise OptionError(f"types makes {name!r} a column of {kind}s, and it holds numbers, not paths.")
        column = Files.of_paths([path and os.path.join(root or "", path) for path in texts_of(catalog, name)])
    return column.holding(kind)


def with_classes(catalog: Catalog, classes: tuple[str, ...]) -> Catalog:
    """Numbers the labels by their position in `classes`. Plain numbers that are not among the names get those names."""
    if (of_objects := catalog.object_labels) is not None:
        flat = with_classes(Catalog({"label": of_objects.values}, catalog.classes), classes)
        column = dataclasses.replace(of_objects, values=flat.numbers["label"])
        return dataclasses.replace(catalog, columns=catalog.columns | {"labels": column}, classes=flat.classes)
    if (labels := catalog.numbers.get("label")) is None:
        others = [name for name in catalog.columns if name not in catalog.images]
        remedy = f"Pass label= one of {listed(others)}" if others else "Leave it out, or load a source with labels"
        raise OptionError(f"classes is given, and the source has no label. {remedy}.")
    numbers = {name: number for number, name in enumerate(classes)}
    if labels.ndim > 1:
        labels = _reordered(labels, catalog.classes, numbers)
    elif labels.dtype.kind not in "biu":
        raise OptionError("classes is given, and the labels are not whole numbers. Leave it out, or pass label=.")
    else:
        present, rows = np.unique(labels.astype(np.int64), return_inverse=True)
        labels = np.array(_positions(present.tolist(), catalog.classes, numbers), np.int64)[rows]
    return dataclasses.replace(catalog, columns=catalog.columns | {"label": labels}, classes=list(classes))


def _positions(labels: list[int], own: list[str], numbers: dict[str, int]) -> list[int]:
    """A negative label, which means that there is none, stays as it is."""
    if own:
        return [_number_of(own[label], numbers) if label >= 0 else label for label in labels]
    by_value = {int(name): number for name, number in numbers.items() if name.removeprefix("-").isdecimal()}
    if not by_value:
        if (last := max(labels, default=0)) >= len(numbers):
            raise DataError(
                f"The source has the label {last}, and classes names only the labels 0 to {len(numbers) - 1}. Give a "
                "name for each number from 0, even an unused one."
            )
        return labels
    if len(by_value) < sum(name.removeprefix("-").isdecimal() for name in numbers):
        raise OptionError('classes has one number in two spellings, such as 7 and 07. Pass types={"label": "text"}.')
    return [
        by_value.get(label, label) if label in by_value or label < 0 else _refuse(str(label), numbers)
        for label in labels
    ]


def _reordered(hot: np.ndarray, own: list[str], numbers: dict[str, int]) -> np.ndarray:
    if not own:
        if hot.shape[1:] != (len(numbers),):
            raise OptionError(f"classes has {len(numbers):,} names, and each label has the shape {hot.shape[1:]}.")
        return hot
    result = np.zeros((len(hot), len(numbers)), hot.dtype)
    for at in np.flatnonzero(hot.any(0)):
        result[:, _number_of(own[at], numbers)] = hot[:, at]
    return result


def _number_of(name: str, numbers: dict[str, int]) -> int:
    number = numbers.get(unicodedata.normalize("NFC", name))
    return _refuse(name, numbers) if number is None else number


def _refuse(name: str, numbers: dict[str, int]) -> int:
    raise DataError(
        f"The source has the class {quoted(name)}, which is not in classes ({listed(numbers, 10)}). Add it there, or "
        "leave its samples out."
    )
