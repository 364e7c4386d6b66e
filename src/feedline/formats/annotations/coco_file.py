"""One COCO file as arrays. Annotations are decoded a block at a time, so few are ever Python objects together."""

import itertools
import mmap
import operator
import os
import re
import struct
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from feedline.core import outlines, urls
from feedline.core.errors import BadSample, DataError, shown
from feedline.formats import walking
from feedline.formats.annotations import assembly
from feedline.storage import text
from feedline.storage.opening import opened

T = TypeVar("T")
Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | str
Side = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_BLOCK = 1024
_RECORDS_IN_MEMORY = 64 * _BLOCK
_LARGE_BYTES = 1 << 24


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: Annotated[str, msgspec.Meta(pattern=r"^[^\x00]+$")]
    width: Side | None = None
    height: Side | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int


class _Runs(msgspec.Struct, gc=False):
    size: tuple[Side, Side] | None = None
    counts: list[int] | str = ""


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: list[float] | None = None
    area: float | None = None
    iscrowd: Side | bool | None = None
    segmentation: list[list[float]] | _Runs | None = None
    keypoints: list[float] | None = None


class _Sections(msgspec.Struct):
    images: list[msgspec.Raw]
    categories: list[msgspec.Raw] | None = None
    annotations: list[msgspec.Raw] | None = None


class _Categories(msgspec.Struct):
    categories: list[msgspec.Raw] | None = None


class Content(NamedTuple):
    images: list[Image]
    categories: dict[Id, str]
    rows: NDArray[np.int64]
    """Each object's position in `images`, or -1 if it is left out."""
    values: dict[str, NDArray[Any]]
    """The objects' columns. "labels" are positions in `categories`."""
    masks: list[bytes] | None


def categories_of(path: str, encoding: str | None) -> dict[Id, str]:
    return _categories(path, _whole(path, _bytes(path, encoding), _Categories).categories or [])


def read(path: str, encoding: str | None, left_out: assembly.LeftOut) -> Content:
    whole = _whole(path, data := _bytes(path, encoding), _Sections)
    records = whole.annotations or []
    _refuse_other_kinds(path, bytes(records[0]) if records else b"")
    images = [image for _, block in _blocks(path, "images", whole.images, Image) for image in block]
    row_of: dict[Id, int] = {}
    for row, image in enumerate(images):
        if row_of.setdefault(image.id, row) != row:
            raise _malformed(path, "images", row, f"its id {image.id!r} is that of images[{row_of[image.id]}] too")
    categories = _categories(path, whole.categories or [])
    label_of = {key: label for label, key in enumerate(categories)}
    blocks, masks = [_columns([], row_of, label_of)], list[bytes]()
    for start, block in _blocks(path, "annotations", records, _Annotation):
        if isinstance(data, mmap.mmap) and start % _RECORDS_IN_MEMORY == 0:
            data.madvise(mmap.MADV_DONTNEED)
        try:
            for each in block:
                masks.append(_completed(each, images, row_of))
        except (ValueError, BadSample, OverflowError, struct.error) as error:
            raise _malformed(path, "annotations", len(masks), str(error)) from None
        blocks.append(own := _columns(block, row_of, label_of))
        if len(wrong := np.flatnonzero(~np.isfinite(own["boxes"]).all(1))):
            raise _malformed(path, "annotations", start + wrong[0], "its bbox is not finite")
        for at in np.flatnonzero((own["rows"] < 0) | (own["labels"] < 0)).tolist():
            key, kind = ("image_id", "images") if own["rows"][at] < 0 else ("category_id", "categories")
            reason = (
                f"has the {key} {getattr(block[at], key)!r} in annotations[{start + at}], which is not in its {kind}"
            )
            left_out.add(f"Objects of unknown {'images' if kind == 'images' else 'classes'}", path, reason)
            own["rows"][at] = -1
    del data, whole, records  # They hold the file's bytes.
    points = max(each["keypoints"].shape[1] for each in blocks)
    for own in blocks:
        own["keypoints"] = np.pad(own["keypoints"], [(0, 0), (0, points - own["keypoints"].shape[1]), (0, 0)])
    values = {name: np.concatenate([each[name] for each in blocks]) for name in blocks[0]}
    if not points:
        del values["keypoints"]
    has_masks = masks.count(outlines.EMPTY) < len(masks)
    return Content(images, categories, values.pop("rows"), values, masks if has_masks else None)


def _refuse_other_kinds(path: str, first: bytes) -> None:
    if b'"segments_info"' in first:
        raise DataError(f"{shown(path)} holds COCO's panoptic segments, which are not read. Load instances_SPLIT.json.")
    if b'"caption"' in first and b'"category_id"' not in first:
        raise DataError(
            f"{shown(path)} holds COCO's captions, and no objects. Load instances_SPLIT.json, or for the captions a "
            'dict such as {"image": paths, "caption": texts}.'
        )


def _whole(path: str, data: bytes | mmap.mmap, kind: type[T]) -> T:
    if re.match(rb"\s*\[", data):
        raise DataError(
            f"{shown(path)} is a list, as a model's results in COCO's format are, and names no image files. Load the "
            'file that has "images", "annotations" and "categories". If it is a manifest, pass format="manifest".'
        )
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        raise DataError(
            f"{shown(path)} is no COCO file: {shown(str(error))}. Correct it, or leave format out."
        ) from None
    except (ValueError, RecursionError) as error:
        place = re.search(r"\(byte (\d+)\)", str(error))
        line = data[: int(place[1]) if place else None].count(b"\n") + 1
        raise DataError(f"{shown(path)}, line {line} is not valid JSON ({error}). Correct it.") from None


def _bytes(path: str, encoding: str | None) -> bytes | mmap.mmap:
    """A large file in plain UTF-8 is mapped, so that what has been decoded can leave this process's memory."""
    if not (encoding or urls.is_url(path)):
        with opened(path) as file:
            if os.fstat(file.fileno()).st_size > _LARGE_BYTES and re.match(rb'\s*\{\s*"', file.read(256)):
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return text.read(path, encoding=encoding).encode(errors="replace")


def _blocks(path: str, section: str, records: list[msgspec.Raw], kind: type[T]) -> Iterator[tuple[int, list[T]]]:
    # Some tools write 640.0 or "640" for 640.
    decode = msgspec.json.Decoder(kind, strict=False).decode
    for start in range(0, len(records), _BLOCK):
        block: list[T] = []
        try:
            block.extend(map(decode, records[start : start + _BLOCK]))
        except UnicodeDecodeError:
            raise DataError(f"{shown(path)} is not UTF-8. Pass the encoding= that it was saved in.") from None
        except ValueError as error:
            raise _malformed(path, section, start + len(block), str(error)) from None
        yield start, block


def _malformed(path: str, section: str, at: int, cause: str) -> DataError:
    return DataError(f"{shown(path)}, {section}[{at}] is malformed: {shown(cause)}. Correct or remove that record.")


def _categories(path: str, records: list[msgspec.Raw]) -> dict[Id, str]:
    """Returns the names by id, in the order of the ids."""
    names: dict[Id, str] = {}
    for start, block in _blocks(path, "categories", records, _Category):
        for at, each in enumerate(block, start):
            if names.setdefault(each.id, name := str(each.name).strip()) != name:
                raise _malformed(path, "categories", at, f"its id {each.id!r} is that of {names[each.id]!r} too")
    return by_id(names)


def by_id(names: Mapping[Id, str]) -> dict[Id, str]:
    keys = sorted(names, key=lambda key: walking.in_natural_order(key) if isinstance(key, str) else ["", key])
    return {key: names[key] for key in keys}


def _completed(each: _Annotation, images: list[Image], row_of: Mapping[Id, int]) -> bytes:
    """Checks an annotation, gives it a box if it has only a mask or keypoints, and returns its outline."""
    shape, outline = each.segmentation, outlines.EMPTY
    if isinstance(shape, list):
        for polygon in shape:
            if len(polygon) % 2:
                raise ValueError(f"a polygon has {len(polygon)} numbers, and needs an x and a y for each corner")
        outline = outlines.of_polygons(shape) if any(shape) else outline
    elif shape is not None and shape.counts:
        if not (shape.size and all(shape.size)):
            raise ValueError("its run lengths have no size")
        image = images[row_of[each.image_id]] if each.image_id in row_of else None
        if image and image.height and image.width and shape.size != (image.height, image.width):
            raise ValueError(f"its mask has the size {list(shape.size)}, and its image {[image.height, image.width]}")
        if isinstance(shape.counts, list) and sum(shape.counts) != shape.size[0] * shape.size[1]:
            raise ValueError("its run lengths do not add up to its size")
        outline = outlines.of_runs(*shape.size, shape.counts)
    if each.keypoints and len(each.keypoints) % 3:
        raise ValueError(f"it has {len(each.keypoints)} numbers in keypoints, which needs x, y and visibility for each")
    if not each.bbox:
        each.bbox = _box_around(outline, each.keypoints or [])
    elif len(each.bbox) != 4:
        raise ValueError(f"its bbox has {len(each.bbox)} numbers, and needs left, top, width and height")
    if each.area is None:
        each.area = each.bbox[2] * each.bbox[3]
    return outline


def _box_around(outline: bytes, keypoints: list[float]) -> list[float]:
    [shape], points = outlines.decoded(outline), np.reshape(keypoints, (-1, 3))
    if isinstance(shape, outlines.Runs):
        is_set = (np.arange(len(shape.lengths)) % 2 > 0).repeat(shape.lengths).reshape(shape.width, shape.height)
        pixels = np.argwhere(is_set)
        corners = np.concatenate([pixels, pixels + 1])
    else:
        corners = np.concatenate(shape) if shape else points[points[:, 2] > 0, :2]
    if not len(corners):
        raise ValueError("it has no bbox, and no mask or keypoints to take one from")
    return [*corners.min(0).tolist(), *np.ptp(corners, 0).tolist()]


def _columns(block: list[_Annotation], row_of: Mapping[Id, int], label_of: Mapping[Id, int]) -> dict[str, NDArray[Any]]:
    flat = itertools.chain.from_iterable(map(operator.attrgetter("bbox"), block))
    boxes = np.fromiter(flat, np.float64, 4 * len(block)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    points = [each.keypoints for each in block]
    keypoints = np.zeros((len(block), max(map(len, filter(None, points)), default=0)), np.float32)
    for at, own in enumerate(points if keypoints.size else ()):
        keypoints[at, : len(own or ())] = own or ()
    with np.errstate(over="ignore"):
        return {
            "boxes": boxes.astype(np.float32),
            "labels": np.array([label_of.get(each.category_id, -1) for each in block], np.int64),
            "iscrowd": np.array([each.iscrowd or 0 for each in block], np.int64),
            "area": np.array([each.area for each in block], np.float32),
            "keypoints": keypoints.reshape(len(block), keypoints.shape[1] // 3, 3),
            "rows": np.array([row_of.get(each.image_id, -1) for each in block], np.int64),
        }
