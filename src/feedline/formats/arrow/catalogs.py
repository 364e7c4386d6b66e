"""A catalog from the indexes of one or more tables."""

import itertools
import json
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.core import account
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, OptionError, listed, shown
from feedline.core.files import Home
from feedline.core.texts import Texts
from feedline.formats import joining, labelling, media
from feedline.formats.arrow import images, labels, layout, members, schemas, values
from feedline.formats.arrow.members import Index
from feedline.formats.options import SourceOptions

OtherClasses = Callable[[str], Iterable[list[str]]]
"""Given the label's column, yields its classes in the source's other splits."""


def of(indexes: Sequence[Index], roots: Sequence[str], options: SourceOptions, others: OtherClasses) -> Catalog:
    """Neighbours with the same columns are read as one table, so that a column's type does not depend on the shard."""
    filled = [index for index in indexes if index.table.num_rows]
    if not filled:
        raise DataError(f"{shown(indexes[0].name)} has no rows. Check the file, or the filter that made it.")
    groups = [list(group) for _, group in itertools.groupby(filled, _layout)]
    parts, label_names = zip(*(_catalog(group, roots, options) for group in groups), strict=True)
    catalog = joining.joined(parts, [group[0].name for group in groups])
    if catalog.classes and not options.classes:
        differing = [classes for classes in others(label_names[0]) if classes and classes != catalog.classes]
        if differing:
            catalog = labelling.with_classes(catalog, tuple(sorted(set(catalog.classes).union(*differing))))
    return _of_one_split(catalog, filled[0], options.split)


def _of_one_split(catalog: Catalog, first: Index, split: str | None) -> Catalog:
    """Applies a column of splits. It comes last, so that classes are numbered over all rows."""
    column = catalog.columns.get(schemas.split_column(first.table.schema) or "")
    cells = column.tolist() if isinstance(column, Texts) else []
    names = sorted(set(cells))
    if split is not None:
        own = layout.split_named(first.name, names, split)
        return catalog.take(np.flatnonzero([cell == own for cell in cells]))
    if len(names) > 1:
        account.doubt(
            f"The rows of {shown(first.name)} are in the splits {listed(names, 10)}, and all are read. To read one, "
            "pass split=."
        )
    return catalog


def _layout(index: Index) -> object:
    return [(field.name, field.type) for field in index.table.schema], schemas.class_names(index.table.schema)


def _joined(group: Sequence[Index]) -> tuple[pa.Table, list[Home]]:
    first, homes = group[0].table.schema, list[Home]()
    chunks: list[list[pa.Array]] = [[] for _ in first]
    for index in group:
        for own, field, column in zip(chunks, first, index.table.columns, strict=True):
            for chunk in column.chunks:
                if members.has_members(field):
                    name, home, *rest = chunk.flatten()
                    chunk = pa.StructArray.from_arrays([name, pc.add(home, len(homes)), *rest], fields=list(field.type))
                own.append(chunk)
        homes += index.homes
    columns = [pa.chunked_array(own, field.type) for own, field in zip(chunks, first, strict=True)]
    return pa.Table.from_arrays(columns, schema=first), homes


def _catalog(group: Sequence[Index], roots: Sequence[str], options: SourceOptions) -> tuple[Catalog, str]:
    """Returns the catalog, and the column that its label comes from."""
    source = group[0].name if len(group) == 1 else f"{group[0].name} and {len(group) - 1:,} more"
    table, homes = _joined(group)
    seen = {field.name for index in group for field in index.table.schema if members.looks_like_images(field)}
    if not (pictures := images.columns_in(table, seen, roots, options)):
        raise DataError(
            f"{shown(source)} has no column of images among {listed(table.column_names)}. "
            + images.remedy_for_none(table.schema, options)
        )
    account.note(
        f"The images are in the column{'s' * (len(pictures) > 1)} {listed([repr(name) for name in pictures])}."
    )
    usable = [field.name for field in table.schema if field.name not in pictures and _is_kept(field)]
    label = labels.chosen(table.schema, usable, options)
    if label is not None and label not in usable:
        remedy = f'For a mask, pass types={{{label!r}: "mask"}}' if label in pictures else "Name another column"
        raise OptionError(f"label names {label!r}, which holds neither numbers nor text. {remedy}.")
    numbered = None if label is None else labels.label_of(source, table, label, options)
    if label is not None and numbered is None:
        account.doubt(
            f"{label!r} holds lists of different lengths, so it is not taken as the label. If they are tags, pass "
            f'types={{{label!r}: "tags"}}.'
        )
    columns: dict[str, Column] = {}
    for name in pictures:
        with media.reading(media.of_type(options.type_of(name))):
            columns[name] = images.files(source, name, table[name], homes, roots).holding(media.noun())
    for name in usable:
        if not (numbered and name == label == "label"):
            try:
                columns[name] = _column(table, name, options)
            except (pa.ArrowException, ValueError, OverflowError) as error:  # Such as an unknown time zone.
                account.note(f"The column {name!r} is left out, since it cannot be converted: {shown(str(error))}.")
    # Batches have an "index" and an "image" of their own.
    is_taken = {"index": True, "image": "image" not in pictures, "label": label is not None}
    columns = {f"source_{name}" if is_taken.get(name) else name: column for name, column in columns.items()}
    catalog = Catalog(columns | {"label": numbered[0]}, numbered[1]) if numbered else Catalog(columns)
    if "episode" in columns:
        catalog = catalog.with_column("episode", columns["episode"])
    return catalog, label or ""


def _is_kept(field: pa.Field) -> bool:
    if field.name.startswith("__index_level_") or not field.name:
        account.note(f"The column {field.name!r} is left out, as the index of a data frame.")
    elif members.has_members(field):
        account.note(
            f"The column {field.name!r} is left out, since its bytes do not look like images. If they are, pass "
            f'types={{{field.name!r}: "image"}}.'
        )
    elif kind := members.type_left_out(field):
        account.note(f"The column {field.name!r} is left out, since a batch cannot hold its type, {shown(kind[:80])}.")
    else:
        return True
    return False


def _column(table: pa.Table, name: str, options: SourceOptions) -> Column:
    classes, kind = schemas.class_names(table.schema).get(name), options.type_of(name)
    if not classes or kind not in ("tags", "text"):
        return values.column(name, table[name])
    names = dict(enumerate(classes))
    return Texts.of_any(
        json.dumps([names[each] for each in cell if each in names]) if isinstance(cell, list) else names.get(cell, "")
        for cell in table[name].to_pylist()
    )
