"""Episodes: record them, read them, and act on the pixels that a stream serves.

The names in `__all__` are public. Event logs, `foveate` and `flip_map` need no Gymnasium.
"""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from feedline.rl._collecting import Episode, collect
    from feedline.rl._foveation import foveate
    from feedline.rl._gaze import create_trajectory
    from feedline.rl._lazy import LazyFrames
    from feedline.rl._log import EventLog, EventLogReader
    from feedline.rl._meanings import flip_map
    from feedline.rl._states import read_state_from_event
    from feedline.rl._wrappers import FrameSkip, FrameStack, Preprocess, Record

__all__ = [
    "Episode",
    "EventLog",
    "EventLogReader",
    "FrameSkip",
    "FrameStack",
    "LazyFrames",
    "Preprocess",
    "Record",
    "collect",
    "create_trajectory",
    "flip_map",
    "foveate",
    "read_state_from_event",
]

_EXPORTS_BY_MODULE = {
    "_collecting": ("Episode", "collect"),
    "_foveation": ("foveate",),
    "_gaze": ("create_trajectory",),
    "_lazy": ("LazyFrames",),
    "_log": ("EventLog", "EventLogReader"),
    "_meanings": ("flip_map",),
    "_states": ("read_state_from_event",),
    "_wrappers": ("FrameSkip", "FrameStack", "Preprocess", "Record"),
}

if not _typing.TYPE_CHECKING:  # Type checkers would take any misspelled name for valid.

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return getattr(_importlib.import_module(f"feedline.rl.{module}"), name)
        raise AttributeError(f"module 'feedline.rl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
