"""`load` and `serve` of any object with `__len__` and `__getitem__`, with no torch."""

import collections
import copy
import dataclasses
import json
import os
import random
import threading

import numpy as np
import PIL.Image
import pytest

import feedline
from feedline.protocol import plain_data
from tests.processes import Service, cli, output_of, python, wait_until

Pair = collections.namedtuple("Pair", "image label")


class Records:
    def __len__(self):
        return 21

    def __getitem__(self, index):
        return {
            "image": np.full((100, 100, 3), index, np.uint8),
            "nested": {"pair": Pair(PIL.Image.new("L", (3, 2), index), index / 2), "id": 2**64 + index},
            "boxes": np.ones((index % 3, 4)),
            "text": f"row {index}",
            "noise": random.random() + np.random.rand(),
        }


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_have_the_samples_structure_and_resume(workers):
    with feedline.load(Records(), batch_size=8, seed=3, workers=workers) as stream:
        first, state = next(iter(stream)), stream.state_dict()
        stream.load_state_dict(state)
        batches = [first, *stream]
        stream.set_epoch(0)
        assert stream.sample(5)["noise"] == np.concatenate([b["noise"][b["index"] == 5] for b in batches])
        assert "__getitem__" in stream.explain()
    assert sorted(np.concatenate([batch["index"] for batch in batches])) == list(range(21))
    rows = first["index"].tolist()
    assert first["image"].dtype == np.uint8 and first["image"][:, 9, 9, 0].tolist() == rows
    assert type(pair := first["nested"]["pair"]) is Pair and pair.image.shape == (8, 2, 3)
    assert (2 * pair.label).tolist() == rows and first["nested"]["id"] == [2**64 + row for row in rows]
    assert [len(each) for each in first["boxes"]] == [row % 3 for row in rows]
    assert first["text"] == [f"row {row}" for row in rows]
    reference = feedline.load(Records(), batch_size=8, seed=3, workers=0)
    assert [b["noise"].tolist() for b in batches] == [b["noise"].tolist() for b in reference]
    assert len({each for batch in [*batches, *reference] for each in batch["noise"]}) == 42


def test_tuples_stay_tuples_and_a_list_of_samples_is_a_dataset():
    samples = [(np.arange(3) + row, row) for row in range(4)]
    [(arrays, labels)] = feedline.load(samples, batch_size=4, shuffle=False, workers=0)
    assert arrays.tolist() == [each.tolist() for each, _ in samples] and labels.tolist() == [0, 1, 2, 3]
    [batch] = feedline.load([{"x": 1.5}, {"x": 2}], batch_size=3, shuffle=False, workers=0, pad_last=True)
    assert (batch["x"].tolist(), batch["valid"].tolist()) == ([1.5, 2, 1.5], [True, True, False])


def test_a_sequence_of_paths_is_still_a_list_of_images_and_a_mistake_in_one_is_still_named(pets):
    for paths in (collections.deque(pets.paths), np.array(list(map(str, pets.paths)))):
        assert feedline.load(paths, batch_size=2, workers=0).peek()["image"].shape == (2, 24, 32, 3)
    for mistaken in ([(path, 0) for path in pets.paths], [{"image": str(path)} for path in pets.paths]):
        pytest.raises(feedline.DataError, feedline.load, mistaken, batch_size=2, workers=0).match("not a path")


class Failing:
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return {"inverse": 1 / (index - 4)}


@pytest.mark.parametrize("workers", [0, 1])
def test_an_exception_names_its_index_or_is_skipped_and_transforms_apply(workers):
    options = {"batch_size": 6, "shuffle": False, "workers": workers}
    error = pytest.raises(feedline.DataError, list, feedline.load(Failing(), **options))
    error.match(r"ZeroDivisionError .*index 4(.|\n)*in __getitem__")
    options["transform"] = lambda sample, rng: {"twice": 2 * sample["index"]}
    options["batch_transform"] = lambda batch, rng: {"sum": batch["twice"] + batch["index"]}
    with pytest.warns(feedline.FeedlineWarning, match=r"dataset\[4\] raised ZeroDivisionError.* skipped"):
        [batch] = feedline.load(Failing(), on_error="skip", **options)
    assert batch["sum"].tolist() == [0, 3, 6, 9, 15]


def test_what_cannot_work_is_refused_with_the_remedy():
    load = lambda dataset, **options: list(feedline.load(dataset, **{"batch_size": 2, "workers": 0} | options))
    (locked := Failing()).lock = threading.Lock()
    pytest.raises(feedline.OptionError, load, locked, workers=1).match("lock.* workers=0")
    pytest.raises(feedline.OptionError, load, Records(), size=8).match("size does not apply")
    pytest.raises(feedline.OptionError, load, [(1, 2)], pad_last=True).match("samples that are dicts")
    pytest.raises(feedline.DataError, load, [{"a": 1}, {"b": 1}]).match("same entries")
    pytest.raises(feedline.DataError, feedline.index, Records()).match("Pass it to load")


def test_neither_torch_nor_numba_is_imported_for_a_dataset_object():
    code = """
        import json, sys, feedline

        class Modules:
            def __len__(self):
                return 1

            def __getitem__(self, index):
                return " ".join(sorted({"torch", "numba", "numpy"} & set(sys.modules)))

        print(json.dumps([*feedline.load(Modules(), batch_size=1, workers=1), Modules()[0]]))
    """
    assert output_of(python(code)) == [["numpy"], "numpy"]


@dataclasses.dataclass
class Point:
    x: int


class Node:
    pass


class Listed:
    def __init__(self, count):
        self.records = self.alias = [{"id": row, "tags": ["a"]} for row in range(count)]
        self.points, self.nodes = [Point(row) for row in range(count)], [Node() for _ in range(count)]
        self.tokens, self.mixed = list(range(count)), [2**63] + [-1] * count
        self.place_of = {node: row for row, node in enumerate(self.nodes)}

    def __len__(self):
        return 3

    def __getitem__(self, index):
        self.records[7]["tags"].append(index)
        self.alias[-1]["id"] += 1
        if index == 2:
            self.records.append({"id": -5})
        lists = self.records, self.points, self.nodes, self.tokens
        seen = self.records[7], self.records[-2:], self.points[np.int64(index)], self.place_of[self.nodes[index]]
        seen += self.tokens[index], self.tokens[3:9:2], self.mixed[0], copy.copy(self.points)[1] if index else None
        return repr([seen, len(self.records), isinstance(self.points, list)]), [type(each) is list for each in lists]


def test_long_lists_are_packed_and_behave_as_lists(monkeypatch):
    monkeypatch.setattr("feedline.transforms.long_lists.SHORTEST", 100)
    reference = Listed(100)
    batches = list(feedline.load(Listed(100), batch_size=1, shuffle=False, workers=1))
    assert [texts[0] for texts, _ in batches] == [reference[index][0] for index in range(3)]
    assert batches[0][1] == [[False, False, True, False]]


def test_plain_data_comes_back_with_its_types():
    arrays = [np.arange(20_000).reshape(2, -1).T, np.array(["é"]), np.zeros((0, 2)), np.array(3), np.float16(2)]
    value = {1: (None, True, -(2**70), 1.5, b"b", "\udce9"), ("a", 1): arrays}
    back = plain_data.decoded(plain_data.encoded(value))
    assert repr(back) == repr(value) and np.array_equal(back["a", 1][0], arrays[0])
    pytest.raises(TypeError, plain_data.encoded, [Point(1)]).match("Point")


FACTORY = """
import os, random, numpy as np

class Squares:
    def __len__(self):
        return 30

    def __getitem__(self, index):
        return (np.full(10_000, index**2), random.random(), os.getpid()), "text", b"bytes" if index < 29 else {1}

def make():
    return Squares()
"""


def test_a_factory_is_served_by_the_daemon_and_by_other_hosts_as_plain_data(serve, tmp_path):
    for name, code in (("here", FACTORY), ("changed", FACTORY + "# edited")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "made.py").write_text(code)
    daemon = serve("squares=made:make", "--bind", "tcp://127.0.0.1:0", "--workers", 0, cwd=tmp_path / "here")
    assert "squares (30 samples)" in daemon.line
    refused = cli("worker", daemon.address, cwd=tmp_path / "changed")
    assert refused.returncode == 2 and "the same module" in refused.stderr
    host = Service("joined", "worker", daemon.address, "--workers", 1, cwd=tmp_path / "here")
    try:
        wait_until(daemon.worker_pids)
        exec(FACTORY, made := {})
        options = {"batch_size": 10, "subset": np.arange(29), "seed": 2}
        wanted = list(feedline.load(made["make"](), workers=0, **options))
        for transport in ("auto", "frames"):
            for got, own in zip(daemon.connect("squares", transport=transport, **options), wanted, strict=True):
                assert np.array_equal(got[0][0], own[0][0]) and np.array_equal(got[0][1], own[0][1])
                assert type(got) is tuple and got[1:] == own[1:] and os.getpid() not in got[0][2]
        pytest.raises(feedline.DataError, list, daemon.connect(batch_size=30)).match("holds a set.* only dicts")
    finally:
        host.stop()


def test_a_factory_that_fails_is_named(tmp_path):
    (tmp_path / "made.py").write_text("def make():\n    return 5\n")
    for factory, message in (("made:make", "must return an object"), ("made:other", "has no attribute 'other'")):
        done = cli("serve", factory, "--bind", "tcp://127.0.0.1:0", "--workers", 0, cwd=tmp_path)
        assert done.returncode == 2 and message in done.stderr


def test_check_lists_the_samples_that_raise_and_bench_gives_a_rate(tmp_path):
    (tmp_path / "made.py").write_text(FACTORY.replace("index**2", "1 // (index % 20 - 7)"))
    done = cli("check", "made:make", "--workers", 1, "--json", cwd=tmp_path)
    assert done.returncode == 1 and [each["index"] for each in json.loads(done.stdout)["bad"]] == [7, 27]
    done = cli("bench", "made:make", "--workers", 1, "--seconds", 0.05, "--on-error", "skip", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["best"]["samples_per_second"] > 0


def test_an_image_transform_gets_the_samples_image():
    samples = [(PIL.Image.new("L", (4, 2), row), row) for row in range(2)]
    turned = lambda image: image.rotate(90, expand=True)
    [(images, _)] = feedline.load(samples, batch_size=2, shuffle=False, workers=0, image_transform=turned)
    assert images.shape == (2, 4, 2, 3) and images[:, 0, 0, 0].tolist() == [0, 1]
    stream = feedline.load(Failing(), batch_size=2, shuffle=False, workers=0, image_transform=turned)
    pytest.raises(feedline.OptionError, stream.peek).match('under the key "image"')
