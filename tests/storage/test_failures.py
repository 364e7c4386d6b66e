"""What a stream does when S3 fails, refuses, or changes under it."""

import itertools

import pytest

import feedline
from feedline.core.files import Locator
from feedline.storage.fingerprint import probes_of
from tests.pictures import frozen, picture, rows, write, write_set
from tests.processes import cli
from tests.storage.comparing import epoch, facts, shard
from tests.storage.servers import KEY, SECRET, Proxy

pytestmark = pytest.mark.extras
FAULTS = [(503, "SlowDown"), (500, "InternalError"), (429, "TooManyRequests"), "reset", "short"]
# One batch at a time, so that no epoch begins to fetch what the one before is about to cache.
OPTIONS = {"batch_size": 8, "normalize": None, "prefetch": 1}


@pytest.fixture(scope="module")
def expected(pets):
    return epoch(pets.folder)


def test_passing_failures_of_every_request_change_nothing(tmp_path, pets, pets_url, upload, proxy, expected):
    faults = itertools.cycle(FAULTS)
    proxy.fail("", lambda: iter([next(faults)]))
    assert epoch(pets_url, threads=3) == expected
    shard(tmp_path / "shards/a.tar", range(8), 300_000)
    assert facts(upload(tmp_path / "shards")) == facts(tmp_path / "shards")


def test_a_stalled_read_is_made_again(pets_url, proxy, expected, monkeypatch):
    monkeypatch.delenv("FEEDLINE_STORAGE_SECONDS")
    proxy.fault = lambda request: "stall" if request is next(iter(whole_reads(proxy, "0007")), None) else None
    assert epoch(pets_url) == expected
    assert len(whole_reads(proxy, "0007")) > 1


def whole_reads(proxy, part=""):
    return [request for request in proxy.objects(part) if not request.span]


@pytest.mark.parametrize("fault", [*FAULTS[:1], *FAULTS[3:], "stall"])
def test_a_lasting_failure_ends_in_an_error_with_the_url(pets_url, proxy, monkeypatch, fault):
    monkeypatch.setenv("FEEDLINE_STORAGE_SECONDS", "0.3")
    proxy.fault = lambda request: fault
    error = pytest.raises(feedline.DataError, feedline.index, pets_url + "/cat/0000.jpg")
    error.match(r"s3://data/pets/cat/0000.jpg could not be read in \d+ tries: .*FEEDLINE_STORAGE_SECONDS")
    assert probes_of([Locator(b"s3://data/pets/cat/0000.jpg")]) == [""]


def test_only_a_missing_object_is_skipped(pets_url, proxy, serve, monkeypatch, tmp_path):
    names = {"gone": "gone", "throttled": "0003", "denied": "0005"}
    for name, number in names.items():
        (tmp_path / f"{name}.txt").write_text(f"{pets_url}/dog/0001.jpg 0\n{pets_url}/dog/{number}.jpg 1\n")
    monkeypatch.setenv("FEEDLINE_STORAGE_SECONDS", "3")
    daemon = serve(*(f"{name}={tmp_path / name}.txt" for name in names), "--workers", 1)
    proxy.fault = lambda request: {"0003": (503, "SlowDown"), "0005": (403, "AccessDenied")}.get(request.path[-8:-4])
    with daemon.connect("gone", on_error="skip", **OPTIONS) as stream:
        assert rows(stream) == [0]
    for name, on_error, words in [
        ("gone", "raise", "dog/gone.jpg does not exist"),
        ("throttled", "skip", "dog/0003.jpg could not be read in .* 503"),
        ("denied", "replace", "dog/0005.jpg is denied .*Check the credentials"),
    ]:
        with daemon.connect(name, on_error=on_error, **OPTIONS) as stream:
            pytest.raises(feedline.DataError, list, stream).match(words)


def test_denied_access_and_missing_credentials_are_not_tried_again(pets_url, proxy, monkeypatch):
    proxy.fault = lambda request: (403, "InvalidAccessKeyId")
    for source in (pets_url, pets_url + "/*/*.jpg", pets_url + "/all.csv"):
        proxy.requests.clear()
        pytest.raises(feedline.DataError, feedline.index, source).match("pets.* is denied .InvalidAccessKeyId")
        assert len({request.path for request in proxy.requests}) == len(proxy.requests)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    pytest.raises(feedline.DataError, feedline.index, pets_url).match("no credentials .*AWS_PROFILE.*anon")


def test_check_stops_when_the_store_is_down_and_blames_no_file(pets_url, proxy, monkeypatch):
    monkeypatch.setenv("FEEDLINE_STORAGE_SECONDS", "1")
    proxy.fault = lambda request: None if request.is_a_listing else (500, "InternalError")
    done = cli("check", pets_url)
    assert done.returncode and "could not be read in" in done.stderr and "Traceback" not in done.stderr
    assert "bad:" not in done.stdout


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_new_stream_gets_changed_objects_and_the_rest_from_the_cache(tmp_path, upload, proxy, moto, serve, on_disk):
    paths = write_set(folder := tmp_path / "set", 16)
    daemon = serve(url := upload(folder), "--workers", 1, *["--cache-dir", tmp_path / "pixels"] * on_disk)
    with daemon.connect("set", **OPTIONS) as stream:
        list(stream)
        daemon.wait_until_idle()
        proxy.requests.clear()
        list(stream)
        assert not proxy.requests
    moto.put(f"{url[5:]}/cat/{paths[3].name}", write(paths[3], picture(99)).read_bytes())
    with daemon.connect("set", **OPTIONS) as stream:
        assert frozen(stream) == epoch(folder)
    assert {request.path[-8:] for request in whole_reads(proxy)} == {paths[3].name}


@pytest.mark.parametrize(("cache", "on_disk"), [("0", False), ("50MB", False), ("50MB", True)])
def test_a_changed_shard_is_neither_misread_nor_cached(tmp_path, upload, proxy, moto, serve, cache, on_disk):
    before = shard(path := tmp_path / "shards/a.tar", range(24)).stat().st_size
    daemon = serve(
        url := upload(path.parent), "--workers", 1, "--cache", cache, *["--cache-dir", tmp_path / "pixels"] * on_disk
    )
    for _ in range(2):
        daemon.wait_until_idle()
        proxy.requests.clear()
        with daemon.connect(**OPTIONS) as stream:
            assert len(rows(stream)) == 24
    assert len(proxy.requests) == 1 or cache == "0"
    moto.put(url[5:] + "/a.tar", shard(path, reversed(range(24))).read_bytes())
    assert path.stat().st_size == before
    with daemon.connect(on_error="skip", **OPTIONS) as stream:
        pytest.raises(feedline.DataError, list, stream).match("a.tar has changed since it was indexed")
    assert facts(url) == facts(path.parent)


def test_a_shard_that_changes_while_it_is_indexed(tmp_path, upload, proxy, moto):
    url = upload(shard(tmp_path / "shards/a.tar", range(9)).parent) + "/a.tar"
    other = shard(tmp_path / "b.tar", range(1, 10)).read_bytes()
    proxy.fault = lambda request: None if request.span == "bytes=0-4095" else moto.put(url[5:], other)
    pytest.raises(feedline.DataError, feedline.index, url).match("a.tar changed while it was being read")


def probed(pets, url):
    """Whether a few reads in this process give the right bytes."""
    names = [path.relative_to(pets.folder) for path in pets.paths[:4]]
    local, remote = (probes_of([Locator(f"{at}/{name}".encode()) for name in names]) for at in (pets.folder, url))
    return local == remote


def test_obstore_gets_the_region_the_token_and_fsspec_s_settings(pets, pets_url, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "token")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    settings = {"endpoint_url": proxy.url, "requester_pays": True, "client_kwargs": {"region_name": "eu-west-3"}}
    monkeypatch.setattr("fsspec.config.conf", {"s3": settings})
    assert probed(pets, pets_url)
    assert not proxy.requests[-1].is_from_botocore
    for request in proxy.requests:
        assert request.is_signed_right and "/eu-west-3/" in request.headers["Authorization"]
        assert (request.headers["x-amz-security-token"], request.headers["x-amz-request-payer"]) == (
            "token",
            "requester",
        )
    proxy.requests.clear()
    monkeypatch.setattr("fsspec.config.conf", {"s3": {"endpoint_url": proxy.url, "anon": True}})
    assert probed(pets, pets_url)
    assert not proxy.requests[-1].is_from_botocore
    assert not any("Authorization" in request.headers for request in proxy.requests)


@pytest.mark.parametrize("place", ["profile", "fsspec"])
def test_obstore_signs_with_the_keys_that_botocore_uses(pets, pets_url, proxy, monkeypatch, tmp_path, place):
    if place == "profile":
        keys = f"aws_access_key_id={KEY}\naws_secret_access_key={SECRET}"
        (tmp_path / "none").write_text(f"[profile mine]\nendpoint_url={proxy.url}\n{keys}")
        monkeypatch.setenv("AWS_PROFILE", "mine")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
            monkeypatch.delenv(name)
    else:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
        monkeypatch.setenv("AWS_SESSION_TOKEN", "another")
        monkeypatch.setattr("fsspec.config.conf", {"s3": {"key": KEY, "secret": SECRET}})
    assert probed(pets, pets_url) and not proxy.requests[-1].is_from_botocore
    assert all(each.is_signed_right and not each.headers["x-amz-security-token"] for each in proxy.requests)


def test_obstore_follows_botocore_to_the_bucket_s_region(pets, pets_url, proxy):
    moved = 301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-3"}
    proxy.fault = lambda request: None if "/eu-west-3/" in request.headers["Authorization"] else moved
    assert probed(pets, pets_url) and not proxy.requests[-1].is_from_botocore


def test_keys_that_obstore_would_change_are_read_as_they_are(moto, proxy, tmp_path):
    keys = ["odd/a.jpg", "odd/b.jpg", "odd//a.jpg", "odd/a\tb.jpg", "odd/p%20q.jpg", "odd/p q.jpg"]
    paths = [write(tmp_path / f"{seed}.jpg", picture(seed)) for seed in range(len(keys))]
    for key, path in zip(keys, paths, strict=True):
        moto.put(f"data/{key}", path.read_bytes())
    options = {"batch_size": 1, "workers": 0, "shuffle": False}
    assert epoch([f"s3://data/{key}" for key in keys], **options) == epoch(paths, **options)
    assert len(whole_reads(proxy)) == len(keys)


def test_botocore_takes_over_where_obstore_is_refused_and_both_use_a_proxy(pets, pets_url, proxy, monkeypatch):
    proxy.fault = lambda request: None if request.is_from_botocore else (403, "SignatureDoesNotMatch")
    assert probed(pets, pets_url)
    assert not all(request.is_from_botocore for request in proxy.requests)
    proxy.requests.clear()
    proxy.fault = lambda request: None
    monkeypatch.setenv("http_proxy", proxy.url)
    assert probed(pets, pets_url)
    assert not proxy.requests[-1].is_from_botocore
    assert all(request.path.startswith("http://") for request in proxy.requests)


def test_tls_is_checked_against_the_bundle_that_aws_is_given(pets, pets_url, moto, certificate, monkeypatch):
    with Proxy(moto, certificate[1]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        pytest.raises(feedline.DataError, feedline.index, pets_url).match("not trusted. Set AWS_CA_BUNDLE")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate[0]))
        assert probed(pets, pets_url)
        assert not proxy.requests[-1].is_from_botocore


def test_the_patience_is_checked(proxy, monkeypatch):
    monkeypatch.setenv("FEEDLINE_STORAGE_SECONDS", "soon")
    pytest.raises(feedline.OptionError, feedline.index, "s3://data/a").match("FEEDLINE_STORAGE_SECONDS must be")


def test_a_wrong_address_fails_before_an_outage_would(monkeypatch, time_limits):
    pytest.importorskip("s3fs")  # It brings fsspec and aiohttp.
    monkeypatch.delenv("FEEDLINE_STORAGE_SECONDS")
    time_limits(UNSEEN_STORAGE=0.3)
    pytest.raises(feedline.DataError, feedline.index, "http://127.0.0.1:1/a.tar").match("To try for over 0.3 s")
    load = pytest.raises(
        feedline.DataError, feedline.load, "http://127.0.0.1:1/a.tar", batch_size=1, workers=0, timeout=0.5
    )
    load.match("To try for over 0.5 s")
