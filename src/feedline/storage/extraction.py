"""Unpacking a tar or a zip into the folder that it holds, with its empty folders and its links."""

import contextlib
import hashlib
import json
import os
import posixpath
import stat
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from feedline.core import account, urls
from feedline.core.errors import DataError, OptionError, listed, quoted, shown
from feedline.storage import filesystem, tar, unpacking

Tick = Callable[[], None]
_KIND, _ABOUT = "files-2-", ".unpacked.json"
_MOST_NESTED = 4
_UTF8_FLAG, _UNICODE_PATH = 0x800, 0x7075
_LONGEST_LINK = 4096


def stem_of(archive: str) -> str:
    """An archive's name without its folder and its extensions."""
    name = os.path.basename(urls.without_query(archive))
    name = urls.name_on_disk(name) if urls.is_web(archive) else name
    endings = [ending for ending in (*unpacking.TAR_ENDINGS, ".zip") if name.lower().endswith(ending)]
    return name[: -len(endings[0])] if endings else name


def nesting_of(path: str) -> int:
    """How many archives were unpacked, one out of the other, to give this path. It is 0 for the user's own files."""
    for folder in Path(path).parents:
        if _KIND in folder.name:
            with contextlib.suppress(OSError, ValueError):
                return int(json.loads((folder / _ABOUT).read_bytes())["nesting"])
    return 0


def _unpacked(archive: str, encoding: str | None, extract: Callable[[Path, Tick], list[str]]) -> str:
    """Returns a folder with the archive's stem as its name. `extract` fills it, and returns the doubts to repeat at
    each use.
    """
    name = stem_of(archive).replace("/", "_").replace("\0", "_").lstrip(".") or "archive"
    if (nesting := nesting_of(archive) + 1) > _MOST_NESTED:
        raise DataError(f"{shown(archive)} lies inside {_MOST_NESTED} other archives. Unpack them yourself.")

    def fill(target: Path, tick: Tick) -> None:
        (target / name).mkdir(parents=True)
        (target / _ABOUT).write_text(json.dumps({"nesting": nesting, "doubts": extract(target / name, tick)}))

    result = Path(
        unpacking.once(archive, _KIND + hashlib.sha256(ascii((name, encoding)).encode()).hexdigest()[:8], fill)
    )
    with contextlib.suppress(OSError, ValueError):
        for doubt in json.loads((result / _ABOUT).read_bytes())["doubts"]:
            account.doubt(f"In {shown(archive)}, {doubt}")
    return str(result / name)


def files_of_tar(path: str, plain: str, listing_of: Callable[[Tick], tar.Listing]) -> str:
    def extract(target: Path, tick: Tick) -> list[str]:
        listing, outside = listing_of(tick), list[str]()
        with filesystem.binary(plain) as source:
            for name, offset, length in listing.members:
                if length >= 0 and (file := _place(target, name, outside)):
                    source.seek(offset)
                    unpacking.copy(source, file, length, tick)
        return _finish(target, listing.folders, listing.links, outside)

    return _unpacked(path, None, extract)


def files_of_zip(path: str, encoding: str | None) -> str:
    def extract(target: Path, tick: Tick) -> list[str]:
        folders, links, outside = list[str](), dict[str, str](), list[str]()
        with filesystem.binary(path) as packed, zipfile.ZipFile(packed) as archive:
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                raise DataError(f"{shown(path)} is a workbook or a document. Save its sheet as CSV, and load that.")
            names, doubts = _names_in(path, archive.infolist(), encoding)
            for member, name in zip(archive.infolist(), names, strict=True):
                if member.header_offset < 0:
                    raise zipfile.BadZipFile("a member lies before its start")
                if member.flag_bits & 1:
                    raise DataError(f"{shown(path)} needs a password. Unpack it yourself, and load the folder.")
                if name.endswith("/"):
                    folders.append(name)
                elif stat.S_ISLNK(member.external_attr >> 16):
                    with archive.open(member) as source:
                        links[name] = posixpath.join(posixpath.dirname(name), os.fsdecode(source.read(_LONGEST_LINK)))
                elif file := _place(target, name, outside):
                    with archive.open(member) as source:
                        unpacking.copy(source, file, -1, tick)
        return doubts + _finish(target, folders, links, outside)

    return _unpacked(path, encoding, extract)


def _names_in(path: str, members: list[zipfile.ZipInfo], encoding: str | None) -> tuple[list[str], list[str]]:
    """Returns the members' names, and any doubt. Many programs write UTF-8 or a local code page without saying so."""
    declared = [_declared_name(member) for member in members]
    raw = {at: each.filename.encode("cp437") for at, each in enumerate(members) if declared[at] is None}
    doubts = []
    try:
        names = {at: name.decode() for at, name in raw.items()}
    except UnicodeError:
        try:
            names = {at: name.decode(encoding or "cp437") for at, name in raw.items()}
        except UnicodeError:
            raise OptionError(f"The names in {shown(path)} are not in {encoding}. Pass another encoding=.") from None
        if not encoding:
            example = next(name for name in names.values() if not name.isascii())
            doubts.append(
                f"the names are not UTF-8, and are read in the code page cp437, as in {quoted(example)}. If that is "
                'garbled, pass encoding=, such as "gbk", "shift_jis" or "cp866".'
            )
    return [(name or names.get(at, "")).replace("\\", "/") for at, name in enumerate(declared)], doubts


def _declared_name(member: zipfile.ZipInfo) -> str | None:
    """The name if the zip gives it in UTF-8, by a flag or in Info-ZIP's extra field."""
    if member.flag_bits & _UTF8_FLAG:
        return member.filename
    extra = member.extra
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH and extra[5:9] == zlib.crc32(member.orig_filename.encode("cp437")).to_bytes(
            4, "little"
        ):
            return extra[9 : 4 + length].partition(b"\0")[0].decode(errors="replace")
        extra = extra[4 + length :]
    return None


def _place(folder: Path, name: str, outside: list[str]) -> Path | None:
    """Where to extract a member. It creates the parent folders. A name that leads outside is appended to `outside`."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        outside.append(name)
    elif parts:
        folder.joinpath(*parts[:-1]).mkdir(parents=True, exist_ok=True)
        return folder.joinpath(*parts)
    return None


def _finish(root: Path, folders: Iterable[str], links: Mapping[str, str], outside: list[str]) -> list[str]:
    """Makes the folders and the links, and returns any doubt. Links come last, so nothing is written through one."""
    for name in folders:
        if folder := _place(root, name, []):
            folder.mkdir(exist_ok=True)
    places = {name: place for name in links if (place := _place(root, name, outside))}
    places = {name: place for name, place in places.items() if not place.exists()}
    for name, place in places.items():
        with contextlib.suppress(FileExistsError, ValueError):
            place.symlink_to(os.path.relpath(root / links[name], place.parent))
    real = os.path.realpath(root)
    broken = [
        name
        for name, place in places.items()
        if not (os.path.exists(place) and Path(os.path.realpath(place)).is_relative_to(real))
    ]
    for name in broken:
        places[name].unlink(missing_ok=True)
    if left := outside + broken:
        return [
            f"these are left out, since they lead to nothing inside it: {listed(left, 5)}. Pack the files themselves."
        ]
    return []


def filled_in(path: str, plain: str, sparse: list[tuple[int, int]]) -> str:
    """Returns a copy of the tar that is followed by its sparse members with their holes, as `tar.Listing` has them."""
    import tarfile

    def fill(target: Path, tick: Tick) -> None:
        with filesystem.binary(plain) as source:
            unpacking.copy(source, target, -1, tick)
        with open(target, "rb") as source, open(target, "r+b") as copy:
            for header, start in sparse:
                source.seek(header)
                try:
                    with tarfile.open(fileobj=source, mode="r:") as archive:
                        member, after = archive.next(), archive.offset
                    extents: list[tuple[int, int]] = (member and member.sparse) or []  # type: ignore[assignment]
                    if not (member and _are_in_order(extents, member.size, after - member.offset_data)):
                        raise ValueError
                except (tarfile.TarError, ValueError):
                    raise tar.damaged(path, header) from None
                copy.truncate(start + member.size)
                source.seek(member.offset_data)
                for offset, length in extents:
                    copy.seek(start + offset)
                    unpacking.pour(source, copy, length, tick)

    return unpacking.once(path, "filled-1", fill)


def _are_in_order(extents: list[tuple[int, int]], size: int, stored: int) -> bool:
    """Whether the extents rise, lie within the member, and account for the blocks that are stored."""
    edges = [0, *(edge for offset, length in extents if length for edge in (offset, offset + length)), size]
    return edges == sorted(edges) and 0 <= stored - sum(length for _, length in extents) < tar.BLOCK
