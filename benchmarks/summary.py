"""From one case's rounds to medians and ratios."""

from statistics import median
from typing import Any


def summarize(results: dict[str, list[dict[str, Any]]], subject: str) -> dict[str, dict[str, Any]]:
    """A row for each loader. Its ratios are the subject's rate over its own."""
    rates = {name: [run["rate"] for run in runs] for name, runs in results.items() if "problem" not in runs[-1]}
    loaders: dict[str, dict[str, Any]] = {}
    for name, runs in results.items():
        row = loaders[name] = {"runs": runs}
        if name not in rates:
            row["problem"] = runs[-1]["problem"]
            continue
        row.update(median=median(rates[name]), min=min(rates[name]), max=max(rates[name]))
        if subject in rates and name != subject:
            row["ratio"] = median(rates[subject]) / row["median"]
            # Pairing runs of the same round cancels slow drift in the machine's speed.
            pairs = zip(rates[subject], rates[name], strict=True)
            row["round_ratio"] = median(ours / theirs for ours, theirs in pairs)
    return loaders
