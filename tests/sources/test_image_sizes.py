"""Where `buckets` gets the images' sizes from, and that they are read once."""

import concurrent.futures
import contextlib
import functools
import io
import json
import tarfile
import zipfile

import numpy as np
import pytest

import feedline
from feedline.core.errors import BadSample
from feedline.imaging import sizes
from feedline.imaging.decoding import Decoder
from feedline.storage import fetching, reading
from tests import image_files, pictures
from tests.image_files import RGB, RGBA, saved
from tests.processes import wait_until
from tests.storage.servers import Web

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")
WIDE, TALL = (4, 8), (8, 4)
FILES = [saved(RGB, "JPEG"), saved(RGB, "JPEG", 6), saved(RGB, "JPEG", 8, icc_profile=bytes(200_000))]
EXPECTED = [WIDE, TALL, TALL]


def buckets_of(source, **options):
    with feedline.load(source, batch_size=4, buckets=[WIDE, TALL], workers=0, **options) as stream:
        found = {row: batch["image"].shape[1:3] for batch in stream for row in batch["index"].tolist()}
    return [found[row] for row in sorted(found)]


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for row, data in enumerate(files):
        (folder / f"{row}.jpg").write_bytes(data)
    wait_until(lambda: reading.stamp_of(bytes(folder / f"{row}.jpg")))
    return folder


def shard(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


@pytest.fixture
def parsed(monkeypatch):
    """Gets an entry for each file whose header is parsed successfully."""
    seen, parse = [], sizes.stored_size
    monkeypatch.setattr(sizes, "stored_size", lambda *given: seen.append(size := parse(*given)) or size)
    return seen


@pytest.mark.parametrize(
    "data",
    [
        *(saved(RGB, kind, turn) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF") for turn in (None, 3, 6)),
        *(saved(RGB, kind) for kind in ("GIF", "BMP", "PPM", "JPEG2000", "TGA", "QOI")),
        *(saved(RGB, "WEBP", lossless=True), saved(RGBA, "WEBP"), saved(RGB, "JPEG", progressive=True)),
        *(image_files.npy(RGB), image_files.netpbm(7, RGB, 255), pictures.encoded(RGB, ".ras")),
    ],
    ids=lambda data: data[:12].hex(),
)
def test_a_header_gives_the_decoded_size_and_no_start_of_it_gives_another(data):
    height, width, orientation = size = sizes.stored_size(data, True)
    assert (height, width) == RGB.shape[:2]
    assert Decoder().decode(data).shape[:2] == ((width, height) if orientation >= 5 else (height, width))
    for length in range(min(300, len(data))):
        with contextlib.suppress(BadSample):
            assert sizes.stored_size(data[:length], False) == size


def test_a_second_run_reads_only_the_files_that_have_changed(tmp_path, parsed):
    folder = write(tmp_path / "photos", FILES)
    assert (buckets_of(folder), len(parsed)) == (EXPECTED, 3)
    assert (buckets_of(folder, exif=False), buckets_of(feedline.index(folder)[1:])) == ([WIDE] * 3, EXPECTED[1:])
    assert len(parsed) == 3
    write(folder, FILES[1:2])
    assert (buckets_of(folder), len(parsed)) == ([TALL] * 3, 4)


def test_a_damaged_or_unwritable_index_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    buckets_of(folder := write(tmp_path / "photos", FILES))
    [stored] = tmp_path.glob("cache/feedline/indexes/*/index-*")
    stored.write_bytes(stored.read_bytes()[:-24] + bytes(24))
    assert buckets_of(folder) == EXPECTED
    monkeypatch.setenv("XDG_CACHE_HOME", str(stored))
    assert buckets_of(folder) == EXPECTED


def test_ranks_that_start_together_read_each_header_once(tmp_path, parsed):
    folder = write(tmp_path / "photos", FILES[:2] * 20)
    with concurrent.futures.ThreadPoolExecutor(4) as ranks:
        assert len(set(map(tuple, ranks.map(buckets_of, [folder] * 4)))) == 1
    assert len(parsed) == 40


def as_tar(path, files):
    return shard(path, {f"{row}.jpg": data for row, data in enumerate(files)})


def as_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for row, data in enumerate(files):
            archive.writestr(f"{row}.jpg", data)


def as_parquet(path, files):
    pytest.importorskip("pyarrow.parquet").write_table(pytest.importorskip("pyarrow").table({"image": files}), path)


@pytest.mark.parametrize(("name", "pack"), [("a.tar", as_tar), ("a.zip", as_zip), ("a.parquet", as_parquet)])
def test_members_of_archives(tmp_path, parsed, name, pack):
    pack(tmp_path / name, FILES)
    assert (buckets_of(tmp_path / name), buckets_of(tmp_path / name), len(parsed)) == (EXPECTED, EXPECTED, 3)
    pack(tmp_path / name, FILES[::-1])
    assert buckets_of(tmp_path / name) == EXPECTED[::-1]


def test_urls_are_read_by_ranges_and_checked_again(tmp_path, parsed):
    pytest.importorskip("aiohttp")
    pytest.importorskip("fsspec")
    as_tar(write(tmp_path / "photos", FILES) / "a.tar", FILES)
    with Web(tmp_path / "photos") as web, contextlib.ExitStack() as cleanup:
        cleanup.callback(lambda: (fetching.access().close(), fetching.access.cache_clear()))
        spans, urls = [], [f"{web.url}/{row}.jpg" for row in range(3)]
        web.admits = lambda request: spans.append(request.headers["Range"]) or True
        assert (buckets_of(urls), buckets_of(urls), spans.count("bytes=0-8191")) == (EXPECTED, EXPECTED, 3)
        write(tmp_path / "photos", FILES[1:2])
        assert (buckets_of(urls), len(parsed)) == ([TALL] * 3, 4)
        assert (buckets_of(f"{web.url}/a.tar"), buckets_of(f"{web.url}/a.tar"), len(parsed)) == (EXPECTED, EXPECTED, 7)


def test_columns_come_first_and_are_doubted_if_the_headers_differ(tmp_path, parsed):
    folder = write(tmp_path / "photos", FILES[:1] * 100)
    lines = [f"{row}.jpg,{0 if row == 50 else 40},24" for row in range(100)]
    (folder / "list.csv").write_text("\n".join(["image,WIDTH,Height", *lines]))
    assert (buckets_of(folder / "list.csv"), len(parsed)) == ([WIDE] * 100, 32 + 1)
    table = feedline.index(folder / "list.csv")
    table["Height"] = np.full(100, 180)
    with pytest.warns(feedline.FeedlineWarning, match=r"180×40 for .*0\.jpg. Upright, it is 24×40"):
        assert buckets_of(table) == [TALL] * 50 + [WIDE] + [TALL] * 49
    table["height"] = table["width"] = np.zeros(100)
    assert buckets_of(table) == [WIDE] * 100


def test_a_shards_json_and_its_captions(tmp_path, parsed):
    members = {}
    for row in range(60):
        stated = {"width": 24, "height": 40} if row % 2 else {"width": 40, "height": 24}
        members[f"{row}.json"] = b"{" if row == 7 else json.dumps(stated | {"original_width": 1}).encode()
        members |= {f"{row}.jpg": FILES[row % 2], f"{row}.txt": b"tall" if row % 2 else b"wide"}
    options = {"batch_size": 8, "buckets": [WIDE, TALL], "workers": 0, "fields": ["image", "txt"]}
    with feedline.load(shard(tmp_path / "a.tar", members), **options) as stream:
        pairs = {(batch["image"].shape[1:3], text) for batch in stream for text in batch["txt"]}
    assert (pairs, len(parsed)) == ({(WIDE, "wide"), (TALL, "tall")}, 32 + 1)


def test_a_daemon_serves_others_while_it_reads_and_a_stall_is_named(tmp_path, serve, in_children):
    in_children(f"""
        import os, time
        from feedline.storage import reading

        def start_of(*given, real=reading.start_of):
            while not os.path.exists("{tmp_path}/go"):
                time.sleep(0.02)
            return real(*given)

        reading.start_of = start_of
    """)
    daemon, options = (
        serve(write(tmp_path / "photos", FILES), "--workers", 1),
        {"batch_size": 4, "buckets": [WIDE, TALL]},
    )
    try:
        stalled = functools.partial(pytest.raises, feedline.ServiceError, daemon.connect, timeout=0.3, **options)
        wait_until(lambda: "reading the images' sizes" in str(stalled().value))
        with daemon.connect(batch_size=4, size=4) as other:
            assert len(other.peek()["index"]) == 3
    finally:
        (tmp_path / "go").touch()
    with daemon.connect(**options) as stream:
        assert sorted(len(batch["index"]) for batch in stream) == [1, 2]
