"""What `feedline check` says of a source as a whole."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline.core.account import Account
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import listed, shown
from feedline.core.files import ABSENT
from feedline.core.members import Members
from feedline.core.texts import Texts

_MOST_SIZES, _MOST_NOTES = 100, 40


def facts(
    catalog: Catalog, account: Account, sizes: Mapping[str, collections.Counter[tuple[int, int]]]
) -> dict[str, Any]:
    numbers = catalog.numbers
    counts = dict.fromkeys(catalog.classes, 0)
    if "label" in numbers and numbers["label"].ndim == 1 and numbers["label"].dtype.kind in "iu":
        for label, count in zip(*np.unique(numbers["label"], return_counts=True), strict=True):
            counts[catalog.classes[label] if 0 <= label < len(catalog.classes) else str(label)] = int(count)
    steps = np.unique(numbers["episode"], return_counts=True, axis=0)[1].tolist() if "episode" in numbers else []
    return {
        "samples": len(catalog),
        "notes": list(account.notes),
        "warnings": list(account.doubts),
        "classes": counts,
        "episodes": len(steps),
        "episode_steps": {"min": min(steps), "max": max(steps)} if steps else None,
        "sizes": {name: _sizes(found) for name, found in sizes.items()},
        "columns": {name: _column(column) for name, column in catalog.columns.items()},
    }


def _sizes(sizes: collections.Counter[tuple[int, int]]) -> dict[str, Any]:
    by_area = sorted(sizes, key=lambda size: (size[0] * size[1], size))
    commonest = sorted(by_area, key=lambda size: -sizes[size])[:_MOST_SIZES]
    return {
        "distinct": len(sizes),
        "smallest": by_area[0] if sizes else None,
        "largest": by_area[-1] if sizes else None,
        "commonest": [{"height": height, "width": width, "count": sizes[height, width]} for height, width in commonest],
    }


def _column(column: Column) -> dict[str, Any]:
    if isinstance(column, Members):
        return {"type": column.content, "missing": int((column.places[:, 2] == ABSENT).sum())}
    if not isinstance(column, np.ndarray):
        return {"type": "text" if isinstance(column, Texts) else "image"}
    finite = column[np.isfinite(column)]
    about = {"type": str(column.dtype), "shape": column.shape[1:], "not_finite": column.size - finite.size}
    if not finite.size:
        return about
    return about | {
        "min": finite.min().item(),
        "mean": finite.mean(dtype=np.float64).item(),
        "max": finite.max().item(),
    }


def lines(facts: Mapping[str, Any]) -> Iterator[str]:
    yield from facts["notes"][:_MOST_NOTES]
    if (more := len(facts["notes"]) - _MOST_NOTES) > 0:
        yield f"--json shows {more:,} more notes like these."
    yield from (f"warning: {doubt}" for doubt in facts["warnings"])
    if classes := facts["classes"]:
        yield f"{len(classes):,} classes: " + listed([f"{name} ({count:,})" for name, count in classes.items()], 10)
    if steps := facts["episode_steps"]:
        yield f"{facts['episodes']:,} episode{'s' * (facts['episodes'] > 1)} of {_span(steps)} steps"
    yield "columns:"
    for name, about in facts["columns"].items():
        words = [about["type"] + (f" {about['shape']}" if about.get("shape") else "")]
        if "min" in about:
            words += [_span(about), f"mean {number(about['mean'])}"]
        if about.get("missing"):
            words.append(f"missing in {about['missing']:,} samples")
        if about.get("not_finite"):
            words.append(f"{about['not_finite']:,} NaN or infinite")
        if (sizes := facts["sizes"].get(name)) and sizes["distinct"]:
            common = ["{height}×{width} ({count:,})".format(**size) for size in sizes["commonest"][:3]]
            if sizes["distinct"] > len(common):
                extremes = "{}×{} to {}×{}".format(*sizes["smallest"], *sizes["largest"])
                words.append(f"{sizes['distinct']:,} sizes from {extremes}, most often {common[0]}")
            else:
                words.append(f"size {listed(common)}")
        yield f"  {shown(name)}: {', '.join(words)}"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _span(ends: Mapping[str, float]) -> str:
    return " to ".join(dict.fromkeys([number(ends["min"]), number(ends["max"])]))
