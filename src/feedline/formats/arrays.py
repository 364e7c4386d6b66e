"""The format of images in memory: an array, a tensor or a list, alone or as a column of a dict or a data frame."""

import contextlib
import dataclasses
import io
import os
import reprlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import account
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, OptionError
from feedline.core.files import ABSENT, UNCHECKED, WHOLE_FILE, Files
from feedline.core.texts import Texts
from feedline.formats import columns, pixels, signatures
from feedline.formats.arrow.layout import is_named_as_a_mask
from feedline.formats.options import SourceOptions
from feedline.storage import memory

OPTIONS = getattr(columns, "OPTIONS", ())
_BYTES = (bytes, bytearray, memoryview)
_ITEMS_INSPECTED = 16


def _is_a(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def _is_an_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or _is_a(value, "torch", "Tensor")


def _is_a_picture(item: Any) -> bool:
    """Whether an item is a PIL image, an encoded one, or a dict of `bytes` and `path` as `datasets` stores it."""
    if isinstance(item, Mapping):
        return item.keys() == {"bytes", "path"}
    return signatures.is_an_image(item) if isinstance(item, _BYTES) else _is_a(item, "PIL.Image", "Image")


def _first_items(values: Any) -> list[Any]:
    is_a_list = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim == 1)
    return list(values[:_ITEMS_INSPECTED] if is_a_list else getattr(values, "iloc", ())[:_ITEMS_INSPECTED])


def _holds_images(values: Any) -> bool:
    """Whether a column that is meant to be images has them itself, and not their paths."""
    if _is_an_array(values) and values.ndim > 1:
        return True
    return any(_is_a_picture(each) or (_is_an_array(each) and each.ndim > 1) for each in _first_items(values))


def _names_in(source: Any) -> list[Any]:
    """The columns of a dict or of a pandas data frame."""
    return list(source) if isinstance(source, Mapping) or _is_a(source, "pandas", "DataFrame") else []


def _holds_pictures(values: Any) -> bool:
    return any(map(_is_a_picture, _first_items(values)))


def _is_shaped_as_pictures(values: Any) -> bool:
    is_of_bytes = _is_an_array(values) and str(values.dtype).endswith("uint8")
    return is_of_bytes and pixels.has_the_usual_shape(tuple(values.shape))


def _is_a_tuple_of_columns(source: Any) -> bool:
    """Whether this is like (images, labels), which as a dataset object would have just those two samples."""
    if not (isinstance(source, tuple) and len(source) > 1 and _is_an_array(source[0]) and source[0].ndim > 2):
        return False
    shapes = [
        tuple(each.shape) if _is_an_array(each) else (len(each),) if isinstance(each, list) else () for each in source
    ]
    return all(shape[:1] == shapes[0][:1] for shape in shapes) and len(shapes[1]) != len(shapes[0])


def recognizes(source: Any) -> bool:
    """On its own, an array must be uint8 and shaped like images, since any other is a dataset object."""
    if _is_an_array(source) and source.ndim > 1:
        return _is_shaped_as_pictures(source)
    if isinstance(source, list | tuple | np.ndarray):
        return _holds_pictures(source) or _is_a_tuple_of_columns(source)
    return any(isinstance(name, str) and _may_hold_images(name, source[name]) for name in _names_in(source))


def _may_hold_images(name: str, values: Any) -> bool:
    """A matrix is a column of vectors, unless it has the name "image"."""
    return _holds_images(values) and (name == "image" or not _is_an_array(values) or values.ndim != 2)


def _image_columns(source: Any, options: SourceOptions) -> list[str]:
    """An array may as well be a target, so it takes the name "image" or `types` to make images of it."""
    names = [name for name in _names_in(source) if isinstance(name, str) and _holds_images(source[name])]
    said = [name for name in names if name == "image" or options.type_of(name) in ("image", "mask")]
    if "image" in _names_in(source) and "image" not in names:  # It has paths, beside which thumbnails are left out.
        return said
    return [name for name in names if name in said or (not options.type_of(name) and _holds_pictures(source[name]))]


def read(source: Any, options: SourceOptions) -> Catalog:
    if _is_a_tuple_of_columns(source):
        raise OptionError('The source is a tuple of arrays. Name them, as in {"image": images, "label": labels}.')
    if not (_names_in(source) or options.given):
        return Catalog({"image": _files("the array" if _is_an_array(source) else "the list", source, options)})
    source = source if _names_in(source) else {"image": source}
    if not (held := {name: _column(name, source[name], options) for name in _image_columns(source, options)}):
        return _of_paths(source, options)
    # The other columns are read beside paths that stand in for the images.
    stand_ins = {name: [f"/memory/{row}.ppm" for row in range(len(files))] for name, files in held.items()}
    last = [name for name in held if is_named_as_a_mask(name)]  # The first column of images is the default.
    if isinstance(source, Mapping):
        whole = {name: source[name] for name in source if name not in last} | stand_ins
    else:
        whole = source.drop(columns=last).assign(**stand_ins)
    catalog = columns.read(whole, options)
    # A column such as "index" has been renamed.
    held = {name if name in catalog.images else f"source_{name}": files for name, files in held.items()}
    if len(catalog) < len(held[first := next(iter(held))]):  # A column of splits has chosen some rows.
        rows = np.array([Path(name).stem for name in catalog.images[first].names.tolist()], np.int64)
        held = {name: files.take(rows) for name, files in held.items()}
    return dataclasses.replace(catalog, columns=catalog.columns | held)


def _of_paths(source: Any, options: SourceOptions) -> Catalog:
    """Reads columns whose arrays are not known to be images. If nothing else could be, the error names one."""
    arrays = [name for name in _names_in(source) if _is_an_array(source[name]) and source[name].ndim > 2]
    has_paths = any(
        isinstance(each, str | os.PathLike) for name in _names_in(source) for each in _first_items(source[name])
    )
    if arrays and not (has_paths or options.root or options.types or "image" in _names_in(source)):
        raise OptionError(
            f'The table has no column "image". If {arrays[0]!r} holds the images, rename it, or pass '
            f'types={{{arrays[0]!r}: "image"}}.'
        )
    return columns.read(source, options)


def _column(name: str, values: Any, options: SourceOptions) -> Files:
    is_mask = options.type_of(name) == "mask"
    return dataclasses.replace(_files(f"the column {name!r}", values, options), is_mask=is_mask)


def _as_numpy(name: str, values: Any) -> NDArray[Any]:
    try:
        return np.asarray(values.detach().cpu() if _is_a(values, "torch", "Tensor") else values)
    except (TypeError, RuntimeError) as error:
        raise OptionError(f"The images in {name} cannot be read ({error}). Convert them to uint8 or float32.") from None


def _checked(name: str, array: NDArray[Any]) -> pixels.Layout:
    if isinstance(layout := pixels.layout_of(name, array.shape, array.dtype), str):
        raise OptionError(f"The array of images in {name} {layout}")
    return layout


def _files(name: str, values: Any, options: SourceOptions) -> Files:
    if not (_is_an_array(values) and values.ndim > 1):
        return _of_items(name, list(values), options.root)
    array = _as_numpy(name, values)
    layout = _checked(name, array)
    with memory.Holder("array") as holder:
        if layout.is_as_stored and array.flags.c_contiguous:
            home, offset = holder.locate(pixels.bytes_of(array), array.ctypes.data)
        else:
            home, offset = 0, 0
            for part in layout.converted(array):
                holder.append(part)
    return layout.files(holder.homes[home], offset, len(array))


def _of_items(name: str, items: Sequence[Any], root: str | None) -> Files:
    places, names = np.tile(np.array([0, 0, ABSENT, UNCHECKED], np.int64), (len(items), 1)), []
    with memory.Holder("list") as holder:
        for row, item in enumerate(items):
            item = (item["bytes"] or item["path"]) if isinstance(item, Mapping) and _is_a_picture(item) else item
            names.append(f"image {row}")
            if isinstance(item, str | os.PathLike):
                names[row], places[row, 2] = os.path.abspath(os.path.join(root or "", item)), WHOLE_FILE
            elif item is not None:
                data = item if isinstance(item, _BYTES) else _encoded(name, row, item)
                places[row, 1:3] = holder.append(memoryview(data)), memoryview(data).nbytes
    account.found(len(items))
    return Files((holder.homes[0],), Texts.of([names]), places)


def _encoded(name: str, row: int, item: Any) -> bytes:
    """A PIL image or an array as a file, which serves as a picture, as a mask and at full range."""
    if _is_a(item, "PIL.Image", "Image"):
        with contextlib.suppress(OSError):  # Pillow decodes a file only now.
            if item.mode in ("P", "LA", "RGBA"):
                item.save(file := io.BytesIO(), "PNG", compress_level=0)
                return file.getvalue()
            item = np.asarray(item if item.mode in ("1", "L", "F") or item.mode[0] == "I" else item.convert("RGB"))
            item = item.view(np.uint8) != 0 if item.dtype == bool else item  # Pillow stores True as 255.
    if not _is_an_array(item):
        raise DataError(f"Row {row} of {name} is {reprlib.repr(item)}, which is no image. Leave that row out.")
    array = _as_numpy(name, item)[None]
    array = array[..., None] if array.ndim == 3 else array
    layout = _checked(name, array)
    return layout.header + b"".join(layout.converted(array))
