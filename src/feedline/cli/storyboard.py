"""Laying out a sample that has steps in time: a row for each camera or clip, and a plot of its actions."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.cli import plot, sheet
from feedline.core.errors import shown
from feedline.core.fields import column_of
from feedline.core.spec import Spec

Sample = Mapping[str, NDArray[Any]]
_MOST_STEPS, _MOST_PLOTS = 16, 3
_WIDEST_ROW, _TALLEST_ROW = 1600, 160
_NARROWEST = 400
"""Leaves room for the task."""
_PAD_COLOR = (230, 40, 40)
_ACTION = re.compile(r"(?<![a-z])actions?(?![a-z])", re.IGNORECASE)


def plotted(spec: Spec) -> list[str]:
    """The windows of numbers to plot: those of actions, or else the longest."""
    fields, windows = spec.fields or {}, spec.windows or {}
    numbers = [key for key in windows if isinstance(fields.get(key), str)]
    actions = [key for key in numbers if _ACTION.search(f"{key} {column_of(fields[key])}")]
    return actions[:_MOST_PLOTS] or sorted(numbers, key=lambda key: -len(windows[key]))[:1]


def picture(pictures: Mapping[str, list[sheet.Image]], sample: Sample, spec: Spec) -> sheet.Image:
    """`pictures` has the steps of each key that has pictures."""
    windows, rows = spec.windows or {}, []
    for key, steps in pictures.items():
        chosen = np.unique(np.linspace(0, len(steps) - 1, _MOST_STEPS).round().astype(int)).tolist()
        caption = shown(key) + f", {len(chosen)} of its {len(steps)} frames" * (len(chosen) < len(steps))
        if key in windows and len(steps) == len(windows[key]):
            caption += f" at {', '.join(str(windows[key][at]) for at in chosen)}"
        is_pad = sample.get(f"{key}_is_pad", np.zeros(len(steps), bool))
        tallest, widest = steps[0].shape[:2]
        height = max(1, min(_TALLEST_ROW, _WIDEST_ROW * tallest // (widest * len(chosen))))
        frames = [_framed(sheet.with_height(steps[at], height), is_pad[at]) for at in chosen]
        rows.append(sheet.captioned(sheet.side_by_side(frames), caption + _padded(is_pad)))
    if all(len(steps) == 1 for steps in pictures.values()):
        rows = [sheet.side_by_side(rows)] if rows else []
    plots = []
    for key in plotted(spec):
        is_pad = sample[f"{key}_is_pad"]
        plots.append(sheet.captioned(plot.drawn(sample[key], windows[key], is_pad), shown(key) + _padded(is_pad)))
    return sheet.stacked([*rows, *plots, np.empty((0, _NARROWEST, 3), np.uint8)])


def _padded(is_pad: NDArray[np.bool_]) -> str:
    return f" ({is_pad.sum()} padded, in red)" if is_pad.any() else ""


def _framed(frame: sheet.Image, is_pad: bool) -> sheet.Image:
    if is_pad:
        frame = frame.copy()
        frame[:3] = frame[-3:] = frame[:, :3] = frame[:, -3:] = _PAD_COLOR
    return frame
