"""Dicts of columns and data frames as sources."""

import datetime
import functools
import os
import warnings

import numpy as np
import pandas as pd
import pytest

import feedline

pytestmark = pytest.mark.filterwarnings("error")
PATHS = ["/data/a.jpg", "/data/b.jpg", "/data/c.jpg"]


def test_a_frame_is_not_refused_for_columns_that_cannot_be_used():
    frame = pd.DataFrame({"path": PATHS, "Label": list("bab"), 7: [1, 2, 3], "note": ["x", None, np.nan]})
    frame["day"], frame["zoned"] = datetime.date(2024, 1, 2), pd.Timestamp("2024-01-02", tz="UTC")
    frame["count"], frame["seen"] = pd.array([1, None, 3]), pd.array([True, None, False])
    frame["ragged"], frame["mixed"], frame["nested"] = [[1], [2, 3], []], [1, "a", 2.0], [{}, {"a": 1}, None]
    frame["took"], frame["bin"] = pd.to_timedelta([1, 2, 3], unit="s"), pd.cut([1, 2, 3], 2)
    table = feedline.index(frame.reset_index())
    assert table.columns == ["source_index", "path", "label", "7", "note", "day", "zoned", "count", "seen", "ragged"]
    assert (table["image"].tolist(), table["label"].tolist(), table["note"].tolist()) == (
        PATHS,
        [1, 0, 1],
        ["x", "", ""],
    )
    assert (table["day"][0], table["zoned"][0]) == ("2024-01-02", "2024-01-02 00:00:00+00:00")
    assert np.array_equal([table["count"], table["seen"]], [[1, np.nan, 3], [1, np.nan, 0]], equal_nan=True)
    assert feedline.index(frame, types={"ragged": "text"})["ragged"].tolist() == ["[1]", "[2, 3]", "[]"]
    pytest.raises(feedline.OptionError, feedline.index, frame, label="ragged").match('"ragged": "tags"')
    assert feedline.index(frame, types={"ragged": "tags"})["label"].tolist() == [[1, 0, 0], [0, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize("categories", [["low", "mid", "unused", "high"], [30, 20, 0, 10], pd.interval_range(0, 4)])
def test_a_categorical_keeps_its_codes(categories):
    labels = pd.Categorical.from_codes([3, 0, 1], categories)
    table = feedline.index({"image": PATHS, "label": list("xyz")})
    table["label"] = pd.Series(labels)
    by_name = feedline.index(pd.DataFrame({"image": PATHS, "grade": labels}), label="grade")
    for each in (table, by_name, feedline.index({"image": PATHS, "label": labels})):
        assert (each["label"].tolist(), each["label"].dtype, each.classes) == (
            [3, 0, 1],
            np.int64,
            list(map(str, categories)),
        )
    gappy = pd.Categorical.from_codes([0, -1, 1], categories)
    pytest.raises(feedline.OptionError, table.__setitem__, "label", gappy).match("row 1 is empty")
    pytest.raises(feedline.OptionError, feedline.index, {"image": PATHS, "label": gappy}).match("row 1")


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_the_options_apply_to_a_table_of_bare_ids(tmp_path, kind):
    for name in ("10.png", "11.jpg", "12.png"):
        (tmp_path / name).write_bytes(b"x")
    source = kind({"id": [10, 11, 12], "breed": ["pug", "collie", "pug"], "split": ["train", "val", "train"]})
    pytest.raises(feedline.DataError, feedline.index, source).match("root=")
    with pytest.warns(feedline.FeedlineWarning, match="splits train and val"):
        assert len(feedline.index(source, root=tmp_path)) == 3
    for options in ({}, {"label": "BREED", "types": {"id": "image"}}):
        train = feedline.index(source, root=tmp_path, split="train", **options)
        assert train["image"].tolist() == [f"{tmp_path}/10.png", f"{tmp_path}/12.png"]
        assert (train.classes, train["label"].tolist()) == (["collie", "pug"], [1, 1])


def test_a_split_may_lack_labels_and_types_convert_columns():
    frame = pd.DataFrame(
        {"file": PATHS, "label": [4, 2, None], "set": ["train", "train", "test"], "t": ["1.5", "2", "3"]}
    )
    index = functools.partial(feedline.index, frame)
    train = index(split="train", types={"t": "number"})
    assert (train["label"].tolist(), train["label"].dtype, train["t"].tolist()) == ([4, 2], np.int64, [1.5, 2])
    assert index(split="train", types={"label": "text"}).classes == ["2", "4"]
    assert index(split="test").columns == ["file", "set", "t"]
    pytest.raises(feedline.OptionError, index, split="train", label="nope").match("label names 'nope'")


def test_paths_without_extensions_are_named_by_types():
    table = feedline.index({"key": ["a", "b"], "seg": ["m/a", "m/b"]}, types={"seg": "mask", "key": "image"})
    assert table["image"].tolist() == [os.path.abspath("a"), os.path.abspath("b")]


@pytest.mark.extras
def test_a_polars_frame():
    polars = pytest.importorskip("polars")
    labels = polars.Series(["b", "a", "b"], dtype=polars.Enum(["b", "c", "a"]))
    columns = {
        "path": PATHS,
        "label": labels,
        "note": ["x", None, "z"],
        "n": [1, None, 3],
        "tags": [["p"], [], ["p", "q"]],
    }
    frame = polars.DataFrame(columns | {"nested": [{"a": "b"}] * 3})
    table = feedline.index(frame)
    assert (table.columns, table["label"].tolist(), table.classes) == (
        ["path", "label", "note", "n"],
        [0, 2, 0],
        list("bca"),
    )
    assert feedline.index(frame, types={"tags": "tags"})["label"].tolist() == [[1, 0], [0, 0], [1, 1]]
    with warnings.catch_warnings(action="ignore", category=polars.exceptions.PerformanceWarning):
        pytest.raises(feedline.DataError, feedline.index, frame.lazy()).match("collect")
