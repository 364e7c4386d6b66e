"""Layouts of public datasets in which splits, manifests, shards and archives meet."""

import shutil

import pytest

import feedline
from tests.recordings import write_tar, write_tub
from tests.sources.test_account import PETS, make, with_one_warning

pytestmark = pytest.mark.filterwarnings("error")
ROWS = "path,label,split\nimg/1.jpg,cat,train\nimg/2.jpg,dog,val\n"


def labels_of(table):
    return table.classes, table["label"].tolist()


def packed(folder, files, kind="zip"):
    return shutil.make_archive(folder / "data", kind, make(folder / "data", files))


@pytest.mark.parametrize(("train", "val"), [("Training", "Validation"), ("train", "valid"), ("TrainSet", "ValSet")])
def test_a_split_is_found_in_any_usual_spelling(tmp_path, train, val):
    make(tmp_path, [*(f"{train}/{name}" for name in PETS), f"{val}/dog/3.jpg"])
    assert len(feedline.index(tmp_path, split="train")) == 4
    assert labels_of(feedline.index(tmp_path, split="val")) == (["cat", "dog"], [1])


def test_a_split_that_was_unpacked_into_a_folder_of_its_own_name_has_its_classes(tmp_path):
    make(tmp_path, [*(f"seg_train/seg_train/{name}" for name in PETS), "seg_test/seg_test/dog/3.jpg"])
    assert labels_of(feedline.index(tmp_path, split="test")) == (["cat", "dog"], [1])


def test_a_lone_class_is_in_doubt_unless_another_part_has_it(tmp_path):
    make(tmp_path, [*(f"train/{name}" for name in PETS), "val/dog/3.jpg", "test/unknown/4.jpg"])
    assert labels_of(feedline.index([tmp_path / "train", tmp_path / "val"])) == (["cat", "dog"], [0, 0, 1, 1, 1])
    assert "only one class, unknown" in with_one_warning(tmp_path, split="test")[1]
    assert "only one class, unknown" in with_one_warning([tmp_path / "train", tmp_path / "test"])[1]


@pytest.mark.parametrize(
    "files", [["train.csv", "train/patient1/a.jpg", "train/patient2/b.jpg"], ["labels.csv", "train/a.jpg"]]
)
def test_the_manifest_beside_a_chosen_folder_is_named(tmp_path, files):
    assert files[0] in with_one_warning(make(tmp_path, files), split="train")[1]
    assert len(feedline.index(tmp_path, split="train", format="folder")) == len(files) - 1


def test_splits_that_lie_further_down_are_pointed_to(tmp_path):
    make(tmp_path, ["images/train/1.jpg", "images/val/2.jpg"])
    pytest.raises(feedline.OptionError, feedline.index, tmp_path, split="val").match("further down, in .*/images")


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_split_chooses_rows_of_the_manifest_in_an_archive_or_a_folder(tmp_path, kind):
    archive = packed(tmp_path, ["img/1.jpg", "img/2.jpg", ("labels.csv", ROWS)], kind)
    assert "split=" in with_one_warning(archive)[1]
    for source in (archive, tmp_path / "data"):
        assert labels_of(feedline.index(source, split="val")) == (["cat", "dog"], [1])


@pytest.mark.parametrize("pattern", ["{}-{}.tar", "{}/{}.tar"])
def test_shards_that_are_sorted_by_class_share_their_class_numbers(tmp_path, pattern):
    for at, (split, name) in enumerate([("train", b"cat"), ("train", b"dog"), ("val", b"dog")]):
        (path := tmp_path / pattern.format(split, at)).parent.mkdir(exist_ok=True)
        write_tar(path, [("0.jpg", b"x"), ("0.cls", name)])
    for source in (tmp_path, f"{tmp_path}/**/*.tar"):
        assert labels_of(feedline.index(source, split="val")) == (["cat", "dog"], [1])


def test_a_split_can_be_several_recordings(tmp_path):
    for name in ("train_1", "train_2", "val_1"):
        write_tub(tmp_path / name, range(3))
    assert 'split="train"' in with_one_warning(tmp_path)[1]
    assert len(feedline.index(tmp_path, split="train")) == 6


def test_root_or_label_reads_a_folder_through_its_manifest(tmp_path):
    files = ["train/a.jpg", "train/b.jpg", "test/c.jpg", ("labels.csv", "id,breed\na,pug\nb,chow\n")]
    for source in (packed(tmp_path, files), tmp_path / "data"):
        assert labels_of(feedline.index(source, root="train")) == (["chow", "pug"], [1, 0])
    make(tmp_path / "flat", ["a.jpg", "b.jpg", ("all.csv", "path,breed\na.jpg,pug\nb.jpg,chow\n")])
    assert labels_of(feedline.index(tmp_path / "flat", label="breed")) == (["chow", "pug"], [1, 0])


def test_a_list_without_labels_changes_no_row_of_an_archive(tmp_path):
    table, said = with_one_warning(packed(tmp_path, ["1.jpg", "2.jpg", "3.jpg", ("files.txt", "3.jpg\n1.jpg\n")]))
    assert [path[-5:] for path in table["image"]] == ["1.jpg", "2.jpg", "3.jpg"] and "files.txt" in said


def test_an_archive_of_splits_reads_as_its_folder_does(tmp_path):
    archive = packed(tmp_path, ["train/1.jpg", "test/2.jpg", ("labels.csv", "path,label\ntrain/1.jpg,cat\n")])
    table, said = with_one_warning(archive)
    assert labels_of(table) == (["test", "train"], [0, 1]) and "labels.csv" in said


def test_images_that_the_manifest_of_an_archive_leaves_out_are_counted(tmp_path):
    archive = packed(tmp_path, ["img/1.jpg", "img/2.jpg", ("labels.csv", "path,label\nimg/1.jpg,cat\n")])
    assert "leaves out 1 of its 2 images" in with_one_warning(archive)[1]
    assert len(feedline.index(archive, format="manifest")) == 1


def test_an_empty_class_in_a_zip_keeps_its_label(tmp_path):
    assert labels_of(with_one_warning(packed(tmp_path, ["cat/.keep", "dog/1.jpg"]))[0]) == (["cat", "dog"], [1])


def test_a_list_of_bare_ids_may_have_several_numbers(tmp_path):
    make(tmp_path, ["images/pug_1.jpg", "images/chow_1.jpg", ("list.txt", "#Id CLASS\npug_1 7 2 1\nchow_1 3 2 2\n")])
    assert feedline.index(tmp_path / "list.txt", root="images", label="column2")["label"].tolist() == [7, 3]


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("a.csv", {"classes": ["cat", "dog"]}, "the label 2, and classes names only the labels 0 to 1"),
        ("a.csv", {"format": "folder"}, "is a file"),
        ("img", {"format": "webdataset"}, "holds no .tar file"),
        ("img", {"classes": ["cat"]}, "Leave it out"),
        ("*.csv", {}, 'types={"label": "text"}'),
    ],
)
def test_an_option_that_does_not_fit_is_refused_with_the_cause(tmp_path, source, options, words):
    make(tmp_path, ["img/1.jpg", ("a.csv", "img/1.jpg,1\nimg/1.jpg,2\n"), ("b.csv", "img/1.jpg,A\n")])
    assert words in str(pytest.raises(feedline.FeedlineError, feedline.index, tmp_path / source, **options).value)


def test_neighbours_that_only_share_a_word_are_no_other_parts(tmp_path):
    make(tmp_path, [*(f"test_pets/{name}" for name in PETS), "test_farm/cat/1.jpg", "test_farm/cow/1.jpg"])
    assert feedline.index(tmp_path / "test_pets").classes == ["cat", "dog"]
