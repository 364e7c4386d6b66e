"""One measurement for `benchmarks.parquet`, in a process of its own. It prints JSON."""

import json
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import endless, slope
from benchmarks.workloads import WORKLOADS

PHOTO = WORKLOADS["photo"]
WARM_BATCHES = 8


def ours(source: str, workers: int) -> Iterable[Any]:
    import feedline

    return feedline.load(source, cache=0, workers=workers, **PHOTO.stream_options())


def peer(source: str, workers: int) -> Iterable[Any]:
    """`datasets` converts the file to mapped Arrow once. torchvision then decodes and resizes faster than Pillow."""
    import datasets
    import torch
    from torchvision import io
    from torchvision.transforms.v2 import functional

    mean, std = (255 * torch.tensor(each).view(3, 1, 1) for each in (PHOTO.mean, PHOTO.std))

    def transform(rows: dict[str, Any]) -> dict[str, Any]:
        images = []
        for cell in rows["image"]:
            image = io.decode_image(torch.frombuffer(bytearray(cell["bytes"]), dtype=torch.uint8), "RGB")
            images.append(functional.resize(image, list(PHOTO.size)).contiguous().float().sub_(mean).div_(std))
        return {"image": images, "label": rows["label"]}

    datasets.disable_progress_bars()
    dataset = datasets.Dataset.from_parquet(source).cast_column("image", datasets.Image(decode=False))
    options = {"shuffle": True, "num_workers": workers, "persistent_workers": True}
    return torch.utils.data.DataLoader(dataset.with_transform(transform), PHOTO.batch_size, **options)


def main(kind: str, source: str, workers: str, seconds: str) -> dict[str, float]:
    started = time.perf_counter()
    batches = endless((ours if kind == "feedline" else peer)(source, int(workers)))
    next(batches)
    first_batch = time.perf_counter() - started
    for _ in range(WARM_BATCHES):
        next(batches)
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    busy, arrivals = sum(sum(each.cpu_times()[:2]) for each in family), [(time.perf_counter(), 0)]
    while arrivals[-1][0] - arrivals[0][0] < float(seconds):
        images = arrivals[-1][1] + len(next(batches)["image"])
        arrivals.append((time.perf_counter(), images))
    return {
        "rate": slope(arrivals),
        "cpu": (sum(sum(each.cpu_times()[:2]) for each in family) - busy) / arrivals[-1][1],
        "first_batch": first_batch,
        "bytes": sum(each.memory_full_info().pss for each in family),
        "peak": 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]),
    }


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
