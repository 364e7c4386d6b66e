"""The numbers and texts of a batch, which come straight from the table and need no worker."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Catalog
from feedline.core.errors import OptionError
from feedline.core.files import Files
from feedline.core.spec import Spec, offsets_of, state_prefixes
from feedline.core.texts import Rows, Texts, decoded
from feedline.core.views import views_of
from feedline.pipeline.resolving import numbers_of, texts_of
from feedline.protocol.batch_layout import ColumnValues, packed
from feedline.sampling.episodes import Neighbourhood, Window
from feedline.transforms import draws
from feedline.transforms.flip import HorizontalFlip
from feedline.transforms.flip_columns import changes_of

Array = NDArray[Any]


class Columns:
    """Selects a batch's values from the table. The constructor raises `OptionError` if a flip does not fit a column."""

    def __init__(self, catalog: Catalog, spec: Spec, followed: Mapping[str, Array]) -> None:
        """`followed` has the columns that `follow` names, each with its final states."""
        self._spec, self._table = spec, catalog.numbers
        self.numbers = numbers_of(spec, catalog)
        """The name of the column behind each numeric key."""
        self.texts = {key: catalog.columns[name] for key, name in texts_of(spec, catalog).items()}
        self._followed = {key: followed[name] for name in followed for key, own in self.numbers.items() if own == name}
        self._flips = [
            (own.start, each.p, changes)
            for each, own in draws.draw_slices(spec.augment)
            if isinstance(each, HorizontalFlip) and (changes := changes_of(each, catalog))
        ]
        self._has_next = {view.key for view in views_of(spec)} | self._followed.keys()
        """The keys that a transition gives for the next state too."""
        if self._flips and any(view.repeat for view in views_of(spec)):
            raise OptionError(
                "The batch shows a column twice, and those views flip independently, so no one label fits them all. "
                "Pass HorizontalFlip(negate=[]) to leave the labels as they are, or name each column once."
            )

    def of(self, rows: Rows, keys: Rows, epoch: int, neighbours: Neighbourhood | None = None) -> list[ColumnValues]:
        spec = self._spec
        windows = (
            {key: neighbours.window(offsets) for key, offsets in (spec.windows or {}).items()} if neighbours else {}
        )
        rows_of = {key: window.frames[:, 0] for key, window in windows.items()}
        values: dict[str, Array] = {"index": rows}
        for key, name in self.numbers.items():
            values[key] = self._table[name][rows_of.get(key, rows)]
        if neighbours:
            values |= neighbours.columns
            for key in self._followed:
                values |= self._states(key, windows.get(key) or neighbours.window(offsets_of(spec, key)))
        if self._flips:
            self._mirror(values, keys, epoch)
        pads = {
            prefix + key: window.is_pad[:, state]
            for key, window in windows.items()
            for state, prefix in enumerate(state_prefixes(spec) if key in self._has_next else [""])
        }
        blanks = pads if spec.pad == "zeros" else {}
        for key in blanks.keys() & values.keys():
            values[key][blanks[key]] = 0
        values |= {f"{key}_is_pad": is_pad for key, is_pad in pads.items()}
        texts = [_texts(key, column, rows_of.get(key, rows), blanks.get(key)) for key, column in self.texts.items()]
        return [ColumnValues.of(key, array) for key, array in values.items()] + texts

    def _states(self, key: str, window: Window) -> dict[str, Array]:
        """Returns a followed column's window or stack, for each state."""
        spec, taken = self._spec, self._followed[key][window.frames]
        if key not in (spec.windows or ()):
            if spec.pad == "zeros":
                taken[window.is_pad] = 0  # A stack's zeros are mirrored like any value, and a window's stay zeros.
            if spec.stack == 1:
                taken = taken[:, :, 0]
        return {prefix + key: taken[:, state] for state, prefix in enumerate(state_prefixes(spec))}

    def _mirror(self, values: dict[str, Array], keys: Rows, epoch: int) -> None:
        """Flips the labels with the same draws as the workers use for the images, so neither has to tell the other."""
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
