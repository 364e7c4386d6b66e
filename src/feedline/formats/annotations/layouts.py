"""Finding an annotated dataset's folders, and choosing among its splits."""

import os
from collections.abc import Collection, Iterable, Sequence

from feedline.core import account, urls
from feedline.core.errors import OptionError, listed, shown
from feedline.core.files import EXTENSIONS, RARER_EXTENSIONS, Files
from feedline.core.texts import Texts
from feedline.formats import splits, walking
from feedline.storage import filesystem

IMAGE_EXTENSIONS = EXTENSIONS + RARER_EXTENSIONS
USUAL_SPLITS = ("train", "valid", "val", "validation", "test")
AS_A_FOLDER = 'To read just the images, pass format="folder".'


def absolute(path: str) -> str:
    """Links are kept, since a linked `images/` or a file in a Hub cache has its neighbours beside the link."""
    return filesystem.real(path) if urls.is_url(path) else os.path.abspath(path)


def subfolder(folder: str, *names: str) -> str | None:
    """The first of these that exists, as written or with a capital. It does not list the folder, which may be huge."""
    paths = (os.path.join(folder, spelling) for name in names for spelling in (name, name.capitalize()))
    return next(filter(filesystem.is_folder, paths), None)


def usual_splits(folder: str) -> list[str]:
    """The subfolders such as train/. Like `subfolder`, it does not list the folder."""
    return list(filter(filesystem.is_folder, (os.path.join(folder, name) for name in USUAL_SPLITS)))


def split_folders(folder: str) -> dict[str, str]:
    """The subfolders that are named as splits, by their names."""
    names = filter(splits.is_named_as_a_part, walking.listing(folder).folders)
    return {name: os.path.join(folder, name) for name in names}


def images_in(folder: str) -> list[str]:
    """The paths of the images in and below a folder, relative to it, sorted."""
    found = walking.walk(folder, "", IMAGE_EXTENSIONS)
    return sorted(below + name for below, listing in found for name in listing.images)


def files(root: str, paths: Iterable[str]) -> Files:
    """Names are relative to `root` where they can be, so that the dataset is the same wherever it is mounted."""
    start = os.path.join(root, "")
    return Files.under(root, Texts.of([(path.removeprefix(start) for path in paths)]))


def chosen(source: str, names: Sequence[str], split: str | None, absent: Collection[str] = ()) -> list[str]:
    """The splits to read: the one that `split` names, or else all. `absent` has those whose images are missing."""
    present = [name for name in names if name not in absent]
    if split is None:
        if absent:
            account.doubt(
                f"{shown(source)} has no images for the split{'s' * (len(absent) > 1)} {listed(absent)}, so only "
                f"{listed(present)} can be read. To say which you want, pass split=."
            )
        elif len(present) > 1:
            report_together(source, present)
        return present
    picked = splits.chosen([name for name in names if name], split)
    if len(picked) > 1:
        raise OptionError(f"split could mean {listed(picked, 5)}. Give one of those names in full.")
    if not picked:
        choices = f"It has {listed(present, 10)}" if any(names) else "Leave split out, or divide its rows with subset="
        raise OptionError(f"split is {split[:80]!r}, and {shown(source)} has no such part. {choices}.")
    if picked[0] in absent:
        raise OptionError(
            f"The images of the split {picked[0]!r} of {shown(source)} cannot be found. Download them, pass root= if "
            f"they are elsewhere, or choose from {listed(present)}."
        )
    return picked


def report_together(source: str, names: Sequence[str]) -> None:
    example = splits.example(names) if any(map(splits.is_named_as_a_part, names)) else names[0]
    account.doubt(
        f'The splits {listed(names)} are loaded together, from {shown(source)}. To load one, pass split="{example}".'
    )


def starting_point(names: Sequence[str], folders: Sequence[str]) -> tuple[str, int] | None:
    """Finds where listed paths start. Returns that folder, and how many leading parts of each path must be dropped
    because they name the folders of another machine.
    """
    some = [name.split("/") for name in names[:: len(names) // 8 + 1]]
    existing = list(filter(filesystem.is_folder, dict.fromkeys(folders)))
    for dropped in range(max(map(len, some), default=0)):
        for folder in existing:
            paths = (os.path.join(folder, "/".join(parts[dropped:])) for parts in some if len(parts) > dropped)
            if any(map(filesystem.is_file, paths)):
                return folder, dropped
    return None


def shortened(names: list[str], dropped: int) -> list[str]:
    return [name.split("/", dropped)[-1] for name in names] if dropped else names
