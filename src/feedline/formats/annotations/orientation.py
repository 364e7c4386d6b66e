"""Whether coordinates count the pixels of the stored or of the upright image, which COCO and VOC leave open.

Tools that open images with Pillow see them as stored, and browsers and OpenCV turn them upright. For an image that EXIF
turns by a quarter, the width and height that the annotations state tell which was meant.
"""

import os

import numpy as np

from feedline.core import account
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.core.files import Locator
from feedline.formats.annotations import assembly
from feedline.imaging import sizes
from feedline.storage import filesystem
from feedline.storage.opening import opened

_PROBES, _REMOTE_PROBES = 256, 8
_HEADER_BYTES = (1 << 12, 1 << 18)


def header_of(file: Locator) -> sizes.Stored | None:
    """The stored height and width, and the EXIF orientation. It is None if the file's start does not tell."""
    path = os.fsdecode(file.path)
    for size in _HEADER_BYTES:
        try:
            with filesystem.binary(path) if file.is_remote else opened(path) as stream:
                data = stream.read(size)
            return sizes.stored_size(data, len(data) < size)
        except (DataError, ImportError):
            continue
    return None


def settled(catalog: Catalog) -> Catalog:
    """Gives the catalog the space that most of a sample of its turned images show, or else "stored"."""
    names = _sampled(catalog)
    upright, stored = names["upright"], names["stored"]
    if upright and stored:
        account.doubt(
            f"{shown(upright[0])} was annotated upright and {shown(stored[0])} as stored, "
            'before its EXIF orientation, so the objects of one kind are misplaced. "feedline check" lists those.'
        )
    elif names["either"] and not (upright or stored):
        account.doubt(
            f"{shown(names['either'][0])} has an EXIF orientation, and no stated size tells whether images were "
            'annotated before or after it. Feedline assumes before. If "feedline preview" shows its objects misplaced, '
            "save such images upright."
        )
    if names["neither"]:
        account.doubt(
            f"{shown(names['neither'][0])} does not have the width and height that its annotations state. If it was "
            'resized since, its objects are misplaced. "feedline check" lists such images.'
        )
    return assembly.in_space(catalog, "upright") if len(upright) > len(stored) else catalog


def _sampled(catalog: Catalog) -> dict[str, list[bytes]]:
    """Sorts some files by the size that their annotations state. Those that leave no question are left out."""
    height, width = catalog.numbers["height"], catalog.numbers["width"]
    names: dict[str, list[bytes]] = {kind: [] for kind in ("stored", "upright", "either", "neither")}
    # Cameras store landscapes, so the evidence for "upright" is among the portraits, however few those are.
    for rows in map(np.flatnonzero, (height > width, height < width, height == width)):
        most = _REMOTE_PROBES if len(rows) and catalog.first.locators(rows[:1])[0].is_remote else _PROBES
        rows = rows[:: len(rows) // most + 1]
        for row, file in zip(rows, catalog.first.locators(rows), strict=True):
            if not (header := header_of(file)):
                continue
            size, stated = header[:2], (height[row], width[row])
            upright = size[::-1] if header[2] > 4 else size
            if all(stated) and stated not in (size, upright):
                names["neither"].append(file.name)
            elif all(stated) and size != upright:
                names["stored" if stated == size else "upright"].append(file.name)
            elif header[2] > 1:
                names["either"].append(file.name)
    return names
