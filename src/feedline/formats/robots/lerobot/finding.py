"""The dataset that is meant by a name on the Hugging Face Hub, or by the path of one of its parts."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from feedline.core import account, urls
from feedline.core.errors import DataError, shown
from feedline.formats.options import SourceOptions
from feedline.formats.robots.lerobot import source
from feedline.storage import text

_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_REVISIONS = ("v3.0", "v2.1", "v2.0", "main")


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
    try:
        yield
    except DataError:
        raise DataError(advice) from None
    account.doubt(f'{advice} To read it as a plain table, pass format="parquet".')
