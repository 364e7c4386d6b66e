"""A glob: what matches, sorted. `**` stands for any number of folders, and `{000..123}` or `{a,b}` for each in turn."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator

from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.core.files import Files
from feedline.core.texts import Texts
from feedline.sources import folder

_WILDCARD = re.compile(r"[*?[]")
_BRACES = re.compile(r"\{(?:(\d{1,18})\.\.(\d{1,18})|([^{}]*,[^{}]*))\}", re.ASCII)
_MOST_SPELLINGS = 10_000_000


def has_wildcard(path: str) -> bool:
    return _WILDCARD.search(path) is not None


def is_pattern(path: str) -> bool:
    return has_wildcard(path) or _BRACES.search(path) is not None


def spelled_out(pattern: str) -> list[str]:
    """Without braces. A range keeps its leading zeros."""
    if not (found := _BRACES.search(pattern)):
        return [pattern]
    first, last, choices = found.groups()
    endings = spelled_out(pattern[found.end() :])
    if choices is None:
        numbers, width = range(int(first), int(last) + 1), len(first) if first.startswith("0") else 0
        if not 0 < len(numbers) * len(endings) <= _MOST_SPELLINGS:
            raise DataError(f"The range in {shown(pattern)} must rise, and give at most {_MOST_SPELLINGS:,} names.")
    middles = choices.split(",") if choices is not None else [str(number).zfill(width) for number in numbers]
    return [pattern[: found.start()] + middle + ending for middle in middles for ending in endings]


def images(pattern: str, on_found: Callable[[int], None]) -> Catalog | None:
    # Names are relative to the part with no wildcard, which stays the same when more files come to match.
    fixed = re.split(r"[*?[{]", pattern)[0]
    fixed = re.sub("/+", "/", fixed[: fixed.rfind("/") + 1])
    found: set[str] = set()
    for matches in _matches_of(pattern, lambda path: folder.listing(path)[1]):
        found.update(match[len(fixed) :] for match in matches)
        on_found(len(matches))
    if not found:
        return None
    root = fixed if os.path.isabs(fixed) else os.path.join(os.getcwd(), fixed)
    return Catalog({"image": Files.under(root, Texts.of([sorted(found)]))})


def others(pattern: str) -> list[str]:
    """Files of any kind, and folders."""
    found = {match for matches in _matches_of(pattern.rstrip("/"), folder.entries) for match in matches}
    return sorted(filter(os.path.isdir, found) if pattern.endswith("/") else found)


def _matches_of(pattern: str, candidates: Callable[[str], list[str]]) -> Iterator[list[str]]:
    for each in spelled_out(pattern):
        parts = [part for part in each.split("/") if part] + ([""] if each.endswith("/") else [])
        if parts[-1:] == ["**"]:
            parts.append("*")
        if not has_wildcard(each):
            yield [re.sub("/+", "/", each)]  # Named outright, so it is not passed over if it is missing.
        else:
            yield from _matches("/" if os.path.isabs(each) else "", parts, candidates)


def _matches(prefix: str, parts: list[str], candidates: Callable[[str], list[str]]) -> Iterator[list[str]]:
    """The standard `glob` follows symlink loops until the kernel objects, and lists each file dozens of times."""
    part, rest = parts[0], parts[1:]
    if part == "**":
        for below, _ in folder.walk(prefix or ".", ""):
            yield from _matches(prefix + below, rest, candidates)
    elif rest and (not has_wildcard(part) or os.path.isdir(prefix + part)):
        yield from _matches(f"{prefix}{part}/", rest, candidates)
    elif not os.path.isdir(prefix or "."):
        return
    elif rest:
        for name in fnmatch.filter(folder.listing(prefix or ".")[0], part):
            yield from _matches(f"{prefix}{name}/", rest, candidates)
    else:
        yield [prefix + name for name in fnmatch.filter(candidates(prefix or "."), part)]
