"""The format name and version that mark everything users keep on disk."""

from collections.abc import Mapping
from typing import Any

from feedline.core.errors import OptionError


def stamped(kind: str, version: int, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"feedline-{kind}", "version": version, **fields}


def unstamped(kind: str, version: int, stored: object, maker: str) -> dict[str, Any]:
    """Returns a stored object's fields, after checking that it is of this kind and no newer than `version`."""
    fields = dict(stored) if isinstance(stored, Mapping) else {}
    found = fields.pop("version", None)
    if fields.pop("format", None) != f"feedline-{kind}" or type(found) is not int or found < 1:
        raise OptionError(f"This is not a Feedline {kind}. Pass what {maker} returned, unchanged.")
    if found > version:
        raise OptionError(
            f"This {kind} has format version {found}, and this Feedline reads up to {version}. Upgrade Feedline."
        )
    return fields
