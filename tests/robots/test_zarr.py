"""Diffusion Policy's and UMI's buffers against zarr itself."""

import json
import os
import shutil
import tarfile
import time
import types
import zipfile

import numpy as np
import pytest

import feedline
from feedline.core.table import catalog_of
from feedline.imaging import sequences
from tests.robots.array_sets import assert_same, everything, frames, indexed, numbers, write_buffer

zarr, numcodecs = pytest.importorskip("zarr"), pytest.importorskip("numcodecs")
pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("error::feedline.FeedlineWarning")]
ARRAYS = {"img": frames(0, 14), "state": numbers(0, 14, 5), "action": numbers(1, 14, 2)}
ENDS = [5, 8, 14]


@pytest.fixture
def path(tmp_path):
    write_buffer(path := tmp_path / "sets/push.zarr", ARRAYS, ENDS, compressors=numcodecs.Blosc())
    return path


def zipped(folder, target, prefix="", method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(target, "w", method) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, prefix + str(file.relative_to(folder)))
    return target


def test_the_real_buffer_serves_the_episodes_that_have_their_chunks(real_data, tmp_path):
    table, warning = indexed(source := real_data / "robots/pusht.zarr.tar.gz")
    assert "197 of 206 episodes are left out: episode 9 has a 'action' that needs the chunk 8.0" in warning
    with tarfile.open(source) as archive:
        archive.extractall(tmp_path, filter="data")
    root = zarr.open_group(tmp_path / "pusht_cchi_v7_replay.zarr", mode="r")
    assert np.bincount(table["episode"]).cumsum().tolist() == root["meta/episode_ends"][:9].tolist()
    batch = everything(table, batch_size=512)
    assert set(batch) == {"index", *root["data"]} and batch["img"].dtype == np.uint8
    for key, array in root["data"].arrays():
        assert np.array_equal(batch[key], array[:1213])


@pytest.mark.parametrize(
    ("version", "storage"),
    [
        (2, {}),
        (2, {"compressors": None}),
        (2, {"compressors": None, "order": "F", "chunks": (3, 10, 32, 2)}),
        (2, {"filters": [numcodecs.Delta("u1")], "chunk_key_encoding": {"name": "v2", "separator": "/"}}),
        (3, {}),
        (3, {"compressors": [zarr.codecs.BloscCodec(), zarr.codecs.Crc32cCodec()], "chunks": (14, 24, 20, 3)}),
        (3, {"filters": [zarr.codecs.TransposeCodec(order=(1, 3, 0, 2))], "compressors": zarr.codecs.GzipCodec()}),
    ],
)
def test_every_way_to_store_an_array_gives_its_values(tmp_path, version, storage):
    arrays = ARRAYS | {"first": np.moveaxis(ARRAYS["img"], 3, 1).astype(">f4"), "arm/force": numbers(2, 14)}
    write_buffer(tmp_path / "a", arrays, ENDS, version, **storage).attrs["fps"] = 10
    batch = everything(table := feedline.index(tmp_path / "a"), shuffle=True, batch_size=5)
    assert set(batch) == {"index", *arrays} and len(batch["index"]) == 14 and table.fps == 10
    for key, values in (arrays | {"first": ARRAYS["img"]}).items():
        assert_same(batch[key], values[batch["index"]])


@pytest.mark.parametrize("form", ["parent", "deep", "glob", "zip", "deflated", "folder of a zip", "tar"])
def test_a_buffer_is_found_in_each_form(path, tmp_path, monkeypatch, form):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path / ".cache"))
    (tmp_path / ".zips").mkdir()
    source = {
        "parent": lambda: path.parent,
        "deep": lambda: tmp_path,
        "glob": lambda: path.parent / "*.zarr",
        "zip": lambda: zipped(path, tmp_path / "a.zarr.zip"),
        "deflated": lambda: zipped(path, tmp_path / "a.zip", "push.zarr/", zipfile.ZIP_DEFLATED),
        "folder of a zip": lambda: zipped(path, tmp_path / ".zips/a.zarr.zip").parent,
        "tar": lambda: shutil.make_archive(tmp_path / "a", "gztar", path.parent),
    }[form]()
    batch = everything(source)
    for key, values in ARRAYS.items():
        assert_same(batch[key], values)
    assert bool(list(cache.rglob("0.0.0.0"))) == (form == "tar")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (
            "jpegxl",
            "level effort distance lossless decodingspeed photometric planar usecontainer index keeporientation",
        ),
        ("jpeg2k", "level codecformat colorspace tile reversible bitspersample resolutions verbose"),
    ],
)
def test_image_codecs_with_the_settings_that_umi_and_diffusion_policy_store(path, tmp_path, name, settings):
    imagecodecs = pytest.importorskip("imagecodecs")
    shutil.rmtree(folder := path / "data/img")
    folder.mkdir()
    codec = dict.fromkeys(settings.split()) | {"id": f"imagecodecs_{name}", "level": 99, "numthreads": 1}
    metadata = {"shape": [14, 24, 32, 3], "chunks": [1, 24, 32, 3], "dtype": "|u1", "order": "C", "fill_value": 0}
    (folder / ".zarray").write_text(json.dumps(metadata | {"zarr_format": 2, "filters": None, "compressor": codec}))
    files = [getattr(imagecodecs, f"{name}_encode")(frame, level=99) for frame in ARRAYS["img"]]
    for at, file in enumerate(files):
        (folder / f"{at}.0.0.0").write_bytes(file if at < 13 else file[:-40])
    table = feedline.index(zipped(path, tmp_path / "cup.zarr.zip"))
    batch = everything(table[:13], workers=int(name == "jpegxl"))
    assert_same(batch["img"], np.array([getattr(imagecodecs, f"{name}_decode")(file) for file in files[:13]]))
    with pytest.raises(feedline.DataError, match=r"chunk 13.0.0.0, which is cut short or damaged"):
        everything(table[13:], on_error="raise")


@pytest.mark.parametrize("compressors", [numcodecs.Blosc(), numcodecs.Zstd(), None])
@pytest.mark.parametrize(("kept", "reason"), [(None, "does not exist"), (0, "is cut short"), (100, "is cut short")])
def test_a_missing_or_cut_chunk_of_frames_is_a_bad_sample(tmp_path, compressors, kept, reason):
    write_buffer(tmp_path, ARRAYS, ENDS, compressors=compressors)
    chunk = tmp_path / "data/img/1.0.0.0"
    chunk.unlink() if kept is None else os.truncate(chunk, kept)
    table, others = feedline.index(tmp_path), np.r_[:4, 8:14]
    assert_same(everything(table[others])["img"], ARRAYS["img"][others])
    with pytest.raises(feedline.DataError, match=f"data/img.* needs the chunk 1.0.0.0, which {reason}"):
        everything(table, on_error="raise")


def test_a_git_lfs_pointer_is_not_read_as_an_uncompressed_chunk(tmp_path):
    write_buffer(tmp_path, ARRAYS, ENDS).create_array("data/x", data=numbers(0, 14), chunks=(7,), compressors=None)
    (tmp_path / "data/x/1").write_text("version https://git-lfs.github.com/spec/v1\nsize 28\n")
    table, warning = indexed(tmp_path)
    assert "chunk 1, which is a Git LFS pointer" in warning
    assert_same(table["x"], numbers(0, 14)[:5])


def test_a_zip_checks_its_members(path, tmp_path):
    archive, chunk = zipped(path, tmp_path / "a.zarr.zip"), (path / "data/img/2.0.0.0").read_bytes()
    archive.write_bytes(archive.read_bytes().replace(chunk, chunk[:-1] + bytes([chunk[-1] ^ 1])))
    with pytest.raises(feedline.DataError, match=r"chunk 2.0.0.0, which is damaged"):
        everything(archive, on_error="raise")
    os.truncate(archive, 5000)
    with pytest.raises(feedline.DataError, match=r"a.zarr.zip is cut short"):
        feedline.index(archive)


def test_floats_that_uint8_cannot_hold_are_not_rounded(tmp_path):
    (pictures := ARRAYS["img"].astype(np.float32))[2, 0, 0, 0] = 0.5
    write_buffer(tmp_path, ARRAYS | {"img": pictures}, ENDS)
    with pytest.raises(feedline.DataError, match="other values than whole numbers"):
        everything(tmp_path, on_error="raise")


def test_omitted_chunks_of_numbers_are_not_read_as_the_fill_value(tmp_path):
    write_buffer(tmp_path, ARRAYS | {"contacts": (np.arange(14) < 12) * 1.0, "unused": np.zeros(14)}, ENDS)
    table, warning = indexed(tmp_path)
    assert "episode 2 has a 'contacts' that needs the chunk 3" in warning and "write_empty_chunks=True" in warning
    assert "'unused' is left out" in warning
    assert_same(table["action"], ARRAYS["action"][:8])


@pytest.mark.parametrize(
    ("ends", "rows", "doubt"),
    [([5, 5, 14], 14, "episode 1 has no steps"), ([5, 8], 8, "go on"), ([5, 8, 20], 8, "has 12 steps, and 6 rows")],
)
def test_ends_that_do_not_fit_the_arrays(tmp_path, ends, rows, doubt):
    write_buffer(tmp_path, ARRAYS, ends)
    table, warning = indexed(tmp_path)
    assert doubt in warning
    assert_same(table["state"], ARRAYS["state"][:rows])


def with_pickles(folder):
    fields = json.loads((file := folder / "data/state/.zarray").read_text())
    file.write_text(json.dumps(fields | {"filters": [{"id": "pickle"}]}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: (folder / "meta/episode_ends/0").unlink(), "episode_ends needs the chunk 0"),
        (lambda folder: write_buffer(folder, ARRAYS, [8, 5, 14]), "episode_ends does not rise"),
        (lambda folder: (folder / "data/state/.zarray").write_text("{"), "data/state has damaged"),
        (lambda folder: (folder / "data/state/.zarray").unlink(), "with its hidden files"),
        (lambda folder: shutil.rmtree(folder / "data"), "has no episode that can be read"),
        (lambda folder: write_buffer(folder, ARRAYS, ENDS, 3, shards=(8, 24, 32, 3)), "sharding_indexed"),
        (with_pickles, "pickles, which are never loaded"),
    ],
)
def test_a_buffer_that_cannot_be_read_says_why(path, change, message):
    change(path)
    with pytest.raises(feedline.DataError, match=message):
        feedline.index(path)


def test_a_folders_stamp_is_kept_for_a_while_and_then_follows_its_chunks(path, monkeypatch):
    [home], now = catalog_of(feedline.index(path)).first.homes, [time.monotonic()]
    monkeypatch.setattr("feedline.imaging.sequences.zarr.time", types.SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr("feedline.storage.reading.time", types.SimpleNamespace(time_ns=lambda: 0))
    stamps, chunk = [sequences.stamp_of(home)], path / "data/img/1.0.0.0"
    for change in (lambda: chunk.write_bytes(b"other"), chunk.unlink):
        change()
        assert sequences.stamp_of(home) == stamps[-1]
        now[0] += 3
        stamps.append(sequences.stamp_of(home))
    assert len(set(stamps) - {None}) == 3
