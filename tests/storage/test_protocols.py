"""The web, file:// and fsspec's other file systems."""

import base64
import json
import re
import threading
from urllib.parse import quote

import pytest

import feedline
from feedline import formats
from feedline.core.errors import shown
from tests.pictures import picture, write, write_set
from tests.processes import cli, output_of, python
from tests.storage.comparing import epoch, facts, shard
from tests.storage.servers import Web

pytestmark = pytest.mark.extras
# It stands for one that is a single connection, as FTP's is, and breaks at its first read of each file.
SYNCHRONOUS = """
    import os, threading
    import fsspec

    class OneAtATime(fsspec.AbstractFileSystem):
        protocol, tried = "plain", set()

        def __init__(self, **options):
            super().__init__(**options)
            self.busy = threading.Lock()

        def info(self, path):
            status, kind = os.stat(path), "directory" if os.path.isdir(path) else "file"
            return {"name": path, "size": status.st_size, "mtime": status.st_mtime_ns, "type": kind}

        def ls(self, path, detail):
            return [self.info(f"{path}/{name}") for name in os.listdir(path)]

        def cat_file(self, path, start=None, end=None):
            with open(path, "rb") as file:
                if not self.busy.acquire(blocking=False):
                    raise PermissionError("two calls on one connection")
                data = file.read()[start:end]
            if path not in self.tried:
                self.tried.add(path)
                raise EOFError
            self.busy.release()
            return data

    fsspec.register_implementation("plain", OneAtATime, clobber=True)
"""


@pytest.fixture
def data(tmp_path):
    pytest.importorskip("s3fs")  # It brings fsspec and aiohttp.
    folder = tmp_path / "my data"
    paths = write_set(folder / "v1.0", 8) + [write(folder / f"v1.0/é f/{n}.jpg", picture(9)) for n in ("1%", "a#b+c")]
    (folder / "all.csv").write_text("".join(f"{path.relative_to(folder)},{i % 2}\n" for i, path in enumerate(paths)))
    for i in range(2):
        shard(folder / f"shards/{i}.tar", range(5 * i, 5 * i + 5), 250_000)
    return folder


ENDINGS = ("v1.0", "v1.0/*/*.jpg", "all.csv", "shards", "shards/{0..1}.tar")


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_web_server(tmp_path, data, has_ranges):
    with Web(tmp_path, has_ranges) as web:
        for ending in ENDINGS:
            assert facts(f"{web.url}/my%20data/{ending}") == facts(data / ending), ending
        tables = [
            [feedline.index(f"{at}/{name}") for name in ("all.csv", "shards")] for at in (web.url + "/my data", data)
        ]
        assert epoch(tables[0]) == epoch(tables[1])
        web.has_indexes = False
        assert facts(f"{web.url}/my data/all.csv") == facts(data / "all.csv")


def test_https(data, certificate, monkeypatch):
    with Web(data, tls=certificate[1]) as web:
        pytest.raises(feedline.DataError, feedline.index, web.url + "/all.csv").match("trusted.*SSL_CERT_FILE")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))  # aiohttp reads it when it is imported.
        code = "import feedline, sys; print(len(feedline.index(sys.argv[1])))"
        assert output_of(python(code, web.url + "/shards/0.tar")) == 5


def test_secrets_are_sent_and_never_shown(tmp_path, data):
    query, login = "?Expires=1&Signature=s3cr3t%2F+/x", "Basic " + base64.b64encode(b"me:s3cr3t").decode()
    paths = sorted((data / "v1.0").rglob("*.jpg"))
    with Web(data) as web:
        web.admits = lambda handler: handler.path.endswith(query) and handler.headers["Authorization"] == login
        root = web.url.replace("://", "://me:s3cr3t@")
        urls = [f"{root}/{quote(str(path.relative_to(data)))}{query}" for path in paths]
        assert facts(urls) == facts(paths)
        assert facts(f"{root}/shards/{{0..1}}.tar{query}") == facts(data / "shards")
        (tmp_path / "urls.csv").write_text(f"path\n{urls[0]}\n{root}/gone.jpg{query}\n{urls[1]}-expired\n")
        said = [cli("check", tmp_path / "urls.csv", "--json").stdout, formats.name_of(root), formats.name_of(urls[0])]
        assert [bad["index"] for bad in json.loads(said[0])["bad"]] == [1, 2]
        said.append(str(pytest.raises(feedline.DataError, epoch, [f"{root}/gone.jpg{query}"]).value))
        for source in (
            f"{root}/gone.tar{query}",
            f"{root}/all.csv{query}-expired",
            "http://me:s3cr3t@127.0.0.1:x/a.csv",
        ):
            said.append(str(pytest.raises(feedline.DataError, feedline.index, source).value))
    assert not [text for text in said if "s3cr3t" in text]


def test_a_synchronous_file_system(data, in_children, tmp_path):
    in_children(SYNCHRONOUS)
    exec((tmp_path / "site/sitecustomize.py").read_text(), {})
    for ending in ENDINGS:
        assert facts(f"plain://{data}/{ending}") == facts(data / ending), ending
    tables = [[feedline.index(f"{at}/{name}") for name in ("all.csv", "shards")] for at in (f"plain://{data}", data)]
    assert epoch(tables[0]) == epoch(tables[1])


def test_file_urls_are_paths(data):
    for source in (f"file://{data}/v1.0", (data / "v1.0").as_uri(), f"file://localhost{data}/v1.0"):
        assert feedline.index(source)["image"].tolist() == feedline.index(data / "v1.0")["image"].tolist()
    paths = sorted(data.rglob("*.jpg"))
    assert facts([path.as_uri() for path in paths]) == facts(paths)


def test_a_whole_host_or_bucket_is_a_folder(pets, moto, proxy):
    moto.put("all.pets")
    assert facts(moto.upload(pets.folder, "all.pets")) == facts(pets.folder)
    with Web(pets.folder) as web:
        assert facts(web.url) == facts(pets.folder)


def test_an_asynchronous_file_system_that_feedline_knows_nothing_of(data, upload, moto, monkeypatch):
    import fsspec
    import s3fs

    fsspec.register_implementation(
        "other", type("Other", (s3fs.S3FileSystem,), {"protocol": "other", "__module__": __name__}), clobber=True
    )
    url = upload(data).replace("s3://", "other://")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{moto.port}")  # The proxy takes only GETs.
    for ending in ("v1.0", "all.csv", "shards"):
        assert facts(f"{url}/{ending}") == facts(data / ending), ending


def test_names_that_look_like_escapes_are_those_on_the_disk(tmp_path):
    pytest.importorskip("s3fs")
    names = ["a/p q.jpg", "a/p%20q.jpg", "a/p1.jpg", "a/p?.jpg", "b%20c/1.jpg"]
    for seed, name in enumerate(names):
        write(tmp_path / "set" / name, picture(seed))
    (tmp_path / "all.csv").write_text("path\n" + "".join(f"set/{name}\n" for name in names))
    with Web(tmp_path) as web:
        for ending in ("set", "all.csv"):
            assert facts(f"{web.url}/{ending}") == facts(tmp_path / ending), ending
        assert epoch(f"{web.url}/all.csv") == epoch(tmp_path / "all.csv")


def test_the_folders_of_such_names_are_listed_side_by_side(tmp_path):
    pytest.importorskip("s3fs")
    names, all_asked = [f"f{folder}/p%20q.jpg" for folder in range(4)], threading.Barrier(4, timeout=20)
    for name in names:
        write(tmp_path / name, picture(0))
    (tmp_path / "all.csv").write_text("path\n" + "\n".join(names))
    with Web(tmp_path) as web:
        web.admits = lambda handler: not re.fullmatch(r"/f\d/", handler.path) or all_asked.wait() >= 0
        table = feedline.index(f"{web.url}/all.csv")
        assert not all_asked.broken and epoch(table) == epoch(tmp_path / "all.csv")


@pytest.mark.parametrize("secret", ["s3cr3t", "a/s3cr3t", "/s3cr3t", "s3cr3t@x"])
def test_credentials_in_an_s3_url_are_refused_and_not_shown(secret):
    pytest.importorskip("s3fs")
    error = pytest.raises(feedline.DataError, feedline.index, f"s3://me:{secret}@data/pets")
    assert error.match("AWS_SECRET_ACCESS_KEY") and "s3cr3t" not in str(error.value)
    assert shown(f"s3://me:{secret}@data/pets") == "s3://me:***@data/pets"
    for harmless in ("http://host:80/a@2x.jpg", "http://[::1]:80/a@2x.jpg", "s3://arn:aws:s3:x:1:accesspoint/a@b"):
        assert shown(harmless) == harmless


def test_cells_that_are_quoted_keep_their_secrets(tmp_path):
    url = "http://me:s3cr3t@127.0.0.1:1/get?sig=s3cr3t"
    rows = "".join(f"{i}.jpg,{i}\n" for i in range(30))
    (tmp_path / "last.csv").write_text(f"path,w\n{rows}{url},1\n")
    (tmp_path / "swapped.csv").write_text(f"path,w\n{rows}a.jpg,{url}\n{rows}")
    with pytest.warns(feedline.FeedlineWarning) as warned:
        feedline.index(tmp_path / "last.csv")
    error = pytest.raises(feedline.DataError, feedline.index, tmp_path / "swapped.csv").value
    assert all("me:***@" in text and "s3cr3t" not in text for text in (str(warned[0].message), str(error)))
