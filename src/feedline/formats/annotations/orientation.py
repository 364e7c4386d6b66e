"""Whether coordinates count the pixels of the stored or of the upright image, which COCO and VOC leave open.

Tools that open images with Pillow see them as stored, and browsers and OpenCV turn them upright. For an image that EXIF
turns by a quarter, the width and height that the annotations state tell which was meant.
"""

import numpy as np

from feedline.core import account
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, shown
from feedline.core.ragged import Space
from feedline.formats.annotations import assembly
from feedline.imaging import headers
from feedline.storage import filesystem
from feedline.storage.opening import opened

_PROBES, _REMOTE_PROBES = 256, 8
_HEADER_BYTES = (1 << 12, 1 << 18)


def stored_size_if_turned(path: str, is_remote: bool = False) -> tuple[int, int] | None:
    """The stored height and width of a JPEG that EXIF turns by a quarter. It is None for any other or a bad file."""
    for size in _HEADER_BYTES:
        try:
            with filesystem.binary(path) if is_remote else opened(path) as file:
                data = file.read(size)
            if not data.startswith(headers.JPEG_START):
                return None
            header = headers.jpeg_header(data)
        except DataError:
            continue
        return (header.height, header.width) if header.orientation > 4 else None
    return None


def settled(catalog: Catalog) -> Catalog:
    """Gives the catalog the space that most of a sample of its turned images show, or else "stored"."""
    height, width, examples = catalog.numbers["height"], catalog.numbers["width"], dict[Space, list[bytes]]()
    # Cameras store landscapes, so the evidence for "upright" is among the portraits, however few those are.
    for rows in map(np.flatnonzero, (height > width, height < width)):
        most = _REMOTE_PROBES if len(rows) and catalog.first.locators(rows[:1])[0].is_remote else _PROBES
        rows = rows[:: len(rows) // most + 1]
        for row, file in zip(rows, catalog.first.locators(rows), strict=True):
            size = stored_size_if_turned(file.path.decode(errors="surrogateescape"), file.is_remote)
            if size in ((height[row], width[row]), (width[row], height[row])):
                examples.setdefault("stored" if size[0] == height[row] else "upright", []).append(file.name)
    if len(examples) > 1:
        account.doubt(
            f"{shown(examples['upright'][0])} was annotated upright and {shown(examples['stored'][0])} as stored, "
            'before its EXIF orientation, so the objects of one kind are misplaced. "feedline check" lists those.'
        )
    is_upright = len(examples.get("upright", ())) > len(examples.get("stored", ()))
    return assembly.in_space(catalog, "upright") if is_upright else catalog
