"""The time and memory to index a million rows in each format. The images need not exist, and do not."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import click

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


def _json(row: int) -> str:
    return json.dumps({"path": _path(row), "label": row % 1000, "x": 0.5}) + "\n"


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


# For each format: the name to show, the file, its first line and each further one.
FORMATS: dict[str, tuple[str, str, str, Callable[[int], str]]] = {
    "csv": ("CSV", "a.csv", "path,label,angle\n", _csv),
    "excel": ("CSV with semicolons and decimal commas", "b.csv", "Path;Label;Angle\n", _excel),
    "list": ("path label lines", "c.txt", "", lambda row: f"{_path(row)} {row % 1000}\n"),
    "jsonl": ("JSON Lines", "d.jsonl", "", _json),
    "udacity": ("Udacity log", "driving_log.csv", "", _udacity),
    "tub": ("tub", "catalog_0.catalog", "", _record),
    "tar": ("tar shard", "shard.tar", "", _members),
}
# Each measurement has a process of its own, for the peak memory to be its own too.
_MEASURE = """
import json, re, sys, time
sys.modules.update(dict.fromkeys(sys.argv[2:]))
from feedline import index
wall, cpu = time.perf_counter(), time.process_time()
rows = len(index(sys.argv[1]))
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
print(json.dumps([rows, wall, cpu, 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])]))
"""


@benchmark
@click.option("--rows", type=click.IntRange(min=1000), default=1_000_000, help="Rows in each file.")
@click.option("--runs", type=COUNT, default=3, help="Measurements of each format.")
@click.option("--only", type=click.Choice(list(FORMATS)), multiple=True, help="A format to measure; by default, all.")
@click.option("--no-pyarrow", is_flag=True, help="Measure as if PyArrow were not installed.")
def indexing(scratch: Path, rows: int, runs: int, only: tuple[str, ...], no_pyarrow: bool) -> Iterator[Figure]:
    """Measures `feedline.index` on a file of each format, and again where it has stored the index."""
    inputs = [["cam/image_array", "user/angle", "user/throttle", "user/mode"], ["image_array", "float", "float", "str"]]
    (scratch / "manifest.json").write_text("\n".join(map(json.dumps, [*inputs, {}, {}, {"paths": []}])))
    for title, name, header, line in (FORMATS[format] for format in only or FORMATS):
        with open(path := scratch / name, "w") as file:
            file.write(header)
            file.writelines(map(line, range(rows)))
            file.write("\0" * 1024 * name.endswith(".tar"))
        command = [sys.executable, "-c", _MEASURE, scratch if title == "tub" else path, *["pyarrow"] * no_pyarrow]
        first, again = [], []
        for _ in range(runs):
            with tempfile.TemporaryDirectory(dir=scratch) as cache:
                first.append(_measured(command, cache, rows))
                again += [_measured(command, cache, rows)[0]] if os.listdir(cache) else []
        path.unlink()
        seconds, cpu_seconds, peaks = zip(*first, strict=True)
        yield median_seconds(title, seconds)
        yield median_seconds(f"{title}, CPU time", cpu_seconds)
        yield Figure(f"{title}, peak memory", median(peaks) / 1e6, "MB", "of the whole process")
        if again:
            yield median_seconds(f"{title}, from its stored index", again)


def _measured(command: list[str | Path], cache: str, rows: int) -> list[float]:
    found, *figures = json.loads(subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": cache}))
    if found != rows:
        raise RuntimeError(f"{command[3]}: {found:,} rows were indexed, and {rows:,} written.")
    return figures
