"""Folders, splits, labels and columns of Parquet and Arrow sources."""

import datetime
import decimal
import json
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import feedline
from feedline import DataError, FeedlineWarning, OptionError
from tests import pictures
from tests.processes import cli
from tests.storage.comparing import epoch, shard
from tests.tables import CLASSES, IMAGE, contents, described, hub_table, jpegs, write

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")


@pytest.mark.parametrize(
    "names",
    [
        ["data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet", "data/val-00000-of-00001.parquet"],
        ["train-00000-of-00002-1a.parquet", "train-00001-of-00002-2b.parquet", "validation-00000-of-00001-3c.parquet"],
        ["default/train/0000.parquet", "default/train/0001.parquet", "default/validation/0000.parquet"],
        ["data/train/part-9.parquet", "data/train/part-10.parquet", "data/valid/part-0.parquet"],
        ["pets-train-00000-of-00002.arrow", "pets-train-00001-of-00002.arrow", "pets-validation.arrow"],
        ["split=train/a.parquet", "split=train/b.parquet", "split=val/a.parquet"],
        ["train.parquet/part.0.parquet", "train.parquet/part.1.parquet", "val.parquet/part.0.parquet"],
    ],
)
def test_a_repository_has_splits(tmp_path, names):
    for name, numbers in zip(names, ([0, 1], [2, 3], [4]), strict=True):
        write(tmp_path / name, hub_table(numbers))
    (tmp_path / "README.md").write_text("![](teaser.png)")
    pictures.write(tmp_path / "teaser.png", pictures.picture(0))
    pictures.write_set(tmp_path / "assets", 30, classes=())
    train = feedline.index(tmp_path, split="train")
    assert (train.classes, train["label"].tolist(), contents(train)) == (CLASSES, [0, 1, 2, 0], jpegs(range(4)))
    assert contents(feedline.index(tmp_path, split="val")) == jpegs([4])
    with pytest.raises(OptionError, match=r"has the splits train.* and val.*split="):
        feedline.index(tmp_path)
    with pytest.raises(OptionError, match=r"split is 'test'.*has the splits train"):
        feedline.index(tmp_path, split="test")
    glob = f"{tmp_path}/**/*.{names[0].rpartition('.')[2]}"
    assert len(feedline.index(glob, split="train")) == 4
    with pytest.warns(FeedlineWarning, match="loaded together"):
        assert len(feedline.index(glob)) == 5
    assert contents(feedline.index([tmp_path / names[2], tmp_path / names[0]])) == jpegs([4, 0, 1])


def test_configs_are_not_mixed_and_splits_may_have_any_name(tmp_path):
    for at, name in enumerate(["en/train", "en/extra", "en/test_hard", "fr/train"]):
        write(tmp_path / f"{name}-00000-of-00001.parquet", hub_table([at]))
    with pytest.raises(DataError, match="several configs, in the folders en and fr"):
        feedline.index(tmp_path, split="train")
    found = [contents(feedline.index(tmp_path / "en", split=split))[0] for split in ("train", "extra", "test_hard")]
    assert found == jpegs(range(3))


def test_missing_and_leftover_shards_are_warned_of_and_empty_ones_change_nothing(tmp_path):
    write(tmp_path / "train-00000-of-00002.parquet", hub_table([0]))
    with pytest.warns(FeedlineWarning, match="has 1 of the 2 shards"):
        feedline.index(tmp_path)
    write(tmp_path / "train-00001-of-00002.parquet", hub_table([]))
    assert feedline.index(tmp_path).classes == CLASSES
    write(tmp_path / "train-00000-of-00001.parquet", hub_table([0]))
    with pytest.warns(FeedlineWarning, match="several uploads"):
        feedline.index(tmp_path)


def test_a_saved_dataset_is_the_files_that_its_state_lists(tmp_path):
    for at, name in enumerate(["data-00000-of-00001.arrow", "cache-1f.arrow"]):
        write(tmp_path / name, hub_table([at]))
    (tmp_path / "dataset_info.json").write_text("{}")
    (tmp_path / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}))
    assert contents(feedline.index(tmp_path)) == jpegs([0])
    (tmp_path / "state.json").write_text("{")
    with pytest.raises(DataError, match=r"state\.json is damaged"):
        feedline.index(tmp_path)


def test_folders_of_images_and_of_tar_shards_stay_what_they_are(tmp_path):
    warnings.simplefilter("ignore", feedline.FeedlineWarning)
    paths = pictures.write_set(tmp_path / "pets", 4)
    write(tmp_path / "pets/train.parquet", {"file_name": [str(paths[0])]})
    assert feedline.index(tmp_path / "pets").classes == ["cat", "dog"]
    assert len(feedline.index(tmp_path / "pets", format="parquet")) == 1
    write(tmp_path / "out/00000.parquet", {"url": ["https://example.invalid/a.jpg"]})
    shard(tmp_path / "out/00000.tar", range(3))
    assert len(feedline.index(tmp_path / "out")) == len(feedline.index(tmp_path / "out/*")) == 3


@pytest.mark.parametrize("ending", [".parquet", ".arrow"])
def test_classes_are_numbered_over_all_splits(tmp_path, ending):
    write(tmp_path / f"a/train{ending}", {"image": jpegs(range(3)), "label": ["c", "a", "b"]})
    write(tmp_path / f"a/val{ending}", {"image": jpegs(range(2)), "label": ["c", "a"]})
    write(tmp_path / f"a/test{ending}", {"image": jpegs(range(2))})
    val = feedline.index(tmp_path / "a", split="val")
    assert (val.classes, val["label"].tolist()) == (["a", "b", "c"], [2, 0])
    write(tmp_path / f"b/train{ending}", hub_table([0, 1], ["dog", "cat"]))
    write(tmp_path / f"b/val{ending}", hub_table([0], ["cat"]))
    assert [feedline.index(tmp_path / "b", split=each)["label"].tolist() for each in ("train", "val")] == [[1, 0], [0]]
    (tmp_path / f"a/train{ending}").write_text("version https://git-lfs")
    with pytest.warns(FeedlineWarning, match="classes of the split 'train' are unknown.*classes="):
        feedline.index(tmp_path / "a", split="val")


def test_a_split_that_was_not_downloaded_does_not_matter_to_a_class_label(tmp_path):
    write(tmp_path / "val.parquet", hub_table([0]))
    (tmp_path / "train.parquet").write_text("version https://git-lfs")
    assert feedline.index(tmp_path, split="val").classes == CLASSES


def test_a_column_can_name_the_splits(tmp_path):
    table = pa.table({"image": jpegs(range(3)), "label": ["a", "b", "c"], "split": ["train", "valid", "train"]})
    for source in (table, write(tmp_path / "all.parquet", table), write(tmp_path / "train.parquet", table)):
        val = feedline.index(source, split="val")
        assert (val.classes, val["label"].tolist(), contents(val)) == (["a", "b", "c"], [1], jpegs([1]))
        with pytest.warns(FeedlineWarning, match="splits train and valid, and all are read"):
            feedline.index(source)
    with pytest.raises(OptionError, match="has no splits"):
        feedline.index(write(tmp_path / "a.parquet", table.drop_columns("split")), split="val")


def labelled(tmp_path, columns, features=None, **options):
    table = described(pa.table({"img": jpegs(range(3)), **columns}), **features or {})
    table = feedline.index(write(tmp_path / "a.parquet", table), **options)
    return table.classes, table["label"].tolist()


def test_labels(tmp_path):
    assert labelled(tmp_path, {"label": [1, -1, None]}, {"label": ["z", "a"]}) == (["z", "a"], [1, -1, -1])
    assert labelled(tmp_path, {"kind": [1, 0, 1]}, {"kind": ["z", "a"]}) == (["z", "a"], [1, 0, 1])
    assert labelled(tmp_path, {"label": [1, 0, 1]}, {"label": ["z", "a"]}, classes=["a", "z"])[1] == [0, 1, 0]
    assert labelled(tmp_path, {"Label": ["007", "7", "07"]}) == (["007", "07", "7"], [0, 2, 1])
    assert labelled(tmp_path, {"label": [9, 10, 9]}, types={"label": "text"}) == (["10", "9"], [1, 0, 1])
    assert labelled(tmp_path, {"label": [0, 1, 2], "age": [0.5, 1, 2]}, label="age") == ([], [0.5, 1, 2])
    with pytest.warns(FeedlineWarning, match="1 rows have no 'label'"):
        assert labelled(tmp_path, {"label": ["b", None, "a"]}) == (["a", "b"], [1, -1, 0])
    with pytest.raises(DataError, match="has the label 2, and only 2 class names"):
        labelled(tmp_path, {"label": [0, 1, 2]}, {"label": ["z", "a"]})
    with pytest.raises(DataError, match=r"Row 1 of .* has no 'label'"):
        labelled(tmp_path, {"label": [0.5, None, 2]})
    with pytest.raises(OptionError, match="label names 'age', and there is no such column"):
        labelled(tmp_path, {}, label="age")
    with pytest.raises(OptionError, match="label names 'img'"):
        labelled(tmp_path, {}, label="img")


def test_one_of_several_class_labels_is_chosen(tmp_path):
    columns, features = {"fine": [2, 1, 0], "coarse": [0, 0, 1]}, {"fine": ["c", "b", "a"], "coarse": ["y", "x"]}
    with pytest.warns(FeedlineWarning, match="'fine' is taken as the label. Choose with label="):
        assert labelled(tmp_path, columns, features) == (["c", "b", "a"], [2, 1, 0])
    assert labelled(tmp_path, columns, features, label="coarse") == (["y", "x"], [0, 0, 1])


def test_lists_of_classes_become_a_multi_hot_label(tmp_path):
    hot, feature = [[1, 1], [0, 0], [0, 1]], {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["b", "a"]}}
    assert labelled(tmp_path, {"labels": [[0, 1], [], [1]]}, {"labels": feature}) == (["b", "a"], hot)
    assert labelled(tmp_path, {"label": [["a", "b"], None, ["b"]]}) == (["a", "b"], hot)
    assert labelled(tmp_path, {"label": [[3, 7], [], [7]]}, types={"label": "tags"}) == (["3", "7"], hot)
    assert labelled(tmp_path, {"words": ["a b", "", "b"]}, types={"words": "tags"}) == (["a", "b"], hot)
    with pytest.warns(FeedlineWarning, match="If they are tags"), pytest.raises(OptionError, match="no 'label'"):
        labelled(tmp_path, {"label": [[3, 7], [], [7]]})


def test_a_categorical_keeps_its_codes(tmp_path):
    frame = pd.DataFrame({"image": jpegs(range(2)), "label": pd.Categorical(["a", "z"], ["z", "m", "a"])}, index=[5, 3])
    frame.to_parquet(tmp_path / "a.parquet")
    table = feedline.index(tmp_path / "a.parquet")
    assert (table.columns, table.classes, table["label"].tolist()) == (["image", "label"], ["z", "m", "a"], [2, 0])


def test_partition_folders_are_columns(tmp_path):
    for at, name in enumerate(["label=dog/year=2020", "label=cat/year=2021"]):
        write(tmp_path / name / "part-0.parquet", {"image": jpegs([at])})
    table = feedline.index(tmp_path)
    assert (table.classes, table["label"].tolist(), table["year"].tolist()) == (["cat", "dog"], [0, 1], [2021, 2020])


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_other_columns(tmp_path, name):
    expected = {
        "caption": (["a\0b", None], ["a\0b", ""]),
        "file_name": (["0.jpg", "1.jpg"], None),
        "time": ([86399.001, 86399.002], None),
        "ok": ([True, False], None),
        "box.xy": ([[[1, 2]], [[3, 4]]], None),
        "ragged": ([[1], [2, 3]], ["[1]", "[2, 3]"]),
        "words": ([["a"], ["b"]], ['["a"]', '["b"]']),
        "day": ([datetime.date(2020, 1, 2)] * 2, ["2020-01-02"] * 2),
        "price": ([decimal.Decimal("1.5")] * 2, [1.5, 1.5]),
        "kind": (pa.array(["x", "y"]).dictionary_encode(), ["x", "y"]),
        "pose": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 1, 2))), [[[1, 1]]] * 2),
    }
    unusable = {"objects": [{"a": 1}] * 2, "blob": [b"x", b"y"], "frames": [[b"x"]] * 2, "nothing": [None, None]}
    columns = {name: stored for name, (stored, _) in expected.items()} | unusable
    path = write(tmp_path / name, hub_table([0, 1], **columns, index=[7, 8], gaps=[1, None]))
    table = feedline.index(path)
    assert set(table.columns) == {"image", "label", "source_index", "gaps", *expected}
    assert {name: table[name].tolist() for name in expected} == {n: read or own for n, (own, read) in expected.items()}
    assert np.array_equal(table["gaps"], [1, np.nan], equal_nan=True)
    with feedline.load(path, batch_size=2, shuffle=False, fields=["image", "kind"], workers=0) as stream:
        assert stream.peek()["kind"] == ["x", "y"]


def test_a_column_has_one_type_over_all_shards(tmp_path):
    write(tmp_path / "0.parquet", hub_table([0], boxes=[[1, 2]]))
    write(tmp_path / "1.parquet", hub_table([1], boxes=[[3]]))
    assert feedline.index(tmp_path / "*.parquet")["boxes"].tolist() == ["[1, 2]", "[3]"]
    write(tmp_path / "2.parquet", hub_table([2]))
    with pytest.warns(FeedlineWarning, match="'boxes' is left out"):
        assert contents(feedline.index(tmp_path)) == jpegs(range(3))


def test_a_second_column_of_images_can_be_a_mask(tmp_path):
    masks = np.arange(2 * 24 * 32).reshape(2, 24, 32).astype(np.uint8)
    stored = [pictures.cv2.imencode(".png", mask)[1].tobytes() for mask in masks]
    path = write(tmp_path / "a.parquet", {"label": stored, "pixel_values": jpegs([0, 1])})
    with feedline.load(path, types={"label": "mask"}, batch_size=2, shuffle=False, workers=0) as stream:
        assert np.array_equal(stream.peek()["label"], masks) and stream.peek()["image"].shape == (2, 24, 32, 3)


def test_images_as_paths(tmp_path):
    paths = [pictures.write(tmp_path / f"images/{number}.jpg", pictures.picture(number)) for number in range(3)]
    expected = jpegs(range(3))
    beside = write(tmp_path / "images/metadata.parquet", {"file_name": [path.name for path in paths]})
    in_data = write(tmp_path / "data/a.parquet", {"image": [f"images/{path.name}" for path in paths]})
    absolute = write(tmp_path / "b.parquet", {"image": [{"bytes": None, "path": str(path)} for path in paths]})
    cells = [{"bytes": None, "path": "0.jpg"}, {"bytes": expected[1], "path": None}, {"bytes": None, "path": "2.jpg"}]
    mixed = write(tmp_path / "c.parquet", {"image": pa.array(cells, IMAGE)})
    ids = write(tmp_path / "d.parquet", {"id": [0, 1, 2], "label": ["a", "b", "a"]})
    assert contents(feedline.index(beside), "file_name") == expected
    assert contents(feedline.index(in_data)) == contents(feedline.index(absolute)) == expected
    assert contents(feedline.index(mixed, root=tmp_path / "images")) == expected
    assert contents(feedline.index(ids, root=tmp_path / "images"), "id") == expected
    assert epoch(mixed, root=tmp_path / "images") == epoch(absolute, workers=0)
    with pytest.raises(DataError, match=r"d\.parquet has no column of images among id and label.*root="):
        feedline.index(ids)


@pytest.mark.slow
def test_the_commands_and_a_served_table(tmp_path, serve):
    path = write(tmp_path / "set/train.parquet", hub_table(range(12), objects=[{"a": 1}] * 12))
    write(tmp_path / "set/test.parquet", hub_table([20]))
    report = json.loads(cli("check", path.parent, "--split", "train", "--json", "--workers", 1).stdout)
    assert report["classes"] == dict.fromkeys(CLASSES, 4) and "'objects' is left out" in json.dumps(report)
    daemon = serve(path.parent, "--split", "train", "--workers", 1)
    with feedline.connect(daemon.address, batch_size=8, normalize=None) as stream:
        assert pictures.frozen(stream) == epoch(path, workers=0)
