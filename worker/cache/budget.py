"""How large the cache may grow."""

import re

from feedline.core import checks
from feedline.core.errors import OptionError, shown_bytes
from feedline.system import machine

_SIZE = re.compile(r"\s*(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE | re.ASCII)


def cache_budget(cache: object, sharers: int = 1) -> int:
    """Returns the budget in bytes. By default, `sharers` daemons divide a quarter of the memory that is free now."""
    if cache is None:
        return machine.available_memory() // 4 // sharers
    budget = checks.checked("cache", cache, byte_count)
    if budget > machine.usable_memory():
        raise OptionError(
            f"cache={cache!r} is more than this host's {shown_bytes(machine.usable_memory())} of memory. "
            "Lower it, or leave it out: a dataset that does not fit still gains in proportion."
        )
    return budget


def byte_count(value: object) -> int:
    if value is False:
        return 0
    match = None if isinstance(value, bool) else _SIZE.fullmatch(str(value))
    if match is None or (not match[2] and float(match[1]) % 1):
        raise checks.Invalid('a number of bytes, a size such as "8GB" or "512MiB", or 0 for none')
    power = " kmgt".index((match[2] or " ").lower())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
