"""The options `cache` and `cache_dir`: where the cache is, and how large it may grow."""

import os
import re
from collections.abc import Iterable

from feedline.core import checks
from feedline.core.errors import OptionError, shown, shown_bytes
from feedline.system import machine

VARIABLE = "FEEDLINE_CACHE_DIR"
_SIZE = re.compile(r"\s*(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE | re.ASCII)


def cache_budget(cache: object, sharers: int = 1) -> int:
    """Returns the budget in bytes. By default, `sharers` daemons divide a quarter of the memory that is free now."""
    if cache is None:
        return machine.available_memory() // 4 // sharers
    budget = checks.checked("cache", cache, byte_count)
    if budget > machine.usable_memory():
        raise OptionError(
            f"cache={cache!r} is more than this host's {shown_bytes(machine.usable_memory())} of memory. "
            "Lower it, leave it out, or pass cache_dir to keep the cache on a disk."
        )
    return budget


def cache_folder(cache_dir: object, sources: Iterable[object] = ()) -> str:
    """Returns the absolute path that the option or else the environment gives, or an empty text for none."""
    if cache_dir is None:
        cache_dir = os.environ.get(VARIABLE, "")
    if not (path := checks.checked("cache_dir", cache_dir, _local_path)):
        return ""
    path = os.path.abspath(os.path.expanduser(path))
    for source in (os.fsdecode(each) for each in sources if isinstance(each, str | os.PathLike)):
        first = os.path.relpath(os.path.realpath(path), os.path.realpath(os.path.expanduser(source))).split("/")[0]
        # A name that starts with a dot is a hidden folder, which is never indexed, or "..", which leads outside.
        if os.path.isdir(os.path.expanduser(source)) and (first == "." or not first.startswith(".")):
            raise OptionError(
                f"The cache cannot be kept in {shown(path)}, where it would be taken for a part of {shown(source)}. "
                f"Give cache_dir or {VARIABLE} a folder outside the dataset."
            )
    return path


def _local_path(value: object) -> str:
    if value is False:
        return ""
    if not isinstance(value, str | bytes | os.PathLike) or re.search("://|\0", path := os.fsdecode(value)):
        raise checks.Invalid("the path of a folder on a local disk, or False for none")
    return path


def check_cache(cache: object, folder: str) -> bool:
    """Checks the size without touching the disk, and returns whether it asks for a cache."""
    return checks.checked("cache", cache, checks.optional(byte_count)) != 0 if folder else cache_budget(cache) > 0


def disk_budget(cache: object, folder: str) -> int:
    """Makes the folder, and returns its budget in bytes. By default, that is half of what it could grow to."""
    from feedline.worker.cache.disk.folder import Folder, bytes_under

    if (budget := checks.checked("cache", cache, checks.optional(byte_count))) == 0:
        return 0
    try:
        (own := Folder(folder)).create()
        return budget or max(1, (own.spare_disk() + bytes_under(own.path)) // 2)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise OptionError(
            f"The cache cannot be kept in {shown(folder)}: {cause}. Give cache_dir or {VARIABLE} a folder that you "
            "can write to."
        ) from None


def byte_count(value: object) -> int:
    if value is False:
        return 0
    match = None if isinstance(value, bool) else _SIZE.fullmatch(str(value))
    if match is None or (not match[2] and float(match[1]) % 1):
        hint = " (a folder goes in cache_dir)" * ("/" in str(value))
        raise checks.Invalid(f'a number of bytes, a size such as "8GB" or "512MiB", or 0 for none{hint}')
    power = " kmgt".index((match[2] or " ").lower())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
