"""A task's annotations, as the loader takes them from the table."""

from typing import Any

import numpy as np

from feedline.core.annotations import Annotation, Boxes, Keypoints, Placement
from feedline.core.catalog import Catalog
from feedline.core.fields import annotations_of
from feedline.core.ragged import Ragged
from feedline.core.spec import Spec
from feedline.core.texts import Rows
from feedline.protocol.batch_layout import ColumnValues
from feedline.protocol.messages import AnnotationList


def entries_of(field: Annotation, column: Any) -> Ragged:
    """Returns any column of numbers with an entry for each object. One of a fixed shape has one or several a row."""
    if isinstance(column, Ragged):
        return column
    axes = 1 if isinstance(field, Boxes) else 2 if isinstance(field, Keypoints) else 0
    if column.ndim <= axes + 1:
        return Ragged(column, np.arange(len(column) + 1))
    rows, count, *shape = column.shape
    return Ragged(column.reshape(rows * count, *shape), np.arange(rows + 1) * count)


class AnnotationColumns:
    def __init__(self, catalog: Catalog, spec: Spec) -> None:
        """`spec` must be resolved."""
        self._columns: dict[str, Ragged] = {}
        for key, field in annotations_of(spec.fields).items():
            column = catalog.columns[field.column]
            if isinstance(field, Placement):  # It needs only the column's space.
                nothing = np.broadcast_to(np.int64(0), len(catalog) + 1)
                self._columns[key] = Ragged(np.empty(0), nothing, space=getattr(column, "space", "stored"))
            else:
                self._columns[key] = entries_of(field, column)

    def __bool__(self) -> bool:
        return bool(self._columns)

    def listed(self, rows: Rows) -> list[AnnotationList]:
        taken = {key: column.take(rows) for key, column in self._columns.items()}
        return [
            AnnotationList(ColumnValues.of(key, each.values), each.starts.tobytes(), each.space)
            for key, each in taken.items()
        ]
