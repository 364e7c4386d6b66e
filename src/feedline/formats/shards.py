"""A WebDataset shard. A sample is the consecutive members that share a name up to the base name's first dot."""

import os

from feedline.core import account, urls
from feedline.core.catalog import Catalog, Column
from feedline.core.errors import DataError, OptionError, listed, shown
from feedline.core.files import Files, Home
from feedline.core.members import Members
from feedline.formats import column_types, member_columns
from feedline.formats.options import SourceOptions
from feedline.formats.tar_index import TarIndex
from feedline.storage import filesystem, members, unpacking

READS_URLS = True
OPTIONS = ("label",)
_RESERVED = ("", "image", "label", "index", "episode", "step")
"""Members with one of these as their suffix get a column whose name starts with a dot."""


def recognizes(path: str) -> bool:
    return unpacking.is_tar(path)


def read(path: str, options: SourceOptions) -> Catalog:
    return of_index(TarIndex(path), options)


def of_index(index: TarIndex, options: SourceOptions) -> Catalog:
    path, facts = index.path, index.facts
    if facts.refusal:
        raise DataError(shown(path) + facts.refusal)
    origin = urls.redacted(filesystem.absolute(path)).removesuffix("?***")
    homes = (Home(os.fsencode(filesystem.absolute(index.plain)), os.fsencode(origin), members.edition_of(index.plain)),)
    columns: dict[str, Column] = {}
    for name, (names, places) in index.images.items():
        aliases = tuple(suffix.rpartition(".")[0] or suffix for suffix in facts.images[name][0])
        columns[name] = Files(homes, names, places, aliases=aliases)
    images = Catalog(dict(columns))
    others = {
        "." * (suffix in _RESERVED) + suffix: Members(homes, places, suffix, options.encoding or "utf-8")
        for suffix, places in index.others.items()
    }
    if label := _label_column(index, options):
        columns["label"] = _labels(index, images, others[label], options)
        others = {name: column for name, column in others.items() if not name == label == "cls"}
    catalog = Catalog.of(columns | others)
    if label:
        account.note(f"The label is each sample's .{shown(label)} member.")
    if facts.unused:
        account.note(
            f"These members of the shards are never loaded: {listed([f'.{each}' for each in facts.unused], 5)}."
        )
    for sentence in facts.notes:
        account.note(f"In {shown(path)}, {sentence}")
    for sentence in facts.doubts_as_a_shard if options.format is None else ():
        account.doubt(f"In {shown(path)}, {sentence}")
    if not (label or options.label or "tags" in (options.types or {}).values()):
        _suggest_labels(index, others, options)
    account.found(len(catalog))
    catalog, rest = member_columns.applied(catalog, options.without("label") if label else options, kept_for=path)
    if rest.label and catalog.find(rest.label, "label") in catalog.images:
        raise OptionError(f"label names {rest.label!r}, which holds images. Name a member such as cls or json.label.")
    return catalog


def _label_column(index: TarIndex, options: SourceOptions) -> str | None:
    """The suffix of the cls members that are the label. By default, that is cls, or else the only one."""
    classes, named = index.facts.classes, (options.label or "label").lower()
    if named != "label":
        return named if named in classes and not options.type_of(named) else None
    if "cls" in classes:
        return "cls"
    return next(iter(classes)) if len(classes) == 1 and all(map(all, classes.values())) else None


def _labels(index: TarIndex, images: Catalog, column: Members, options: SourceOptions) -> Column:
    def where(row: int) -> str:
        return images.shown_member(column, row)

    texts = index.class_texts(column.suffix)
    if not all(index.facts.classes[column.suffix]):
        raise DataError(f"{where(texts.index(''))} is missing or empty, and other samples have a label. Add it.")
    if options.encoding:
        texts = [text.strip() for text in member_columns.texts(images, column, index.path)]
    if options.type_of("label") in ("text", "tags"):
        return column_types.texts("label", texts, where)
    return column_types.column("label", texts, where)


def _suggest_labels(index: TarIndex, others: dict[str, Members], options: SourceOptions) -> None:
    """The sentences name no shard, so that a thousand shards give each only once."""
    candidates = [name for name, column in others.items() if column.suffix.rpartition(".")[2] in ("cls", "label")]
    if candidates := candidates + index.facts.label_keys:
        account.doubt(
            f"The shards are read without labels, although they have {listed(candidates, 5)}. To use one, pass "
            f'label="{shown(candidates[0])}".'
        )
    elif index.facts.folders > 1 and options.format is None:
        account.doubt(
            "The shards are read without labels, although their images lie in several folders. If those are classes, "
            'pass format="folder". If not, pass format="webdataset".'
        )
