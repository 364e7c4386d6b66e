"""The other members of shards, by URL."""

import pytest

import feedline
from tests.sources.test_members import FIELDS, PLAIN, caption, rows_of, shards

pytestmark = pytest.mark.extras


@pytest.mark.parametrize("workers", [0, 1])
def test_members_are_read_by_range(tmp_path, upload, proxy, workers):
    url = upload(shards(tmp_path / "shards", {"003.txt": None}).parent)
    table = feedline.index(url, label="json.width")
    assert table["label"].tolist() == list(range(100, 112)) and table["txt"][4] == caption(4)
    proxy.requests.clear()
    feedline.index(url, label="json.width")
    assert [request.span for request in proxy.objects(".tar")] == ["bytes=0-4095"] * 2  # The rest is remembered.
    with (
        pytest.warns(feedline.FeedlineWarning, match=r"000\.tar/003\.txt does not exist"),
        feedline.load(url, **PLAIN, fields=FIELDS, workers=workers, on_error="skip") as stream,
    ):
        assert sorted(rows_of(stream)) == sorted(rows_of(stream)) == [0, 1, 2, *range(4, 12)]
    assert all(request.span for request in proxy.objects())
