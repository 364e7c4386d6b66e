"""Whether memory and descriptors grow over a long run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

import psutil

from benchmarks.service import family
from benchmarks.service.findings import Finding

# Buffers and connections come and go with each replaced worker, so a level wavers by a few of them.
GROWTH = 0.10
_GAUGES = {"PSS": (family.pss_megabytes, "MB", 0), "descriptors": (family.descriptors, "", 2)}


class Levels:
    def __init__(self) -> None:
        self._readings: defaultdict[tuple[str, str], list[float]] = defaultdict(list)

    def read(self, groups: Mapping[str, Sequence[psutil.Process]]) -> None:
        for gauge, (measure, _, _) in _GAUGES.items():
            for group, processes in groups.items():
                self._readings[gauge, group].append(measure(processes))

    def findings(self) -> Iterator[Finding]:
        """The median of the run's last quarter against that of its second. The first is for warming up."""
        for (gauge, group), readings in self._readings.items():
            _, unit, least_slack = _GAUGES[gauge]
            quarter = max(1, len(readings) // 4)
            early, late = median(readings[quarter : 2 * quarter] or readings), median(readings[-quarter:])
            limit = early + max(early * GROWTH, least_slack)
            note = f"from {early:,.0f}, peak {max(readings):,.0f}"
            yield Finding.at_most(f"{gauge}, {group}", late, limit, unit, note)
