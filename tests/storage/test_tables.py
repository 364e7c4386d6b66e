"""Parquet, Arrow and `.npy` files by URL."""

import numpy as np
import pytest

import feedline
from tests.pictures import noise
from tests.storage.comparing import epoch, facts
from tests.storage.servers import Web
from tests.tables import hub_table, locators, write

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("error::feedline.FeedlineWarning")]


@pytest.fixture
def repository(tmp_path):
    write(tmp_path / "set/data/train-00000-of-00002.parquet", hub_table(range(20)))
    write(tmp_path / "set/data/train-00001-of-00002.parquet", hub_table(range(20, 40)), compression="snappy")
    write(tmp_path / "set/data/test-00000-of-00001.arrow", hub_table(range(40, 45)))
    return tmp_path / "set"


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_web_server_is_asked_for_each_file_once_and_never_for_a_sample(repository, has_ranges):
    pytest.importorskip("fsspec")
    with Web(repository.parent, has_ranges) as web:
        for split in ("train", "test"):
            assert facts(f"{web.url}/set", split=split) == facts(repository, split=split)
        web.paths.clear()
        shards = f"{web.url}/set/data/train-0000{{0..1}}-of-00002.parquet"
        assert epoch(shards) == epoch(repository, split="train", workers=0)
        assert len(web.paths) <= 4


def test_an_object_store_is_read_in_place(repository, upload, tmp_path):
    url = upload(repository)
    for split in ("train", "test"):
        assert facts(url, split=split) == facts(repository, split=split)
    assert [file.is_remote for file in locators(feedline.index(url, split="train"))] == [True] * 20 + [False] * 20
    assert not list(tmp_path.glob("cache/**/download"))
    assert epoch(f"{url}/data/train-*") == epoch(repository, split="train", workers=0)


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_array(tmp_path, upload, order):
    (tmp_path / "set").mkdir()
    np.save(path := tmp_path / "set/a.npy", np.array([noise(number, 30, 40) for number in range(9)], order=order))
    with Web(tmp_path) as web:
        for url in (f"{upload(path.parent)}/a.npy", f"{web.url}/set/a.npy"):
            assert facts(url) == facts(path) and epoch(url, workers=0) == epoch(path, workers=0)
