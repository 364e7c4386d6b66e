"""The numbers and texts of a batch, which come straight from the table and need no worker."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Catalog
from feedline.core.errors import OptionError
from feedline.core.files import Files
from feedline.core.spec import Spec
from feedline.core.texts import Rows, Texts, decoded
from feedline.core.views import views_of
from feedline.pipeline.resolving import numbers_of, texts_of
from feedline.protocol.batch_layout import ColumnValues, packed
from feedline.sampling.episodes import BLANK, Reach
from feedline.transforms import draws
from feedline.transforms.flip import HorizontalFlip
from feedline.transforms.flip_columns import changes_of

Array = NDArray[Any]


class Columns:
    """Raises `OptionError` unless the spec's flips fit the columns."""

    def __init__(self, catalog: Catalog, spec: Spec, followed: Mapping[str, Array]) -> None:
        """`followed` has the columns that `follow` names, each with its final states."""
        self._spec, self._table = spec, catalog.numbers
        self.numbers = numbers_of(spec, catalog)
        """The column of each key."""
        self.texts = {key: catalog.columns[name] for key, name in texts_of(spec).items()}
        self._followed = {key: followed[name] for key, name in self.numbers.items() if name in followed}
        self.warnings: list[str] = []
        self._flips = [
            (own.start, each.p, changes)
            for each, own in draws.shares(spec.augment)
            if isinstance(each, HorizontalFlip)
            and (changes := changes_of(each, catalog, self.numbers.values(), self.warnings))
        ]
        if self._flips and any(view.repeat for view in views_of(spec)):
            raise OptionError(
                "The batch shows a column twice, and those views flip independently, so no one label fits them all. "
                "Pass HorizontalFlip(negate=[]) to leave the labels as they are, or name each column once."
            )

    def of(self, rows: Rows, keys: Rows, epoch: int, reach: Reach | None = None) -> list[ColumnValues]:
        windows = reach.windows if reach else {}
        values: dict[str, Array] = {"index": rows}
        for key, name in self.numbers.items():
            values[key] = self._table[name][windows[key].rows if key in windows else rows]
        if reach:
            values |= reach.columns | self._stacked(reach.frames)
        if self._flips:
            self._mirror(values, keys, epoch)
        blanks = {key: window.is_pad for key, window in windows.items() if self._spec.pad == "zeros"}
        for key in blanks.keys() & self.numbers.keys():
            values[key][blanks[key]] = 0
        values |= {f"{key}_is_pad": window.is_pad for key, window in windows.items()}
        listed = [ColumnValues.of(key, array) for key, array in values.items()]
        for key, column in self.texts.items():
            listed.append(_texts(key, column, windows[key].rows if key in windows else rows, blanks.get(key)))
        return listed

    def _stacked(self, frames: Rows) -> dict[str, Array]:
        values, stack = {}, self._spec.stack
        for name, column in self._followed.items():
            taken = column[frames]
            taken[frames == BLANK] = 0
            for key, start in ((name, 0), (f"next_{name}", stack))[: 1 + self._spec.transitions]:
                values[key] = taken[:, start] if stack == 1 else taken[:, start : start + stack]
        return values

    def _mirror(self, values: dict[str, Array], keys: Rows, epoch: int) -> None:
        """With the same draws as the workers', so neither has to tell the other."""
        numbers = draws.drawn(self._spec.augment, self._spec.seed, epoch, keys)
        for at, p, changes in self._flips:
            flipped = numbers[:, at] < p
            for own, name in self.numbers.items():
                if change := changes.get(name):
                    for key in [own] + [f"next_{own}"] * (own in self._followed and self._spec.transitions):
                        values[key][flipped] = change(values[key][flipped])


def _texts(key: str, column: Any, rows: Rows, blanks: NDArray[np.bool_] | None) -> ColumnValues:
    assert isinstance(column, Texts | Files)
    flat = rows.ravel()
    texts = (
        column.strings(flat) if isinstance(column, Texts) else decoded([each.name for each in column.locators(flat)])
    )
    shaped = np.array(texts, object).reshape(rows.shape)
    if blanks is not None:
        shaped[blanks] = ""
    return ColumnValues.of(key, packed(shaped.tolist()))
