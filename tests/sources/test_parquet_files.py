"""Where the images of one Parquet or Arrow file are found, and what happens when it is damaged."""

import os
import random
import shutil
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline
from feedline import DataError
from feedline.formats.arrow import pages, scanning
from feedline.formats.arrow.thrift import Unexpected
from tests import pictures
from tests.processes import cli, output_of, python
from tests.storage.comparing import epoch, facts
from tests.tables import IMAGE, PLAIN, contents, hub_table, jpegs, locators, write

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")
SMALL_PAGES = {"data_page_size": 3000, "write_batch_size": 3, "row_group_size": 25}
IN_PLACE = [
    ("a.parquet", PLAIN),
    ("a.parquet", PLAIN | SMALL_PAGES | {"write_page_index": True, "write_page_checksum": True}),
    ("a.parquet", PLAIN | SMALL_PAGES | {"data_page_version": "2.0"}),
    ("a.parquet", {"compression": "none"}),
    ("a.parquet", {"compression": "none", "version": "1.0"}),
    ("a.parquet", SMALL_PAGES | {"compression": "none", "dictionary_pagesize_limit": 5000}),
    ("a.parquet", SMALL_PAGES | {"compression": "none", "data_page_version": "2.0"}),
    ("a.arrow", {}),
    ("a.feather", {}),
]
UNPACKED = [
    ("a.parquet", {"compression": "snappy"}),
    ("a.parquet", SMALL_PAGES | {"compression": "zstd", "use_dictionary": False, "data_page_version": "2.0"}),
    ("a.parquet", PLAIN | {"column_encoding": {"image": "DELTA_BYTE_ARRAY", "image.bytes": "DELTA_BYTE_ARRAY"}}),
    ("a.feather", {"compression": "lz4"}),
]


def cells():
    """Images with repeats, which a dictionary stores once, and with runs of nulls and single ones."""
    data = jpegs([row % 40 for row in range(60)])
    return [None if row % 7 == 3 or 20 <= row < 31 else each for row, each in enumerate(data)]


@pytest.mark.parametrize("kind", ["binary", "large", "required", "struct"])
@pytest.mark.parametrize(("name", "keywords"), IN_PLACE + UNPACKED)
def test_every_layout_gives_the_stored_bytes(tmp_path, kind, name, keywords):
    warnings.simplefilter("ignore", feedline.FeedlineWarning)
    expected = list(filter(None, cells())) if kind == "required" else cells()
    if kind == "struct":
        column = pa.array([{"bytes": each} if each or at % 2 else None for at, each in enumerate(expected)], IMAGE)
    else:
        column = pa.array(expected, pa.large_binary() if kind == "large" else pa.binary())
    schema = pa.schema([pa.field("image", column.type, nullable=kind != "required")])
    path = write(tmp_path / name, pa.table([column], schema=schema), **keywords)
    for _ in ("scanned", "cached"):
        table = feedline.index(path)
        assert contents(table) == expected
        assert ({file.path for file in locators(table)} == {bytes(path)}) == ((name, keywords) in IN_PLACE)


def test_batches_and_splits_do_not_depend_on_the_format_or_the_place(tmp_path):
    table = hub_table(range(20))
    first = write(tmp_path / "a.parquet", table)
    others = [write(tmp_path / "b.parquet", table, compression="snappy"), write(tmp_path / "c.arrow", table), table]
    others.append(shutil.copy(first, tmp_path / "with no extension"))
    assert all(facts(other) == facts(first) for other in others)
    batches = epoch(first, seed=3)
    assert all(epoch(other, seed=3, workers=0) == batches for other in others)
    with feedline.load(first, batch_size=20, shuffle=False, normalize=None, workers=0) as stream:
        assert np.array_equal(stream.peek()["image"], list(map(pictures.opencv_rgb, jpegs(range(20)))))


@pytest.mark.parametrize("path", [None, "image.jpg"])
def test_images_without_names_of_their_own_split_evenly_over_small_shards(tmp_path, path):
    for shard in range(40):
        images = [{"bytes": each, "path": path} for each in jpegs([2 * shard, 2 * shard + 1])]
        write(tmp_path / f"{shard}.parquet", {"image": pa.array(images, IMAGE)})
    assert len(set(facts(tmp_path)[3])) > 50
    assert feedline.index(tmp_path)["image"][3] == f"{tmp_path}/1.parquet/row 1 ({len(jpegs([3])[0])} bytes)"


def test_the_index_is_kept_until_the_file_changes(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", hub_table(range(5)))
    before = feedline.index(path)
    with monkeypatch.context() as patch:
        patch.delattr(scanning, "Scan")
        assert contents(feedline.index(path)) == jpegs(range(5))
    write(path, hub_table(range(5, 9)))
    assert contents(feedline.index(path)) == jpegs(range(5, 9))
    with pytest.raises(DataError, match=r"a\.parquet has changed"):
        contents(before)


def test_only_compressed_images_need_the_cache_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert contents(feedline.index(write(tmp_path / "a.parquet", hub_table(range(5))))) == jpegs(range(5))
    with pytest.raises(DataError, match=r"b\.parquet cannot be unpacked.*XDG_CACHE_HOME"):
        feedline.index(write(tmp_path / "b.parquet", hub_table(range(5)), compression="snappy"))


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_indexing_holds_no_row_group_in_memory(tmp_path, compression):
    images = [b"\xff\xd8\xff" + random.Random(row).randbytes(100_000) for row in range(400)]
    keywords = {"compression": compression, "use_dictionary": False, "write_batch_size": 8}
    code = """
        import sys, feedline, pyarrow
        print([len(feedline.index(sys.argv[1])), pyarrow.default_memory_pool().max_memory()])
    """
    rows, peak = output_of(python(code, write(tmp_path / "a.parquet", {"image": images}, **keywords)))
    assert rows == 400 and peak < 20e6


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.feather"])
def test_a_file_that_is_cut_short_anywhere_is_an_error_that_names_it(tmp_path, name):
    whole = write(tmp_path / name, hub_table(range(15))).read_bytes()
    between_batches = [at for at in range(8, len(whole), 8) if whole[at : at + 4] == b"\xff" * 4]
    for length in [0, 3, 4, *range(100, len(whole), 1500), *between_batches, len(whole) - 1]:
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(DataError, match=f"{name} is (cut short|no Parquet)"):
            feedline.index(tmp_path / name)


def test_a_git_lfs_pointer_is_named_as_such(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train-00000-of-00001.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    pictures.write(tmp_path / "teaser.png", pictures.picture(0))
    with pytest.raises(DataError, match=r"00001\.parquet is a Git LFS pointer.*git lfs pull"):
        feedline.index(tmp_path)


def test_a_damaged_image_is_a_bad_sample_and_a_damaged_length_is_an_error(tmp_path):
    path = write(tmp_path / "a.parquet", hub_table(range(6)))
    whole, at = path.read_bytes(), locators(feedline.index(path))[2].offset
    path.write_bytes(whole[:at] + b"junk" + whole[at + 4 :])
    with pytest.raises(DataError, match=r"a\.parquet/2\.jpg is not an image"):
        epoch(path, workers=0)
    with pytest.warns(feedline.FeedlineWarning, match=r"2\.jpg"):
        assert epoch(path, workers=0, on_error="skip", max_errors=1)
    path.write_bytes(whole[: at - 4] + b"junk" + whole[at:])
    with pytest.raises(DataError, match=r"a\.parquet is cut short or damaged"):
        feedline.index(path)


def mutated(data, rng, spots):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.choice(spots)
        data[at] = rng.choice([0, 0xFF, 0x80, data[at] ^ 1 << rng.randrange(8), rng.randrange(256)])
    return bytes(data)


@pytest.mark.parametrize("keywords", [keywords for name, keywords in IN_PLACE if name == "a.parquet"])
def test_mutated_pages_give_what_pyarrow_gives_or_are_refused(tmp_path, keywords):
    values = [None if row % 5 == 0 else b"v" * (row % 9) for row in range(50)]
    keywords = keywords | {"row_group_size": 50, "data_page_size": 40, "write_page_checksum": False}
    whole = write(tmp_path / "a.parquet", {"image": values}, **keywords).read_bytes()
    size = pq.read_metadata(tmp_path / "a.parquet").row_group(0).column(0).total_compressed_size
    rng, agreed, refused = random.Random(0), 0, 0
    for _ in range(400):
        data = mutated(whole, rng, range(4, 4 + size))
        try:
            spans = pages.spans_of(
                lambda length, at, data=data: data[at : at + length], pages.Chunk(4, 4 + size, 50, 1)
            )
        except Unexpected:
            refused += 1
            continue
        assert len(spans) == 50 and all(4 <= at <= at + length <= 4 + size for at, length in spans if length >= 0)
        try:
            theirs = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)["image"].to_pylist()
        except (OSError, pa.ArrowException):  # It also checks fields that do not bear on the offsets.
            continue
        assert [data[at : at + length] if length >= 0 else None for at, length in spans] == theirs
        agreed += 1
    assert agreed > 20 and refused > 20


@pytest.mark.parametrize(("name", "keywords"), [IN_PLACE[0], IN_PLACE[3], *IN_PLACE[-2:], UNPACKED[0]])
def test_a_mutated_file_is_read_or_named_in_an_error(tmp_path, name, keywords):
    warnings.simplefilter("ignore", feedline.FeedlineWarning)
    images = pa.array([{"bytes": b"\xff\xd8\xff%d" % row, "path": f"{row}.jpg"} for row in range(9)], IMAGE)
    table = hub_table(range(9), text=list("abcdefghi"), lists=[[1.5, 2]] * 9).set_column(0, "image", images)
    whole, rng, refused = write(tmp_path / name, table, **keywords).read_bytes(), random.Random(0), 0
    for number in range(int(os.environ.get("FEEDLINE_MUTATIONS", 100))):
        (path := tmp_path / f"{number}{name}").write_bytes(mutated(whole, rng, range(len(whole))))
        try:
            assert len(feedline.index(path))
        except DataError as error:
            assert path.name in str(error)
            refused += 1
    assert refused > 10


@pytest.mark.slow
def test_a_footer_on_which_pyarrow_would_abort_is_an_error(tmp_path):
    whole = write(tmp_path / "a.parquet", {"image": pa.array([{"bytes": jpegs([0])[0]}, None], IMAGE)}).read_bytes()
    optional, required = b"\x25\x02\x18\x05bytes", b"\x25\x00\x18\x05bytes"  # The statistics then no longer fit.
    assert optional in whole
    (tmp_path / "a.parquet").write_bytes(whole.replace(optional, required))
    assert "a.parquet" in (done := cli("check", tmp_path / "a.parquet")).stdout + done.stderr and done.returncode == 1


def test_without_pyarrow_the_error_gives_the_install_command_and_folders_do_not_import_it(tmp_path, pets):
    code = """
        import json, sys, feedline
        feedline.index(sys.argv[1])
        assert "pyarrow" not in sys.modules
        sys.modules["pyarrow"] = None
        try:
            feedline.index(sys.argv[2])
        except ImportError as error:
            print(json.dumps(str(error)))
    """
    assert "pip install pyarrow" in output_of(python(code, pets.folder, write(tmp_path / "a.parquet", hub_table([0]))))


def test_real_files(real_data):
    folder = real_data / "huggingface"
    expected = pq.read_table(folder / "parquet/data/test-00000-of-00001.parquet").to_pydict()
    for source in ("parquet", "arrow", "arrow/test"):
        table = feedline.index(folder / source, split="test" if "/" not in source else None)
        assert (table.classes, table["label"].tolist()) == (["cone", "cube"], expected["label"])
        assert contents(table) == [each["bytes"] for each in expected["image"]]
