"""Signs that a folder's subfolders are not the classes that the user means."""

import contextlib
import os
import re
import unicodedata
from collections.abc import Mapping

from feedline.core import account, urls
from feedline.core.errors import DataError, listed, shown
from feedline.formats import media, splits, walking

_IMAGES = re.compile(
    r"(.*[ _-])?(jpeg|png|raw)?(images?|imgs?|photos?|frames?|inputs?|rgb|leftimg8bit)([ _-].*)?", re.I
)
_MASKS = re.compile(
    r"(.*[ _-])?(\w*masks?|labels?|annotations?|anns?|segs?|segmentation\w*|gt|gtfine|ground[ _-]?truths?|targets?"
    r"|depths?|trimaps?|mattes?)([ _-].*)?",
    re.IGNORECASE,
)
_FEWEST_SINGLES = 6
"""Tiny sets with an image for each class are common as trials, so fewer such classes are no sign."""


def images_and_masks(folders: list[str]) -> tuple[str, str] | None:
    named = list(filter(_MASKS.fullmatch, folders)) if len(folders) < 20 else []
    masks = min(
        named, key=lambda name: bool(re.search("ann|label", name.lower())), default=None
    )  # Often those are text.
    images = masks and next((name for name in folders if _IMAGES.fullmatch(name) and not _MASKS.fullmatch(name)), None)
    return (images, masks) if images and masks else None


def report(folder: str, counts: Mapping[str, int], pair: tuple[str, str] | None) -> None:
    """Adds the likeliest doubt about the classes to the account. `counts` has the number of images in each."""
    if doubt := _about_the_layout(folder, counts, pair) or _about_the_numbers(folder, counts):
        account.doubt(doubt)


def _about_the_layout(folder: str, counts: Mapping[str, int], pair: tuple[str, str] | None) -> str | None:
    filled, here = [name for name, count in counts.items() if count], shown(folder)
    if len(filled) > 1 and splits.are_parts(filled):
        return (
            f"The classes of {here} are {listed(filled, 5)}, which are named like splits. To load one, with the "
            f'classes that are inside it, pass split="{shown(splits.example(filled))}".'
        )
    if pair and media.current() is media.IMAGES and counts.get(pair[1], 1):
        return (
            f"In {here}, the files of both {shown(pair[0])} and {shown(pair[1])} are samples, though the names suggest "
            'pairs. To get each mask as a feedline.Mask beside its image, pass format="masks", or load '
            '{"image": paths, "mask": paths} with types={"mask": "mask"}.'
        )
    if len(filled) == 1 and (_IMAGES.fullmatch(filled[0]) or not splits.is_among_others()):
        return about_one_class(folder, filled[0])
    return None


def about_one_class(folder: str, name: str) -> str:
    return (
        f"{shown(folder)} has only one class, {shown(name)}, so every label is the same. If the classes are further "
        f"down or there are none, load {shown(os.path.join(folder, name))}. If it is right, pass "
        f'format="{media.current().format}".'
    )


def _about_the_numbers(folder: str, counts: Mapping[str, int]) -> str | None:
    classes, here = list(counts), shown(folder)
    if all(name.isdecimal() for name in classes) and classes != (in_order := sorted(classes, key=int)):
        moved = next(name for name, other in zip(classes, in_order, strict=True) if name != other)
        is_a_range = in_order == list(map(str, range(len(classes))))
        return (
            f"The classes of {here} are sorted as text, as torchvision sorts them, so the folder {moved} has the label "
            f"{classes.index(moved)}. To sort them as numbers, pass "
            f"classes={f'range({len(classes)})' if is_a_range else 'sorted(table.classes, key=int)'}."
        )
    if empty := [name for name, count in counts.items() if not count]:
        return (
            f"In {here}, these folders hold no {media.noun()}s and still take a label each: {listed(empty, 5)}. If "
            "they are no classes, remove them or pass classes=."
        )
    if len(classes) >= _FEWEST_SINGLES and set(counts.values()) == {1}:
        return (
            f'In {here}, each {media.noun()} has a class of its own. If the folders are no classes, load "{here}/**".'
        )
    spellings: dict[str, str] = {}
    for name in classes:
        # Alphabets have the classes "a" and "A".
        key = unicodedata.normalize("NFC", name.strip().casefold() if len(name) > 2 else name)
        if (first := spellings.setdefault(key, name)) != name:
            return (
                f"In {here}, the folders {shown(first)!r} and {shown(name)!r} are two classes, though the names "
                "differ only in case, spaces or Unicode form. Merge them, or pass classes= if that is right."
            )
    return _about_the_other_parts(folder, classes)


def _about_the_other_parts(folder: str, classes: list[str]) -> str | None:
    parent, own = os.path.split(os.path.abspath(folder))
    if urls.is_url(folder) or not (part := splits.named_in(own)) or splits.is_among_others():
        return None
    with contextlib.suppress(DataError):
        others = [name for name in walking.listing(parent).folders if splits.named_in(name) not in (None, part)]
        shared = splits.shared_classes(
            classes, [walking.listing(os.path.join(parent, name)).folders for name in others]
        )
        if shared[: len(classes)] != splits.shared_classes(classes, []):
            return (
                f"{shown(folder)} lacks some classes of the parts beside it, so its labels mean other classes than "
                f'theirs. To number them alike, load {shown(parent)} with split="{shown(own)}", or pass classes=.'
            )
    return None
