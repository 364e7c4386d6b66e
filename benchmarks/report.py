"""One workload's summary as text."""

from typing import Any

COLUMNS = "{:<16}{:>9}{:>16}{:>10}{:>10}{:>8}{:>7}  {}"
HEADINGS = ("loader", "images/s", "min–max", "feedline", "by round", "layout", "error", "settings")
LEGEND = (
    "images/s: the median of the rounds. feedline: Feedline's median over this loader's.\n"
    "by round: the median of that ratio within each round. error: mean distance from OpenCV, in 8-bit levels."
)


def render(name: str, summary: dict[str, Any]) -> str:
    height, width = summary["size"]
    kilobytes = summary["bytes"] / summary["files"] / 1000
    lines = [
        f"{name}: {summary['files']:,} files of {kilobytes:.0f} kB on average, from {summary['samples']:,} "
        f"{'made-up ' if summary['synthetic'] else ''}images, to {height}×{width}",
        COLUMNS.format(*HEADINGS),
        *(_row(loader, row) for loader, row in summary["loaders"].items()),
    ]
    if peer := summary["fastest_peer"]:
        row = summary["loaders"][peer]
        lines.append(f"The fastest peer is {peer}.")
        if "ratio" in row:
            lines[-1] += f" Feedline is at {row['ratio']:.2f}× its rate ({row['round_ratio']:.2f}× by round)."
    if share := summary["ceiling_share"]:
        lines.append(f"Feedline reaches {share:.0%} of the ceiling, which is reading and decoding alone.")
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
