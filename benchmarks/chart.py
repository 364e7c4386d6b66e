"""The README's chart: one bar for each target."""

import itertools
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.loaders import LOADERS

INK, FAINT, MET, MISSED = "#1f2328", "#656d76", "#2f6fde", "#e08a1e"
# Fixed ids and no date, so that the same results give the same file.
STYLE = {"font.size": 9.5, "text.color": INK, "svg.hashsalt": "feedline"}


def draw(results: dict[str, Any], path: Path) -> None:
    rows = [row for row in results["targets"] if "ratio" in row]
    groups = [(title, list(members)) for title, members in itertools.groupby(rows, lambda row: row["group"])]
    lines = len(rows) + 1.5 * len(groups) + 4
    reach = max((max(row["ratio"], row["goal"]) for row in rows), default=1)
    host = results["machine"]

    with matplotlib.rc_context(STYLE):
        # An opaque background, so that the text can be read on a dark page too.
        figure = Figure(figsize=(8.6, 0.235 * lines), facecolor="white")
        axes = figure.add_axes((0.02, 0, 0.96, 1), xlim=(-0.33 * reach, 1.75 * reach), ylim=(lines, 0))
        axes.set_axis_off()
        left, right = axes.get_xlim()
        axes.text(left, 1.2, "Feedline's speed, as a multiple of its rival's", fontsize=13, fontweight="bold")
        caption = f"{host['cpu']}, {host['cores']} cores. Dotted: the rival. Tick: the target. Orange: target not met."
        axes.text(left, 2.3, caption, color=FAINT, fontsize=8.5)
        axes.text(right, 2.3, "images/s", color=FAINT, fontsize=8.5, ha="right")
        y = 2.5
        for title, members in groups:
            y += 1.5
            axes.text(left, y, title, fontweight="bold", va="center")
            axes.vlines(1, y + 0.5, y + len(members) + 0.5, INK, ":", linewidth=1, zorder=3)
            for row in members:
                y += 1
                _bar(axes, y, row, reach)
        figure.savefig(path, dpi=130, metadata={"Date": None} if path.suffix == ".svg" else None)


def _bar(axes: Axes, y: float, row: dict[str, Any], reach: float) -> None:
    gap = 0.02 * reach
    axes.barh(y, row["ratio"], 0.66, color=MET if row["verdict"] == "met" else MISSED)
    axes.vlines(row["goal"], y - 0.42, y + 0.42, INK, linewidth=1.4, zorder=3)
    axes.text(-gap, y, row["label"], ha="right", va="center")
    # Beside the bar, but past any line that would strike through it.
    end = max(mark for mark in (row["ratio"], row["goal"], 1) if mark < row["ratio"] + 0.18 * reach)
    axes.text(end + gap, y, f"{row['ratio']:.2f}×", va="center")
    rates = f"{row['rate']:,.0f} against {row['rival_rate']:,.0f} ({LOADERS[row['rival']].title})"
    axes.text(axes.get_xlim()[1], y, rates, color=FAINT, fontsize=8.5, ha="right", va="center")
