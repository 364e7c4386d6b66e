"""The first epoch of `photo` from S3 with a delay on each request, against the same files on a local disk."""

import functools
import importlib.util
import os
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click
import psutil

import feedline
from benchmarks import harness
from benchmarks.harness import COUNT, Figure, benchmark
from benchmarks.processes import Child, descendants
from benchmarks.workloads import WORKLOADS, images_option, make_dataset

SHARDS = 8
PHOTO = WORKLOADS["photo"]


class Epoch(NamedTuple):
    rate: float
    first_batch: float
    """The seconds from the call to the first batch, indexing included."""
    server_share: float
    """The server's share of all the cores' time."""
    cpu: float
    """The CPU seconds of Feedline's processes for each sample. Other work on the host changes it less than the rate."""
    corners: bytes
    """A few pixels of each image, to show that every source gives the same batches."""


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def first_epoch(source: str, server: psutil.Process, scratch: Path) -> Epoch:
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=scratch)  # Shards must be indexed afresh each time.
    started, arrivals, corners, own = time.perf_counter(), [], [], []
    with feedline.load(source, **PHOTO.stream_options()) as stream:
        for batch in stream:
            corners.append(batch["image"][:, -1, -1, -8:].tobytes())
            own = own or [each for each in (psutil.Process(), *descendants()) if each != server]
            arrivals.append((time.perf_counter() - started, cpu_seconds([server]), cpu_seconds(own)))
    times, busy, spent = zip(*harness.steady_part(arrivals), strict=True)
    rate = harness.slope([(at, number * PHOTO.batch_size) for number, at in enumerate(times)])
    server_share = (busy[-1] - busy[0]) / (times[-1] - times[0]) / harness.usable_cores()
    cpu = (spent[-1] - spent[0]) / (len(spent) - 1) / PHOTO.batch_size
    return Epoch(rate, arrivals[0][0], server_share, cpu, b"".join(corners))


def write_shards(photos: Path, folder: Path) -> None:
    folder.mkdir()
    paths = sorted(photos.iterdir())
    for shard in range(SHARDS):
        with tarfile.open(folder / f"{shard:03}.tar", "w") as archive:
            for path in paths[shard * len(paths) // SHARDS : (shard + 1) * len(paths) // SHARDS]:
                archive.add(path, path.name)
    os.sync()


def use_local_server(port: int, scratch: Path) -> None:
    """Points S3 clients at the server, and hides the user's own account and any setting that leads off this host."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    nowhere = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "FSSPEC_CONFIG_DIR"), f"{scratch}/none")
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "benchmark")
    os.environ.update(nowhere | keys, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", AWS_EC2_METADATA_DISABLED="true")
    os.environ["no_proxy"] = "127.0.0.1"


@benchmark
@images_option("photo")
@click.option("--files", type=click.IntRange(min=128), default=4096, help="Copies to read.")
@click.option("--delay", type=click.FloatRange(min=0), default=30.0, help="Milliseconds added to each request.")
@click.option("--rounds", type=COUNT, default=5, help="Measurements of each source.")
def storage(scratch: Path, photo: list[Path] | None, files: int, delay: float, rounds: int) -> Iterator[Figure]:
    """Times a first epoch from a local folder, and from objects and shards on an S3 server on the same cores."""
    if not importlib.util.find_spec("s3fs"):
        raise click.ClickException("The storage benchmark needs s3fs, which is not installed.")
    (bucket := scratch / "buckets/data").mkdir(parents=True)
    photos = make_dataset(scratch / "photos", PHOTO.camera, files, photo).rename(bucket / "photos")
    write_shards(photos, bucket / "shards")
    sources = {"a local disk": str(photos), "objects": "s3://data/photos", "shards": "s3://data/shards"}
    with Child("benchmarks.s3_server", bucket.parent, delay / 1000) as child:
        use_local_server(child.read_json(), scratch)
        with feedline.load(photos, batch_size=1, size=PHOTO.size) as stream:
            stream.peek()  # The kernels may have to be compiled.
        server = psutil.Process(child.process.pid)
        cases = {name: functools.partial(first_epoch, source, server, scratch) for name, source in sources.items()}
        epochs = harness.alternate(cases, rounds)
    if len({epoch.corners for own in epochs.values() for epoch in own}) > 1:
        raise RuntimeError("The sources gave different batches.")
    yield from harness.shares_of_first({name: [epoch.rate for epoch in own] for name, own in epochs.items()})
    for name, own in epochs.items():
        yield harness.median_seconds(f"first batch from {name}", [epoch.first_batch for epoch in own])
        yield Figure(f"CPU time for a sample from {name}", 1e6 * median(epoch.cpu for epoch in own), "µs")
    for name in ("objects", "shards"):
        share = median(epoch.server_share for epoch in epochs[name])
        yield Figure(f"the server's share of the cores with {name}", 100 * share, "%")
