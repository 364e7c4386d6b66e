"""The formats "parquet" and "arrow": a file, several files, a Hub repository or a `save_to_disk` folder."""

import contextlib
import importlib
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from feedline.core import account, urls
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, FeedlineError, missing, shown
from feedline.formats import splits
from feedline.formats.arrow import layout
from feedline.formats.arrow.layout import Shard
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem

if TYPE_CHECKING:
    import pyarrow as pa

ENDINGS = layout.ENDINGS
OPTIONS = ("split", "root", "label")
READS_URLS = True
_ENDINGS_OF = {"parquet": ENDINGS[:3], "arrow": ENDINGS[3:]}


def _require_pyarrow() -> None:
    try:
        importlib.import_module("pyarrow.parquet")
    except ImportError as error:
        raise missing("Reading Parquet and Arrow files", "pyarrow", error) from None


def recognizes(path: str) -> bool:
    if not filesystem.is_folder(path):
        return layout.has_known_ending(path) or _has_a_signature(path)
    if (found := layout.glance(path)) is None:
        return False
    return not found.has_rivals or _embeds_images(found.table)


def _has_a_signature(path: str) -> bool:
    with contextlib.suppress(OSError):
        if filesystem.is_file(path):
            with filesystem.binary(path) as file:
                return file.read(6).startswith((b"PAR1\x15", b"ARROW1"))
    return False


def _embeds_images(path: str) -> bool:
    """Whether a table is the dataset itself, and not a description of the files beside it."""
    try:
        _require_pyarrow()
        from feedline.formats.arrow import schemas, stored

        return bool(schemas.file_columns(stored.schema_of(path)))
    except FeedlineError:  # Reading it will then give the error.
        return layout.is_named_as_a_shard(path)


def read(path: str, options: SourceOptions) -> Catalog:
    if not filesystem.is_folder(path):
        return of_files([path], options)
    shards = layout.shards_in(path, _ENDINGS_OF.get(options.format or "", ENDINGS))
    chosen, others, options = _parted(path, layout.of_one_config(path, shards, options.split), options)
    layout.report_missing(chosen)
    return _catalog(chosen, others, path, options)


def are_tables(paths: Sequence[str], options: SourceOptions) -> bool:
    """Whether `of_files` should read these sources together."""
    if options.format not in (None, *_ENDINGS_OF) or not all(map(layout.has_known_ending, paths)):
        return False
    return all(filesystem.each(filesystem.is_file, paths))


def of_files(paths: Sequence[str], options: SourceOptions) -> Catalog:
    """Reads files in the order given. Without `split` they are all meant, whatever their splits."""
    shared = urls.without_query(os.path.commonprefix(list(paths)))  # noqa: RUF071 (cut back to a slash below)
    root = shared[: shared.rfind("/") + 1]
    shards = [layout.shard_at(path, root) for path in paths]
    if options.split and splits.chosen([root], options.split) and not any(each.split for each in shards):
        # Their common folder is the split.
        shards = [layout.shard_at(path, root[: root.rstrip("/").rfind("/") + 1]) for path in paths]
    name = paths[0] if len(paths) == 1 else root or "the list of files"
    chosen, others, options = _parted(name, shards, options)
    return _catalog(chosen, others, root, options)


def _parted(source: str, shards: list[Shard], options: SourceOptions) -> tuple[list[Shard], list[Shard], SourceOptions]:
    """Returns the shards of the chosen split and all others. `split` stays in the options if it is to choose rows."""
    names = [each.split for each in shards]
    if options.split is None or (len(set(names)) == 1 and _has_a_split_column(shards[0].path)):
        return shards, [], options
    own = layout.split_named(source, names, options.split)
    chosen, others = ([each for each in shards if (each.split == own) == is_own] for is_own in (True, False))
    return chosen, others, options.without("split")


def _has_a_split_column(path: str) -> bool:
    _require_pyarrow()
    from feedline.formats.arrow import schemas, stored

    return schemas.split_column(stored.schema_of(path)) is not None


def _catalog(shards: list[Shard], others: list[Shard], top: str, options: SourceOptions) -> Catalog:
    _require_pyarrow()
    from feedline.formats.arrow import catalogs, members, schemas, stored

    by_path = {each.path: each for each in shards}

    def index_of(path: str) -> members.Index:
        index = stored.index_of(path)
        account.found(index.table.num_rows)
        return index._replace(table=_with_partition(index.table, by_path[path]))

    indexes = filesystem.each(index_of, [each.path for each in shards])
    beside = urls.folder_of(shards[0].path)
    folders = [options.root] if options.root else [beside, top or ".", *_above_data(beside)]
    roots = list(dict.fromkeys(map(filesystem.real, folders)))
    declared = schemas.class_names(indexes[0].table.schema)
    return catalogs.of(indexes, roots, options, lambda name: _classes_in(others, name, name in declared, options))


def _above_data(folder: str) -> list[str]:
    """The paths in a repository's data/ folder may start in the repository."""
    return [os.path.dirname(folder)] if os.path.basename(folder) == "data" else []


def _with_partition(table: "pa.Table", shard: Shard) -> "pa.Table":
    import pyarrow as pa

    for name, text in shard.partition.items():
        if name not in table.column_names:
            is_a_number = text.isdecimal() and len(text) < 19 and str(int(text)) == text
            table = table.append_column(name, pa.repeat(int(text) if is_a_number else text, table.num_rows))
    return table


def _classes_in(shards: list[Shard], column: str, is_declared: bool, options: SourceOptions) -> Iterator[list[str]]:
    """Yields the classes of these shards. A `ClassLabel` has them in its schema, so one shard tells for its split."""
    from feedline.formats.arrow import labels, schemas, stored

    known: set[str] = set()
    for shard in shards:
        if column in shard.partition:
            yield [shard.partition[column]]
        elif shard.split not in known:
            try:
                schema = stored.schema_of(shard.path)
                declared = schemas.class_names(schema).get(column)
                if declared or column not in schema.names:
                    known.add(shard.split)
                    yield declared or []
                else:
                    yield labels.classes_of(stored.column_of(shard.path, column), column, options)
            except DataError as error:
                known.add(shard.split)
                # A Hub repository has one ClassLabel for all splits, and users often download only one of those.
                (account.note if is_declared else account.doubt)(
                    f"The classes of the split {shown(shard.split)!r} are unknown, so it may number them differently. "
                    f"Pass classes= to be sure. {error}"
                )
