"""Pointing out a table that was read without an error, and probably not as its author meant."""

import collections
import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from feedline.core import account
from feedline.core.errors import quoted, shown
from feedline.formats import cells
from feedline.formats.column_types import advice
from feedline.formats.manifests import headers, labels, split_column
from feedline.formats.manifests.labels import Label
from feedline.formats.options import SourceOptions

_ROWS_FOR_ONE_CLASS, _ROWS_FOR_A_CLASS_EACH, _ROWS_INSPECTED = 5, 8, 20_000
_NO_CLASS_NAME = re.compile(r"\d[,:/]\d|^(?:\S+ ){5}")
_LIST = re.compile(r"\[.*\]|\{.*\}|\([^,]*,.*\)|[^|;]+([|;][^|;]+)+", re.DOTALL)
_PLURALS = ("labels", "classes", "categories", "genres", "attributes", "findings")
_LIKE_A_LABEL = re.compile(r"label|class|categor|breed|species|diagnos|disease|finding|^(dx|tags|type|kind)$")
_BOX_NAMES = re.compile(
    r"[xy][ _-]?(min|max|[012]|center|centre)|(min|max|b?box)[ _-]?[xywh]|b?box(es)?", re.IGNORECASE
)


def about_label(source: str, key: str, label: Label, kind: str | None, options: SourceOptions) -> None:
    """`key` is the name of the label's column, and `kind` what the option `types` says of it."""
    if options.classes or kind or label.values.ndim > 1:
        return
    start, rows, classes = f"In {shown(source)}, {key!r}", len(label.values), label.classes
    if example := _several_labels(classes, key):
        account.doubt(
            f"{start} seems to hold several labels, as in {quoted(example)}, and each combination is taken as a class."
            f"{advice(key, 'tags', 'For a multi-hot label')}{advice(key, 'text')}"
        )
    elif options.label:
        return
    elif rows >= _ROWS_FOR_ONE_CLASS and (label.values == label.values[0]).all():
        only = classes[label.values[0]] if classes else str(label.values[0])
        account.doubt(f"{start} is {quoted(only)} in every row, so there is one class. {_which_label(key)}")
    elif _has_a_class_for_each_row(label):
        account.doubt(
            f"{start} gives nearly every row a class of its own, such as {quoted(classes[0])}. {_which_label(key)}"
        )


def _which_label(key: str) -> str:
    return f'Pass label="{shown(key)}" if that is right, or else label= another column.'


def _has_a_class_for_each_row(label: Label) -> bool:
    rows = len(label.values)
    if len(label.classes) < max(2, 0.95 * rows) or len(np.unique(label.values)) < max(2, 0.95 * rows):
        return False
    return rows >= _ROWS_FOR_A_CLASS_EACH or all(map(_NO_CLASS_NAME.search, label.classes))


def _several_labels(classes: list[str], key: str) -> str | None:
    """A class that looks like a list of tags, unlike "golden retriever" or "tench, Tinca tinca"."""
    classes = classes[:_ROWS_INSPECTED]
    if lists := list(filter(_LIST.fullmatch, classes)):
        return max(lists[:100], key=len) if 4 * len(lists) >= len(classes) else None
    separator = "," if any("," in name for name in classes) else None
    parts = {name: frozenset(map(str.strip, name.split(separator))) for name in classes}
    if not (several := [name for name in classes if len(parts[name]) > 1]):
        return None
    known, uses = set(classes), collections.Counter(itertools.chain.from_iterable(parts.values()))
    orders = collections.Counter(parts.values())

    starts = {name.split()[0] for name in several} if key in _PLURALS else set()

    def is_a_combination(name: str) -> bool:
        own = parts[name]
        if own <= known or orders[own] > 1 or all(map(str.isdecimal, own)):
            return True
        return (key in _PLURALS or any(uses[tag] > 1 for tag in own)) if separator else name.split()[-1] in starts

    combinations = list(filter(is_a_combination, several))
    # Names of one pattern, such as "red shirt", can outnumber their words too, but do not vary so much in length.
    has_few_words = len(classes) > len(uses) and len(set(map(len, parts.values()))) > 2
    are_tags = 3 * len(combinations) >= len(several) or has_few_words or key == "tags"
    return (combinations or several)[0] if are_tags else None


def about_no_label(source: str, columns: Mapping[str, Sequence[str]], has_numbers: bool) -> None:
    """`columns` are those that could be meant as the label. `has_numbers` says that batches have other targets."""
    has_captions = any(map(headers.CAPTION_NAMES.fullmatch, columns))
    possible = [
        name
        for name, column in columns.items()
        if not split_column.is_named_as_one(name) and labels.looks_like_classes(name, column)
    ]
    likely = list(filter(_LIKE_A_LABEL.search, possible))
    if not (has_captions or has_numbers):
        likely += [name for name in possible if _has_few_values(columns[name])]
    if possible:
        (account.doubt if likely else account.note)(
            f'{shown(source)} has no column named "label", so its samples have none. To use one of its columns, pass '
            f'label="{shown((likely or possible)[0])}", for example.'
        )


def _has_few_values(column: Sequence[str]) -> bool:
    return 1 < len(set(some := cells.first(column, _ROWS_INSPECTED))) <= len(some) // 2


def about_repeats(source: str, paths: Sequence[str], names: list[str], label: Label | None, unnamed: int) -> None:
    """Points out a table with a row for each box or each label of an image. `unnamed` counts columns without names."""
    some = cells.first(paths, _ROWS_INSPECTED)
    counts = collections.Counter(some)
    if len(counts) == len(some) or "episode" in names:
        return
    if unnamed >= 4 or any(map(_BOX_NAMES.fullmatch, names)) or {"x", "y"} < set(names) & {*"xywh", "width"}:
        path, what = counts.most_common(1)[0][0], "boxes"
    elif label and label.values.ndim == 1 and len(counts) > 1:
        changes = np.flatnonzero(label.values[1 : len(some)] != label.values[: len(some) - 1]).tolist()
        path, what = next((some[row] for row in changes if some[row] == some[row + 1]), ""), "labels"
    else:
        return
    if path:
        account.doubt(
            f"{shown(source)} has several rows for one image, such as {quoted(path)}, as a list of {what} does. Each "
            "row is taken as a sample. Pass label= the label's column if that is right, or else make it one row for "
            "each image."
        )
