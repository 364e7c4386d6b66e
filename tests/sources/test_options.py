"""`split`, `label`, `classes` and `types` mean the same for every source."""

import json

import numpy as np
import pytest

import feedline
from tests import pictures
from tests.processes import cli
from tests.recordings import write_tub
from tests.sources.test_account import PETS, make, with_one_warning

pytestmark = pytest.mark.filterwarnings("error")
SPLITS = [
    *(f"train/{name}/{n}.jpg" for name in "abc" for n in (1, 2)),
    "val/a/3.jpg",
    "val/c/3.jpg",
    "test/unknown/4.jpg",
]


def named(table):
    return [table.classes[label] for label in table["label"]]


def test_splits_share_their_class_numbers(tmp_path):
    train, val = (feedline.index(make(tmp_path, SPLITS), split=split) for split in ("train", "val"))
    assert train.classes == val.classes == ["a", "b", "c"]
    assert val["label"].tolist() == feedline.index(tmp_path / "val", classes=train.classes)["label"].tolist() == [0, 2]
    assert val["image"].tolist() == [f"{tmp_path}/val/a/3.jpg", f"{tmp_path}/val/c/3.jpg"]


def test_a_part_that_is_numbered_unlike_the_others_gives_a_warning(tmp_path):
    val, said = with_one_warning(make(tmp_path, SPLITS) / "val")
    assert val["label"].tolist() == [0, 1] and 'split="val"' in said
    with pytest.warns(feedline.FeedlineWarning, match=r"'c' now have another.*classes=names"):
        val.classes = feedline.index(tmp_path / "train").classes


def test_a_split_with_one_class_is_numbered_with_the_others(tmp_path):
    table = feedline.index(make(tmp_path, ["train/a/1.jpg", "train/b/1.jpg", "valid/b/2.jpg"]), split="valid")
    assert (table.classes, table["label"].tolist()) == (["a", "b"], [1])


def test_splits_may_be_manifests_or_folders_with_metadata(tmp_path):
    rows = {"train": "1.jpg,a\n2.jpg,b\n3.jpg,c\n", "val": "4.jpg,c\n5.jpg,a\n"}
    for split, text in rows.items():
        images = [line[:5] for line in text.splitlines()]
        make(tmp_path / "lists", [*images, (f"{split}.csv", "path,label\n" + text), ("test.csv", "path\n1.jpg\n")])
        make(tmp_path / "hub" / split, [*images, ("metadata.csv", "file_name,label\n" + text)])
    for table in (
        feedline.index(tmp_path / "lists", split="val"),
        feedline.index(tmp_path / "hub", split="val", format="manifest"),
        feedline.index(tmp_path / "hub/val", format="manifest", classes=list("abc")),
    ):
        assert (table.classes, table["label"].tolist()) == (["a", "b", "c"], [2, 0])
    assert 'split="train"' in with_one_warning(tmp_path / "hub", format="manifest")[1]


def test_classes_set_the_order_and_may_have_more_names(tmp_path):
    table = feedline.index(make(tmp_path / "pets", PETS), classes=np.array(["dog", "bird", "cat"]))
    assert (table.classes, table["label"].tolist()) == (["dog", "bird", "cat"], [2, 2, 0, 0])
    digits = feedline.index(make(tmp_path / "digits", [f"{n}/a.jpg" for n in range(12)]), classes=range(12))
    assert digits["label"].tolist() == [int(path.split("/")[-2]) for path in digits["image"]]


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [([1, 0, -1], ["cat", "dog"], [1, 0, -1]), ([10, 2], ["0", "10", "2"], [1, 2]), ([7, 0], ["0", "7", "A"], [1, 0])],
)
def test_classes_name_plain_numbers_or_find_them(labels, classes, expected):
    table = feedline.index({"image": ["a.jpg"] * len(labels), "label": labels}, classes=classes)
    assert (table.classes, table["label"].tolist()) == (classes, expected)


def test_any_column_can_be_the_label(tmp_path):
    assert named(feedline.index(write_tub(tmp_path, range(2)), label="user/mode")) == ["user", "user"]
    source = feedline.index({"image": ["a.jpg", "b.jpg"], "label": ["x", "y"], "Breed": ["pug", "collie"]})
    table = feedline.index(source, label="breed")
    assert (named(table), table["source_label"].tolist()) == (["pug", "collie"], ["x", "y"])


@pytest.mark.parametrize(
    "cells",
    [
        ["scab rust", "", "rust"],
        ["scab | rust", "", "rust"],
        ["rust,scab,", " ", "rust"],
        ["['scab', 'rust']", "[]", '["rust"]'],
    ],
)
def test_tags_become_a_multi_hot_label(cells):
    source = {"image": ["a.jpg"] * 3, "diseases": cells}
    table = feedline.index(source, types={"diseases": "tags"})
    assert (table.classes, table["label"].tolist()) == (["rust", "scab"], [[1, 1], [0, 0], [1, 0]])
    other = feedline.index(source, types={"diseases": "tags"}, classes=["scab", "rot", "rust"])
    assert other["label"].tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 1]]


def test_sources_with_different_tags_are_joined_by_name():
    sources = [{"image": ["a.jpg"] * 2, "tags": tags} for tags in (["16 2", "2"], ["3", "16"])]
    table = feedline.index(sources, types={"tags": "tags"})
    assert table.classes == ["2", "3", "16"]
    assert table["label"].tolist() == [[1, 0, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1]]


def test_types_make_a_column_a_mask_which_a_batch_then_has(tmp_path):
    image = pictures.write(tmp_path / "a.png", pictures.picture(0))
    mask = np.arange(24 * 32).reshape(24, 32).astype(np.uint8) % 5
    (tmp_path / "a.pgm").write_bytes(b"P5 32 24 255\n" + mask.tobytes())
    source = {"image": [image], "seg": [tmp_path / "a.pgm"], "code": [7]}
    for fields in (None, ["image", "seg"]):
        with feedline.load(
            source, types={"seg": "mask", "code": "text"}, fields=fields, batch_size=1, workers=1
        ) as stream:
            batch = stream.peek()
        assert set(batch) == {"image", "seg", "index"} and np.array_equal(batch["seg"][0], mask)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"split": "train"}, feedline.OptionError, "no such part. It has cat and dog"),
        ({"split": 0.8}, feedline.OptionError, "split must be the name"),
        ({"root": "images"}, feedline.OptionError, "root is given"),
        ({"label": "breed"}, feedline.OptionError, "label names 'breed'.*image and label"),
        ({"label": "image"}, feedline.OptionError, "holds images"),
        ({"classes": ["cat"]}, feedline.DataError, "'dog', which is not in classes"),
        ({"classes": "cat"}, feedline.OptionError, "classes must be a list"),
        ({"classes": {"cat", "dog"}}, feedline.OptionError, "classes must be a list"),
        ({"classes": ["cat", "dog", "cat"]}, feedline.OptionError, "'cat' is in it 2 times"),
        ({"types": {"label": str}}, feedline.OptionError, "types must be"),
        ({"types": {"label": "number"}}, feedline.DataError, "'cat', which is no number"),
        ({"encoding": "base64"}, feedline.OptionError, "encoding must be"),
        ({"lable": "x"}, TypeError, "no option 'lable'"),
    ],
)
def test_an_option_that_does_not_fit_says_why(tmp_path, options, error, words):
    pytest.raises(error, feedline.index, make(tmp_path, PETS), **options).match(words)


def test_a_dataset_object_takes_none_of_them():
    pytest.raises(feedline.OptionError, feedline.load, range(4), split="val", batch_size=1).match(
        "split must be left out"
    )


@pytest.mark.slow
def test_the_commands_take_them_as_flags(tmp_path, serve):
    pictures.write_set(tmp_path / "train", 4)
    pictures.write_set(tmp_path / "val", 2, classes=("dog",))
    flags = ("--split", "val", "--classes", "dog, cat", "--types", "label=text")
    assert json.loads(cli("check", tmp_path, *flags, "--json").stdout)["classes"] == {"dog": 2, "cat": 0}
    daemon = serve(tmp_path, "--split", "val", "--workers", 1)
    with feedline.connect(daemon.address, batch_size=2) as stream:
        assert (stream.classes, stream.peek()["label"].tolist()) == (["cat", "dog"], [1, 1])
