"""Metrics, logs, and a daemon among greedy clients."""

import re
import subprocess
import urllib.request

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import feedline
from feedline.protocol import messages as m
from feedline.protocol import sockets
from tests.network.tap import Tap
from tests.pictures import rows
from tests.processes import cli, wait_until


def test_metrics_and_logs(serve, pets, keys):
    daemon = serve(pets.folder, "--workers", 1, "--metrics", 0, keys=keys, stderr=subprocess.PIPE)
    url = daemon.process.stderr.readline().split()[-1]
    with daemon.connect(batch_size=5, prefetch=1) as stream:
        list(stream)
        wait_until(lambda: daemon.status()["totals"]["batches"] == 11)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as reply:
            families = list(text_string_to_metric_families(reply.read().decode()))
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    wanted = {"ready": 1, "workers": 1, "batches_total": 11, "samples_total": 55, "workers_lost_total": 0}
    assert {name: samples[f"feedline_{name}",] for name in wanted} == wanted
    assert samples["feedline_dataset_samples", "pets"] == 50 and samples["feedline_worker_seconds_total", "decode"] > 0
    assert sum(value for key, value in samples.items() if key[0] == "feedline_streams") == 1
    wait_until(lambda: not daemon.status()["clients"])
    daemon.process.terminate()
    log = re.findall(r"^\d{4}-\d\d-\d\d [\d:,]+ INFO (.*)", daemon.process.stderr.read(), re.MULTILINE)
    assert log == ["Stream 1 of pets has opened.", "Stream 1 has ended; 55 samples were made for it.", "Stopped."]
    assert daemon.process.wait(30) == 0


def test_a_failed_batch_is_counted_and_logged(serve, tmp_path):
    (tmp_path / "list.txt").write_text("gone.jpg 0\nlost.jpg 1\n")
    daemon = serve(tmp_path / "list.txt", "--workers", 1, stderr=subprocess.PIPE)
    with daemon.connect(batch_size=1, shuffle=False) as stream, pytest.raises(feedline.DataError):
        list(stream)
    assert daemon.status()["totals"]["batches_failed"] >= 1
    daemon.process.terminate()
    [line] = [line for line in daemon.process.stderr if "has failed" in line]
    assert "stream 1" in line and ".jpg does not exist" in line


def test_metrics_that_cannot_be_served_are_an_error(serve, pets, in_children):
    with Tap() as taken:
        done = cli("serve", pets.folder, "--metrics", f"127.0.0.1:{taken.port}")
    assert done.returncode == 2 and "Choose another with --metrics" in done.stderr
    in_children("import sys; sys.modules['prometheus_client'] = None")
    assert "pip install prometheus-client" in cli("serve", pets.folder, "--metrics", 0).stderr


@pytest.mark.slow
def test_batches_that_take_an_hour_do_not_hold_up_another_stream(serve, pets, tmp_path):
    (tmp_path / "edits.py").write_text("import time\ndef slow(sample, rng):\n    time.sleep(0.04)\n    return sample\n")
    daemon = serve(pets.folder, "--workers", 1, "--transform", "slow=edits:slow", cwd=tmp_path)
    with sockets.Context() as context, sockets.dial(context, daemon.address) as greedy:
        spec = feedline.Spec(batch_size=90_000, size=(1, 1), transform="slow").to_json()
        sockets.send(greedy, m.Open(1, None, spec, rows=90_000))
        for start in (0, 360_000):
            sockets.send(greedy, m.SomeRows(1, start, bytes(360_000)))
        sockets.send(greedy, m.Want(1, [(epoch, epoch, 0, 90_000) for epoch in range(4)], [], [], []))
        wait_until(lambda: daemon.status()["workers"][0]["tasks"] == 2)
        with daemon.connect(batch_size=2) as stream:
            assert sorted(rows(stream)) == list(range(50))
        assert daemon.status()["clients"][0]["pending"] == 4


def test_replies_that_are_never_read_do_not_pile_up(serve, tmp_path):
    (tmp_path / "list.txt").write_text("".join(f"{row * 7919 % 65521:040}.jpg 1\n" for row in range(60_000)))
    daemon = serve(tmp_path / "list.txt", "--workers", 0)
    loader = psutil.Process(daemon.process.pid)
    before = loader.memory_info().rss
    with sockets.Context() as context, sockets.dealer(context, daemon.address) as deaf:
        deaf.rcvhwm = 1
        deaf.connect(daemon.address)
        for _ in range(1000):  # 500 MB of replies
            sockets.send(deaf, m.AskTable("list.txt", 0))
        sockets.send(deaf, m.Open(1, None, feedline.Spec(batch_size=1).to_json()))
        wait_until(lambda: daemon.status()["clients"])
        assert loader.memory_info().rss - before < 100 << 20


def test_a_stream_that_keeps_asking_and_never_reads_is_ended(serve, pets):
    daemon = serve(pets.folder, "--workers", 0)
    with sockets.Context() as context, sockets.dealer(context, daemon.address) as deaf:
        deaf.rcvhwm = 1
        deaf.connect(daemon.address)
        sockets.send(deaf, m.Open(1, None, feedline.Spec(batch_size=1).to_json()))
        wait_until(lambda: daemon.status()["clients"])

        def is_ended():  # It goes on asking, so it cannot be forgotten for being idle.
            for _ in range(1000):
                sockets.send(deaf, m.Poll(1, []))
            return not daemon.status()["clients"]

        wait_until(is_ended)


def test_a_stream_cannot_name_a_path_or_a_module(served, pets):
    for options in ({"dataset": str(pets.folder)}, {"transform": "os:system"}, {"images": [str(pets.paths[0])]}):
        with pytest.raises(feedline.FeedlineError, match=r"has no dataset|has no transform|no column of images"):
            served.connect(batch_size=4, **options)
