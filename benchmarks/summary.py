"""From one workload's rounds to medians and ratios."""

from statistics import median
from typing import Any

from benchmarks.loaders import LOADERS, Role


def summarize(results: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    rates = {name: [run["rate"] for run in runs] for name, runs in results.items() if "problem" not in runs[-1]}

    def fastest(role: Role) -> str | None:
        names = (name for name in rates if LOADERS[name].role is role)
        return max(names, key=lambda name: median(rates[name]), default=None)

    subject = fastest(Role.SUBJECT)
    loaders: dict[str, dict[str, Any]] = {}
    for name, runs in results.items():
        row = loaders[name] = {"runs": runs}
        if name not in rates:
            row["problem"] = runs[-1]["problem"]
            continue
        row.update(median=median(rates[name]), min=min(rates[name]), max=max(rates[name]))
        if subject and name != subject:
            row["ratio"] = median(rates[subject]) / row["median"]
            # Pairing runs of the same round cancels slow drift in the machine's speed.
            pairs = zip(rates[subject], rates[name], strict=True)
            row["round_ratio"] = median(ours / theirs for ours, theirs in pairs)

    ceiling = fastest(Role.CEILING)
    return {
        "loaders": loaders,
        "fastest_peer": fastest(Role.PEER),
        "ceiling_share": loaders[ceiling].get("ratio") if ceiling else None,
    }
