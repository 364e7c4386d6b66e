"""Which of a table's columns hold images, and where those are."""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.core import account, urls
from feedline.core.errors import shown
from feedline.core.files import ABSENT, UNCHECKED, WHOLE_FILE, Files, Home, has_image_extension
from feedline.formats import media, path_repair, signatures
from feedline.formats.arrow import layout, members, schemas, values
from feedline.formats.manifests import headers
from feedline.formats.manifests.roots import exists
from feedline.formats.options import FILE_TYPES, SourceOptions

_PROBES = 32
_USUAL_NAMES = ("image", "img", "jpg", "jpeg", "png", "webp")


def _probes(column: pa.ChunkedArray) -> list[str]:
    spread = (column[row].as_py() for row in range(0, len(column), len(column) // _PROBES + 1))
    return [str(each) for each in spread if each not in (None, "")]


def _names_images(column: pa.ChunkedArray) -> bool:
    probes = _probes(column) if schemas.is_text(column.type) else []
    return 2 * sum(map(has_image_extension, probes)) > len(probes)


def _is_declared(schema: pa.Schema, name: str) -> bool:
    return schemas.features(schema).get(name, {}).get("_type") == "Image" or name.casefold() in _USUAL_NAMES


def are_in(table: pa.Table) -> bool:
    """Whether a table that has not been indexed has a column of images. It reads only a few rows."""
    for name in schemas.file_columns(table.schema):
        starts = members.contents(table[name].slice(0, _PROBES)).to_pylist()
        if _is_declared(table.schema, name) or any(map(signatures.is_an_image, filter(None, starts))):
            return True
    return any(map(_names_images, table.columns))


def columns_in(table: pa.Table, seen: set[str], roots: Sequence[str], options: SourceOptions) -> list[str]:
    """The image columns of an index, the default first. `seen` has those whose bytes look like images."""
    kinds = {name: options.type_of(name) for name in table.column_names}
    embedding = [field.name for field in table.schema if members.has_members(field)]
    texts = [field.name for field in table.schema if schemas.is_text(field.type)]
    ids = [field.name for field in table.schema if pa.types.is_integer(field.type)]
    said = [name for name in embedding + texts + ids if kinds[name] in FILE_TYPES]
    found = [
        name
        for name in embedding
        if not kinds[name]
        and (name in seen or _is_declared(table.schema, name) or _names_images(pc.struct_field(table[name], "name")))
    ]
    # Beside embedded images, a column of file names or URLs only says where they came from.
    if not any(name in embedding and kinds[name] != "mask" for name in found + said):
        texts = [name for name in texts if not kinds[name]]
        found += [name for name in texts if _names_images(table[name])]
        if not found and "image" not in kinds.values():
            ids = [
                name for name in ids if name.casefold() == "id" or media.IMAGES.column_names.fullmatch(name.casefold())
            ]
            found = [name for name in texts + ids if _holds_bare_names(name, table[name], roots)][:1]

    def rank(name: str) -> tuple[bool, ...]:
        is_a_mask = kinds[name] == "mask" or layout.is_named_as_a_mask(name)
        is_a_url = name in texts and any(map(urls.is_url, _probes(table[name])))
        return kinds[name] != "video", is_a_mask, name.casefold() != "image", name not in said, is_a_url

    return sorted([name for name in table.column_names if name in found + said], key=rank)


def remedy_for_none(schema: pa.Schema, options: SourceOptions) -> str:
    """What to do about a table in which no images are found."""
    for field in schema:
        is_meant = options.type_of(field.name) == "image" or field.name.casefold() in _USUAL_NAMES
        if is_meant and schemas.is_list(getattr(field.type, "storage_type", field.type)):
            return (
                f"{field.name!r} holds lists, which cannot be read in place. If they are pixels, make one array of "
                'them and pass {"image": array}, or store them as PNG files\' bytes.'
            )
    return 'Name it with types={"NAME": "image"}, and give root= if it holds paths that start in another folder.'


def _holds_bare_names(name: str, column: pa.ChunkedArray, roots: Sequence[str]) -> bool:
    """Whether a column names images without their extensions, as Kaggle's ids do."""
    if name.casefold() in headers.LABEL_NAMES:
        return False
    probes = _probes(column)
    are_urls = any(map(urls.is_url, probes)) and bool(media.IMAGES.column_names.fullmatch(name.casefold()))
    return are_urls or any(exists(probe, root) for root in roots for probe in probes[:4])


def files(source: str, name: str, column: pa.ChunkedArray, homes: Sequence[Home], roots: Sequence[str]) -> Files:
    """`roots` has the folders in which paths may start, the likeliest first."""
    if not pa.types.is_struct(column.type):
        return _of_paths(source, name, column.cast(pa.large_string()), np.arange(len(column)), roots)
    names, places = pc.struct_field(column, "name"), np.full((len(column), 4), UNCHECKED, np.int64)
    for at, part in enumerate(members.PLACE):
        places[:, at] = pc.struct_field(column, part).to_numpy()
    outside = np.flatnonzero(places[:, 2] == WHOLE_FILE)
    if len(absent := np.flatnonzero(places[:, 2] == ABSENT)):
        which = f"{len(absent):,} rows such as row {absent[0]} have" if len(absent) > 1 else f"row {absent[0]} has"
        account.doubt(
            f'In {shown(source)}, {which} no {name!r}. Such a row is a bad sample, which on_error="skip" passes over.'
        )
    if len(outside) == len(column):
        return _of_paths(source, name, names, outside, roots)
    if not len(outside):
        return _of_members(names, places, homes)
    inside = np.flatnonzero(places[:, 2] != WHOLE_FILE)
    parts = [
        _of_members(names.take(inside), places[inside], homes),
        _of_paths(source, name, names.take(outside), outside, roots),
    ]
    return Files.joined(parts).take(np.argsort(np.concatenate([inside, outside])))


def _of_members(names: pa.ChunkedArray, places: members.Places, homes: Sequence[Home]) -> Files:
    used, places[:, 0] = np.unique(places[:, 0], return_inverse=True)
    return Files(tuple(homes[home] for home in used), values.texts(names), places)


def _of_paths(source: str, name: str, column: pa.ChunkedArray, rows: members.Places, roots: Sequence[str]) -> Files:
    paths = [path or "" for path in column.to_pylist()]
    filled = list(filter(None, paths))
    is_whole = all(urls.is_url(path) or os.path.isabs(path) for path in filled) and "\0" not in "".join(filled)
    if filled and is_whole and (urls.is_url(filled[0]) or os.path.exists(filled[0])):
        return Files.of_paths(paths)
    likely = (root for root in roots if len(roots) > 1 and any(exists(path, root) for path in filled[:4]))
    return path_repair.files(name, paths, next(likely, roots[0]), lambda at: f"Row {rows[at]} of {shown(source)}")
