"""Bad and odd files, through the whole service."""

import io
import os
import struct
import types
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image

import feedline
from tests import pictures
from tests.pictures import frozen, opencv_rgb, rows
from tests.processes import Daemon, linux_only, output_of, python

BAD = {4: "is cut short", 5: "is empty", 6: "is not an image", 7: "does not exist", 17: "is cut short"}
GOOD = [row for row in range(30) if row not in BAD]
quietly = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")


@pytest.fixture(scope="module")
def spoiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spoiled")
    paths = pictures.write_set(folder, 30, height=96, width=128, draw=pictures.grainy)
    paths[4].write_bytes(paths[4].read_bytes()[:-50])
    paths[5].write_bytes(b"")
    paths[6].write_bytes(b"<html>404</html>")
    paths[17].write_bytes(paths[17].read_bytes()[:-50] + b"\xff\xd9")
    daemon = Daemon(folder, "--bind", "tcp://127.0.0.1:0", "--workers", 2, "--threads", 2)
    paths[7].unlink()
    yield types.SimpleNamespace(paths=paths, connect=daemon.connect)
    daemon.stop()


def assert_consistent(batches, paths):
    for batch in batches:
        assert np.array_equal(batch["image"], [opencv_rgb(paths[row]) for row in batch["index"]])
        assert batch["label"].tolist() == [int(row >= 15) for row in batch["index"]]


def test_by_default_the_first_bad_file_is_an_error_once_its_batch_is_due(spoiled):
    with spoiled.connect(batch_size=4, shuffle=False) as stream:
        batches = iter(stream)
        assert rows([next(batches)]) == [0, 1, 2, 3]
        for _ in range(2):
            with pytest.raises(feedline.DataError, match=f'{spoiled.paths[4]} is cut short. Pass on_error="skip"'):
                next(batches)


@pytest.mark.parametrize("transport", ["auto", "frames"])
def test_skip_shortens_batches_warns_once_of_each_file_and_counts(spoiled, transport):
    options = {"batch_size": 7, "on_error": "skip", "normalize": None, "transport": transport}
    with spoiled.connect(**options) as stream, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            batches = list(stream)
            assert len(batches) == len(stream) and sorted(rows(batches)) == GOOD
            assert_consistent(batches, spoiled.paths)
    messages = sorted(str(warning.message) for warning in caught)
    assert all(text.startswith(f"{spoiled.paths[row]} {BAD[row]}") for text, row in zip(messages, BAD, strict=True))
    assert stream.stats().items() >= {"bad_samples": 5, "skipped": 15, "replaced": 0, "samples": 75}.items()


@quietly
def test_a_wholly_bad_batch_gets_one_replacement(spoiled):
    with spoiled.connect(batch_size=4, shuffle=False, on_error="skip", normalize=None) as stream:
        batches = list(stream)
    assert [len(batch["index"]) for batch in batches] == [4, 1, 4, 4, 3, 4, 4, 2]
    assert_consistent(batches, spoiled.paths)


@quietly
def test_replace_keeps_batches_full_with_the_same_stand_in_every_time(spoiled, serve, tmp_path):
    pictures.write_set(tmp_path, 30)
    clean, stand_ins = serve(tmp_path, "--workers", 1), set()
    for options in ({"batch_size": 4, "seed": 1}, {"batch_size": 30, "seed": 2}, {"batch_size": 1, "shuffle": False}):
        with (
            spoiled.connect(on_error="replace", normalize=None, **options) as stream,
            clean.connect(**options) as drawn,
        ):
            for _ in range(2):
                batches = list(stream)
                assert_consistent(batches, spoiled.paths)
                stand_ins |= {pair for pair in zip(rows(drawn), rows(batches), strict=True) if pair[0] != pair[1]}
            assert stream.stats()["replaced"] == 10
    assert sorted(row for row, _ in stand_ins) == list(BAD)


@quietly
@pytest.mark.parametrize("batch_size", [2, 30])
@pytest.mark.parametrize(("limit", "enough"), [(5, True), (4, False), (0, False), (0.2, True), (0.1, False)])
def test_more_bad_samples_than_max_errors_raise(spoiled, limit, enough, batch_size):
    with spoiled.connect(batch_size=batch_size, on_error="skip", max_errors=limit) as stream:
        if enough:
            assert set(rows(stream) + rows(stream)) == set(GOOD)
        else:
            with pytest.raises(feedline.DataError, match=r"max_errors.*\.jpg"):
                list(stream)


@quietly
@pytest.mark.parametrize(
    ("count", "words"), [(3, "Every sample is bad"), (500, "More than 10 "), (5000, "More than 50 ")]
)
def test_a_dataset_with_nothing_good_is_an_error(tmp_path, count, words):
    paths = [tmp_path / f"{i}.jpg" for i in range(count)]
    with (
        feedline.load(paths, batch_size=2, on_error="replace", workers=0) as stream,
        pytest.raises(feedline.DataError, match=words),
    ):
        list(stream)


def test_io_errors_are_retried_and_then_raised_but_never_skipped(pets, served, in_children):
    in_children("""
        import collections, errno, os
        real_open, tries = os.open, collections.Counter()
        def flaky_open(path, *arguments, **keywords):
            tries[path] += 1
            if isinstance(path, bytes) and path.endswith(b"0002.jpg") and tries[path] not in (3, 4):
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return real_open(path, *arguments, **keywords)
        os.open = flaky_open
    """)
    options = {"batch_size": 50, "on_error": "skip", "prefetch": 1}
    with (
        feedline.load(pets.folder, workers=1, threads=1, cache=0, **options) as stream,
        served.connect(**options) as clean,
    ):
        assert frozen(stream) + frozen(stream) == frozen(clean) + frozen(clean)
        with pytest.raises(feedline.DataError, match=r"0002\.jpg could not be read in 4 tries: Input/output error"):
            list(stream)


@linux_only
def test_names_in_any_script_or_in_none(tmp_path):
    names = [os.fsdecode(b"caf\xe9/\xff\xfe.jpg"), "кошки/ねこ 🐈.jpg", "кошки/new\nline.JPG"]
    paths = sorted(pictures.write(tmp_path / "x.jpg", pictures.picture(i)).read_bytes() for i in range(3))
    (tmp_path / "x.jpg").unlink()
    for name, data in zip(sorted(names), paths, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    with feedline.load(tmp_path, batch_size=3, shuffle=False, normalize=None, workers=1, prefetch=1, cache=0) as stream:
        assert stream.classes == [os.fsdecode(b"caf\xe9"), "кошки"]
        assert np.array_equal(stream.peek()["image"], [opencv_rgb(data) for data in paths])
        (tmp_path / names[0]).write_bytes(b"")
        stream.set_epoch(5)
        with pytest.raises(feedline.DataError, match=r"caf\\xe9/\\xff\\xfe\.jpg is empty"):
            stream.peek()


def claiming(side, kind):
    """A small file whose header claims a square of this side."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, kind)
    data = bytearray(file.getvalue())
    if kind == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    elif kind == "PNG":
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    else:
        struct.pack_into("<ii", data, 18, side, side)
    return data


@pytest.mark.slow
@linux_only
def test_huge_images_are_refused_by_name_under_a_memory_cap_and_a_200_megapixel_one_loads(tmp_path):
    for kind in ("JPEG", "PNG", "BMP"):
        for side in (17_000, 60_000):
            (tmp_path / f"{side}.{kind}").write_bytes(claiming(side, kind))
    with open(tmp_path / "sparse.jpg", "wb") as file:
        file.truncate(5 << 30)
    Image.new("L", (16_320, 12_240), 77).save(tmp_path / "phone.jpg")
    code = """
        import json, resource, sys, warnings, feedline
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        options = {"batch_size": 8, "size": (4, 4), "normalize": None, "on_error": "skip", "prefetch": 1, "workers": 1}
        with warnings.catch_warnings(record=True) as caught, feedline.load(sys.argv[1], **options) as stream:
            [batch] = stream
        print(json.dumps([sorted(set(batch["image"].ravel().tolist())), [str(warning.message) for warning in caught]]))
    """
    levels, messages = output_of(python(code, tmp_path), env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert levels == [77]
    refused = {message.partition(" is too large")[0] for message in messages}
    assert refused == {str(path) for path in tmp_path.iterdir() if path.name != "phone.jpg"}


@pytest.mark.parametrize(("name", "count"), [("pngsuite", 161), ("exif", 8), ("jpeg_variants", 16)])
@pytest.mark.slow
def test_real_odd_files_decode_to_what_opencv_gives(real_data, name, count):
    paths = sorted(path for path in (real_data / name).iterdir() if path.suffix in (".png", ".jpg"))
    with feedline.load(real_data / name, batch_size=1, shuffle=False, normalize=None) as stream:
        assert len(stream) == count
        for path, batch in zip(paths, stream, strict=True):
            assert np.array_equal(batch["image"][0], opencv_rgb(path)), path


def test_real_awkward_files(real_data):
    with feedline.load(real_data / "awkward/good", batch_size=9, normalize=None, workers=0) as stream:
        [batch] = stream
    assert np.array_equal(batch["image"], [opencv_rgb(real_data / "awkward/good/plain.jpg")] * 4)
    causes = ["cut_short.jpg is cut short", "closed.jpg is cut short", "empty.jpg is empty", "page.jpg is not an image"]
    with feedline.load(real_data / "awkward/bad", batch_size=1, shuffle=False, workers=0) as stream:
        for position, cause in enumerate(causes):
            stream.load_state_dict(stream.state_dict() | {"samples": position})
            with pytest.raises(feedline.DataError, match=cause):
                stream.peek()
