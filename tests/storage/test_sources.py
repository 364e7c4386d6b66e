"""Each kind of source by URL, against the same data on a disk."""

import json
import shutil
import zipfile

import numpy as np
import pytest

import feedline
from feedline.core.files import Locator
from feedline.storage.fingerprint import probes_of
from tests import detection_sets
from tests.pictures import encoded, frozen, picture, write, write_set
from tests.processes import cli
from tests.recordings import write_tar, write_tub, write_udacity
from tests.robots import lerobot_sets
from tests.storage.comparing import epoch, facts, shard
from tests.storage.servers import Web

pytestmark = pytest.mark.extras
AWKWARD = ["a b/1+1.jpg", "a b/100%.JPG", "a-b/é#1.png", "a/x/deep.jpg", "a/x.y/z.jpg", "a/~=&.jpg", "b[1]/what?.jpg"]


def test_over_a_thousand_objects_stream_as_from_a_disk_and_a_state_moves_between_them(tmp_path, upload, proxy):
    write_set(tmp_path / "set", 1100, classes=[f"class {i}" for i in range(110)], height=8, width=8)
    url, options = upload(tmp_path / "set"), {"batch_size": 50, "normalize": None, "subset": (0.0, 0.97), "workers": 2}
    table = feedline.index(url)
    assert len(proxy.requests) <= 3  # Two pages, and not a request for each folder.
    with feedline.load(tmp_path / "set", **options) as local, feedline.load(table, **options) as remote:
        next(batches := iter(local))
        remote.load_state_dict(local.state_dict())
        assert frozen(remote) == frozen(batches)
        assert remote.state_dict() == local.state_dict()
    whole = [request for request in proxy.objects() if not request.span]
    assert len(whole) > 1000
    assert all(request.is_signed_right for request in proxy.requests)
    assert sum(request.is_from_botocore for request in whole) < 100


@pytest.mark.parametrize("page", [3, 1000])
@pytest.mark.filterwarnings("ignore:1 images such as loose.jpg")
def test_awkward_folders_and_globs(tmp_path, upload, proxy, moto, monkeypatch, page):
    folder = tmp_path / "set"
    for seed, name in enumerate([*AWKWARD, "loose.jpg", ".hidden/a.jpg", "a/.b.jpg", "__MACOSX/a.jpg"]):
        write(folder / name, picture(seed))
    (folder / "a/notes.txt").write_text("no image")
    (folder / "a0 empty").mkdir()
    url, relay = upload(folder), moto.request
    monkeypatch.setattr(
        moto, "request", lambda m, path, *rest: relay(m, path + f"&max-keys={page}" * ("?" in path), *rest)
    )
    for ending in ("", "/", "/a/x", "/**", "/*/*.jpg", "/{a,a-b}/**/*.??g", "/b[1]", "/a/../a b/1+1.jpg"):
        assert facts(url + ending) == facts(f"{folder}{ending}"), ending
    assert facts([f"{url}/a b", f"{url}/a-b"]) == facts([folder / "a b", folder / "a-b"])
    assert all(request.is_signed_right for request in proxy.requests)


def test_lists_and_columns_of_urls(pets, pets_url, proxy, moto):
    urls = [f"{pets_url}/{path.relative_to(pets.folder)}" for path in pets.paths]
    assert feedline.index(urls)["image"].tolist() == urls
    assert not proxy.requests
    assert facts(urls[::-3]) == facts(pets.paths[::-3])
    assert facts({"image": urls[:9], "speed": range(9)}) == facts({"image": pets.paths[:9], "speed": range(9)})
    moto.put("other")
    moto.put("other/bare", pets.paths[1].read_bytes())
    mixed = [urls[0], "s3://other/bare", str(pets.paths[2]), pets.paths[3].as_uri()]
    assert epoch(mixed) == epoch(pets.paths[:4])


MANIFESTS = {
    "plain.csv": "path,label,angle\ncat/0000.jpg,cat,0.5\n./dog/0001.jpg,dog,2\n",
    "mended.csv": "Title\nday;file;class\n1/2/20;CAT\\0000.JPG;a\n1/3/20;dog/0003;b\n1/4/20;D:\\x\\dog\\0001.jpg;b\n",
    "bare.txt": "cat/0000 3\ndog/0001 4\n",
    "lists/up.jsonl": '{"image": "../cat/0002.jpg", "label": 1}\n{"image": "../cat/gone.jpg", "label": 0}\n',
}


def test_manifests_at_a_url_and_with_urls(tmp_path, upload):
    paths = write_set(folder := tmp_path / "set", 6)
    (folder / "lists").mkdir()
    for name, text in MANIFESTS.items():
        (folder / name).write_text(text, "utf-16" if name == "mended.csv" else None)
    url = upload(folder)
    for name in MANIFESTS:
        assert facts(f"{url}/{name}") == facts(folder / name), name
    assert feedline.index(f"{url}/mended.csv")["image"][1] == f"{url}/dog/0003.jpg"
    for home, start in ((folder, ""), (tmp_path, url + "/")):
        rows = [f"{start}{path.relative_to(folder)},{path.parent.name}\n" for path in paths]
        (home / "all.csv").write_text("path,label\n" + "".join(rows))
    assert facts(tmp_path / "all.csv") == facts(folder / "all.csv")


def test_a_manifest_needs_no_right_to_list(tmp_path, upload, proxy):
    write_set(folder := tmp_path / "set", 2)
    (folder / "all.csv").write_text(MANIFESTS["plain.csv"])
    proxy.fault = lambda request: (403, "AccessDenied") if request.is_a_listing else None
    assert facts(upload(folder) + "/all.csv") == facts(folder / "all.csv")


def test_plain_shards_are_indexed_in_few_requests_and_read_by_range(tmp_path, upload, proxy):
    folder = tmp_path / "shards"
    sizes = [shard(folder / f"s-{i:03}.tar", range(60 * i, 60 * i + 60), 20_000).stat().st_size for i in range(3)]
    url = upload(folder)
    feedline.index(url)
    assert len(proxy.requests) <= 1 + 3 * 3
    assert sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file()) < sizes[0] / 20
    proxy.requests.clear()
    table = feedline.index(url + "/s-{000..002}.tar")
    assert [request.span for request in proxy.objects("s-0")] == ["bytes=0-4095"] * 3  # The rest is remembered.
    assert epoch(table) == epoch(folder)
    assert all(request.span for request in proxy.objects())
    for ending in ("", "/s-001.tar", "/*.tar", "/s-{000..001}.tar"):
        assert facts(url + ending) == facts(f"{folder}{ending}")
    pytest.raises(feedline.DataError, feedline.index, url + "/s-{001..003}.tar").match("s-003.tar does not exist")


def test_shards_are_indexed_where_nothing_can_be_kept(tmp_path, upload):
    shard(tmp_path / "shards/a.tar", range(4))
    (tmp_path / "cache").write_text("a file")
    assert facts(upload(tmp_path / "shards")) == facts(tmp_path / "shards")


def test_archives_are_unpacked_once_and_again_when_they_change(tmp_path, upload, proxy, moto):
    folder, paths = tmp_path / "archives", write_set(tmp_path / "set", 6)
    shard(folder / "s.tar.gz", range(40), mode="w:gz")
    write_tar(folder / "classes.tar", [(str(path.relative_to(tmp_path)), path.read_bytes()) for path in paths])
    with zipfile.ZipFile(folder / "tub.zip", "w") as archive:
        for path in write_tub(tmp_path / "tub", range(5)).rglob("*.*"):
            archive.write(path, path.relative_to(tmp_path))
    url = upload(folder)
    for name in ("s.tar.gz", "classes.tar", "tub.zip"):
        assert facts(f"{url}/{name}") == facts(folder / name)
    proxy.requests.clear()
    assert len(feedline.index(url + "/s.tar.gz")) == 40
    assert len(proxy.requests) == 1
    moto.put(url[5:] + "/s.tar.gz", shard(folder / "s.tar.gz", range(7), mode="w:gz").read_bytes())
    assert facts(url + "/s.tar.gz") == facts(folder / "s.tar.gz")


def test_a_lerobot_dataset_is_refused_by_url(tmp_path, upload):
    url = upload(lerobot_sets.write(tmp_path / "set", store="image"))
    pytest.raises(feedline.DataError, feedline.index, url).match("format 'lerobot'.* robot data to a disk")


def test_what_cannot_be_read_by_url_says_so(tmp_path, upload):
    folder = tmp_path / "all"
    write_tub(folder / "tub", range(2))
    write_udacity(folder / "drive", [0, 100])
    (folder / "run.pkl").write_bytes(b"\x80\x04\0")
    (folder / "events").write_bytes(b"\x10\0\0\0\n")
    (folder / "cut.tar").write_bytes(shard(tmp_path / "s.tar", range(9)).read_bytes()[:9000])
    url = upload(folder)
    for name in ("tub", "drive", "drive/driving_log.csv", "run.pkl", "events", ""):
        pytest.raises(feedline.DataError, feedline.index, f"{url}/{name}").match("Copy a tub.* to a disk")
    for source, words in {
        url + "/cut.tar": "cut.tar is cut short",
        url + "/nothing": "nothing does not exist",
        url + "/*.png": "No image matches",
        "s3://no-such-bucket/photos": "bucket of s3://no-such-bucket/photos.* does not exist.*AWS_ENDPOINT_URL",
        "s4://data/photos": "no protocol 's4'",
        "simplecache::" + url: "chain of URLs",
    }.items():
        pytest.raises(feedline.DataError, feedline.index, source).match(words)


def test_probes_are_those_of_the_local_copy_or_empty(tmp_path, upload, proxy):
    contents = {"small": b"x", "large": np.random.default_rng(0).bytes(10_001), "empty": b"", "denied": b"y"}
    (folder := tmp_path / "files").mkdir()
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    url, proxy.fault = upload(folder), lambda request: (403, "AccessDenied") if "denied" in request.path else None
    local, remote = (
        probes_of([Locator(f"{at}/{name}".encode()) for name in (*contents, "gone")]) for at in (folder, url)
    )
    assert all(local[:2]) and remote == [*local[:2], "", "", ""]


def test_the_commands(tmp_path, pets, upload, moto):
    url = upload(shutil.copytree(pets.folder, tmp_path / "pets"))
    assert cli("preview", url, "-o", tmp_path / "a.png").stdout.startswith(
        cli("preview", pets.folder, "-o", tmp_path / "b.png").stdout.partition("Wrote")[0]
    )
    assert (tmp_path / "a.png").read_bytes() == (tmp_path / "b.png").read_bytes()
    moto.put(url[5:] + "/dog/cut.jpg", encoded(picture(0))[:700])
    report = json.loads(cli("check", url, "--json").stdout)
    assert (report["samples"], [bad["path"] for bad in report["bad"]]) == (51, [url + "/dog/cut.jpg"])


def test_doubled_slashes_lose_and_swap_nothing_silently(moto, proxy):
    keys = ["slashes/cat/1.jpg", "slashes/cat//1.jpg", "slashes//dog/3.jpg", "slashes/dog/4.jpg"]
    for seed, key in enumerate(keys):
        moto.put(f"data/{key}", encoded(picture(seed)))
    with pytest.warns(feedline.FeedlineWarning, match="is left out") as warned:
        assert len(feedline.index("s3://data/slashes")) == 2
    assert all(
        f"s3://data/{start} " in str([each.message for each in warned]) for start in ("slashes//", "slashes/cat//")
    )
    urls = [f"s3://data/{key}" for key in keys[:2]]
    assert feedline.index(urls)["image"].tolist() == urls
    moto.put("data/slashes/all.csv", b"path\ncat//1.jpg\ndog//4.jpg\n")
    assert feedline.index("s3://data/slashes/all.csv")["image"].tolist() == [urls[1], f"s3://data/{keys[3]}"]


def test_a_marker_with_a_dot_in_its_name_is_no_file(pets, moto, proxy):
    moto.put("data/pets.v1")
    assert facts(moto.upload(pets.folder, "data/pets.v1")) == facts(pets.folder)


def test_a_column_named_url_needs_no_extensions(tmp_path):
    (tmp_path / "all.csv").write_text("url,label\ns3://data/aaa,cat\ns3://data/bbb,dog\n")
    assert feedline.index(tmp_path / "all.csv")["url"].tolist() == ["s3://data/aaa", "s3://data/bbb"]


@pytest.mark.parametrize("write", [detection_sets.write_coco, detection_sets.write_yolo, detection_sets.write_voc])
def test_annotations_by_url(tmp_path, upload, write):
    write(tmp_path / "set", detection_sets.scenes(3, seed=1), "val")
    write(tmp_path / "set", detection_sets.scenes(6, ending=".jpg"), "train")
    local = facts(tmp_path / "set", split="train")
    assert "boxes" in local[0] and facts(upload(tmp_path / "set"), split="train") == local
    with Web(tmp_path) as web:
        assert facts(f"{web.url}/set", split="train") == local
