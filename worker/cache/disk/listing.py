"""What `feedline cache` shows and deletes."""

import contextlib
import dataclasses
import json
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from feedline.core.errors import OptionError, shown
from feedline.worker.cache.disk import folder
from feedline.worker.cache.disk.folder import Folder


@dataclasses.dataclass(frozen=True)
class Part:
    id: str
    source: str
    stages: str
    bytes: int
    last_used: float
    is_in_use: bool


def parts(cache_dir: str) -> list[Part]:
    """Returns this user's segments, with the most recently used first."""
    with _explained(cache_dir):
        found = [_part(segment) for segment in Folder(cache_dir).segments()]
    return sorted(found, key=lambda part: -part.last_used)


def _part(segment: Path) -> Part:
    source = stages = "unknown"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        about = json.loads((segment / folder.ABOUT).read_bytes())
        source, stages = str(about["source"]), str(about["stages"])
    size, last_used = folder.bytes_under(segment), folder.last_used(segment)
    return Part(segment.name, source, stages, size, last_used, folder.is_in_use(segment))


def delete(cache_dir: str, ids: Collection[str]) -> None:
    """With no ids, it deletes this user's cache in every version of the format, and nothing else in `cache_dir`."""
    own = Folder(cache_dir).path
    with _explained(cache_dir):
        for path in [own / each for each in ids] or list(own.parent.glob(f"feedline-[0-9]*-uid-{os.getuid()}")):
            shutil.rmtree(path, ignore_errors=True)  # A run may be adding files meanwhile.
            if path.exists() and not os.access(path, os.W_OK):
                raise PermissionError(0, "it cannot be written")


@contextlib.contextmanager
def _explained(cache_dir: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OptionError(f"{shown(cache_dir)} is no usable cache: {error.strerror}. Check --cache-dir.") from None
