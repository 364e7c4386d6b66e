"""The format of a source that is a PyArrow table, a `datasets.Dataset` or a `DatasetDict`."""

import os
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from feedline.core import account
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, OptionError, listed
from feedline.formats.arrow import layout
from feedline.formats.options import SourceOptions
from feedline.storage import filesystem, memory

if TYPE_CHECKING:
    import pyarrow as pa

OPTIONS = ("split", "root", "label")


def _is_a(source: object, package: str, *classes: str) -> bool:
    """An object cannot be of a package's class unless that package has been imported."""
    kinds = (getattr(sys.modules.get(package), name, None) for name in classes)
    return any(isinstance(kind, type) and isinstance(source, kind) for kind in kinds)


def recognizes(source: object) -> bool:
    of_datasets = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
    return _is_a(source, "pyarrow", "Table", "RecordBatch") or _is_a(source, "datasets", *of_datasets)


def makes_its_own_samples(source: Any) -> bool:
    """Whether a `Dataset` must be read through its `__getitem__`: it has a transform, or no images."""
    if not _is_a(source, "datasets", "Dataset"):
        return False
    from feedline.formats.arrow import images

    return _has_a_transform(source) or not images.are_in(_table_of(source))


def _has_a_transform(dataset: Any) -> bool:
    own = sys.modules["datasets"].Dataset
    return bool(dataset.format["type"] == "custom" or type(dataset).__getitem__ is not own.__getitem__)


def _table_of(source: Any) -> "pa.Table":
    """All the rows that a `Dataset` selects from, without a copy."""
    import pyarrow as pa

    if not _is_a(source, "datasets", "Dataset"):
        return pa.table(source)
    shown = source.column_names if source.format["output_all_columns"] else source.format["columns"]
    table = source.data.table.select([name for name in source.column_names if name in shown])
    return table.replace_schema_metadata(source.features.arrow_schema.metadata)


def _selected(source: Any, table: "pa.Table") -> "pa.Table":
    """Applies `select`, `filter` and `shuffle`. No public method gives their rows without copying the images."""
    indices = source._indices if _is_a(source, "datasets", "Dataset") else None
    return table if indices is None else table.take(indices.column(0))


def read(source: Any, options: SourceOptions) -> Catalog:
    from feedline.formats.arrow import catalogs, labels, members, scanning

    name = f"the {type(source).__name__}"
    others: list[Any] = []
    if isinstance(source, Mapping) or not _has_a_split_column(source):
        source, others = _parted(name, source, options.split)
        options = options.without("split")
    if _is_a(source, "datasets", "IterableDataset"):
        raise DataError(
            "An IterableDataset cannot be shuffled or resumed exactly. Give its Parquet files or their URL."
        )
    if _is_a(source, "datasets", "Dataset") and _has_a_transform(source):
        raise DataError(
            "The Dataset has a transform, so its samples are not its columns. Pass it to load() on its own to run the "
            "transform, or pass dataset.with_format(None)."
        )
    whole = _table_of(source)
    scanning.checked(whole.schema, name)
    with memory.Holder(type(source).__name__) as holder:
        table = _selected(source, members.of_table(whole, lambda data: holder.locate(memoryview(data), data.address)))
    account.found(table.num_rows)

    def other_classes(column: str) -> Iterator[list[str]]:
        for other in others:
            if column in (theirs := _table_of(other)).column_names:
                yield labels.classes_of(_selected(other, theirs.select([column])), column, options)

    root = filesystem.real(options.root or os.getcwd())
    return catalogs.of([members.Index(name, table, holder.homes)], [root], options, other_classes)


def _has_a_split_column(source: Any) -> bool:
    from feedline.formats.arrow import schemas

    return not _is_a(source, "datasets", "IterableDataset") and bool(schemas.split_column(_table_of(source).schema))


def _parted(name: str, source: Any, split: str | None) -> tuple[Any, list[Any]]:
    """Returns the chosen split, and the others."""
    parts = source if isinstance(source, Mapping) else {str(getattr(source, "split", None) or ""): source}
    parts = {str(key): part for key, part in parts.items()}
    if split is None and len(parts) != 1:
        raise OptionError(f"There are the splits {listed(parts)} in {name}. Choose one with split=.")
    own = next(iter(parts)) if split is None else layout.split_named(name, list(parts), split)
    return parts[own], [part for key, part in parts.items() if key != own]
