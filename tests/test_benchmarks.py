"""The benchmarks run at a tiny size and print their figures. No figure's value is checked."""

import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.__main__ import BENCHMARKS
from tests.processes import linux_only

ROOT = Path(__file__).parents[1]
# Each benchmark's options, and the names of some figures that it must print.
TINY_RUNS = {
    "annotations": ("--images 100 --runs 1", ["COCO", "COCO, peak memory", "YOLO"]),
    "decoding": ("--rounds 1", ["PNG RGB 32×32", "TIFF I;16 375×500"]),
    "episodes": (
        "--frames 500 --rounds 1 --seconds 0.05",
        ["uint8 transitions, HWC, against indexing", "the recipe, against a tuned generator"],
    ),
    "indexing": ("--rows 1000 --runs 1", ["CSV", "tub", "tar shard"]),
    "network": ("--files 128 --rounds 1 --only transports", ["frames with CURVE, against shared memory"]),
    "parquet": ("--files 64 --rounds 1 --larger 2 --seconds 0.05", ["Parquet, against a folder"]),
    "recipes": (
        "--files 64 --rounds 1 --seconds 0.01",
        [f"{case}, {cache}" for case in ("timm's recipe", "detection at 640") for cache in ("no cache", "cached")],
    ),
    "recovery": ("--files 192 --only kill-only-worker", ["longest gap, kill-only-worker"]),
    "robot-scale": ("--files 16 --only memory", ["16 videos, a worker's most descriptors"]),
    "robots": (
        "--frames 96 --rounds 1 --seconds 0.01 --only h264 --sample chunk",
        [f"H.264, two frames and 50 actions, {case}" for case in ("first epoch", "a later run from cache_dir")],
    ),
    "scale": ("--files 64 --runs 1 --batches 1 --only folder", ["folder of 64, first batch", "folder of 64, peak PSS"]),
    "scheduling": ("--rows 6400 --rounds 1 --seconds 0.1", ["batches for each second of the loader's CPU time"]),
    "startup": (
        "--files 128 --runs 1 --no-compile --idle-seconds 0.05",
        ["import to first batch", "RSS of a worker, after a PNG too", "idle CPU, a paused trainer"],
    ),
    "storage": ("--files 128 --rounds 1 --delay 1", ["objects, against a local disk", "shards, against a local disk"]),
}
OPTIONAL_LIBRARIES = {"recipes": "timm albumentations", "robot-scale": "av", "robots": "av", "storage": "s3fs"}

pytestmark = [linux_only, pytest.mark.slow]


def run(*arguments, status=0):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=170)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.extras) if name in OPTIONAL_LIBRARIES else name for name in TINY_RUNS]
)
def test_a_benchmark_prints_and_saves_its_figures(name, tmp_path):
    if missing := [each for each in OPTIONAL_LIBRARIES.get(name, "").split() if not importlib.util.find_spec(each)]:
        pytest.skip(f"{missing[0]} is not installed")
    options, figures = TINY_RUNS[name]
    output = run(name, *options.split(), "--json", tmp_path / "figures.json")
    printed = re.findall(r"^(.+): [\d,.]+ ", output, re.MULTILINE)
    assert set(figures) <= set(printed), output
    assert set(figures) <= {figure["name"] for figure in json.loads((tmp_path / "figures.json").read_text())["figures"]}


def test_the_comparison_prints_a_row_for_each_loader_and_again_from_its_saved_results(tmp_path):
    options = "--case first-drive --loader feedline --loader joblib --files 128 --rounds 1 --settle 0"
    output = run("compare", *options.split(), "--json", tmp_path / "compare.json")
    rows = re.findall(r"^(?:feedline|joblib) +[\d,]+ .* HWC .*$", output, re.MULTILINE)
    assert len(rows) == 2, output
    assert set(rows) <= set(run("compare", "--from", tmp_path / "compare.json").splitlines())


def test_the_comparison_reads_the_cache_dir_of_an_earlier_process():
    """The command fails unless every sample comes from the cache, once, and with the right pixels."""
    output = run("compare", "--case", "warm-photo", "--loader", "feedline-dir", "--files", 128, "--rounds", 1)
    assert re.search(r"^feedline-dir +[\d,]+ .* CHW ", output, re.MULTILINE), output


@pytest.mark.parametrize(
    ("options", "message"),
    [("--case second-*", "matches none of first-drive"), ("--case epochs-*", "epochs-drive needs --baseline")],
)
def test_a_case_that_cannot_run_is_refused(options, message):
    assert message in run("compare", *options.split(), status=2)


def test_a_folder_without_images_is_refused(tmp_path):
    assert "is not a folder with images in it" in run("compare", "--photo", tmp_path, status=2)


def test_the_docs_give_the_command_of_every_benchmark_and_of_no_other():
    page = (ROOT / "docs/benchmarks.md").read_text()
    assert set(re.findall(r"python -m benchmarks ([a-z][a-z-]*)", page)) == set(BENCHMARKS)
