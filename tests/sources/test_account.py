"""What a folder's reader leaves out or assumes gives one warning, and an ordinary dataset gives none."""

import json
import unicodedata
import warnings
import zipfile

import pytest

import feedline
from tests import pictures
from tests.episodes import write_log
from tests.processes import cli
from tests.recordings import write_old_tub, write_tar, write_tub, write_udacity

pytestmark = pytest.mark.filterwarnings("error")
PETS = ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg", "dog/2.jpg"]


def make(root, files):
    """Each entry is a file's name, or a pair of its name and its text."""
    for file in files:
        name, text = (file, "x") if isinstance(file, str) else file
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def with_one_warning(source, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = feedline.index(source, **options)
    [warning] = caught
    assert warning.category is feedline.FeedlineWarning and warning.filename == __file__
    return table, str(warning.message)


@pytest.mark.parametrize(
    "extra",
    [
        [("README.md", "![a cat](cat/1.jpg)"), "LICENSE.txt", "cat/Thumbs.db", "desktop.ini", "download.py"],
        [("classes.txt", "cat\ndog\n"), ("info.json", '{"year": 2020}'), ("cat/notes.txt", "taken in May")],
        ["@eaDir/cat@SynoEAStream", "cat/@eaDir/1.jpg/SYNOPHOTO_THUMB_M.jpg", "#recycle/old.jpg", "lost+found/#12"],
        ["$RECYCLE.BIN/S-1/a.jpg", "System Volume Information/x", "__pycache__/a.pyc", ".ipynb_checkpoints/1.jpg"],
        ["cat.zip", "dog.tar.gz", "cat/1.xmp"],
        [("classes.txt", "1 cat\n2 dog\n"), ("info.json", '{"version": 1, "count": 2}'), ("a.txt", "days 1 and 2")],
    ],
)
def test_an_ordinary_dataset_gives_no_warning_and_keeps_its_labels(tmp_path, extra):
    table = feedline.index(make(tmp_path, PETS + extra))
    assert (table.classes, table["label"].tolist()) == (["cat", "dog"], [0, 0, 1, 1])


@pytest.mark.parametrize(
    "classes",
    [
        ["airplane", "bus", "car", "train"],
        ["mask", "no_mask"],
        ["with_mask", "without_mask"],
        ["01", "02", "10"],
        ["1", "2", "3"],
        ["A", "B", "a", "b"],
    ],
)
def test_classes_that_only_resemble_a_mistake_give_no_warning(tmp_path, classes):
    assert feedline.index(make(tmp_path, [f"{name}/{n}.jpg" for name in classes for n in (1, 2)])).classes == classes


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ([*PETS, "cat/IMG_1.HEIC", "dog/IMG_2.heic"], ["2 files", "IMG_", 'format="all-images"']),
        ([*PETS, "cat/scan.dcm"], ["scan.dcm", "cannot decode"]),
        ([*PETS, "dog/walk.mp4"], ["walk.mp4"]),
        ([*PETS, "more/deep/shard.tar"], ["shard.tar"]),
        ([*PETS, ("labels.csv", "path,age\ncat/1.jpg,3\n")], ["labels.csv", 'format="manifest"']),
        ([*PETS, ("labels.txt", "cat\\1.JPG\t3\r\n".encode("utf-16"))], ["labels.txt"]),
        ([*PETS, ("dog/_annotations.coco.json", '{"images": [{"file_name": "1.jpg"}]}')], ["_annotations.coco.json"]),
        (["a1.jpg", "b2.jpg", ("ids.txt", "a1 pug\nb2 collie\n")], ["ids.txt"]),
        (["1.jpg", "2.jpg", ("ids.txt", "1 pug\n2 collie\n")], ["ids.txt"]),
        (["1.jpg", "sample_submission.csv", "test.csv", "train.csv"], ["/train.csv. If not"]),
        (["1.jpg", "2.jpg", "imagelabels.mat"], ["imagelabels.mat"]),
        (["1.jpg", "2.jpg", "1.txt", "2.txt"], ["2 files such as 1.txt", "named like the images"]),
        (["images/1.jpg", "images/2.jpg", "Annotations/1.xml"], ["1.xml", "only one class"]),
        (["pets/cat/1.jpg", "pets/dog/1.jpg"], ["only one class, pets"]),
        (["train/cat/1.jpg", "val/cat/1.jpg"], ['split="train"']),
        (["Testing/cat/1.jpg", "Training/cat/1.jpg"], ['split="Training"']),
        (["seg_pred/1.jpg", "seg_test/cat/1.jpg", "seg_train/cat/1.jpg"], ['split="seg_train"']),
        (["train2017/1.jpg", "val2017/1.jpg"], ["named like splits"]),
        (["images/1.png", "masks/1.png"], ["Mask", "images and masks"]),
        (["JPEGImages/1.jpg", "SegmentationClass/1.png", "Annotations/a.xml"], ["and SegmentationClass", "Mask"]),
        (["ill/images/1.png", "ill/masks/1.png", "well/images/1.png", "well/masks/1.png"], ["ill/masks", "Mask"]),
        ([f"{n}/{m}.jpg" for n in range(11) for m in "ab"], ["folder 10 has the label 2", "classes=range(11)"]),
        ([*PETS, "backup/notes.md"], ["backup", "classes="]),
        ([f"patient-{name}/scan.png" for name in "abcdefg"], ["a class of its own"]),
        ([*PETS, "Cat/3.jpg"], ["'Cat' and 'cat'"]),
    ],
)
def test_a_doubtful_folder_gives_one_warning_with_the_cause(tmp_path, files, words):
    _, said = with_one_warning(make(tmp_path, files))
    assert [word for word in words if word not in said] == [], said


def test_saying_that_it_is_a_folder_settles_the_doubts(tmp_path):
    make(tmp_path, ["images/1.jpg", "images/1.txt", ("labels.csv", "1.jpg,cat")])
    assert feedline.index(tmp_path, format="folder").classes == ["images"]


def test_a_broken_link_is_named_since_it_may_be_a_class(tmp_path):
    (make(tmp_path, PETS) / "bird").symlink_to("/unmounted/bird")
    assert "broken and left out: bird" in with_one_warning(tmp_path)[1]


def test_rarer_types_of_image_are_read_when_asked_for_or_when_there_are_no_others(tmp_path):
    make(tmp_path, ["mixed/cat/1.jpg", "mixed/cat/2.HEIC", "mixed/dog/1.tga", "phone/1.heic", "phone/2.heic"])
    assert feedline.index(tmp_path / "mixed", format="all-images")["label"].tolist() == [0, 0, 1]
    assert len(feedline.index(tmp_path / "phone")) == len(feedline.index(f"{tmp_path}/mixed/**/*.{{jpg,HEIC}}")) == 2
    table, said = with_one_warning(f"{tmp_path}/mixed/**")
    assert len(table) == 1 and "2 images of rarer types" in said


@pytest.mark.parametrize("write", [write_tub, write_old_tub, write_udacity, write_log])
def test_a_recording_at_any_depth_is_named(tmp_path, write):
    (make(tmp_path, PETS) / "dog/old").mkdir()
    write(tmp_path / "dog/old/session", [2, 3])
    assert "dog/old/session" in with_one_warning(tmp_path)[1]


def test_a_renamed_log_is_named_and_loads(tmp_path):
    (write_udacity(tmp_path, [0, 70]) / "driving_log.csv").rename(tmp_path / "driving_log_track1.csv")
    assert "driving_log_track1.csv" in with_one_warning(tmp_path)[1]
    assert len(feedline.index(tmp_path / "driving_log_track1.csv")["steering"]) == 2


def test_recordings_inside_a_recording_are_named(tmp_path):
    write_tub(write_tub(tmp_path, range(3)) / "old/tub_1", range(4))
    table, said = with_one_warning(tmp_path)
    assert len(table) == 3 and "old/tub_1" in said


def test_an_empty_tub_among_others_is_left_out(tmp_path):
    write_tub(tmp_path / "tub_1", range(3))
    (tmp_path / "tub_2").mkdir()
    write_tub(tmp_path / "tub_2", [])
    table, said = with_one_warning(tmp_path)
    assert len(table) == 3 and "tub_2 has no records" in said
    pytest.raises(feedline.DataError, feedline.index, [tmp_path / "tub_2"] * 2).match("tub_2 has no records")


@pytest.mark.parametrize("content", [b"", b"\0" * 300, b'["cam/im'])
@pytest.mark.parametrize(("write", "name"), [(write_tub, "manifest.json"), (write_old_tub, "meta.json")])
def test_a_tub_whose_description_is_lost_is_no_folder_of_images(tmp_path, write, name, content):
    (write(tmp_path, range(3)) / name).write_bytes(content)
    pytest.raises(feedline.DataError, feedline.index, tmp_path).match(name)


def test_shards_are_found_beside_other_folders_and_their_splits_are_not_mixed_silently(tmp_path):
    for name, count in (("train-000", 2), ("train-001", 2), ("val-000", 1)):
        write_tar(tmp_path / f"{name}.tar", [(f"{name}-{n}.jpg", b"x") for n in range(count)])
    make(tmp_path, ["_tmp/1.feather", "train-000_stats.json"])
    table, said = with_one_warning(tmp_path)
    assert len(table) == 5 and 'split="train"' in said
    assert [len(feedline.index(source, split="train")) for source in (tmp_path, f"{tmp_path}/*.tar")] == [4, 4]


def test_classes_from_macos_and_from_linux_are_the_same(tmp_path):
    make(
        tmp_path,
        [f"mac/{unicodedata.normalize('NFD', 'café')}/1.jpg", "mac/tea/2.jpg", "pc/café/3.jpg", "pc/tea/4.jpg"],
    )
    table = feedline.index([tmp_path / "mac", tmp_path / "pc"])
    assert (table.classes, table["label"].tolist()) == (["café", "tea"], [0, 1, 0, 1])


@pytest.mark.parametrize("wrapper", ["", "data/"])
def test_the_manifest_of_a_zip_gives_its_labels(tmp_path, wrapper):
    files = {"labels.csv": "path,label\nimg/1.jpg,dog\nimg/2.jpg,cat\n", "img/1.jpg": "x", "img/2.jpg": "x"}
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name, text in (files | {"README.txt": "Pets."}).items():
            archive.writestr(wrapper + name, text)
    table = feedline.index(tmp_path / "data.zip")
    assert (table.classes, table["label"].tolist()) == (["cat", "dog"], [1, 0])


def test_an_error_comes_with_what_was_left_out(tmp_path):
    make(tmp_path, ["1.dcm", "2.dcm"])
    pytest.raises(feedline.DataError, feedline.index, tmp_path).match(r"(?s)holds no images.*1\.dcm")
    assert "1.dcm" in cli("check", tmp_path).stderr


@pytest.mark.slow
def test_check_shows_the_whole_account(tmp_path):
    pictures.write_set(tmp_path, 4)
    make(tmp_path, ["README.md", "cat/a.HEIC"])
    text, facts = cli("check", tmp_path), json.loads(cli("check", tmp_path, "--json").stdout)
    assert (text.returncode, text.stderr) == (0, "")
    assert f"Read 4 samples from {tmp_path} in the format 'folder'." in facts["notes"]
    assert [note for note in facts["notes"] if "README.md" in note]
    assert [doubt for doubt in facts["warnings"] if "a.HEIC" in doubt and f"warning: {doubt}" in text.stdout]
