"""The time and memory to open made-up annotations of COCO's size. The images need not exist, and do not."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import click
import numpy as np

from benchmarks.harness import COUNT, Figure, benchmark, median_seconds

_OBJECTS_PER_IMAGE = 860 / 120
# Each measurement has a process of its own, for the peak memory to be its own too.
_MEASURE = """
import json, re, sys, time, warnings
from feedline import index
warnings.simplefilter("ignore")
wall, cpu = time.perf_counter(), time.process_time()
table = index(sys.argv[1])
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([sum(map(len, table["boxes"])), wall, cpu, peak]))
"""


def _write_coco(path: Path, images: int, objects: int) -> Path:
    """As in COCO, polygons have about 27 corners with two decimals, 1% of objects are crowds, and none are grouped."""
    rng = np.random.default_rng(0)
    shapes: list[object] = [[rng.uniform(0, 480, 2 * rng.integers(4, 48)).round(2).tolist()] for _ in range(990)]
    for _ in range(10):
        edges = [0, *np.sort(rng.choice(480 * 640, 600, replace=False)), 480 * 640]
        shapes.append({"counts": np.diff(edges).tolist(), "size": [480, 640]})
    texts = [json.dumps(each, separators=(",", ":")) for each in shapes]
    listed = [
        {"license": 1, "file_name": f"{at:012}.jpg", "height": 480, "width": 640, "id": at}
        | dict.fromkeys(("coco_url", "flickr_url"), f"http://images.example/train2017/{at:012}.jpg")
        for at in range(images)
    ]
    categories = [{"id": at, "name": f"class {at}"} for at in range(1, 81)]
    with open(path, "w") as file:
        file.write(json.dumps({"images": listed, "categories": categories})[:-1] + ', "annotations": [')
        for at, image in enumerate(rng.integers(0, images, objects).tolist()):
            file.write(
                f'{"," * (at > 0)}{{"segmentation": {texts[at % 1000]},"area": 702.1057499999998,"iscrowd": '
                f'{int(at % 1000 >= 990)},"image_id": {image},"bbox": [473.07,395.93,38.65,28.67],"category_id": '
                f'{at % 80 + 1},"id": {at}}}'
            )
        file.write("]}")
    return path


def _write_yolo(folder: Path, images: int, objects: int) -> Path:
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    for at in range(images):
        (folder / f"images/{at:012}.jpg").touch()
        count = len(range(at, objects, images))
        (folder / f"labels/{at:012}.txt").write_text(f"{at % 80} 0.479492 0.688771 0.355609 0.595512\n" * count)
    return folder


@benchmark
@click.option("--images", type=COUNT, default=120_000, help="Images. There are about seven objects for each.")
@click.option("--runs", type=COUNT, default=3, help="Measurements of each format.")
@click.option("--only", type=click.Choice(["COCO", "YOLO"]), multiple=True, help="A format; by default, both.")
def annotations(scratch: Path, images: int, runs: int, only: tuple[str, ...]) -> Iterator[Figure]:
    """Measures `feedline.index` on a COCO file with polygons, and on YOLO's label files with boxes."""
    objects = round(images * _OBJECTS_PER_IMAGE)
    for title, write, name in (("COCO", _write_coco, "instances.json"), ("YOLO", _write_yolo, "yolo")):
        if only and title not in only:
            continue
        path = write(scratch / name, images, objects)
        results = [json.loads(subprocess.check_output([sys.executable, "-c", _MEASURE, path])) for _ in range(runs)]
        found, seconds, cpu_seconds, peaks = zip(*results, strict=True)
        if set(found) != {objects}:
            raise RuntimeError(f"{title}: {found[0]:,} objects were indexed, and {objects:,} written.")
        if path.is_file():
            yield Figure(f"{title}, the file", path.stat().st_size / 1e6, "MB")
        yield median_seconds(title, seconds)
        yield median_seconds(f"{title}, CPU time", cpu_seconds)
        yield Figure(f"{title}, peak memory", median(peaks) / 1e6, "MB", "of the whole process")
