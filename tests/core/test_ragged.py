"""Columns with a varying number of entries in each row, as users make and change them."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline
from feedline.core.table import catalog_of
from feedline.protocol import packing
from feedline.storage.fingerprint import Fingerprint
from tests import detection_sets, pictures

PATHS = ["a.jpg", "b.jpg", "c.jpg"]
BOXES = [[[1, 2, 3, 4.5], [5, 6, 7, 8]], [], [[0, 0, 2, 2]]]
LABELS = [[1, 0], [], [2]]


def lists(column):
    return [row.tolist() for row in column]


def digest(source):
    return Fingerprint.of(catalog_of(feedline.index(source))).digest


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, lambda columns: pa.table(columns).to_pandas()])
def test_lists_of_varying_length_survive_filtering_joining_pickling_and_packing(kind):
    table = feedline.index(kind({"image": PATHS, "boxes": BOXES, "labels": LABELS}))
    assert [row.shape for row in table["boxes"]] == [(2, 4), (0, 4), (1, 4)] and table["labels"][1].dtype == np.int64
    both = pickle.loads(pickle.dumps(feedline.index([table[[2, 2, 1]], table[:0], table])))
    both = feedline.Table(packing.unpacked(np.concatenate(packing.packed(catalog_of(both)))))
    assert lists(both["boxes"]) == [BOXES[row] for row in (2, 2, 1, 0, 1, 2)]
    pytest.raises(ValueError, table["boxes"][0].fill, 0).match("read-only")


def test_the_fingerprint_covers_them_except_where_the_first_release_left_them_out():
    variants = [LABELS, [[1], [0], [2, 2]], [[1, 0], [2], []], [[1, 1], [], [2]]]
    assert len({digest({"image": PATHS, "labels": each}) for each in variants}) == 4
    assert digest(pd.DataFrame({"image": PATHS, "labels": LABELS})) == digest({"image": PATHS})


def test_a_batch_has_a_data_frames_lists_only_on_request(tmp_path):
    frame = pd.DataFrame({"image": pictures.write_set(tmp_path, 3), "labels": LABELS, "age": 3})
    with feedline.load(frame, batch_size=3, workers=0) as stream:
        assert list(stream.peek()) == ["image", "index", "age"]
    with feedline.load(frame, batch_size=3, workers=0, shuffle=False, fields=["image", "labels"]) as stream:
        assert lists(stream.peek()["labels"]) == LABELS


def test_classes_name_and_renumber_the_labels_of_objects():
    table = feedline.index({"image": PATHS, "labels": LABELS}, classes=["a", "b", "c"])
    assert lists(feedline.index(table, classes=["c", "x", "a", "b"])["labels"]) == [[3, 2], [], [0]]
    other = table[:1]
    other.classes = ["z", "y"]
    both = feedline.index([table, other])
    assert [[both.classes[label] for label in row] for row in both["labels"]] == [["b", "a"], [], ["c"], ["y", "z"]]
    pytest.raises(feedline.DataError, feedline.index, table, classes=["a", "b"]).match("the class 'c'")
    del table["labels"]
    assert table.classes == []


def test_assigned_boxes_keep_their_meaning_and_boxes_of_two_meanings_do_not_mix(tmp_path):
    scenes = detection_sets.scenes(2)
    table = feedline.index(detection_sets.write_yolo(tmp_path / "yolo", scenes))
    table["boxes"], table["more"] = [row[:1] for row in table["boxes"]], [np.arange(3), np.arange(1)]
    column = catalog_of(table).columns["boxes"]
    assert (column.content, column.space, column.counts.tolist()) == ("boxes", "fractions", [1, 1])
    assert lists(table["more"]) == [[0, 1, 2], [0]]
    pytest.raises(feedline.OptionError, table.__setitem__, "boxes", [[[1, 2]], []]).match("shape")
    coco = feedline.index(detection_sets.write_coco(tmp_path / "coco", scenes))
    pytest.raises(feedline.DataError, feedline.index, [table, coco]).match("fractions.*pixels")


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv", "rows.parquet"])
def test_types_makes_numbers_of_the_lists_in_a_file_which_are_otherwise_text(tmp_path, name):
    frame, path = pd.DataFrame({"image": PATHS, "boxes": BOXES, "score": 1.5}), tmp_path / name
    for image in PATHS:
        detection_sets.write_image(tmp_path / image, detection_sets.scenes(1)[0])
    if name.endswith("parquet"):
        pq.write_table(pa.table(frame), path)
    else:
        path.write_text(
            frame.to_csv(index=False) if name.endswith("csv") else frame.to_json(orient="records", lines=True)
        )
    assert lists(feedline.index(path, types={"boxes": "number"})["boxes"]) == BOXES
    assert list(map(json.loads, feedline.index(path)["boxes"])) == BOXES
    assert lists(feedline.index(frame, types={"boxes": "number"})["boxes"]) == BOXES
