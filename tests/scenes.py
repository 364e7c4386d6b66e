"""Images of painted rectangles whose colours say which object they are, and checks that labels still lie on them."""

import io

import numpy as np
import PIL.Image

import feedline
from feedline.core import outlines
from feedline.core.ragged import Ragged

BACKGROUND = 40
COLOURS = np.array([(r, g, b) for r in (90, 170, 250) for g in (90, 170, 250) for b in (90, 170, 250)], np.uint8)
"""A label's colour. Rows have labels of their own, so that a mosaic's objects can be told apart."""
FLIP_MAP = [1, 0, 2]


def encoded(rgb, orientation=1, kind="PNG"):
    exif, file = PIL.Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    PIL.Image.fromarray(rgb).save(file, kind, exif=exif, quality=100, subsampling=0)
    return file.getvalue()


def keypoints_in(boxes):
    """Two points, left and right of each box's centre, and a third that is not labelled."""
    centres, reach = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 6 * (1, 0)
    points = np.zeros((len(boxes), 3, 3), np.float32)
    points[:, 0, :2], points[:, 1, :2], points[:, :2, 2] = centres - reach, centres + reach, (2, 1)
    return points


def write(folder, orientations=(1, 6, 1, 2, 3, 4, 5, 7, 8)):
    """Returns a table whose annotations count stored pixels. Its third row has no objects."""
    rng, boxes, labels = np.random.default_rng(0), [], []
    (folder / "images").mkdir(parents=True)
    for row, orientation in enumerate(orientations):
        height, width = rng.integers(120, 200, 2)
        image = np.full((height, width, 3), BACKGROUND, np.uint8)
        cells = rng.permutation(4)[: 0 if row == 2 else 2 + row % 2]
        corners = np.column_stack([cells % 2 * (width // 2), cells // 2 * (height // 2)])
        starts = corners + rng.integers(4, 16, corners.shape)
        boxes.append(np.hstack([starts, starts + rng.integers(28, 42, corners.shape)]))
        labels.append(3 * row + np.arange(len(cells)))
        for (left, top, right, bottom), label in zip(boxes[-1], labels[-1], strict=True):
            image[top:bottom, left:right] = COLOURS[label]
        kind = "JPEG" if row % 2 else "PNG"
        (folder / f"images/{row}.{kind.lower()}").write_bytes(encoded(image, orientation, kind))
    table = feedline.index(folder / "images")
    table["bbox"], table["kind"] = boxes, labels
    table["points"] = list(map(keypoints_in, boxes))
    rows = [b"".join(outlines.of_polygons([box[[0, 1, 2, 1, 2, 3, 0, 3]]]) for box in own) for own in boxes]
    return with_column(table, "outlines", [np.frombuffer(row, np.uint8) for row in rows], "outlines")


def with_column(table, name, rows, content, space="stored"):
    """Returns a copy of the table with a column as a format would give it."""
    table = table[:]
    column = Ragged.of(np.concatenate(rows), list(map(len, rows)), content, space)
    table._catalog = table._catalog.with_column(name, column)
    return table


def fields(**more):
    return {
        "image": "image",
        "boxes": feedline.Boxes("bbox", labels="labels"),
        "labels": "kind",
        "points": feedline.Keypoints("points", FLIP_MAP),
        "masks": feedline.Mask("outlines"),
    } | more


def samples(source, **options):
    options = {"batch_size": 4, "normalize": None, "shuffle": False, "workers": 0, "fields": fields()} | options
    with feedline.load(source, **options) as stream:
        return samples_of(stream)


def samples_of(batches):
    return [{key: each[at] for key, each in batch.items()} for batch in batches for at in range(len(batch["index"]))]


def frozen(samples):
    return [{key: (each.dtype.str, each.shape, each.tobytes()) for key, each in own.items()} for own in samples]


def painted(image, label):
    return (abs(image.astype(int) - COLOURS[label]) < 12).all(2)


def around(region):
    rows, columns = np.nonzero(region)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
