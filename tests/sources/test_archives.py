"""An archive reads as the folder that it holds."""

import io
import os
import random
import shutil
import stat
import struct
import tarfile
import warnings
import zipfile
import zlib

import numpy as np
import pytest

import feedline
from feedline.formats.braces import expand_braces
from tests import pictures
from tests.recordings import write_tar, write_tub

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")


@pytest.fixture
def packed(tmp_path):
    """Packs files with these names. A name that ends in a slash is a folder."""

    def pack(archive, *names):
        members = [name if isinstance(name, tuple) else (name, b"1") for name in names]
        (path := tmp_path / archive).parent.mkdir(parents=True, exist_ok=True)
        if not archive.endswith(".zip"):
            return write_tar(path, [_folder(name) if name[-1] == "/" else (name, data) for name, data in members])
        with zipfile.ZipFile(path, "w") as file:
            for name, data in members:
                file.writestr(name, b"" if name[-1] == "/" else data)
        return path

    return pack


def _folder(name):
    info = tarfile.TarInfo(name)
    info.type = tarfile.DIRTYPE
    return info


def labels(source, **options):
    table = feedline.index(source, **options)
    names = [table.classes[label] for label in table["label"]] if "label" in table else [None] * len(table)
    return list(zip(map(os.path.basename, table["image"]), names, strict=True))


@pytest.mark.parametrize("archive", ["a.tar", "a.zip"])
@pytest.mark.parametrize(
    "stray",
    [
        "README",
        "set/LICENSE.txt",
        "about.txt",
        "meta.json",
        "set/cat/notes.md",
        "__MACOSX/set/._1.jpg",
        "logs/",
        ".x/1.jpg",
    ],
)
def test_a_stray_file_changes_no_label(packed, archive, stray):
    assert labels(packed(archive, stray, "set/dog/2.jpg", "set/cat/1.jpg")) == [("1.jpg", "cat"), ("2.jpg", "dog")]
    assert labels(packed(archive, stray, "set/cat/1.jpg")) == [("1.jpg", None)]


def test_the_thumbnails_of_a_nas_change_no_label(packed):
    junk = "@eaDir/1.jpg/SYNOPHOTO_THUMB_M.jpg", "#recycle/9.jpg", "Thumbs.db"
    for archive in ("a.tar", "a.zip"):
        names = *junk, "set/cat/1.jpg", *(f"set/cat/{name}" for name in junk), "set/dog/2.jpg"
        assert labels(packed(archive, *names)) == [("1.jpg", "cat"), ("2.jpg", "dog")]
    assert feedline.index(packed("b.tar", "1.jpg", *junk, "1.cls"))["label"].tolist() == [1]


@pytest.mark.parametrize("stray", ["README.md", "meta.json", "LICENSE", "__meta__/x.jpg"])
def test_a_stray_file_leaves_a_shard_its_labels(packed, stray):
    members = [(f"{i}.{suffix}", b"%d" % i) for i in (3, 5) for suffix in ("jpg", "cls", "json")]
    assert feedline.index(packed("a.tar", stray, *members))["label"].tolist() == [3, 5]


@pytest.mark.parametrize("archive", ["a.tar", "a.zip"])
@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
def test_an_empty_class_keeps_its_number(packed, archive):
    with pytest.warns(feedline.FeedlineWarning, match="take a label each: b"):
        assert feedline.index(packed(archive, "a/1.jpg", "b/", "c/2.jpg"))["label"].tolist() == [0, 2]


@pytest.mark.parametrize(
    "names",
    [
        ["cat/a_jpg.rf.fa01.jpg", "cat/a_jpg.rf.fb02.jpg", "dog/b_jpg.rf.fc03.jpg"],
        ["cat/1.jpg", "cat/1.png", "dog/1.jpg"],
        ["cat/s.0.jpg", "cat/s.1.jpg", "dog/t.0.jpg", "dog/t.1.jpg"],
        ["a.jpg", "my.photo.jpg", "z.jpg"],
        ["1614850000.123.jpg", "1614850000.223.jpg", "1614850001.123.jpg"],
        ["a_jpg.rf.fa01.jpg", "a_jpg.rf.fa01.txt", "b_jpg.rf.fb02.jpg", "b_jpg.rf.fb02.txt"],
    ],
)
def test_dots_in_names(packed, names):
    warnings.simplefilter("ignore", feedline.FeedlineWarning)  # Only the samples matter here.
    expected = [(name.rpartition("/")[2], name.rpartition("/")[0] or None) for name in names if name[-3:] != "txt"]
    assert labels(packed("a.tar", *names)) == expected


def test_numbered_views_are_one_sample_unless_their_key_is_a_word(packed):
    for keys in (["s"], ["s0", "s1", "s2"]):
        table = feedline.index(views := packed("a.tar", *(f"{key}.{view}.jpg" for key in keys for view in (0, 1))))
        assert (len(table), table.columns) == (len(keys), ["0.jpg", "1.jpg"])
    assert len(feedline.index(views, format="folder")) == 6
    pets = packed("b.tar", "cat.0.jpg", "cat.1.jpg", "dog.0.jpg", "dog.1.jpg")
    with pytest.warns(feedline.FeedlineWarning, match='format="webdataset"'):
        assert len(feedline.index(pets)) == 4
    assert len(feedline.index(pets, format="webdataset")) == 2


def test_class_folders_with_a_file_beside_each_image_are_a_shard_with_a_doubt(packed):
    shard = packed("a.tar", "cat/1.jpg", "cat/1.txt", "dog/2.jpg", "dog/2.txt")
    with pytest.warns(feedline.FeedlineWarning, match='If those are classes, pass format="folder"'):
        assert feedline.index(shard).columns == ["image", "txt"]
    assert feedline.index(shard, format="webdataset").columns == ["image", "txt"]


def test_annotations_that_are_left_out_get_a_doubt(packed):
    with pytest.warns(feedline.FeedlineWarning, match="left out: labels/a.txt and labels/b.txt"):
        feedline.index(packed("a.tar", "images/a.jpg", "images/b.jpg", "labels/a.txt", "labels/b.txt"))
    with pytest.warns(feedline.FeedlineWarning, match="only set is read, and not labels.txt"):
        feedline.index(packed("a.zip", "labels.txt", "set/cat/1.jpg", "set/dog/2.jpg"))


def test_one_archive_for_each_class(packed, tmp_path):
    tars = [packed(f"train/{name}.tar", f"{name}_1.JPEG") for name in ("n01", "n02")]
    whole = packed("train.tar", "README", *((tar.name, tar.read_bytes()) for tar in tars))
    assert labels(tmp_path / "train") == labels(whole) == [("n01_1.JPEG", "n01"), ("n02_1.JPEG", "n02")]
    for kind in ("tar", "zip"):
        pets = [packed(f"dog.{kind}", "1.jpg"), packed(f"cat.{kind}", "cat/2.jpg")]
        with pytest.warns(feedline.FeedlineWarning, match="cat and dog are read without labels.*classes="):
            assert "label" not in feedline.index(pets)
        with warnings.catch_warnings(action="ignore"):
            assert labels(pets, classes=["ant", "cat", "dog"]) == [("1.jpg", "dog"), ("2.jpg", "cat")]
    for names in (["s-0", "s-1"], ["train", "val"], ["part-aa", "part-ab"]):
        assert "label" not in feedline.index([packed(f"{name}.tar", f"{name}_1.jpg") for name in names])


def test_an_empty_shard_is_left_out(packed, tmp_path):
    packed("set/0.tar"), packed("set/1.tar", "a.jpg", "a.cls"), packed("set/2.tar", "README"), packed("3.zip")
    assert feedline.index([tmp_path / "set", tmp_path / "3.zip"])["label"].tolist() == [1]
    (tmp_path / "set/4.tar").touch()
    with pytest.warns(feedline.FeedlineWarning, match="4.tar has no bytes"):
        assert len(feedline.index(tmp_path / "set")) == 1
    pytest.raises(feedline.DataError, feedline.index, tmp_path / "set/0.tar").match("0.tar .* is an empty archive")


def test_a_tub_and_archives_in_archives(packed, tmp_path):
    write_tub(tmp_path / "tub", range(3))
    inner = shutil.make_archive(tmp_path / "tub", "gztar", tmp_path, "tub")
    with open(inner, "rb") as file:
        outer = packed("0.zip", "README.txt", ("tub.tar.gz", file.read()))
    assert feedline.index(outer).columns == feedline.index(tmp_path / "tub").columns
    for level in range(1, 4):
        outer = packed(f"{level}.zip", (outer.name, outer.read_bytes()))
    pytest.raises(feedline.DataError, feedline.index, outer).match("inside 4 other archives")


def unflagged(path, names, extra=lambda name: b""):
    """Writes a zip whose names are these bytes, without the flag for UTF-8."""
    stand_ins = [(b"%d" % at).ljust(len(name), b"~") for at, name in enumerate(names)]
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        for name, stand_in in zip(names, stand_ins, strict=True):
            info = zipfile.ZipInfo(stand_in.decode())
            info.extra = extra(name)
            file.writestr(info, b"x")
    data = data.getvalue()
    for name, stand_in in zip(names, stand_ins, strict=True):
        data = data.replace(stand_in, name)
    path.write_bytes(data)
    return path


def test_names_in_a_zip(tmp_path):
    names, expected = ["猫/1.jpg", "表/2.jpg"], [("1.jpg", "猫"), ("2.jpg", "表")]  # 表 ends in a backslash's byte.
    assert labels(unflagged(tmp_path / "a.zip", [name.encode() for name in names])) == expected
    legacy = unflagged(tmp_path / "b.zip", raw := [name.encode("shift_jis") for name in names])
    for _ in range(2):
        with pytest.warns(feedline.FeedlineWarning, match="b.zip, the names are not UTF-8.*encoding="):
            assert labels(legacy) != expected
    assert labels(legacy, encoding="shift_jis") == expected
    pytest.raises(feedline.OptionError, feedline.index, legacy, encoding="ascii").match("are not in ascii")

    def unicode_path(name):
        own = name.decode("shift_jis").encode()
        return struct.pack("<HHBI", 0x7075, 5 + len(own), 1, zlib.crc32(name)) + own

    assert labels(unflagged(tmp_path / "c.zip", raw, unicode_path)) == expected


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_links_are_followed_within_the_archive(packed, tmp_path, kind):
    (tmp_path / "private.jpg").write_bytes(b"private")
    path = packed(f"a.{kind}", ("cat/1.jpg", b"one"), ("dog/2.jpg", b"two"))
    links = {
        "dog/3.jpg": "4.jpg",
        "dog/4.jpg": "../cat/1.jpg",
        "fox": "dog",
        "dog/5.jpg": str(tmp_path / "private.jpg"),
    }
    with zipfile.ZipFile(path, "a") if kind == "zip" else tarfile.open(path, "a") as archive:
        for name, target in (links | {"dog/6.jpg": "6.jpg", "up": "../..", "up/x": "cat"}).items():
            if kind == "zip":
                (info := zipfile.ZipInfo(name)).external_attr = (stat.S_IFLNK | 0o777) << 16
                archive.writestr(info, target)
            else:
                (info := tarfile.TarInfo(name)).type, info.linkname = tarfile.SYMTYPE, target
                archive.addfile(info)
    with pytest.warns(feedline.FeedlineWarning, match="lead to nothing inside it: dog/5.jpg, dog/6.jpg"):
        table = feedline.index(path)
    contents = [open(image, "rb").read() for image in table["image"]]  # noqa: SIM115
    assert contents == [b"one", *[b"two", b"one", b"one"] * 2] and table.classes[:3] == ["cat", "dog", "fox"]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_what_was_downloaded_in_an_archives_place_is_named(tmp_path, name):
    for content, words in [
        (
            "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n",
            "is a Git LFS pointer.*git lfs pull",
        ),
        ("\n<!DOCTYPE html><html>Sign in</html>", "is a web page"),
    ]:
        (tmp_path / name).write_text(content)
        pytest.raises(feedline.DataError, feedline.index, tmp_path / name).match(f"{name} {words}")


def test_a_mutated_zip_gives_samples_or_an_error_that_names_it(packed):
    path, rng, errors = packed("a.zip", "猫/1.jpg", "dog/2.jpg"), random.Random(0), []
    whole = path.read_bytes()
    for attempt in range(200):
        data = bytearray(whole)
        data[rng.randrange(4, len(data))] = rng.choice([0, 255, rng.randrange(256)])
        path.write_bytes(data)
        os.utime(path, (attempt, attempt))
        try:
            with warnings.catch_warnings(action="ignore", category=feedline.FeedlineWarning):
                feedline.index(path)
        except feedline.DataError as error:
            errors.append(str(error))
    assert errors and [text for text in errors if "a.zip" not in text or "XDG_CACHE_HOME" in text] == []


def test_braces_expand_as_in_a_shell():
    assert expand_braces("{8..010}") == ["008", "009", "010"] and expand_braces("{00..100}")[0] == "000"
    assert expand_braces("{0..10..5}") == ["0", "5", "10"]
    assert expand_braces("{a{1..2},b}\\{x}") == ["a1\\{x}", "a2\\{x}", "b\\{x}"] and expand_braces("a{b") == ["a{b"]
    pytest.raises(feedline.DataError, expand_braces, "{a,{1..9999999}{1..9999999}}").match("over 10,000,000 names")
    pytest.raises(feedline.DataError, expand_braces, "{{1..2}").match("do not pair up")


def test_a_replaced_copy_is_an_error_and_no_reason_to_skip_samples(tmp_path):
    def write(count):
        members = [(f"{n}.jpg", pictures.encoded(pictures.picture(n))) for n in range(count)]
        return feedline.index(write_tar(tmp_path / "a.tar.gz", members, "w:gz"))

    with feedline.load(write(2), batch_size=1, workers=0, on_error="skip") as stream:
        write(3)
        pytest.raises(feedline.DataError, stream.peek).match("a.tar.gz has changed")


def test_an_npz_file_is_no_zip_of_images(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros((2, 8, 8), np.uint8))
    pytest.raises(feedline.DataError, feedline.index, tmp_path / "a.npz").match(r"np\.load")
