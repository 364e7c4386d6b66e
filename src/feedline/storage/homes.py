"""The `Home` of a file whose members are read by their offsets, and the local copy that some URLs need for that."""

import os
from collections.abc import Callable
from pathlib import Path

from feedline.core import urls
from feedline.core.errors import DataError, shown
from feedline.core.files import Home, edition
from feedline.storage import filesystem

_CHUNK = 4 << 20


def of_file(path: str) -> Home:
    try:
        current = filesystem.listings().head(path).edition if urls.is_url(path) else edition(os.stat(path))
    except OSError as error:
        raise DataError(f"Cannot read {shown(path)}: {error.strerror}. Check the path and its permissions.") from None
    whole = filesystem.absolute(path)
    return Home(os.fsencode(whole), os.fsencode(urls.redacted(whole).removesuffix("?***")), current)


def of_copy(original: Home, copy: str | Path) -> Home:
    return original._replace(path=os.fsencode(copy), edition=edition(os.stat(copy)))


def needs_a_copy(path: str) -> bool:
    """Object stores take a request for each sample. Web servers may not: the Hugging Face Hub allows 10 a second."""
    return urls.is_web(path) or path.startswith("hf://")


def download(url: str, target: Path, tick: Callable[[], None]) -> None:
    with filesystem.binary(url, tick) as source, open(target, "wb") as file:
        while chunk := source.read(_CHUNK):
            file.write(chunk)
