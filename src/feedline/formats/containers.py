"""The sources inside a folder: recordings, shards, event logs, or the manifest of its images."""

import os
import re

from feedline.core import account, urls
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, listed, shown
from feedline.core.files import EXTENSIONS, has_image_extension, has_video_extension
from feedline.formats import manifest, media, registry, runs, splits, strays, walking
from feedline.formats.events import source as events
from feedline.formats.robots import finding
from feedline.storage import filesystem, unpacking

RECORDINGS = ("tub", "udacity", "lerobot", "aloha", "minari", "zarr")
_ENTRIES_INSPECTED = 256
_LOG = re.compile(r"driving_log.*\.csv", re.IGNORECASE)


def is_recording(path: str) -> bool:
    return any(registry.module(name).recognizes(path) for name in RECORDINGS)


def directly_in(folder: str) -> list[str]:
    """The recordings or shards in a folder. The list is empty if the folder holds images or class folders."""
    some = [os.path.join(folder, name) for name in walking.entries(folder, _ENTRIES_INSPECTED)]
    if any(map(has_image_extension, some)):
        return []
    if any(filesystem.is_folder(each) and is_recording(each) for each in some):
        folders = [os.path.join(folder, name) for name in walking.listing(folder).folders]
        found = list(filter(is_recording, folders))
        if others := [os.path.basename(each) for each in folders if each not in found]:
            account.doubt(
                f"{shown(folder)} holds recordings. These other folders in it are left out: {listed(others, 5)}. To "
                "read one, load it on its own."
            )
        return found
    return [] if any(map(filesystem.is_folder, some)) else shards_in(folder)


def holds_sources(folder: str) -> bool:
    with account.kept_in(account.Account()):
        return bool(directly_in(folder) or shards_in(folder))


def shards_in(folder: str) -> list[str]:
    found = walking.listing(folder)
    shards = sorted(filter(unpacking.is_named_as_tar, found.others))
    if shards and (others := sorted({*found.others, *found.images, *found.folders}.difference(shards))):
        account.note(f"Left out of {shown(folder)}, beside its shards: {listed(others, 5)}.")
    # Downloaders leave such files when they are interrupted.
    unfinished = [name for name in found.others if re.search(r"\.tar\.(part|tmp|crdownload|incomplete)", name)]
    if shards and (missing := found.broken_links + unfinished):
        account.doubt(
            f"In {shown(folder)}, these are broken links or unfinished downloads, and are left out: "
            f"{listed(missing, 3)}. Restore or remove them."
        )
    return [os.path.join(folder, name) for name in shards]


def at_any_depth(folder: str) -> list[str]:
    """The sources in a folder that has no images."""
    files = [path for path in walking.all_files(folder) if not has_video_extension(path)]
    if not urls.is_url(folder):
        if found := list(filter(runs.has_known_ending, files)):
            return found
        if found := [each for each in files if events.recognizes(each) and not events.is_torn_tail(each)]:
            return found
    shards, own = list(filter(unpacking.is_named_as_tar, files)), shards_in(folder)
    if own and (deeper := [each for each in shards if each not in own]):
        account.doubt(
            f"The shards in the subfolders of {shown(folder)}, such as {shown(deeper[0])}, are left out. To read them "
            f'too, load "{shown(folder)}/**/*.tar".'
        )
    return own or shards or finding.among(files) or [each for each in files if each.lower().endswith(".zip")]


def report_mixed_parts(paths: list[str]) -> None:
    if len(parts := list(dict.fromkeys(filter(None, splits.named_in_each(paths))))) > 1:
        account.doubt(
            f"The splits {listed(parts)} are loaded together, from {listed(paths, 2)}. To load one, pass "
            f'split="{splits.example(parts)}".'
        )


def report_beside_recording(folder: str) -> None:
    """Looks for further recordings inside a recording's folder. It does not list the folders of its images."""
    if urls.is_url(folder):
        return
    others, pending = [], [(folder, 0)]
    while pending:
        path, depth = pending.pop()
        found = walking.listing(path)
        logs = [os.path.join(path, name) for name in sorted(found.others) if _LOG.fullmatch(name)]
        is_one = depth and is_recording(path)
        others += [path] if is_one else [log for log in logs if os.path.basename(log).lower() != "driving_log.csv"]
        below = [name for name in found.folders if name.lower() not in ("images", "img")]
        pending += [
            (os.path.join(path, name), depth + 1)
            for name in below
            if depth < 6 and not walking.links_to_ancestor(os.path.realpath(path), name)
        ]
    if others:
        account.doubt(
            f"{shown(folder)} is a recording itself, so the recordings inside it are left out: "
            f"{listed(sorted(others), 3)}. To read them too, load a list of all their paths."
        )


def manifests_in(folder: str) -> list[str]:
    """The files in a folder that may be its manifest. Hugging Face's name for one rules out any other."""
    names = [
        name
        for name in sorted(walking.listing(folder).others)
        if name.lower().endswith((*manifest.ENDINGS, "metadata.parquet")) and not strays.lists_no_samples(name)
    ]
    tables = [name for name in names if not name.lower().endswith((".txt", ".json"))] or names
    return [os.path.join(folder, name) for name in [name for name in tables if name.startswith("metadata.")] or tables]


def report_unlisted(folder: str, path: str, catalog: Catalog) -> None:
    """Points out the images of an archive that its manifest, which nobody has asked for, does not name."""
    medium = media.VIDEOS if catalog.first.is_of_videos else media.IMAGES._replace(extensions=EXTENSIONS)
    count = sum(len(found.images) for _, found in walking.walk(folder, "", medium.extensions))
    if (more := count - len(catalog) * len(catalog.images)) > 0:
        account.doubt(
            f"The archive is read through its {shown(os.path.basename(path))}, which leaves out {more:,} of its "
            f'{count:,} {medium.noun}s. Pass format="manifest" if that is right, or else format="{medium.format}".'
        )


def the_manifests_of(folder: str) -> list[str]:
    """A folder's only manifest, or else the only one of each of its subfolders."""
    if len(found := manifests_in(folder)) > 1:
        names = listed([os.path.basename(each) for each in found], 5)
        raise DataError(f"{shown(folder)} has several manifests: {names}. Load one of them, or choose it with split=.")
    below = [] if found else [manifests_in(os.path.join(folder, name)) for name in walking.listing(folder).folders]
    if not (found := found or [each[0] for each in below if len(each) == 1]):
        raise DataError(
            f"{shown(folder)} has no manifest, such as metadata.csv. Load the file itself, or leave format out."
        )
    return found
