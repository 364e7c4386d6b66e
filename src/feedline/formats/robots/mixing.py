"""What a mix of several robot datasets says about itself."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.core import account
from feedline.core.catalog import Catalog
from feedline.core.errors import listed
from feedline.core.recording import Recording


def mixed(whole: Catalog, parts: Sequence[Catalog]) -> Catalog:
    """Completes the concatenation of these parts with a recording, and with each row's `dataset_index`."""
    own = [part.recording or Recording() for part in parts]
    if len(rates := sorted({each.fps for each in own if each.fps})) > 1:
        account.doubt(
            f"These datasets have different frame rates, {listed([f'{rate:g}' for rate in rates])}, so a window of "
            "steps spans another time in each. To avoid that, load them separately."
        )
    rows = [len(part) for part in parts]
    columns = [column for column in own[0].stats if all(column in each.stats for each in own)]
    recording = Recording(
        fps=rates[0] if len(rates) == 1 and all(each.fps for each in own) else None,
        stats={column: _pooled([each.stats[column] for each in own], rows) for column in columns},
        observations=tuple(dict.fromkeys(name for each in own for name in each.observations)),
        depths=tuple(dict.fromkeys(name for each in own for name in each.depths)),
        hidden=tuple(dict.fromkeys(name for each in own for name in each.hidden)),
    )
    datasets = np.arange(len(parts)).repeat(rows)
    return dataclasses.replace(whole, columns=whole.columns | {"dataset_index": datasets}, recording=recording)


def _pooled(parts: Sequence[Mapping[str, Any]], rows: Sequence[int]) -> dict[str, Any]:
    """Pools one column's statistics, with each dataset weighted by its rows. Quantiles cannot be pooled."""
    stacked = {}
    for name in ("min", "max", "mean", "std", "count"):
        with contextlib.suppress(KeyError, ValueError):
            stacked[name] = np.array([part[name] for part in parts])
    extremes: dict[str, Any] = {"min": np.min, "max": np.max, "count": np.sum}
    pooled = {name: function(stacked[name], 0) for name, function in extremes.items() if name in stacked}
    if "mean" in stacked:
        pooled["mean"] = np.average(stacked["mean"], 0, rows)
        if "std" in stacked:
            pooled["std"] = np.sqrt(np.average(stacked["std"] ** 2 + (stacked["mean"] - pooled["mean"]) ** 2, 0, rows))
    return {name: values.tolist() for name, values in pooled.items()}
