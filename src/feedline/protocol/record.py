"""The base class of messages and of their parts, and the numbers that they may hold."""

from typing import Annotated

import msgspec

Whole = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=2.0**63)]


class Record(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """A struct that is encoded as an array of its fields, without their names.

    For speed, the garbage collector does not track it, so it must never be part of a reference cycle.
    """
