import pickle
from pathlib import Path

import numpy as np
import pytest

import feedline


@pytest.fixture
def table():
    paths = [Path(f"/data/{i}.jpg") for i in range(4)]
    return feedline.index({"speed": [0.0, 1, 2, 3], "image": paths, "label": ["b", "a", "b", "c"], "who": list("wxyz")})


@pytest.mark.parametrize("picker", [np.array([False, True, False, True]), [1, 3], np.array([1, -1]), slice(1, None, 2)])
def test_picking_rows_gives_a_table_of_its_own(table, picker):
    part = table[picker]
    assert (part["image"].tolist(), part["who"].tolist()) == (["/data/1.jpg", "/data/3.jpg"], ["x", "z"])
    assert (len(part), part["label"].tolist(), part.classes) == (2, [0, 2], ["a", "b", "c"])
    part["speed"][:] = 9
    assert (part["speed"].tolist(), table["speed"].tolist()) == ([9, 9], [0, 1, 2, 3])
    assert len(table[[]]) == len(table[[]]["image"]) == 0


def test_relabelling_and_adding_columns(table):
    table["label"] = [0, 0, 1, 2]
    assert table.classes == ["a", "b", "c"]
    table["label"] = table["speed"] > 1
    assert table.classes == []
    table.classes = ["slow", "fast"]
    table["label"] = table["who"]
    assert (table.classes, table["label"].tolist()) == (list("wxyz"), [0, 1, 2, 3])
    table["weight"], table["box"], table["seg"] = (
        1,
        np.ones((4, 2), ">f4"),
        np.char.replace(table["image"], "jpg", "png"),
    )
    table["episode"] = ["q", "p", "q", "q"]
    del table["who"]
    assert list(table) == ["image", "speed", "label", "weight", "box", "seg", "episode", "step"]
    assert (table["episode"].tolist(), table["step"].tolist()) == ([0, 1, 0, 0], [0, 0, 1, 2])
    assert (table["weight"].tolist(), table["box"].dtype) == ([1] * 4, np.float32)
    assert "Speed" in table and "who" not in table
    assert pickle.loads(pickle.dumps(table))["seg"][3] == "/data/3.png"
    with pytest.raises(ValueError, match="read-only"):
        table["seg"][0] = "lost.png"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("t['nope']", "no 'nope' column. The columns are image, speed, label and who"),
        ("t[np.array([True, False])]", "these 4 rows"),
        ("t[[4]]", "out of bounds"),
        ("t[0]", "array of rows"),
        ("t['x'] = [1, 2]", "2 values for 4 rows"),
        ("t['x'] = [1, 2, 'three', 4]", "row 2 has 'three'"),
        ("t['x'] = [1, 2, None, 4]", "row 2 has None"),
        ("t['x'] = ['a', None, 'c', 'd']", "row 1 has None"),
        ("t['x'] = [[1], [[2, 3]], [4], [5]]", "differ at most in length"),
        ("t['label'] = [[1], [2, 3], [4], [5]]", "one value for each row"),
        ("t['index'] = 0", "which batches use"),
        ("t['image'] = range(4)", "paths of images"),
        ("del t['image']", "only column with images"),
        ("t.classes = ['a']", "a name for each"),
        ("feedline.index({'x': [1]})", 'needs an "image"'),
        ("feedline.index({'image': ['a.jpg'], 'label': [1, 2]})", "2 values for 1 rows"),
        ("feedline.Table({})", r"feedline\.index"),
        ("feedline.load(t[t['speed'] > 9], batch_size=1, workers=1)", "no rows"),
    ],
)
def test_a_mistake_is_explained(table, code, words):
    with pytest.raises(feedline.FeedlineError, match=words):
        exec(code, {"t": table, "np": np, "feedline": feedline})
