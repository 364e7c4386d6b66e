"""What a robot dataset says about itself, besides its columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline.core.checks import Fixed

Statistics = Mapping[str, Mapping[str, Any]]
"""For each column, its statistics by name, as numbers or nested lists."""


class Recording(NamedTuple):
    """All fields are plain JSON values. A catalog with a recording delivers every camera under its own name."""

    fps: float | None = None
    stats: Statistics = Fixed()
    observations: tuple[str, ...] = ()
    """The numeric columns that describe the state. A transition gives them for the next state too."""
    depths: tuple[str, ...] = ()
    """The columns of images that are delivered with `full_range`, since 8-bit RGB cannot hold them."""
    hidden: tuple[str, ...] = ()
    """Columns that Feedline has added for its own use. A batch has them only if `fields` names them."""
