"""Parquet and Arrow files made for the tests, and the bytes that Feedline finds in them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline.core.errors import BadSample
from feedline.core.table import catalog_of
from feedline.storage import reading
from tests.pictures import encoded, picture

IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
PLAIN = {"compression": "none", "use_dictionary": False}
CLASSES = ["dog", "cat", "bird"]


def jpegs(numbers):
    return [encoded(picture(number)) for number in numbers]


def described(table, **features):
    """The table with the metadata that `datasets` writes. A list stands for a ClassLabel."""
    features = {
        name: {"_type": "ClassLabel", "names": each} if isinstance(each, list) else each
        for name, each in features.items()
    }
    return table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})


def hub_table(numbers, classes=CLASSES, **more):
    cells = [{"bytes": data, "path": f"{number}.jpg"} for number, data in zip(numbers, jpegs(numbers), strict=True)]
    columns = {"image": pa.array(cells, IMAGE), "label": pa.array([number % 3 for number in numbers], pa.int64())}
    return described(pa.table(columns | more), image={"_type": "Image"}, label=classes)


def write(path, table, **keywords):
    """Writes Parquet, an Arrow stream or, for ".feather", an Arrow file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(table) if isinstance(table, dict) else table
    if path.suffix == ".parquet":
        pq.write_table(table, path, **keywords or PLAIN)
        return path
    writer = pa.ipc.new_file if path.suffix == ".feather" else pa.ipc.new_stream
    with writer(path, table.schema, options=pa.ipc.IpcWriteOptions(**keywords)) as file:
        file.write_table(table, 7)
    return path


def locators(table, column="image"):
    return catalog_of(table).images[column].locators(np.arange(len(table)))


def contents(table, column="image"):
    """Each row's file as a worker reads it, or None for a bad sample."""

    def read(file):
        try:
            return reading.read(file)[0]
        except BadSample:
            return None

    return list(map(read, locators(table, column)))
