"""The parser of tars against the standard library's, and the index that is kept of a large one."""

import io
import os
import posixpath
import random
import subprocess
import tarfile

import numpy as np
import pytest

import feedline
from feedline.core.table import catalog_of
from feedline.storage import tar
from feedline.storage.reading import read
from tests.recordings import write_tar


def contents(table):
    return [read(file)[0] for file in catalog_of(table).first.locators(np.arange(len(table)))]


def gnu_tar(folder, *flags):
    """Packs a file with many holes, one that is all hole and an ordinary one, and returns the tar and their bytes."""
    (folder / "in").mkdir()
    names = ["a" * 110 + ".bmp", "b.bmp", "c.bmp"]
    with open(folder / "in" / names[0], "wb") as file:
        for at in range(30):
            file.seek(at << 14)
            file.write(b"%d" % at)
    with open(folder / "in/b.bmp", "wb") as file:
        file.truncate(1 << 16)
    (folder / "in/c.bmp").write_bytes(b"ordinary")
    fixed = "--mtime=@0", "--owner=0", "--group=0"
    subprocess.run(["tar", "cSf", folder / "a.tar", *fixed, *flags, "-C", folder / "in", *names], check=True)
    with tarfile.open(folder / "a.tar") as archive:
        if not archive.next().issparse():
            pytest.skip("This file system has no holes.")
    return folder / "a.tar", [(folder / "in" / name).read_bytes() for name in names]


SPARSE = [["--format=gnu"], *(["--format=pax", f"--sparse-version={each}"] for each in ("0.0", "0.1", "1.0"))]


@pytest.mark.parametrize("flags", SPARSE)
def test_sparse_members(tmp_path, flags):
    shard, expected = gnu_tar(tmp_path, *flags)
    for options in ({}, {"format": "folder"}):
        table = feedline.index(shard, **options)
        assert contents(table) == expected and table["image"][0].endswith("/" + "a" * 110 + ".bmp")


def mutated(whole, rng):
    """Damages a header or an extended one. Mostly its checksum is then repaired, so that the rest is parsed."""
    data = bytearray(whole)
    if rng.random() < 0.1:
        return data[: rng.randrange(len(data))]
    block = rng.choice([at for at in range(0, len(data), 512) if data[at : at + 512].count(0) < 500])
    was_a_header = tar.is_header(bytes(data[block : block + 512]))
    for _ in range(rng.randint(1, 3)):
        at = rng.choice([rng.randrange(512), rng.randrange(40), rng.randrange(124, 136), 156, rng.randrange(386, 496)])
        data[block + at] = rng.choice([rng.randrange(256), *b"\0 01257/.=\n\x80LKxgS"])
    if was_a_header and rng.random() < 0.9:
        data[block + 148 : block + 156] = b" " * 8
        data[block + 148 : block + 155] = b"%06o\0" % sum(data[block : block + 512])
    return data


def is_ambiguous(data, whole):
    """Whether a header has another magic or has become an extended one. There tarfile differs from GNU tar too."""
    changed = [at for at, (one, other) in enumerate(zip(data, whole, strict=False)) if one != other]
    return any(257 <= at % 512 < 263 or (at % 512 == 156 and data[at] in b"LKxXg") for at in changed)


def by_tarfile(data):
    """The files that tarfile finds, or None if it does not get to the end."""
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            members = archive.getmembers()
            return None if any(data[archive.offset :]) else members
    except (tarfile.TarError, ValueError, IndexError, OverflowError, MemoryError):
        return None


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_mutated_tar_is_refused_or_read_as_by_tarfile(tmp_path, format):
    link = tarfile.TarInfo("d/link.jpg")
    link.type, link.linkname = tarfile.SYMTYPE, "../a.jpg"
    members = [
        ("a.jpg", b"a" * 9),
        ("é" * 40 + "/" + "b" * 60 + ".jpg", b"b"),
        link,
        ("c.cls", b""),
        ("e.jpg", bytes(600)),
    ]
    whole = write_tar(tmp_path / "a.tar", members, format=format).read_bytes()
    rng, compared = random.Random(format), 0
    for _ in range(1500):
        data = mutated(whole, rng)
        try:
            ours = tar.listing(io.BytesIO(data), "a.tar")
        except feedline.DataError as error:
            assert "a.tar is cut short or damaged" in str(error)
            continue
        assert ours.sparse or all(offset + length <= len(data) for _, offset, length in ours.members)
        if (theirs := by_tarfile(data)) is None or ours.sparse or is_ambiguous(data, whole):
            continue
        normal = lambda name: posixpath.normpath("/" * (not name) + name.partition("\0")[0]).lstrip("/")
        files = [each for each in theirs if (each.isreg() or each.issym() or each.islnk())]
        files = [each for each in files if not each.name.endswith("/")]  # GNU tar takes those as folders.
        found = [(normal(name), offset, length) for name, offset, length in ours.members]
        assert [name for name, _, _ in found] == [normal(each.name) for each in files]
        assert all(
            own[1:] == (each.offset_data, each.size) for own, each in zip(found, files, strict=True) if each.isreg()
        )
        compared += 1
    assert compared > 300


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
@pytest.mark.parametrize("flags", SPARSE)
def test_a_mutated_sparse_tar_gives_samples_or_an_error_that_names_it(tmp_path, flags):
    shard, _ = gnu_tar(tmp_path, *flags)
    whole, rng, refused = shard.read_bytes(), random.Random(0), 0
    for _ in range(60):
        shard.write_bytes(mutated(whole, rng))
        try:
            assert len(feedline.index(shard, format="webdataset")) <= 4  # An extended header may have become a file.
        except feedline.DataError as error:
            assert "a.tar" in str(error)
            refused += 1
    assert 0 < refused < 60


def test_data_after_the_end_is_reported(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("a.jpg", b"1")])
    shard.write_bytes(shard.read_bytes() + b"the rest of a damaged shard")
    with pytest.warns(feedline.FeedlineWarning, match="ends before byte 10,240"):
        feedline.index(shard)


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Writes a shard that is worth an index. `large.scans` counts the passes over headers."""

    def write(shift=0):
        values = lambda i: {"jpg": b"%d" % i, "cls": b"%d" % (i % 7), "json": b'{"y": "%d"}' % (i % 2)}
        members = [(f"{i:04}.{key}", data) for i in range(shift, shift + 300) for key, data in values(i).items()]
        return write_tar(tmp_path / "a.tar", [*members, ("9999.cls", b"1")], format=tarfile.GNU_FORMAT)

    def counted(*arguments):
        write.scans += 1
        return listing(*arguments)

    write.scans, listing = 0, tar.listing
    monkeypatch.setattr(tar, "listing", counted)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return write


def checked(shard, shift=0):
    with pytest.warns(feedline.FeedlineWarning, match="left out: 9999.cls"):
        table, named = feedline.index(shard), feedline.index(shard, label="json.y")
    numbers = np.arange(shift, shift + 300)
    assert contents(table) == [b"%d" % i for i in numbers] and np.array_equal(table["label"], numbers % 7)
    assert named.classes == ["0", "1"] and np.array_equal(named["label"], numbers % 2)
    table["label"][0] = 1  # Numbers can be changed in place.


def test_a_large_tar_is_scanned_once_and_again_when_it_changes(large, monkeypatch):
    checked(shard := large())
    with monkeypatch.context() as patch:
        patch.delattr("feedline.storage.members.all_values")
        checked(shard)
    assert large.scans == 1
    before = shard.stat()
    os.utime(large(shift=1), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert shard.stat().st_size == before.st_size
    checked(shard, shift=1)
    assert large.scans == 2


def test_a_damaged_or_unwritable_index_only_costs_time(large, tmp_path, monkeypatch):
    checked(shard := large())
    rng, stored = random.Random(0), list((tmp_path / "cache").rglob("*index*"))
    assert len(stored) == 2
    for attempt in range(8):
        for file in stored:
            data = bytearray(file.read_bytes())
            data[at := rng.randrange(len(data))] ^= 1
            file.write_bytes(data if attempt % 2 else data[: at * (attempt > 0)])
        checked(shard)
        assert large.scans == attempt + 2
    monkeypatch.setenv("XDG_CACHE_HOME", str(shard))
    checked(shard)
