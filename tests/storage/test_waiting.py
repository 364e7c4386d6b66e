"""Outages, Retry-After, quotas, redirects and proxies."""

import email.utils
import io
import time

import pytest

import feedline
from feedline.storage import filesystem
from feedline.storage.remote.quotas import wait_asked
from tests.pictures import frozen, write_set
from tests.processes import cli, output_of, python
from tests.storage.clouds import Cdn, Hub, Replying
from tests.storage.comparing import epoch, facts, shard
from tests.storage.servers import Web

pytestmark = pytest.mark.extras
OPTIONS = {"batch_size": 8, "normalize": None, "workers": 1}


class _Refusing(Replying):
    def do_GET(self):
        if refusal := self.server.refusal(self):
            return self.reply(refusal[0], **refusal[1])
        super().do_GET()


class Refusing(Web):
    handler = _Refusing

    def refusal(self, handler):
        """None, or a status and headers."""


class Period:
    """It is true for some seconds from the first time that it is asked, and counts those times."""

    def __init__(self, seconds):
        self._seconds, self._end, self.times = seconds, None, 0

    def __bool__(self):
        self._end = self._end or time.monotonic() + self._seconds
        self.times += (is_on := time.monotonic() < self._end)
        return is_on


@pytest.fixture(autouse=True)
def _default_patience(monkeypatch, _nothing_beyond_loopback):
    pytest.importorskip("s3fs")  # It brings fsspec and aiohttp.
    monkeypatch.delenv("FEEDLINE_STORAGE_SECONDS")


@pytest.fixture
def hub(tmp_path):
    with Cdn(tmp_path) as cdn, Hub(tmp_path, cdn) as server:
        yield server


def workers_of(daemon):
    return [worker["pid"] for worker in daemon.status()["workers"]]


@pytest.mark.parametrize("fault", [(500, "InternalError"), "stall"])
def test_an_outage_is_ridden_out_by_the_same_worker(pets, pets_url, proxy, serve, time_limits, fault):
    time_limits(SAMPLE=6)
    daemon, outage = serve(pets_url, "--workers", 1), Period(9)
    with daemon.connect(batch_size=8, normalize=None, prefetch=1) as stream:
        stream.peek()
        before, proxy.fault = workers_of(daemon), lambda request: fault if outage else None
        assert frozen(stream) == epoch(pets.folder)
    assert outage.times and workers_of(daemon) == before


def test_an_outage_is_ridden_out_while_indexing(pets, pets_url, proxy, caplog):
    outage = Period(7)
    proxy.fault = lambda request: "reset" if outage else None
    with feedline.load(pets_url, batch_size=1, workers=0) as stream:
        assert facts(stream.table) == facts(pets.folder)
    assert caplog.text.count("waiting for the server of s3://data/pets") == 1


@pytest.mark.parametrize("workers", [0, 1])
def test_an_outage_beyond_the_timeout_is_an_error_with_the_url(pets, workers):
    with Refusing(pets.folder) as web:
        table = feedline.index(web.url)
        web.refusal = lambda handler: None if handler.headers["Range"] else (500, {})
        error = pytest.raises(feedline.DataError, epoch, table, timeout=6, workers=workers)
        error.match(r"\.jpg could not be read in .*HTTP 500.* over 6 s, raise timeout")
        web.refusal = lambda handler: (500, {})
        pytest.raises(feedline.DataError, epoch, web.url, timeout=1, workers=workers).match("over 1 s, raise timeout")


def test_check_blames_no_file_for_an_outage_or_a_quota(pets):
    with Refusing(pets.folder) as web:
        for refusal in ((500, {}), (429, {"Retry_After": 200})):
            web.refusal = lambda handler: handler.path.endswith(".jpg") and refusal  # noqa: B023
            done = cli("check", web.url, "--timeout", 8)
            assert "could not be read in" in done.stderr and "bad:" not in done.stdout


def test_retry_after_is_honoured_on_the_web(pets):
    with Refusing(pets.folder) as web:
        pause = Period(2)
        web.refusal = lambda handler: pause and (429, {"Retry_After": 2})
        assert len(feedline.index(web.url)) == 50 and pause.times == 1
        web.refusal = lambda handler: (503, {"Retry_After": 3600})
        pytest.raises(feedline.DataError, feedline.index, web.url).match("in 1 tries: HTTP 503.* a wait of 3600 s")


def test_a_wait_that_was_asked_for_leaves_the_time_for_other_failures(pets):
    with Refusing(pets.folder) as web:
        refusals = iter([(429, {"Retry_After": 4}), (500, {}), (500, {})])
        web.refusal = lambda handler: next(refusals, None)
        assert epoch(web.url, timeout=3, workers=0) == epoch(pets.folder, workers=0)


def test_retry_after_is_honoured_on_s3(pets, pets_url, proxy):
    pause = Period(2)
    proxy.fault = lambda request: (503, "SlowDown", {"Retry-After": 2}) if pause else None
    table = feedline.index(pets_url)
    assert pause.times == 1
    with feedline.load(table, batch_size=1, workers=0) as stream:
        next(batches := iter(stream))
        pause = Period(4)
        next(batches)
    assert pause.times == 2  # obstore does not show the header, so botocore has to ask again.


@pytest.mark.parametrize(
    "status, headers, seconds",
    [
        (503, {"retry-after": "Mon, 01 Jan 2024 00:00:09 GMT", "date": "Mon, 01 Jan 2024 00:00:00 GMT"}, 9),
        (503, {"retry-after": email.utils.formatdate(1, usegmt=True)}, None),
        (429, {"ratelimit": '"api";r=0;t=55'}, 56),
        (500, {"ratelimit": '"api";r=7;t=55'}, None),
        *((429, {"retry-after": text}, None) for text in ("0", "-1", "soon", "nan", "9" * 5000)),
    ],
)
def test_the_wait_that_a_server_asks_for(status, headers, seconds):
    assert wait_asked(status, headers) == seconds


def test_a_wait_for_a_quota_may_outlast_the_timeout_and_is_announced(tmp_path, hub, serve, time_limits, capfd):
    time_limits(SAMPLE=4)
    paths = write_set(tmp_path / "set", 24)
    (tmp_path / "all.csv").write_text("path\n" + "".join(f"{hub.files}/{p.relative_to(tmp_path)}\n" for p in paths))
    hub.window = 0
    daemon = serve(tmp_path / "all.csv", "--workers", 1)
    before, hub.quota, hub.window = workers_of(daemon), 20, 9
    with daemon.connect(batch_size=1, normalize=None, timeout=5, prefetch=1) as stream:
        assert frozen(stream) == epoch(paths, batch_size=1)
    assert workers_of(daemon) == before and not hub.throttled
    assert "quota of requests is used up, with a wait of" in capfd.readouterr().err


def test_a_signed_redirect_is_followed_unchanged_and_remembered_while_it_works(tmp_path, hub):
    shard(tmp_path / "a b/s.tar", range(40))
    with feedline.load(f"{hub.files}/a b/s.tar", **OPTIONS | {"workers": 0}) as stream:
        hub.paths.clear()
        assert frozen(stream) == epoch(tmp_path / "a b/s.tar")
        assert len(hub.resolved()) <= 2 and not hub.cdn.refused
        hub.paths.clear()
        hub.cdn.key = "2"
        assert len(list(stream)) == 5 and len(hub.resolved()) == 1


def test_a_remembered_redirect_does_not_hide_a_new_version(tmp_path, hub):
    path = shard(tmp_path / "s.tar", range(8))
    assert epoch(f"{hub.files}/s.tar", workers=0) == epoch(path, workers=0)
    hub.cdn.older, hub.lifetime = dict.fromkeys(hub.cdn.paths, path.rename(tmp_path / "old.tar").name), 2000
    shard(path, range(8, 16))
    assert epoch(f"{hub.files}/s.tar", workers=0) == epoch(path, workers=0)


def test_an_expired_redirect_is_not_used(tmp_path, hub):
    (tmp_path / "a").write_bytes(bytes(5000))
    hub.lifetime = 3
    with filesystem.binary(f"{hub.files}/a") as file:
        time.sleep(3)
        assert file.read() == bytes(5000)
    assert len(hub.resolved()) == 2 and not hub.cdn.refused


def test_a_login_follows_a_redirect_only_on_its_own_server(pets):
    with Refusing(pets.folder) as first, Web(pets.folder) as second:
        logins, steps = [], {"/a.jpg": f"{first.url}/b.jpg", "/b.jpg": f"{second.url}/cat/0000.jpg", "/c.jpg": "c.jpg"}
        first.refusal = lambda h: logins.append(h.headers["Authorization"]) or (302, {"Location": steps[h.path]})
        second.admits = lambda handler: not handler.headers["Authorization"]
        with filesystem.binary(first.url.replace("://", "://me:a%40b@") + "/a.jpg") as file:
            assert file.read() == (pets.folder / "cat/0000.jpg").read_bytes()
        assert set(logins) == {"Basic bWU6YUBi"}
        pytest.raises(feedline.DataError, feedline.index, first.url + "/c.jpg").match("redirects more than 10 times")


class _Forwarding(Replying):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.reply_file(self.path.removeprefix("http://127.0.0.1:1/"))

    def do_CONNECT(self):
        self.reply(407)


class Forwarding(Web):
    handler = _Forwarding


def test_the_web_is_read_through_the_environment_s_proxy(tmp_path, monkeypatch):
    shard(tmp_path / "s.tar", range(8))
    with Forwarding(tmp_path) as proxy, Web(tmp_path) as web:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        assert epoch("http://127.0.0.1:1/s.tar") == epoch(tmp_path / "s.tar")
        pytest.raises(feedline.DataError, feedline.index, "https://127.0.0.1:1/s.tar").match("407 from the proxy")
        proxy.paths.clear()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert len(feedline.index(web.url + "/s.tar")) == 8 and not proxy.paths


def test_a_fork_of_a_process_that_has_used_obstore_still_reads(pets_url, proxy):
    code = """
        import os, signal, sys, feedline
        count = lambda: len(list(feedline.load(sys.argv[1], batch_size=10, workers=0)))
        count()
        if not os.fork():
            signal.alarm(60)
            print(count(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert output_of(python(code, pets_url)) == 5
    assert not all(request.is_from_botocore for request in proxy.requests)


def test_a_footer_and_a_column_cost_few_requests_and_bytes(tmp_path):
    (tmp_path / "a").write_bytes(data := bytes(range(251)) * 80_000)
    with Web(tmp_path) as web, filesystem.binary(web.url + "/a") as file:
        spans = []
        web.admits = lambda handler: not spans.append(handler.headers["Range"][6:].split("-"))
        for offset, length in ((-8, 8), (-30_000, 29_992), (-15_000_000, 300_000), (-9_000_000, 100)):
            file.seek(offset, io.SEEK_END)
            assert file.read(length) == data[offset:][:length]
        assert len(spans) == 3 and sum(int(last) - int(first) for first, last in spans) < 600_000
        file.seek(0)
        assert file.read() == data and len(spans) < 200
