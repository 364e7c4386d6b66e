import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import feedline
from feedline.formats import index, name_of
from feedline.storage.fingerprint import Fingerprint

# test_account.py tests the warnings about folders like these.
pytestmark = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"x")


def names(table, root):
    return [os.path.relpath(os.fsdecode(table.first.path(row)), root) for row in range(len(table))]


def test_a_folder_has_the_classes_and_order_of_image_folder(tmp_path):
    touch(tmp_path, "b/2.jpg", "b/10.JPG", "b/x/1.png", "b/x-y/1.png", "b/x/y/1.png", "B/1.jpeg", "10/1.bmp", "9/1.jpg")
    touch(tmp_path, "b/notes.txt", "é/1.webp")
    (tmp_path / "a_empty").mkdir()
    # What torchvision documents: sorted classes, and within each a sorted walk.
    classes = sorted(entry.name for entry in os.scandir(tmp_path))
    expected = [
        (os.path.relpath(os.path.join(folder, file), tmp_path), label)
        for label, name in enumerate(classes)
        for folder, _, files in sorted(os.walk(tmp_path / name))
        for file in sorted(files)
        if not file.endswith(".txt")
    ]
    table = index(tmp_path)
    assert table.classes == classes == ["10", "9", "B", "a_empty", "b", "é"]
    assert list(zip(names(table, tmp_path), table.columns["label"], strict=True)) == expected


def test_a_flat_folder_has_no_label_and_hidden_things_are_not_data(tmp_path):
    touch(tmp_path, "b.jpg", "a.jpg", "._a.jpg", ".thumbs/a.jpg", "__MACOSX/a.jpg", "logs/run.txt")
    table = index(tmp_path)
    assert (names(table, tmp_path), table.numbers, table.classes) == (["a.jpg", "b.jpg"], {}, [])


def test_images_beside_class_folders_are_not_left_out_silently(tmp_path):
    touch(tmp_path, "cat/1.jpg", "stray.jpg")
    with pytest.warns(feedline.FeedlineWarning, match=r"stray\.jpg.*\*\*"):
        assert names(index(tmp_path), tmp_path) == ["cat/1.jpg"]
    assert names(index(f"{tmp_path}/**"), tmp_path) == ["cat/1.jpg", "stray.jpg"]


def test_symlinks_are_followed_and_loops_end(tmp_path):
    root = tmp_path / "set"
    touch(tmp_path, "set/a/1.jpg", "elsewhere/2.jpg")
    for link, target in {"b": "../elsewhere", "self": ".", "a/up": "..", "a/here": ".", "a/knot": "knot"}.items():
        (root / link).symlink_to(target)
    (tmp_path / "elsewhere/back").symlink_to(root)
    assert index(root).classes == ["a", "b"]
    assert names(index(root), root) == names(index(f"{root}/**/*.jpg"), root) == ["a/1.jpg", "b/2.jpg"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.jpg", ["1.jpg"]),
        ("*/*", ["a/2.jpg", "a/3.png", "b/5.jpg"]),
        ("**/*.jpg", ["1.jpg", "a/2.jpg", "a/deep/4.jpg", "b/5.jpg"]),
        ("a/**", ["a/2.jpg", "a/3.png", "a/deep/4.jpg"]),
        ("./[ab]/?.jpg", ["a/2.jpg", "b/5.jpg"]),
        ("*/5.jpg", ["b/5.jpg"]),
    ],
)
def test_a_glob_gives_the_images_that_match_sorted(tmp_path, monkeypatch, pattern, expected):
    root = tmp_path / "take [1]"
    touch(root, "1.jpg", "a/2.jpg", "a/3.png", "a/._3.png", "a/x.txt", "a/deep/4.jpg", "b/5.jpg")
    monkeypatch.chdir(root)
    assert names(index(pattern), root) == names(index(f"{root}/{pattern}"), root) == expected


@pytest.mark.parametrize("kind", [list, tuple, iter, np.array, lambda p: map(Path, p), lambda p: map(os.fsencode, p)])
def test_a_list_keeps_its_order_and_repeats(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    table = index(kind(["d/b.jpg", "d/a.jpg", "d//b.jpg", f"{tmp_path}/c.jpg"]))
    assert names(table, tmp_path) == ["d/b.jpg", "d/a.jpg", "d/b.jpg", "c.jpg"]
    assert names(index(kind(["d/b.jpg", "d//a.jpg"])), tmp_path) == ["d/b.jpg", "d/a.jpg"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("nowhere", "nowhere does not exist"),
        ("", "does not exist"),
        ("empty", "empty holds no images"),
        ("notes.txt", "notes.txt is not in a format"),
        ("*.png", r"No image matches \*.png"),
        ("*/", "No image matches"),
        ([], "empty"),
        (["a.jpg", 3], "Item 1 of the list is 3"),
        (["a.jpg", ""], "Item 1 of the list"),
        (["a.jpg", "b\0.jpg"], "Item 1 of the list"),
        (["a.jpg", "\ud800.jpg"], "Item 1 of the list"),
        ({"a.jpg"}, "A source is"),
        (None, "A source is"),
    ],
)
def test_a_source_that_cannot_be_used_says_why(tmp_path, monkeypatch, source, words):
    monkeypatch.chdir(tmp_path)
    touch(tmp_path, "notes.txt", "empty/readme.md")
    with pytest.raises(feedline.DataError, match=words):
        index(source)


def test_a_fingerprint_survives_a_move_and_a_mended_file_and_no_other_change(tmp_path):
    files = [f"a/{i}.jpg" for i in range(9)]
    touch(tmp_path / "one", *files)
    original, copy = Fingerprint.of(index(tmp_path / "one")), tmp_path / "two"
    shutil.copytree(tmp_path / "one", copy)
    (copy / files[0]).write_bytes(b"mended")
    assert original.matches(Fingerprint.of(index(copy)))
    (copy / files[1]).rename(copy / "a/1b.jpg")
    assert not original.matches(Fingerprint.of(index(copy)))
    for name in files:
        (tmp_path / "one" / name).write_bytes(b"y")
    assert not original.matches(Fingerprint.of(index(tmp_path / "one")))


@pytest.mark.parametrize("source", ["data/photos", "data/photos/", "data/photos/**/*.jpg", "data/photos/."])
def test_a_dataset_is_named_after_its_folder(source):
    assert name_of(source) == "photos"


@pytest.mark.parametrize("count", [1, 255, 256, 257, 512, 1000])
def test_packed_names_come_back_whole(count):
    paths = [f"/{'é' * (i // 300)}d{i // 100}/{'a' * (i % 3)}" + (f"{i}.jpg" if i % 7 else "a") for i in range(count)]
    table = index(paths)
    assert [os.fsdecode(table.first.path(row)) for row in range(len(table))] == paths


def test_an_iterable_of_something_else_is_refused_at_its_first_item(pets):
    def samples():
        yield np.zeros((8, 8, 3), np.uint8), 0
        raise AssertionError("it was read on")

    pytest.raises(feedline.DataError, feedline.index, samples()).match("Item 0 .* not a path")
    assert len(feedline.index(iter(pets.paths))) == 50
    assert len(feedline.index(iter([feedline.index(pets.folder)] * 2))) == 100
