"""These need no extra, and run in every environment."""

import pytest

from feedline.core.errors import shown
from tests.processes import cli, output_of, python

NO_FSSPEC = "import sys; sys.modules.update(dict.fromkeys({names}))"


def test_local_data_imports_nothing_of_storage_in_any_process(pets, in_children):
    in_children(NO_FSSPEC.format(names=["fsspec", "aiohttp", "feedline.storage.remote"]))
    code = "import feedline, sys; print(len(list(feedline.load('file://' + sys.argv[1], batch_size=10, workers=1))))"
    assert output_of(python(code, pets.folder)) == 5


@pytest.mark.parametrize("url, command", [("s3://data/a", "fsspec s3fs"), ("http://127.0.0.1:1/a", "fsspec aiohttp")])
def test_a_missing_extra_gives_its_install_command(in_children, url, command):
    in_children(NO_FSSPEC.format(names=["s3fs", "aiohttp"]))
    assert cli("check", url).stderr.strip().endswith(f"pip install {command}")


@pytest.mark.parametrize(
    "text, safe",
    [
        ("https://me:p@ss@host/a@2x.jpg?X-Amz-Signature=a/b", "https://me:***@host/a@2x.jpg?***"),
        ("https://token@host/a.jpg?opaque", "https://***@host/a.jpg?***"),
        ("s3://bucket/img-??.jpg", "s3://bucket/img-??.jpg"),
        ("abfs://container/a.jpg?sig=1", "abfs://container/a.jpg?***"),
        ("/photos/me:you@home/what?a=b.jpg", "/photos/me:you@home/what?a=b.jpg"),
    ],
)
def test_what_is_shown_of_a_url(text, safe):
    assert shown(text) == safe == shown(safe)
