"""The base class of messages and of their parts, and the numbers that they may hold."""

from typing import Annotated

import msgspec

Whole = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=2.0**63)]


class Record(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """Travels as an array of its fields, without their names.

    The garbage collector does not track it, which is faster. So it must never be part of a reference cycle.
    """
