import gzip
import os
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest

import feedline
from feedline.core.table import catalog_of
from feedline.storage.reading import read
from tests.pictures import encoded, opencv_rgb, picture
from tests.processes import python
from tests.recordings import write_tar


def members(numbers, prefix=""):
    for i in numbers:
        yield f"{prefix}{i:03}.cls", b"%d\n" % (i % 3)
        yield f"{prefix}{i:03}.{'png' if i % 2 else 'JPG'}", encoded(picture(i), ".png")
        yield f"{prefix}{i:03}.pyd", b"cos\nabort\n(tR."


def contents(table, column="image"):
    files = catalog_of(table).images[catalog_of(table).find(column)]
    return [read(locator)[0] for locator in files.locators(np.arange(len(table)))]


def unpacked(tmp_path):
    return sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file() and path.name != "lock")


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("prefix", ["", "./a.b/", "é" * 60 + "/long/"])
def test_a_plain_shard_is_read_in_place(tmp_path, format, prefix):
    hidden = [(f"{prefix}._000.png", b"junk"), ("__meta__/a.png", b"junk")]
    table = feedline.index(write_tar(tmp_path / "shard", [*hidden, *members(range(5), prefix)], format=format))
    assert (table.columns, table["label"].tolist()) == (["image", "label"], [0, 1, 2, 0, 1])
    assert contents(table) == [encoded(picture(i), ".png") for i in range(5)]
    assert table["image"][1] == os.path.normpath(f"{tmp_path}/shard/{prefix}001.png")
    assert not unpacked(tmp_path)


def test_shards_by_range_glob_list_and_folder_stream_their_pixels(tmp_path):
    shards = [write_tar(tmp_path / f"set/s-{i:03}.tar", members(range(4 * i, 4 * i + 4))) for i in (9, 10)]
    (tmp_path / "joined.tar").write_bytes(b"".join(shard.read_bytes() for shard in shards))
    expected = [encoded(picture(i), ".png") for i in range(36, 44)]
    for source in ("set/s-{009..010}.tar", "set/*.tar", "set", "joined.tar"):
        assert contents(feedline.index(tmp_path / source)) == expected
    pytest.raises(feedline.DataError, feedline.index, tmp_path / "set/s-{009..011}.tar").match("s-011.tar does not")
    with feedline.load(shards, batch_size=3, normalize=None, workers=1, prefetch=1, cache=0) as stream:
        for batch in stream:
            assert np.array_equal(batch["image"], [picture(36 + row) for row in batch["index"]])
            assert np.array_equal(batch["label"], (36 + batch["index"]) % 3)
        for shard in shards:
            write_tar(shard, members(range(4)))
        pytest.raises(feedline.DataError, list, stream).match(r"s-0\d+\.tar has changed since it was indexed")


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz"])
def test_a_compressed_shard_is_unpacked_once_and_again_when_it_changes(tmp_path, compression):
    shard = write_tar(tmp_path / "shard.bin", members(range(3)), f"w:{compression}")
    assert feedline.index(shard)["image"][0] == f"{shard}/000.JPG"
    [copy] = unpacked(tmp_path)
    written = copy.stat().st_mtime_ns
    assert len(feedline.index(shard)) == 3 and copy.stat().st_mtime_ns == written
    write_tar(shard, members([7]), f"w:{compression}")
    assert contents(feedline.index(shard)) == [encoded(picture(7), ".png")] and len(unpacked(tmp_path)) == 1


def test_ranks_that_start_together_share_one_unpacking(tmp_path):
    shard = write_tar(tmp_path / "a.tgz", [*members(range(3)), ("big.bin", bytes(30 << 20))], "w:gz", compresslevel=1)
    code = "import feedline, sys; sys.exit(len(feedline.index(sys.argv[1])))"
    ranks = [subprocess.Popen(python(code, shard), stderr=subprocess.DEVNULL) for _ in range(3)]
    assert [rank.wait(100) for rank in ranks] == [3] * 3 and len(unpacked(tmp_path)) == 1


def test_several_images_text_labels_and_links(tmp_path):
    link = tarfile.TarInfo("b.jpg")
    link.type, link.linkname = tarfile.LNKTYPE, "a.jpg"
    parts = [("a.png", b"p"), ("a.jpg", b"j"), ("a.seg.png", b"s"), ("a.cls", b"dog"), link, ("b.cls", b"cat")]
    table = feedline.index(write_tar(tmp_path / "a.tar", parts))
    assert (table.columns, table.classes) == (["jpg", "png", "seg.png", "label"], ["cat", "dog"])
    assert (contents(table), contents(table[:1], "seg")) == ([b"j", b"j"], [b"s"])
    pytest.raises(feedline.DataError, contents, table, "png").match("does not exist")


def test_faults_in_a_shard_are_named(tmp_path):
    whole = write_tar(tmp_path / "a.tar", members(range(4)), format=tarfile.GNU_FORMAT).read_bytes()
    for data in (whole[:2000], whole[:1024], whole[:1030] + b"?" + whole[1031:], gzip.compress(whole)[:-300], b""):
        (tmp_path / "a.tar").write_bytes(data)
        pytest.raises(feedline.DataError, feedline.index, tmp_path / "a.tar").match(r"a\.tar is cut short or damaged")
    assert not unpacked(tmp_path)
    for names, words in [
        (["a.jpg", "b.jpg", "a.cls"], "members of a are not next to each other"),
        (["a.jpg", "a.cls", "b.jpg"], r"a\.tar/b\.cls is missing"),
        (["a.txt"], "no kinds of image"),
    ]:
        shard = write_tar(tmp_path / "a.tar", [(name, b"1") for name in names])
        pytest.raises(feedline.DataError, feedline.index, shard).match(words)
    with pytest.warns(feedline.FeedlineWarning, match="no image and are left out: b"):
        assert len(feedline.index(write_tar(tmp_path / "a.tar", [("a.jpg", b"1"), ("b.cls", b"1")]))) == 1


def test_a_zip_is_unpacked_within_its_own_folder_and_a_workbook_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("set/cat/1.jpg", "set/dog/2.jpg", "../" * 5 + "outside.jpg"):
            archive.writestr(name, "x")
    assert feedline.index(tmp_path / "a.zip").classes == ["cat", "dog"]
    assert sorted(path.name for path in tmp_path.rglob("*.jpg")) == ["1.jpg", "2.jpg"]
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "x")
    pytest.raises(feedline.DataError, feedline.index, tmp_path / "a.xlsx").match("Save its sheet as CSV")


def test_the_sample_shard(real_data):
    with tarfile.open(real_data / "webdataset/sample.tgz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    with feedline.load(
        real_data / "webdataset/sample.tgz", batch_size=90, shuffle=False, normalize=None, workers=0
    ) as stream:
        [batch] = stream
    assert batch["label"].tolist() == [int(data) for name, data in files.items() if name.endswith("cls")]
    assert np.array_equal(batch["image"], [opencv_rgb(data) for name, data in files.items() if name.endswith("png")])


def test_a_packed_folder_is_read_as_that_folder(tmp_path):
    packed = lambda *names: feedline.index(write_tar(tmp_path / f"{len(names)}.tar", [(name, b"1") for name in names]))
    assert packed("set/cat/1.jpg", "set/dog/1.jpg").classes == ["cat", "dog"]
    assert len(packed("cat.0.jpg", "cat.1.jpg", "dog.0.jpg")) == 3
    pytest.raises(feedline.DataError, packed, "a.jpg", "b.jpg", "a.png", "b.png").match("not next to each other")


@pytest.mark.parametrize("braces", ["{a,b}" * 5, "{0..9}{0..9}"])
def test_braces_that_give_too_many_names_are_refused(monkeypatch, braces):
    monkeypatch.setattr("feedline.formats.braces._MAX_EXPANSIONS", 20)
    pytest.raises(feedline.DataError, feedline.index, f"/nowhere/{braces}.tar").match("20 names")
