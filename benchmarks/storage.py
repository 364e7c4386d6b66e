"""The first epoch of `photo` from S3 with a delay on each request, against the same files on a local disk."""

import argparse
import importlib.util
import os
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import linear_regression, median
from typing import NamedTuple

import psutil

import feedline
from benchmarks import machine
from benchmarks.dataset import copy_samples, given_photos
from benchmarks.service import command
from benchmarks.service.child import Child
from benchmarks.service.findings import Finding, spread
from benchmarks.synthetic import make_samples
from benchmarks.workloads import WORKLOADS

SHARE_OF_LOCAL = 60
SHARDS = 8
PHOTO = WORKLOADS["photo"]


class Epoch(NamedTuple):
    rate: float
    first_batch: float
    """Seconds from the call, with indexing."""
    server_share: float
    """Of all the cores' time."""
    seen: list[bytes]


def first_epoch(source: str, server: psutil.Process) -> Epoch:
    options = {key: getattr(PHOTO, key) for key in ("batch_size", "size", "normalize", "layout")}
    started, arrivals, seen = time.perf_counter(), [], []
    with feedline.load(source, **options) as stream:
        for batch in stream:
            seen.append(batch["image"][:, -1, -1, -8:].tobytes())
            arrivals.append((time.perf_counter() - started, sum(server.cpu_times()[:2])))
    # As in the comparison of first epochs: the first batches share the cores with start-up, and the last with the
    # next epoch's.
    edge = len(arrivals) // 8
    times, busy = zip(*arrivals[edge:-edge], strict=True)
    rate = linear_regression(times, range(len(times))).slope * PHOTO.batch_size
    return Epoch(rate, arrivals[0][0], (busy[-1] - busy[0]) / (times[-1] - times[0]) / machine.usable_cores(), seen)


def write_shards(photos: Path, folder: Path) -> None:
    folder.mkdir()
    paths = sorted(photos.iterdir())
    for shard in range(SHARDS):
        with tarfile.open(folder / f"{shard:03}.tar", "w") as archive:
            for path in paths[shard * len(paths) // SHARDS : (shard + 1) * len(paths) // SHARDS]:
                archive.add(path, path.name)
    os.sync()


def aim_at(port: int, scratch: Path) -> None:
    """With nothing of the user's own account, and nothing that could lead beyond this host."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    nowhere = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "FSSPEC_CONFIG_DIR"), f"{scratch}/none")
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "benchmark")
    os.environ.update(nowhere | keys, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", AWS_EC2_METADATA_DISABLED="true")
    os.environ["no_proxy"] = "127.0.0.1"


def measure(args: argparse.Namespace, scratch: Path) -> Iterator[Finding]:
    if not importlib.util.find_spec("s3fs"):
        raise SystemExit("This needs s3fs: pip install s3fs")
    samples = given_photos(args.photo) if args.photo else make_samples(PHOTO.camera, scratch / "samples")
    (bucket := scratch / "buckets/data").mkdir(parents=True)
    size = copy_samples(samples, bucket / "photos", args.files) / args.files
    write_shards(bucket / "photos", bucket / "shards")
    print(
        f"{args.files:,} {'' if args.photo else 'made-up '}photos of {size / 1000:.0f} kB. The server is the "
        f"benchmark's own, on the same cores: plain HTTP, no signature checks, {args.delay:g} ms added to each request."
    )
    sources = {"local": str(bucket / "photos"), "objects": "s3://data/photos", "shards": "s3://data/shards"}
    epochs: dict[str, list[Epoch]] = {name: [] for name in sources}
    with Child("benchmarks.service.bucket", bucket.parent, args.delay / 1000) as server:
        aim_at(server.answer(), scratch)
        with feedline.load(sources["local"], batch_size=1, size=PHOTO.size) as stream:
            stream.peek()  # The kernels may have to be compiled.
        for number in range(args.rounds):
            os.environ["XDG_CACHE_HOME"] = str(scratch / f"cache-{number}")  # So that shards are indexed afresh.
            names = list(sources)
            for name in names[number % len(names) :] + names[: number % len(names)]:
                epochs[name].append(first_epoch(sources[name], psutil.Process(server.process.pid)))
    local = epochs.pop("local")
    yield Finding("local: images a second", median(each.rate for each in local))
    yield _first_batch("local", local)
    for name, own in epochs.items():
        shares = [100 * ours.rate / theirs.rate for ours, theirs in zip(own, local, strict=True)]
        note = f"{median(each.rate for each in own):,.0f} images/s; by round {min(shares):.0f}–{max(shares):.0f}%"
        yield Finding.at_least(f"{name}: share of the local rate", median(shares), SHARE_OF_LOCAL, "%", note)
        yield Finding(f"{name}: the server's share of the cores", 100 * median(each.server_share for each in own), "%")
        yield _first_batch(name, own)
        wrong = sum(a != b for each in own for a, b in zip(each.seen, local[0].seen, strict=True))
        yield Finding.at_most(f"{name}: batches unlike the local ones", wrong, 0)


def _first_batch(name: str, epochs: list[Epoch]) -> Finding:
    seconds = [each.first_batch for each in epochs]
    return Finding(f"{name}: first batch", median(seconds), "s", note=spread(seconds))


if __name__ == "__main__":
    parser = command.parser_for("storage", __doc__)
    parser.add_argument("--photo", metavar="FOLDER", help="the images (default: made up)")
    parser.add_argument("--files", type=command.at_least(1024), default=4096, help="copies to read (default: 4,096)")
    parser.add_argument("--delay", type=command.at_least(0.0), default=30.0, help="in milliseconds (default: 30)")
    parser.add_argument("--rounds", type=command.at_least(1), default=5, help="of each source (default: 5)")
    command.run(parser, measure)
