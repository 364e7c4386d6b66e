"""The README's chart: Feedline's speed as a multiple of its fastest rival's, in each case."""

import fnmatch
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks.compare.cases import CASES, CEILINGS, LOADERS

INK, FAINT, FASTER, SLOWER = "#1f2328", "#656d76", "#2f6fde", "#e08a1e"
# With fixed ids and no date, the same results give the same file.
STYLE = {"font.size": 9.5, "text.color": INK, "svg.hashsalt": "feedline"}
# These are Feedline itself, or do less work: they do not resize, do not antialias, or decode at a reduced size.
NOT_RIVALS = ("feedline-nocache", *CEILINGS, "spdl-linear", "spdl-reduced")
GROUPS = {
    "The first epoch with all defaults, against the fastest tuned peer": "first-*",
    "Later epochs with all defaults, against FFCV on raw pixels": "cached-*",
    "A second run's first epoch from cache_dir, against FFCV on raw pixels": "warm-*",
    "The same with a cache four times the memory, against FFCV's quasi-random order": "cold-*",
    "Four trainers for three epochs, against four PyTorch DataLoaders": "trainers",
    "12-megapixel JPEGs with max_side, against peers that decode them in full": "large",
}


def draw(results: dict[str, Any], path: Path) -> None:
    rivals = {name: rival for name, case in results["cases"].items() if (rival := _fastest_rival(case["loaders"]))}
    measured = [name for name in CASES if name in rivals]
    groups = {title: names for title, pattern in GROUPS.items() if (names := fnmatch.filter(measured, pattern))}
    rivals = {name: rivals[name] for names in groups.values() for name in names}
    lines = len(rivals) + 1.5 * len(groups) + 4
    reach = max([1, *(rival["ratio"] for rival in rivals.values())])
    host, gap = results["machine"], 0.02 * reach

    with matplotlib.rc_context(STYLE):
        # The background is opaque, so that the text can be read on a dark page too.
        figure = Figure(figsize=(8.6, 0.235 * lines), facecolor="white")
        axes = figure.add_axes((0.02, 0, 0.96, 1), xlim=(-0.25 * reach, 1.75 * reach), ylim=(lines, 0))
        axes.set_axis_off()
        left, right = axes.get_xlim()
        axes.text(left, 1.2, "Feedline's speed, as a multiple of its rival's", fontsize=13, fontweight="bold")
        caption = f"{host['cpu']}, {host['cores']} cores. Dotted: the rival. Orange: the rival is faster."
        axes.text(left, 2.3, caption, color=FAINT, fontsize=8.5)
        axes.text(right, 2.3, "images/s", color=FAINT, fontsize=8.5, ha="right")
        y = 2.5
        for title, names in groups.items():
            y += 1.5
            axes.text(left, y, title, fontweight="bold", va="center")
            axes.vlines(1, y + 0.5, y + len(names) + 0.5, INK, ":", linewidth=1, zorder=3)
            for name in names:
                y += 1
                ratio, rate = rivals[name]["ratio"], rivals[name]["median"]
                axes.barh(y, ratio, 0.66, color=FASTER if ratio >= 1 else SLOWER)
                axes.text(-gap, y, name.rpartition("-")[2], ha="right", va="center")
                axes.text(max(ratio, 1) + gap, y, f"{ratio:.2f}×", va="center")
                rates = f"{ratio * rate:,.0f} against {rate:,.0f} ({rivals[name]['title']})"
                axes.text(right, y, rates, color=FAINT, fontsize=8.5, ha="right", va="center")
        figure.savefig(path, dpi=130, metadata={"Date": None} if path.suffix == ".svg" else None)


def _fastest_rival(loaders: dict[str, Any]) -> dict[str, Any] | None:
    names = [name for name, row in loaders.items() if "ratio" in row and name not in NOT_RIVALS]
    rows = [loaders[name] | {"title": LOADERS[name].title} for name in names]
    return max(rows, key=lambda row: row["median"], default=None)
