"""What the readers of objects share: their columns, their classes' names, and their reports of what is left out."""

import collections
import dataclasses
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline.core import account
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import shown
from feedline.core.ragged import Content, Ragged, Space


def object_columns(
    images: int, rows: ArrayLike, values: Mapping[str, NDArray[Any]], masks: list[bytes] | None, space: Space
) -> dict[str, Column]:
    """Groups objects by their image. `rows` has each one's image, or -1 to leave it out. `masks` are outlines."""
    rows = np.asarray(rows, np.int64)
    order = np.argsort(rows, kind="stable")[np.count_nonzero(rows < 0) :]
    counts = np.bincount(rows[order], minlength=images)
    contents: dict[str, Content] = {"boxes": "boxes", "keypoints": "keypoints"}
    columns = {name: Ragged.of(each[order], counts, contents.get(name, ""), space) for name, each in values.items()}
    if masks is not None:
        drawn = list(map(masks.__getitem__, order.tolist()))
        each = Ragged.of(np.frombuffer(b"".join(drawn), np.uint8), list(map(len, drawn)))
        columns["masks"] = Ragged(each.values, each.starts[columns["boxes"].starts], "outlines", space)
    return dict(columns)


def in_space(catalog: Catalog, space: Space) -> Catalog:
    moved = {
        name: dataclasses.replace(column, space=space) if isinstance(column, Ragged) else column
        for name, column in catalog.columns.items()
    }
    return dataclasses.replace(catalog, columns=moved)


def distinct(names: Mapping[Any, str]) -> dict[Any, str]:
    """Adds its id to a name that a later class has too. Roboflow often names a first, unused category after another."""
    names = {key: unicodedata.normalize("NFC", name) for key, name in names.items()}
    last = {name: key for key, name in names.items()}
    return {key: name if last[name] == key else f"{name} ({key})" for key, name in names.items()}


class LeftOut:
    """Annotations that cannot be used. They make one warning of each kind, and `feedline check` lists their files."""

    def __init__(self) -> None:
        self._reasons = collections.defaultdict[str, list[tuple[str, str]]](list)

    def add(self, kind: str, path: str, reason: str) -> None:
        """`kind` is a plural, such as "Label files with no image". The reason follows the file's name."""
        self._reasons[kind].append((path, reason))

    def report(self) -> None:
        by_file = collections.defaultdict(list)
        for kind, found in self._reasons.items():
            more = f', and "feedline check" lists {len(found) - 1:,} more' * (len(found) > 1)
            account.doubt(f"{kind} are left out: {shown(found[0][0])} {found[0][1]}{more}. Correct or remove them.")
            for path, reason in found:
                by_file[path].append(reason)
        for path, reasons in by_file.items():
            account.fault(
                path, ". It also ".join(reasons[:20]) + f", and {len(reasons) - 20:,} more" * (len(reasons) > 20)
            )
