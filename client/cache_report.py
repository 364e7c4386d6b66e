"""The cache's part of `stats()`: its size, the size that a stream needs, and whether a change would pay."""

import math

from feedline.core.errors import shown_bytes
from feedline.protocol.messages import CacheBytes

_BOOKKEEPING_PER_ROW = 200
_MARGIN = 1.1
"""For the error of the estimate, and the unused ends of the workers' regions."""


def cache_report(cache: CacheBytes, rows: int, bottleneck: object) -> dict[str, object]:
    needed = rows * (cache.row_bytes + _BOOKKEEPING_PER_ROW) if cache.row_bytes else None
    return {
        "cache_bytes": cache.used,
        "cache_budget": cache.budget,
        "cache_bytes_needed": needed,
        "cache_advice": _advice(cache, needed, bottleneck) if needed else "",
    }


def size_option(needed: int) -> str:
    """Returns a value for `cache` that holds this many bytes."""
    megabytes = math.ceil(_MARGIN * needed / 10**6)
    return f"{megabytes}MB" if megabytes < 10_000 else f"{math.ceil(megabytes / 1000)}GB"


def _advice(cache: CacheBytes, needed: int, bottleneck: object) -> str:
    size = f"The decoded images take about {shown_bytes(needed)}"
    if needed <= cache.host_budget and cache.is_full:
        return f"{size}, but the cache has no room for all. Raise cache to hold those of all its open streams together."
    if needed <= cache.host_budget:
        if cache.is_on_disk:
            return f"{size}, and fit in cache_dir."
        return f"{size}, and fit in memory. With cache_dir, later runs would not decode them again."
    held = f"{size}, and the cache holds {cache.host_budget / needed:.0%} of that."
    if bottleneck == "trainer":
        return f"{held} A larger one would save CPU time, but the trainer would be no faster."
    where = "" if cache.is_on_disk else " and cache_dir on a fast local disk"
    return f'{held} With cache="{size_option(needed)}"{where}, each would be decoded only once.'
