"""Shuffled `photo` from Parquet with 100 MB row groups, against a folder and against `datasets` with torch's loader."""

import functools
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import click
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import (
    COUNT,
    SECONDS,
    Figure,
    alternate,
    benchmark,
    median_seconds,
    shares_of_first,
    usable_cores,
)
from benchmarks.workloads import WORKLOADS, images_option, make_dataset

ROW_GROUP_BYTES = 100_000_000
FEATURES = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["even", "odd"]}}


@benchmark
@images_option("photo")
@click.option("--files", type=COUNT, default=4096, help="Photos in the dataset.")
@click.option("--rounds", type=COUNT, default=5, help="Alternating rounds.")
@click.option("--seconds", type=SECONDS, default=4.0, help="The length of each measurement.")
@click.option("--larger", type=COUNT, default=10, help="How many times larger the set for the memory figure is.")
def parquet(
    scratch: Path, photo: list[Path] | None, files: int, rounds: int, seconds: float, larger: int
) -> Iterator[Figure]:
    """Measures epochs with no cache of pixels, the first start and memory. The peer needs datasets and torchvision."""
    os.environ |= {"XDG_CACHE_HOME": str(scratch / "cache"), "HF_HOME": str(scratch / "hf"), "HF_HUB_OFFLINE": "1"}
    paths = sorted(make_dataset(scratch / "photos", WORKLOADS["photo"].camera, files, photo).iterdir())
    sources = {
        "a folder": ("feedline", scratch / "photos"),
        "Parquet": ("feedline", write(scratch / "plain.parquet", paths, "none")),
        "Parquet with Snappy": ("feedline", write(scratch / "snappy.parquet", paths, "snappy")),
    }
    if all(map(importlib.util.find_spec, ("datasets", "torchvision"))):
        sources["datasets"] = ("datasets", scratch / "plain.parquet")
    os.sync()
    results = alternate({name: functools.partial(_run, *source, seconds) for name, source in sources.items()}, rounds)
    rates = {name: [each["rate"] for each in runs] for name, runs in results.items()}
    peer = rates.pop("datasets", None)
    yield from shares_of_first(rates)
    if peer:
        ratios = [own / other for own, other in zip(rates["Parquet"], peer, strict=True)]
        note = f"{median(rates['Parquet']):,.0f} against {median(peer):,.0f} images/s"
        yield Figure("Parquet, against datasets", median(ratios), "×", f"{note}; {min(ratios):.2f}–{max(ratios):.2f}")
    for name, runs in results.items():
        yield Figure(f"{name}, CPU time for an image", 1e3 * median(each["cpu"] for each in runs), "ms")
        yield Figure(f"{name}, first batch of the first run", runs[0]["first_batch"], "s")
        if runs[1:]:
            yield median_seconds(f"{name}, first batch of later runs", [each["first_batch"] for each in runs[1:]])
    large = _run("feedline", write(scratch / "large.parquet", paths * larger, "none"), seconds)
    for count, run in ((files, results["Parquet"][0]), (files * larger, large)):
        note = f"the trainer's peak is {run['peak'] / 1e6:,.0f} MB"
        yield Figure(f"Parquet with {count:,} photos, PSS of all processes", run["bytes"] / 1e6, "MB", note)


def write(target: Path, paths: list[Path], compression: str) -> Path:
    """Writes the layout that `datasets` does, a row group at a time."""
    image = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    metadata = {"huggingface": json.dumps({"info": {"features": FEATURES}})}
    schema = pa.schema([("image", image), ("label", pa.int64())], metadata)
    step = max(1, ROW_GROUP_BYTES * len(paths) // sum(path.stat().st_size for path in paths))
    with pq.ParquetWriter(target, schema, compression=compression, use_dictionary=False) as writer:
        for start in range(0, len(paths), step):
            rows = range(start, min(len(paths), start + step))
            images = [{"bytes": paths[row].read_bytes(), "path": f"{row:08}.jpg"} for row in rows]
            writer.write_table(pa.table({"image": images, "label": [row % 2 for row in rows]}, schema))
    return target


def _run(kind: str, source: Path, seconds: float) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.parquet_trainer", kind, str(source), str(usable_cores()), str(seconds)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
