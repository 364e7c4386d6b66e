"""A measured figure beside its target, and a table of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

_DECIMALS = {"": 0, "MB": 0, "%": 0, "/s": 0}


@dataclass(frozen=True)
class Finding:
    """`met` is None for a figure that has no target, and `value` for one that could not be had."""

    name: str
    value: float | None
    unit: str = ""
    target: str = ""
    met: bool | None = None
    note: str = ""

    @classmethod
    def at_most(cls, name: str, value: float, limit: float, unit: str = "", note: str = "") -> Self:
        target = f"≤ {_amount(limit, unit)}" if limit else "0"
        return cls(name, value if math.isfinite(value) else None, unit, target, value <= limit, note)

    @classmethod
    def at_least(cls, name: str, value: float, limit: float, unit: str = "", note: str = "") -> Self:
        return cls(name, value, unit, f"≥ {_amount(limit, unit)}", value >= limit, note)


def spread(seconds: Sequence[float]) -> str:
    return f"median of {len(seconds)}, {min(seconds):.2f}–{max(seconds):.2f} s"


def render(findings: Sequence[Finding]) -> str:
    verdicts = {True: "met", False: "MISSED", None: ""}
    rows = [("", "measured", "target", "", "")]
    rows += [
        (each.name, _amount(each.value, each.unit), each.target, verdicts[each.met], each.note) for each in findings
    ]
    width = max(len(row[0]) for row in rows)
    return "\n".join(
        f"{name:<{width}}{value:>12}{target:>12}  {verdict:<6}  {note}".rstrip()
        for name, value, target, verdict, note in rows
    )


def _amount(value: float | None, unit: str) -> str:
    return "none" if value is None else f"{value:,.{_DECIMALS.get(unit, 2)}f} {unit}".rstrip()
