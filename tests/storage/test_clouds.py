"""GCS and Azure through obstore, and GCS and the Hugging Face Hub with fsspec's settings."""

import sys

import pytest

import feedline
from tests.pictures import picture, write, write_set
from tests.processes import cli, output_of, python
from tests.storage.clouds import Buckets, Cdn, Hub
from tests.storage.comparing import epoch, facts, shard

pytestmark = [pytest.mark.extras, pytest.mark.usefixtures("no_route_out")]
ENDINGS = ("set", "set/*/*.jpg", "all.csv", "shards", "shards/{0..1}.tar")
DRIVERS = ["gcsfs", "adlfs"]


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    paths = write_set(folder / "set", 8) + [write(folder / f"set/é f/{n}.jpg", picture(9)) for n in ("p%20q", "a+b")]
    (folder / "all.csv").write_text("".join(f"{path.relative_to(folder)},{i % 2}\n" for i, path in enumerate(paths)))
    for i in range(2):
        shard(folder / f"shards/{i}.tar", range(5 * i, 5 * i + 5), 50_000)
    return folder


@pytest.fixture(params=["gs", "az", "gs with gcsfs"])
def bucket(request, data, monkeypatch, in_children):
    """The server, with the URL of `data` as its `root`."""
    with Buckets(data) as server:
        server.root = f"{request.param[:2]}://data"
        settings = {"STORAGE_EMULATOR_HOST": server.url, "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}
        settings |= {"AZURE_STORAGE_ENDPOINT": server.url, "AZURE_STORAGE_ACCOUNT_NAME": "dummy"}
        for name, value in (settings | {"AZURE_STORAGE_ACCOUNT_KEY": "ZHVtbXk="}).items():
            monkeypatch.setenv(name, value)
        if "gcsfs" in request.param:
            pytest.importorskip("gcsfs")
            monkeypatch.setenv("FSSPEC_GS_TOKEN", "anon")
            monkeypatch.setattr("fsspec.config.conf", {"gs": {"token": "anon"}})
        else:
            in_children(f"import sys; sys.modules.update(dict.fromkeys({[*DRIVERS, 'fsspec', 'aiohttp']}))")
            for name in DRIVERS:
                monkeypatch.setitem(sys.modules, name, None)
        yield server


def test_a_bucket_reads_as_its_copy_with_one_request_for_a_sample(data, bucket):
    (data / "set/a0 empty").mkdir()
    for ending in ENDINGS:
        assert facts(f"{bucket.root}/{ending}") == facts(data / ending), ending
    tables = [[feedline.index(f"{at}/{name}") for name in ("all.csv", "shards")] for at in (bucket.root, data)]
    with feedline.load(tables[0], batch_size=20, normalize=None, workers=0) as stream:
        stream.state_dict()  # This takes the fingerprint.
        bucket.paths.clear()
        list(stream)
    assert len(bucket.paths) == 20
    assert epoch(tables[0]) == epoch(tables[1])


def test_a_403_is_a_denial_and_a_503_is_tried_again(data, bucket):
    bucket.fault = lambda handler: 403
    for ending in ("set", "all.csv"):
        bucket.paths.clear()
        pytest.raises(feedline.DataError, feedline.index, f"{bucket.root}/{ending}").match("is denied")
        assert len(set(bucket.paths)) == len(bucket.paths)
    bucket.paths.clear()
    bucket.fault = lambda handler: 503 if len(bucket.paths) < 4 else None
    assert facts(f"{bucket.root}/all.csv") == facts(data / "all.csv")
    pytest.raises(feedline.DataError, feedline.index, f"{bucket.root}/gone.tar").match("does not exist")


@pytest.fixture
def hub(data, monkeypatch, tmp_path):
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("aiohttp")
    with Cdn(data) as cdn, Hub(data, cdn) as server:
        server.token = "hf_dummy"
        settings = {"HF_ENDPOINT": server.url, "HF_TOKEN": server.token, "HF_HOME": str(tmp_path / "hf")}
        for name, value in (settings | {"HF_HUB_DISABLE_TELEMETRY": "1"}).items():
            monkeypatch.setenv(name, value)
        yield server


def test_the_hub_by_its_own_protocol(data, hub):
    """huggingface_hub reads its settings when it is imported, so this runs in a process of its own."""
    code = """
        import sys
        from tests.storage.comparing import epoch, facts
        for ending in sys.argv[2:]:
            for root in ("hf://datasets/me/set", "hf://datasets/me/set@v1"):
                assert facts(f"{root}/{ending}") == facts(f"{sys.argv[1]}/{ending}"), ending
        assert epoch("hf://datasets/me/set/set") == epoch(sys.argv[1] + "/set")
        print(1)
    """
    assert output_of(python("import sys; sys.path.insert(0, '.')\n" + code.replace("\n        ", "\n"), data, *ENDINGS))
    assert not hub.cdn.refused and any("/resolve/v1/" in path for path in hub.paths)
    for name in ("me/set/gone", "me/other", "me"):
        assert "does not exist" in cli("check", f"hf://datasets/{name}").stderr


def test_a_shard_on_the_hub_takes_a_few_requests_of_the_quota(data, hub):
    shard(data / "many.tar", range(200))
    code = "import feedline; print(len(list(feedline.load('hf://datasets/me/set/many.tar', batch_size=1, workers=1))))"
    assert output_of(python(code)) == 200
    assert len(hub.resolved()) <= 4 and len(hub.paths) <= 12 and len(hub.cdn.paths) > 200
