"""A glob's matches, sorted. `**` matches any number of folders, and `{000..123}` or `{a,b}` expands as in a shell."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator

from feedline.core import account, urls
from feedline.core.catalog import Catalog
from feedline.core.errors import shown
from feedline.core.files import RARER_EXTENSIONS
from feedline.core.texts import Texts
from feedline.formats import media, walking
from feedline.formats.braces import expand_braces, has_braces
from feedline.storage import filesystem

_WILDCARD = re.compile(r"[*?[]")


def has_wildcard(path: str) -> bool:
    return _WILDCARD.search(urls.split(urls.without_query(path))[1]) is not None


def is_pattern(path: str) -> bool:
    return has_wildcard(path) or has_braces(path)


def files(pattern: str, medium: media.Medium) -> Catalog | None:
    # Names are relative to the part with no wildcard, which stays the same when more files come to match.
    fixed = _fixed_folder(pattern)
    found: set[str] = set()
    for matches in _matches_of(pattern, lambda path: walking.listing(path, medium.extensions).images):
        found.update(match[len(fixed) :] for match in matches)
        account.found(len(matches))
    if pattern.endswith("*") and (rarer := {name for name in found if name.lower().endswith(RARER_EXTENSIONS)}) < found:
        found -= rarer
        if rarer:
            account.doubt(
                f"{shown(pattern)} also matches {len(rarer):,} images of rarer types, such as {shown(min(rarer))}, "
                'which are left out. To read them too, name the extensions, as in "*.{jpg,HEIC}".'
            )
    if not found:
        return None
    root = fixed if os.path.isabs(fixed) or urls.is_url(fixed) else os.path.join(os.getcwd(), fixed)
    return medium.catalog(root, Texts.of([sorted(found)]))


def _fixed_folder(pattern: str) -> str:
    root, rest = urls.split(pattern)
    if "{" in root:  # Several buckets or hosts share no folder.
        return ""
    fixed = re.split(r"[*?[{]", rest)[0]
    return _tidied(root + fixed[: fixed.rfind("/") + 1])


def _tidied(path: str) -> str:
    """The path without doubled slashes."""
    plain = urls.without_query(path)
    root, rest = urls.split(plain)
    return root + re.sub("/+", "/", rest.lstrip("/") if root else rest) + path[len(plain) :]


def others(pattern: str) -> list[str]:
    """All files and folders that match, whether or not they are images."""
    found = {match for matches in _matches_of(pattern.rstrip("/"), walking.entries) for match in matches}
    return sorted(filter(filesystem.is_folder, found) if pattern.endswith("/") else found)


def _matches_of(pattern: str, candidates: Callable[[str], list[str]]) -> Iterator[list[str]]:
    expansions = expand_braces(pattern)
    if urls.is_url(pattern):
        _prefetch_listings(list(map(_tidied, filter(has_wildcard, expansions))))
    for each in expansions:
        root, rest = urls.split(each)
        parts = [part for part in rest.split("/") if part] + ([""] if each.endswith("/") else [])
        if parts[-1:] == ["**"]:
            parts.append("*")
        if not has_wildcard(each):
            yield [_tidied(each)]  # A path without a wildcard is kept even if its file is missing.
        else:
            yield from _matches(root or "/" * os.path.isabs(each), parts, candidates)


def _prefetch_listings(globs: list[str]) -> None:
    """Lists remote folders in bulk beforehand, since matching would otherwise take a request for each folder."""
    starts = {glob: _fixed_folder(glob) for glob in globs}
    deep = {start for glob, start in starts.items() if "/" in glob[len(start) :] or glob.endswith("**")}
    filesystem.expect(deep, deep=True)
    filesystem.expect(starts.values(), deep=False)


def _matches(prefix: str, parts: list[str], candidates: Callable[[str], list[str]]) -> Iterator[list[str]]:
    """Yields matches by folder. Python's `glob` follows symlink loops until ELOOP, listing files dozens of times."""
    part, rest = parts[0], parts[1:]
    if part == "**":
        for below, _ in walking.walk(prefix or "."):
            yield from _matches(prefix + below, rest, candidates)
    elif rest and (not has_wildcard(part) or filesystem.is_folder(prefix + part)):
        yield from _matches(f"{prefix}{part}/", rest, candidates)
    elif not filesystem.is_folder(prefix or "."):
        return
    elif rest:
        for name in fnmatch.filter(walking.listing(prefix or ".").folders, part):
            yield from _matches(f"{prefix}{name}/", rest, candidates)
    else:
        yield [prefix + name for name in fnmatch.filter(candidates(prefix or "."), part)]
