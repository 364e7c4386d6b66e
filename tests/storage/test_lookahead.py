"""Reads are started ahead, within their limits, once each, and no longer than they are wanted."""

import threading

import numpy as np
import pytest

import feedline
from feedline.core.files import Locator
from feedline.storage import lookahead
from feedline.storage.lookahead import FileUse, Lookahead
from tests.pictures import frozen, rows, write_set
from tests.processes import wait_until
from tests.storage.comparing import epoch
from tests.storage.servers import Web

pytestmark = pytest.mark.extras


@pytest.fixture
def web(tmp_path):
    pytest.importorskip("s3fs")  # It brings fsspec and aiohttp.
    with Web(tmp_path) as server:
        yield server


def planned(web, folder, count, size):
    for number in range(count):
        (folder / str(number)).write_bytes(bytes([number]) * size)
    files = [Locator(f"{web.url}/{number}".encode()) for number in range(count)]
    return files, Lookahead(map(FileUse, range(count), files), {})


def test_one_thread_has_many_reads_in_flight(tmp_path, web):
    paths = write_set(tmp_path / "set", 8)
    together = threading.Barrier(8)
    table = feedline.index(web.url + "/set")
    # No whole file is sent until all eight are asked for.
    web.admits = lambda handler: handler.headers["Range"] or together.wait(60) >= 0
    with feedline.load(table, batch_size=8, normalize=None, workers=1, threads=1) as stream:
        assert frozen(stream) == epoch(paths[0].parents[1])


def test_what_is_held_is_bounded_and_a_needed_read_never_waits_for_room(tmp_path, web, monkeypatch):
    monkeypatch.setattr(lookahead, "MOST_BYTES", 4 << 20)
    monkeypatch.setattr(lookahead, "_budget", lookahead._Budget())
    files, ahead = planned(web, tmp_path, 24, 1 << 20)
    wait_until(lambda: len(web.paths) == 4)
    for used, number in enumerate([23, *range(23)], 1):
        assert ahead.read(number, files[number])[0] == bytes([number]) * (1 << 20)
        assert len(web.paths) <= used + 4
    assert len(web.paths) == 24


def test_the_reads_of_a_task_that_is_dropped_are_given_up(tmp_path, web):
    hung_up = []
    web.admits = lambda handler: hung_up.append(handler.connection.recv(1))
    _, ahead = planned(web, tmp_path, 200, 10)
    wait_until(lambda: web.paths)
    del ahead
    wait_until(lambda: len(hung_up) == len(web.paths))
    web.admits = lambda handler: True
    files, ahead = planned(web, tmp_path, 1, 10)
    assert ahead.read(0, files[0])[0] == bytes(10)
    assert len(web.paths) < 100


def test_a_task_fetches_each_frame_once_however_many_stacks_or_tries_need_it(tmp_path, web):
    paths = write_set(tmp_path / "set", 8, classes=())
    urls, asked = [f"{web.url}/set/{path.name}" for path in paths], []
    web.admits = lambda handler: handler.headers["Range"] or not asked.append(handler.path)
    options = {"batch_size": 9, "normalize": None, "workers": 1, "cache": 0, "prefetch": 1}
    for source, more in (({"image": urls, "episode": [0] * 8}, {"stack": 3}), ([*urls, web.url + "/set/gone.jpg"], {})):
        asked.clear()
        with feedline.load(source, on_error="skip", **options, **more) as stream:
            batch = stream.peek()
            counts = np.unique(asked, return_counts=True)[1]
        assert sorted(rows([batch])) == list(range(8))
        assert counts.max() == 1
