"""The time to index a million rows in each format. The images need not exist, and do not."""

import json
import os
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import click

import feedline
from benchmarks.harness import COUNT, Figure, benchmark, median_seconds


def _path(row: int) -> str:
    return f"train/class{row % 1000:03}/{row:08}.jpg"


def _angle(row: int) -> float:
    return (row * 7919 % 2_000_003 - 1_000_001) / 1_000_001


def _csv(row: int) -> str:
    return f"{_path(row)},class{row % 1000},{_angle(row):.6f}\n"


def _excel(row: int) -> str:
    return (
        _csv(row).replace(",", ";").replace("0.", "0,").replace("1.0", "1,0").replace(",jpg", ".jpg").replace("/", "\\")
    )


def _udacity(row: int) -> str:
    stamp = time.strftime("%Y_%m_%d_%H_%M_%S", time.gmtime(1e9 + row // 15)) + f"_{row % 15 * 66:03}"
    paths = "".join(f"C:\\Users\\me\\run\\IMG\\{camera}_{stamp}.jpg," for camera in ("center", "left", "right"))
    return f"{paths}{_angle(row):.6f},1,0,{30 + _angle(row):.5f}\n"


def _record(row: int) -> str:
    values = {"_index": row, "_session_id": "21-03-04_0", "_timestamp_ms": 1614850000000 + 50 * row}
    values |= {"cam/image_array": f"{row}_cam_image_array_.jpg", "user/angle": _angle(row), "user/mode": "user"}
    return json.dumps(values | {"user/throttle": 0.3}) + "\n"


def _members(row: int) -> str:
    image, label = tarfile.TarInfo(f"{row:08}.jpg"), tarfile.TarInfo(f"{row:08}.cls")
    label.size = 1
    return (image.tobuf() + label.tobuf() + b"7".ljust(512, b"\0")).decode()


# The name to show, the file, its first line and each further one.
FORMATS: list[tuple[str, str, str, Callable[[int], str]]] = [
    ("CSV", "a.csv", "path,label,angle\n", _csv),
    ("CSV with semicolons and decimal commas", "b.csv", "Path;Label;Angle\n", _excel),
    ("path label lines", "c.txt", "", lambda row: f"{_path(row)} {row % 1000}\n"),
    ("JSON Lines", "d.jsonl", "", lambda row: json.dumps({"path": _path(row), "label": row % 1000, "x": 0.5}) + "\n"),
    ("Udacity log", "driving_log.csv", "", _udacity),
    ("tub", "catalog_0.catalog", "", _record),
    ("tar shard", "shard.tar", "", _members),
]


@benchmark
@click.option("--rows", type=click.IntRange(min=1000), default=1_000_000, help="Rows in each file.")
@click.option("--runs", type=COUNT, default=3, help="Measurements of each format.")
def indexing(scratch: Path, rows: int, runs: int) -> Iterator[Figure]:
    """Times `feedline.index` on a file of each format."""
    inputs = [["cam/image_array", "user/angle", "user/throttle", "user/mode"], ["image_array", "float", "float", "str"]]
    (scratch / "manifest.json").write_text("\n".join(map(json.dumps, [*inputs, {}, {}, {"paths": []}])))
    for title, name, header, line in FORMATS:
        with open(path := scratch / name, "w") as file:
            file.write(header)
            file.writelines(map(line, range(rows)))
            file.write("\0" * 1024 * name.endswith(".tar"))
        source, first, again = scratch if title == "tub" else path, [], []
        for _ in range(runs):
            with tempfile.TemporaryDirectory(dir=scratch) as cache, mock.patch.dict(os.environ, XDG_CACHE_HOME=cache):
                first.append(_seconds(source, rows))
                again += [_seconds(source, rows)] if os.listdir(cache) else []
        path.unlink()
        yield median_seconds(title, first)
        if again:
            yield median_seconds(f"{title}, from its stored index", again)


def _seconds(source: Path, rows: int) -> float:
    started = time.perf_counter()
    if (found := len(feedline.index(source))) != rows:
        raise RuntimeError(f"{source.name}: {found:,} rows were indexed, and {rows:,} written.")
    return time.perf_counter() - started
