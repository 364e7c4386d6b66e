"""meta/info.json: the version, the frame rate, the features, the splits and the templates of paths."""

import contextlib
import json
import math
import os
import re
from typing import Any, NamedTuple

from feedline.core.errors import DataError, shown
from feedline.formats.arrow import layout
from feedline.formats.robots.lerobot.source import INFO
from feedline.storage import text

_RANGE = re.compile(r"\s*(\d{0,18})\s*:\s*(\d{0,18})\s*")


class Feature(NamedTuple):
    dtype: str = ""
    shape: tuple[int, ...] = ()
    is_depth: bool = False


class Info(NamedTuple):
    root: str
    encoding: str | None
    version: str
    fps: float
    features: dict[str, Feature]
    data_path: str
    video_path: str
    chunks_size: int
    total_episodes: int
    splits: dict[str, Any]

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.root, name))

    def episodes_of(self, split: str) -> range:
        """The numbers of a split's episodes."""
        span = self.splits[name := layout.split_named(self.root, list(self.splits), split)]
        if not (found := _RANGE.fullmatch(str(span))):
            raise DataError(
                f"In {shown(self.path(INFO))}, the split {name!r} is {str(span)[:40]!r}. Correct it to a range of "
                'episodes, such as "0:60".'
            )
        return range(int(found[1] or 0), int(found[2] or 2**62))


def whole_number(value: Any, default: int = -1) -> int:
    """Some writers store every number as a float."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if 0 <= float(value) == int(value) < 2**62:
            return int(value)
    return default


def as_a_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def json_in(path: str, encoding: str | None) -> dict[str, Any]:
    try:
        return as_a_dict(json.loads(text.read(path, encoding=encoding)))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{shown(path)} is not valid JSON ({error}). Correct it, or download it again.") from None


def read(root: str, encoding: str | None) -> Info:
    info = json_in(path := os.path.join(root, INFO), encoding)
    version, fps = str(info.get("codebase_version") or "").lower().removeprefix("v"), info.get("fps")
    if version[:2] not in ("", "2", "3", "2.", "3."):
        raise DataError(
            f"{shown(path)} has the codebase_version {version[:20]!r}, and Feedline reads v2.0, v2.1 and v3.0. Convert "
            "the dataset with LeRobot."
        )
    if (storage := info.get("storage_format") or "lerobot") != "lerobot":
        raise DataError(
            f"{shown(path)} has the storage_format {str(storage)[:20]!r}. Give a copy with Parquet and video files."
        )
    if not isinstance(fps, int | float) or not 0 < fps < math.inf:
        raise DataError(f'{shown(path)} has no positive "fps". Add the frame rate, or download the file again.')
    if not as_a_dict(info.get("features")):
        raise DataError(f'{shown(path)} has no "features". Correct it, or download it again.')
    return Info(
        root,
        encoding,
        version,
        fps,
        {name: _feature(as_a_dict(each)) for name, each in info["features"].items()},
        str(info.get("data_path") or ""),
        str(info.get("video_path") or ""),
        whole_number(info.get("chunks_size"), 0) or 1000,
        whole_number(info.get("total_episodes"), 0),
        as_a_dict(info.get("splits")),
    )


def _feature(described: dict[str, Any]) -> Feature:
    shape = described.get("shape")
    lengths = tuple(map(whole_number, shape)) if isinstance(shape, list) else ()
    about = as_a_dict(described.get("video_info")) | as_a_dict(described.get("info"))
    is_depth = bool(about.get("is_depth_map") or about.get("video.is_depth_map"))
    return Feature(str(described.get("dtype") or ""), () if -1 in lengths else lengths, is_depth)
