"""Mapping each action to its counterpart in a horizontally flipped image."""

import re
from collections.abc import Iterable

from feedline.core.errors import OptionError


def flip_map(action_meanings: str | Iterable[str]) -> list[int]:
    """The action that each becomes when LEFT and RIGHT are swapped in its name.

    >>> flip_map("NOOP RIGHT LEFT UPRIGHT UPLEFT")
    [0, 2, 1, 4, 3]
    """
    names = action_meanings.split() if isinstance(action_meanings, str) else list(map(str, action_meanings))
    mirrored = [re.sub("LEFT|RIGHT", lambda side: "LEFT" if side[0] == "RIGHT" else "RIGHT", name) for name in names]
    if not names or not set(mirrored) <= set(names):
        raise OptionError(f"Each action needs a name and a mirror image among {names}. Write the flip map by hand.")
    return [number if name == names[number] else names.index(name) for number, name in enumerate(mirrored)]
