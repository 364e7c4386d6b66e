"""What a schema says about its columns, with the metadata that `datasets` and pandas add to it."""

import contextlib
import json
from typing import Any

import pyarrow as pa
from pyarrow import types


def _metadata(schema: pa.Schema, key: bytes, *path: str) -> Any:
    with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
        found = json.loads(schema.metadata[key])
        for step in path:
            found = found[step]
        return found
    return None


def features(schema: pa.Schema) -> dict[str, Any]:
    """The description that `datasets` has of each column. A list has that of its items."""
    found = _metadata(schema, b"huggingface", "info", "features")
    return {name: _innermost(each) for name, each in found.items()} if isinstance(found, dict) else {}


def _innermost(feature: Any) -> dict[str, Any]:
    if isinstance(feature, list) and feature:
        return _innermost(feature[0])
    if not isinstance(feature, dict):
        return {}
    return _innermost(feature["feature"]) if "feature" in feature and "_type" in feature else feature


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of each `ClassLabel` column. Metadata outlives changes to a table, so the column's type is checked."""
    described = features(schema)
    return {
        field.name: list(map(str, feature["names"]))
        for field in schema
        if (feature := described.get(field.name, {})).get("_type") == "ClassLabel"
        and isinstance(feature.get("names"), list)
        and types.is_integer(field.type.value_type if is_list(field.type) else field.type)
    }


def is_categorical(schema: pa.Schema, name: str) -> bool:
    """Whether a dictionary's order was chosen, as a pandas Categorical's is, and is not just that of the rows."""
    kind, columns = schema.field(name).type, _metadata(schema, b"pandas", "columns")
    described = [each for each in columns if isinstance(each, dict)] if isinstance(columns, list) else []
    is_from_pandas = any(each.get("name") == name and each.get("pandas_type") == "categorical" for each in described)
    return bool(types.is_dictionary(kind) and is_text(kind) and (kind.ordered or is_from_pandas))


def split_column(schema: pa.Schema) -> str | None:
    """The column that names each row's split, if there is one."""
    return next((field.name for field in schema if field.name.casefold() == "split" and is_text(field.type)), None)


def _of_values(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if types.is_dictionary(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    return _of_values(kind) in (pa.string(), pa.large_string(), pa.string_view())


def _is_binary(kind: pa.DataType) -> bool:
    kind = _of_values(kind)
    return bool(kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def is_number(kind: pa.DataType) -> bool:
    return any(test(kind) for test in (types.is_boolean, types.is_integer, types.is_floating, types.is_decimal))


def is_usable(kind: pa.DataType) -> bool:
    """Whether a column of this type can become numbers or text."""
    if isinstance(kind, pa.BaseExtensionType):
        return is_usable(kind.storage_type)
    if is_list(kind) or types.is_dictionary(kind):
        return is_usable(kind.value_type)
    return is_number(kind) or is_text(kind) or (types.is_temporal(kind) and not types.is_interval(kind))


def child_type(kind: pa.DataType, name: str) -> pa.DataType:
    """The type of a struct's field, or the null type if there is none."""
    return kind.field(name).type if types.is_struct(kind) and kind.get_field_index(name) >= 0 else pa.null()


def file_columns(schema: pa.Schema) -> list[str]:
    """The columns that embed files: plain binary, or `struct<bytes, path>`. Audio, video and the like are left out."""
    described = features(schema)
    return [
        field.name
        for field in schema
        if (_is_binary(field.type) or _is_binary(child_type(field.type, "bytes")) or _has_only_paths(field.type))
        and described.get(field.name, {}).get("_type") not in ("Audio", "Video", "Pdf", "Nifti", "Mesh")
    ]


def _has_only_paths(kind: pa.DataType) -> bool:
    """A table that was made from dicts has the null type for `bytes` if they were all None."""
    return is_text(child_type(kind, "path")) and kind.num_fields == 2 and kind.get_field_index("bytes") >= 0
