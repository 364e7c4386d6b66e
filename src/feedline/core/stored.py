"""What users keep on disk carries its kind and a format version."""

from collections.abc import Mapping
from typing import Any

from feedline.core.errors import OptionError


def stamped(kind: str, version: int, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"feedline-{kind}", "version": version, **fields}


def unstamped(kind: str, version: int, stored: object, maker: str) -> dict[str, Any]:
    """The fields of something stored, once it is known to be of this kind and no newer than `version`."""
    fields = dict(stored) if isinstance(stored, Mapping) else {}
    found = fields.pop("version", None)
    if fields.pop("format", None) != f"feedline-{kind}" or type(found) is not int or found < 1:
        raise OptionError(f"This is not a Feedline {kind}. Pass what {maker} returned, unchanged.")
    if found > version:
        raise OptionError(
            f"This {kind} has format version {found}, and this Feedline reads up to {version}. Upgrade Feedline."
        )
    return fields
