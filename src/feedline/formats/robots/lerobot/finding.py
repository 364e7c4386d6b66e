"""The datasets that are meant by a name on the Hugging Face Hub, a folder above them, or one of their parts."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from feedline.core import account, urls
from feedline.core.errors import DataError, listed, shown
from feedline.core.files import has_image_extension, has_video_extension
from feedline.formats import walking
from feedline.formats.options import SourceOptions
from feedline.formats.robots.lerobot import source
from feedline.storage import text

_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_REVISIONS = ("v3.0", "v2.1", "v2.0", "main")
_ENTRIES_INSPECTED, _OWNERS_INSPECTED = 256, 8


def _home() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    hugging_face = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
    return Path(os.path.expanduser(os.environ.get("HF_LEROBOT_HOME") or os.path.join(hugging_face, "lerobot")))


def in_cache(name: str) -> str | None:
    """The folder in LeRobot's cache for a name such as "lerobot/pusht", unless that name is a path."""
    if not _NAME.fullmatch(name) or os.path.lexists(name):
        return None
    hub = _home() / "hub" / f"datasets--{name.replace('/', '--')}"
    references = filter(os.path.isfile, (str(hub / "refs" / revision) for revision in _REVISIONS))
    folders = [_home() / name, *(hub / "snapshots" / text.read(each).strip() for each in references)]
    return next((str(folder) for folder in folders if os.path.isfile(folder / source.INFO)), None)


def how_to_download(name: str) -> str:
    """A sentence, with a space before it, for a missing path that may be a name on the Hub. Otherwise it is empty."""
    if not _NAME.fullmatch(name) or os.path.lexists(os.path.dirname(name)) or re.search(r"\.[A-Za-z]\w*$", name):
        return ""
    return (
        " If it is a LeRobot dataset on the Hugging Face Hub, download it first: "
        f"hf download {name} --repo-type dataset --local-dir {shown(_home() / name)}"
    )


def sets_in(folder: str) -> list[str]:
    """The datasets in a folder, and those in folders of their owners, as LeRobot's cache has them."""
    if urls.is_url(folder):
        return []
    some = _some_in(folder, _ENTRIES_INSPECTED)
    owned = (path for owner in some[:_OWNERS_INSPECTED] for path in _some_in(owner, _OWNERS_INSPECTED))
    if not (any(map(source.recognizes, some)) or any(map(source.recognizes, owned))):
        return []
    found, others = [], []
    for path in _folders_in(folder):
        own = [path] if source.recognizes(path) else _folders_in(path)
        found += (sets := list(filter(source.recognizes, own)))
        others += [os.path.relpath(each, folder) for each in (own if sets else [path]) if each not in sets]
    if others:
        account.doubt(
            f"{shown(folder)} holds LeRobot datasets. These other folders in it are left out: {listed(others, 5)}. To "
            "read one, load it on its own."
        )
    return found


def _some_in(folder: str, most: int) -> list[str]:
    """The paths of some entries that may be folders."""
    names = walking.entries(folder, most) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
    return [
        os.path.join(folder, name) for name in names if not (has_image_extension(name) or has_video_extension(name))
    ]


def _folders_in(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in walking.listing(folder).folders]


def _whole_of(path: str) -> str | None:
    """The dataset in whose data/ or meta/ this table, folder or info.json lies."""
    if urls.is_url(path) or not (path.endswith((".parquet", source.INFO)) or os.path.isdir(path)):
        return None
    own = Path(os.path.abspath(path))
    above = (str(each.parent) for each in (own, *own.parents[:3]) if each.name in ("data", "meta"))
    return next(filter(source.recognizes, above), None)


@contextlib.contextmanager
def naming_the_whole(path: str, options: SourceOptions) -> Iterator[None]:
    """Says what to load in place of a part of a dataset: in the error, or in a warning if the part can be read."""
    if options.format not in (None, "lerobot") or (whole := _whole_of(path)) is None:
        yield
        return
    advice = f"{shown(path)} is only a part of a LeRobot dataset. For its episodes and cameras, load {shown(whole)}."
    if path.endswith(source.INFO):
        raise DataError(advice)
    try:
        yield
    except DataError:
        raise DataError(advice) from None
    account.doubt(f'{advice} To read it as a plain table, pass format="parquet".')
