"""Archives that cannot be read in place are unpacked once, into the user's cache folder."""

import bz2
import contextlib
import fcntl
import gzip
import hashlib
import lzma
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from feedline.core import urls
from feedline.core.errors import DataError, shown
from feedline.storage import filesystem, tar, waiting

_OPENERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\0": lzma.open}
TAR_ENDINGS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_CORRUPTION_ERRORS = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    gzip.BadGzipFile,
    zipfile.BadZipFile,
    NotImplementedError,
    RuntimeError,
    UnicodeDecodeError,
)
_CHUNK = 4 << 20
_SECONDS_STALLED = 60


class NoRoom(DataError):
    """The cache folder cannot be written."""


def first_block(path: str) -> bytes | None:
    """Returns None if the path is no file that can be read."""
    with contextlib.suppress(OSError, ValueError):
        if filesystem.is_file(path):
            with filesystem.binary(path) as file:
                return file.read(512)
    return None


def _opener(path: str) -> Callable[..., Any] | None:
    start = first_block(path) or b""
    return next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)


def is_named_as_tar(name: str) -> bool:
    return urls.without_query(name).lower().endswith(TAR_ENDINGS)


def is_tar(path: str) -> bool:
    if is_named_as_tar(path):
        return filesystem.is_file(path)
    with contextlib.suppress(OSError, *_CORRUPTION_ERRORS):
        if opener := _opener(path):
            with filesystem.binary(path) as packed, opener(packed) as file:
                return tar.is_header(file.read(512))
    return tar.is_header(first_block(path) or b"")


def is_zip(path: str) -> bool:
    return (first_block(path) or b"").startswith((b"PK\x03\x04", b"PK\x05\x06"))


def plain_tar(path: str) -> str:
    """The path of a seekable tar: a cached copy if the archive is compressed or its server lacks range requests."""
    opener = _opener(path)
    if opener is None and urls.is_url(path) and not filesystem.listings().head(path).has_ranges:
        opener = contextlib.nullcontext

    def fill(target: Path, tick: Callable[[], None]) -> None:
        assert opener is not None
        with filesystem.binary(path) as packed, opener(packed) as source:
            copy(source, target, -1, tick)

    return path if opener is None else once(path, "tar", fill)


def copy(source: IO[bytes], target: Path, length: int, tick: Callable[[], None]) -> None:
    with open(target, "wb") as file:
        pour(source, file, length, tick)


def pour(source: IO[bytes], target: IO[bytes], length: int, tick: Callable[[], None]) -> None:
    """Copies `length` bytes, or all of them if it is negative."""
    while chunk := source.read(_CHUNK if length < 0 else min(_CHUNK, length)):
        target.write(chunk)
        length -= len(chunk)
        tick()


def folder_for(real_path: str, purpose: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute()
    return cache / "feedline" / purpose / hashlib.sha256(os.fsencode(real_path)).hexdigest()[:24]


def once(path: str, kind: str, fill: Callable[[Path, Callable[[], None]], None], as_latest: bool = False) -> str:
    """Runs `fill` once for each edition of the archive, and returns its output's path. The output appears atomically.

    Older editions' outputs are removed. With `as_latest`, all editions share one path, which always stays valid.
    """
    home = folder_for(filesystem.real(path), "unpacked")
    try:
        current = f"{filesystem.edition(path):x}-"
        result, partial = home / (current + kind), home / "partial"
        if not result.exists():
            home.mkdir(parents=True, exist_ok=True)
            with locked(home / "lock", path) as tick:
                if not result.exists():
                    if not as_latest:
                        _remove_stale(home, current, "lock")
                    _remove(partial)
                    try:
                        fill(partial, tick)
                        partial.rename(home / "latest" if as_latest else result)
                        if as_latest:
                            _remove_stale(home, "lock", "latest")
                            result.touch()  # An empty marker of the edition that "latest" holds.
                    finally:
                        _remove(partial)
    except (OSError, *_CORRUPTION_ERRORS) as error:
        if isinstance(error, OSError) and error.errno:
            raise NoRoom(
                f"{shown(path)} cannot be unpacked into {shown(home)}: {error.strerror}. Set XDG_CACHE_HOME to a "
                "folder with room, or unpack it yourself."
            ) from None
        raise DataError(f"{shown(path)} is cut short or damaged ({error}). Copy or download it again.") from None
    return str(home / "latest" if as_latest else result)


def _remove_stale(home: Path, *kept: str) -> None:
    for each in home.iterdir():
        if not each.name.startswith(kept):
            _remove(each)


@contextlib.contextmanager
def locked(lock: Path, archive: str) -> Iterator[Callable[[], None]]:
    """Lets one rank unpack. It calls the yielded function as a heartbeat, and the others wait while it does."""
    with open(lock, "a") as file:
        seen, since = 0, time.monotonic()
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if seen != (seen := os.fstat(file.fileno()).st_mtime_ns):
                since = time.monotonic()
                waiting.sign_of_life()
            elif time.monotonic() - since > _SECONDS_STALLED:
                raise DataError(f"Another process has stopped while unpacking {shown(archive)}. End or resume it.")
            time.sleep(0.05)
        yield lambda: os.utime(file.fileno())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
