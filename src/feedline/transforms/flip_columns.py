"""What a horizontal flip does to a sample's columns of numbers."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.catalog import Catalog
from feedline.core.errors import OptionError
from feedline.transforms.flip import FlipMap, HorizontalFlip, pairs

Array = NDArray[Any]
Change = Callable[[Array], Array]


def changes_of(flip: HorizontalFlip, catalog: Catalog) -> dict[str, Change]:
    """What the flip does to each column that it names. Raises `OptionError` if an argument does not fit its column."""
    changes: dict[str, Change] = {}
    for argument, named, make in (
        ("negate", dict.fromkeys(flip.negate or (), ()), _negation),
        ("remap", flip.remap or {}, _remapping),
        ("permute", flip.permute or {}, _permutation),
    ):
        for given, flip_map in named.items():
            asker = f"HorizontalFlip's {argument}"
            name = catalog.find(given, asker)
            if name in changes or name not in catalog.numbers:
                raise OptionError(f"{asker} names {name!r}. It must be a column of numbers, and be named only once.")
            changes[name] = make(f"{asker} for {name!r}", catalog.numbers[name], flip_map)
    return changes


def _negation(subject: str, column: Array, _: FlipMap) -> Change:
    if column.dtype.kind not in "if":
        raise OptionError(f"{subject} needs numbers with a sign, and the column is {column.dtype}. Convert it.")
    return functools.partial(np.subtract, 0)  # Unlike `negative`, it makes no -0.0.


def _remapping(subject: str, column: Array, flip_map: FlipMap) -> Change:
    moves = pairs(flip_map)
    present = np.unique(column)
    if (present % 1 != 0).any():
        raise OptionError(f"{subject} needs whole numbers. For an angle, use negate.")
    if not isinstance(flip_map, Mapping) and (missing := set(map(int, present)) - moves.keys()):
        raise OptionError(
            f"{subject} has {len(moves)} entries, and the column holds {min(missing)}. Give one for each."
        )
    olds = np.array(sorted({0, *moves, *map(int, present), *moves.values()}))
    news = np.array([moves.get(old, old) for old in olds.tolist()])
    if (news.astype(column.dtype) != news).any():
        raise OptionError(f"{subject} has numbers that the column's {column.dtype} cannot hold. Convert the column.")
    return lambda values: news[np.searchsorted(olds[:-1], values)]


def _permutation(subject: str, column: Array, flip_map: FlipMap) -> Change:
    moves, width = pairs(flip_map), column.shape[-1] if column.ndim > 1 else 0
    if max(moves, default=0) >= width or not (isinstance(flip_map, Mapping) or len(moves) == width):
        raise OptionError(
            f"{subject} must have an entry for each of a row's numbers, and a row has shape {column.shape[1:]}. "
            "For a single number, use remap."
        )
    sources = np.argsort([moves.get(place, place) for place in range(width)])
    return lambda values: values[..., sources]
