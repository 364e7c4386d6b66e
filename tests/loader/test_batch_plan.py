"""Batches that are drafted ahead, against the same ones drafted alone."""

import itertools
import tarfile
import tracemalloc

import numpy as np
import pytest

import feedline
from feedline import Spec
from feedline.client.plan import Plan
from feedline.core.files import located
from feedline.core.table import catalog_of
from feedline.pipeline.batch_plan import BatchPlanner
from feedline.pipeline.datasets import Dataset, StreamData

ROWS = 1003
PATHS = [f"/data/{'é' * (1 + row // 300)}/{row}{'x' * (row % 7)}.jpg" for row in range(ROWS)]
STEERING = np.linspace(1, 2, ROWS)


def portion_of(source, rows=None, **options):
    return StreamData(Dataset("set", catalog_of(feedline.index(source))), Spec(**options), rows)


def plain(plan):
    return plan.rows.tolist(), plan.keys.tolist(), *plan[2:]


def compared(portion, ranges):
    planner = BatchPlanner(portion)
    for each in ranges:
        assert plain(plan := planner.take(*each)) == plain(BatchPlanner(portion).take(*each))
        yield plan


def in_order(portion, count):
    return list(itertools.islice(Plan(portion.selection.samples, portion.spec).ranges(0, 0), count))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": False},
        {"rank": 2, "world_size": 3},
        {"weights": "steering", "drop_last": True},
        {"rows": np.arange(700) % 300},
        {"augment": [feedline.HorizontalFlip(negate=["steering"])]},
    ],
)
def test_a_plan_is_the_same_whether_or_not_it_was_made_ahead(options):
    columns = {"image": PATHS, "steering": STEERING, "pair": np.arange(2 * ROWS).reshape(-1, 2)}
    portion = portion_of(columns, batch_size=10, **options)
    ranges = in_order(portion, 250)
    retries_and_jumps = ranges[:30] + ranges[24:27] + [(0, 310, 315), (1, 310, 320)] + ranges[30:40] + ranges[77:]
    for plan in compared(portion, ranges + retries_and_jumps):
        assert [file.name.decode() for file in located(plan.files[0])] == [PATHS[row] for row in plan.rows]
        steering = next(each.data for each in plan.columns if each.key == "steering")
        assert abs(np.frombuffer(steering)) == pytest.approx(STEERING[plan.rows])


def test_each_draft_names_only_its_own_archives(tmp_path):
    for shard in range(6):
        with tarfile.open(tmp_path / f"{shard}.tar", "w") as archive:
            for member in range(20):
                archive.addfile(tarfile.TarInfo(f"{20 * shard + member}.jpg"))
    portion = portion_of(tmp_path / "*.tar", batch_size=3)
    for plan in compared(portion, in_order(portion, 80)):
        assert len(plan.files[0][0]) == len(set(plan.rows // 20))
        expected = [f"{tmp_path}/{row // 20}.tar/{row}.jpg" for row in plan.rows]
        assert [file.name.decode() for file in located(plan.files[0])] == expected


def test_rows_are_drawn_in_few_steps_and_few_in_vain(monkeypatch):
    portion, drawn = portion_of(PATHS, batch_size=2), []
    at = portion.selection.at
    monkeypatch.setattr(portion.selection, "at", lambda *where: drawn.append(where[2] - where[1]) or at(*where))
    ranges, planner = in_order(portion, 400), BatchPlanner(portion)
    for each in ranges:
        planner.take(*each)
    assert len(drawn) < 40
    drawn.clear()
    jumping = [(epoch, start, stop) for epoch in range(1, 50) for _, start, stop in ranges[:3]]
    for each in jumping:
        planner.take(*each)
    assert sum(drawn) <= 2 * sum(stop - start for _, start, stop in jumping)


def test_wide_rows_are_not_kept_ahead():
    portion = portion_of({"image": PATHS[:200], "wide": np.zeros((200, 5000), np.float32)}, batch_size=4)
    planner = BatchPlanner(portion)
    tracemalloc.start()
    try:
        for each in [(0, start, start + (1 if start < 80 else 4)) for start in range(0, 160, 4)]:
            planner.take(*each)
        assert tracemalloc.get_traced_memory()[0] < 1 << 17
    finally:
        tracemalloc.stop()
