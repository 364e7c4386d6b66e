"""The results as text."""

import itertools
from typing import Any

COLUMNS = "{:<16}{:>9}{:>18}{:>10}{:>10}{:>8}{:>7}  {}"
HEADINGS = ("loader", "images/s", "min–max", "feedline", "by round", "layout", "error", "settings")
TARGET_COLUMNS = "  {:<20}{:<16}{:>9}{:>9}  {}"
LEGEND = (
    "images/s: the median of the rounds. feedline: Feedline's median over this loader's.\n"
    "by round: the median of that ratio within each round. error: mean distance from OpenCV, in 8-bit levels;\n"
    "for a crop, from the window of its file that matches best, on a thumbnail."
)


def render_case(name: str, summary: dict[str, Any]) -> str:
    height, width = summary["size"]
    kilobytes = summary["bytes"] / summary["files"] / 1000
    lines = [
        f"{name} ({summary['timing']}): {summary['files']:,} files of {kilobytes:.0f} kB on average, "
        f"from {summary['samples']:,} {'made-up ' if summary['synthetic'] else ''}images, "
        f"to {height}×{width} in batches of {summary['batch_size']}",
        COLUMNS.format(*HEADINGS),
        *(_row(loader, row) for loader, row in summary["loaders"].items()),
    ]
    return "\n".join(lines)


def render_targets(rows: list[dict[str, Any]]) -> str:
    lines = [TARGET_COLUMNS.format("", "against", "measured", "target", "").rstrip()]
    for group, members in itertools.groupby(rows, lambda row: row["group"]):
        lines.append(group)
        for row in members:
            # Goals below 1 are shares of a limit, not leads over a peer.
            show = "{:.0%}".format if row["goal"] < 1 else "{:.2f}×".format
            cells = (row["rival"], show(row["ratio"])) if "ratio" in row else ("", "")
            lines.append(TARGET_COLUMNS.format(row["label"], *cells, show(row["goal"]), row["verdict"]))
    return "\n".join(lines)


def _row(loader: str, row: dict[str, Any]) -> str:
    if "problem" in row:
        return f"{loader:<16} {row['problem']}"
    runs = row["runs"]
    checked = "layout" in runs[0]
    return COLUMNS.format(
        loader,
        f"{row['median']:,.0f}",
        f"{row['min']:,.0f}–{row['max']:,.0f}",
        f"{row['ratio']:.2f}×" if "ratio" in row else "",
        f"{row['round_ratio']:.2f}×" if "ratio" in row else "",
        runs[0]["layout"] if checked else "",
        f"{max(run['error_levels'] for run in runs):.2f}" if checked else "",
        " ".join(f"{key}={value}" for key, value in runs[0]["settings"].items()) or "defaults",
    )
