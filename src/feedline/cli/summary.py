"""What `feedline check` says of a source as a whole."""

import collections
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.account import Account
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import listed, shown
from feedline.core.files import ABSENT, VIDEO, Files
from feedline.core.members import Members
from feedline.core.ragged import Ragged
from feedline.core.texts import Texts, decoded

_MOST_SIZES, _MOST_NOTES, _MOST_TASKS = 100, 40, 5


def facts(
    catalog: Catalog,
    account: Account,
    sizes: Mapping[str, collections.Counter[tuple[int, int]]],
    lengths: Mapping[str, list[int]],
) -> dict[str, Any]:
    numbers = catalog.numbers
    counts = dict.fromkeys(catalog.classes, 0)
    labels = numbers.get("label") if catalog.object_labels is None else catalog.object_labels.values
    if labels is not None and labels.ndim == 1 and labels.dtype.kind in "iu":
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
            counts[catalog.classes[label] if 0 <= label < len(catalog.classes) else str(label)] = int(count)
    steps = np.unique(numbers["episode"], return_counts=True, axis=0)[1].tolist() if "episode" in numbers else []
    hidden = catalog.recording.hidden if catalog.recording else ()
    columns = {name: _column(column) for name, column in catalog.columns.items() if name not in hidden}
    for name, own in lengths.items():
        columns[name] |= _sequences(catalog.images[name], own)
    for name in (each for each in columns if catalog.recording and each in numbers):
        columns[name] |= _constants(numbers[name])
    return _recording(catalog) | {
        "samples": len(catalog),
        "notes": list(account.notes),
        "warnings": list(account.doubts),
        "classes": counts,
        "episodes": len(steps),
        "episode_steps": {"min": min(steps), "max": max(steps)} if steps else None,
        "sizes": {name: _sizes(found) for name, found in sizes.items()},
        "columns": columns,
    }


def _recording(catalog: Catalog) -> dict[str, Any]:
    if not catalog.recording:
        return {}
    tasks = collections.Counter[str]()
    if isinstance(column := catalog.columns.get("task"), Texts):
        for block in column.blocks():
            tasks.update(decoded(block))
    return {"fps": catalog.recording.fps, "cameras": list(catalog.images), "tasks": dict(tasks.most_common())}


def _sequences(files: Files, lengths: list[int]) -> dict[str, Any]:
    are_videos = files.is_of_videos or any(home.sequence == VIDEO for home in files.homes)
    known = list(filter(None, lengths))
    frames = {"min": min(known), "max": max(known), "total": sum(known)} if known else None
    about = {"videos" if are_videos else "arrays": len(known), "frames": frames}
    return about | {"lengths": lengths} if files.is_of_videos else about


def _constants(column: NDArray[Any]) -> dict[str, Any]:
    """Which of a vector's values never change. Normalizing would divide them by zero."""
    if column.ndim != 2 or column.shape[1] < 2:
        return {}
    return {"constant": np.flatnonzero((column == column[:1]).all(0)).tolist()}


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
    if isinstance(column, Ragged):
        if column.content == "outlines":
            return {"type": "instance masks"}
        counts = column.counts
        entries = {"total": len(column.values), "most": int(counts.max(initial=0)), "none": int((counts == 0).sum())}
        return _column(column.values) | {"entries": entries}
    if not isinstance(column, np.ndarray):
        return {"type": "text" if isinstance(column, Texts) else "video" if column.is_of_videos else "image"}
    finite = column[np.isfinite(column)]
    about = {"type": str(column.dtype), "shape": column.shape[1:], "not_finite": column.size - finite.size}
    if not finite.size:
        return about
    return about | {
        "min": finite.min().item(),
        "mean": finite.mean(dtype=np.float64).item(),
        "max": finite.max().item(),
    }


def account_lines(account: Account) -> Iterator[str]:
    yield from list(account.notes)[:_MOST_NOTES]
    if (more := len(account.notes) - _MOST_NOTES) > 0:
        yield f"--json shows {more:,} more notes like these."
    yield from (f"warning: {doubt}" for doubt in account.doubts)


def lines(facts: Mapping[str, Any]) -> Iterator[str]:
    if classes := facts["classes"]:
        yield f"{len(classes):,} classes: " + listed([f"{name} ({count:,})" for name, count in classes.items()], 10)
    if steps := facts["episode_steps"]:
        rate = f", at {number(facts['fps'])} steps a second" if facts.get("fps") else ""
        yield f"{_counted(facts['episodes'], 'episode')} of {_span(steps)} steps{rate}"
    if tasks := facts.get("tasks"):
        yield _counted(len(tasks), "task") + (", most often:" if len(tasks) > _MOST_TASKS else ":")
        for task, count in itertools.islice(tasks.items(), _MOST_TASKS):
            yield f"  {shown(task)[:200] or 'none'} ({_counted(count, 'step')})"
    if cameras := facts.get("cameras"):
        yield f"{_counted(len(cameras), 'camera')}: {listed(cameras, 16)}"
    yield "columns:"
    for name, about in facts["columns"].items():
        words = [about["type"] + (f" {about['shape']}" if about.get("shape") else "")]
        if "min" in about:
            words += [_span(about), f"mean {number(about['mean'])}"]
        if entries := about.get("entries"):
            words.append("{total:,} entries, up to {most:,} in a sample and none in {none:,}".format(**entries))
        if constant := about.get("constant"):
            words.append(f"constant at {listed(_ranges(constant), 6)}")
        if frames := about.get("frames"):
            kind = "video" if "videos" in about else "array"
            words = [f"{_counted(about[kind + 's'], kind)} of {_span(frames)} frames"]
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


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _ranges(rising: list[int]) -> list[str]:
    runs = np.split(rising, np.flatnonzero(np.diff(rising) > 1) + 1)
    return [f"[{run[0]}]" if len(run) == 1 else f"[{run[0]}:{run[-1] + 1}]" for run in runs]


def _span(ends: Mapping[str, float]) -> str:
    return " to ".join(dict.fromkeys([number(ends["min"]), number(ends["max"])]))
