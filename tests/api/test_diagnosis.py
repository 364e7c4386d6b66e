"""Verdicts are tested on given times. Real runs check only that a sleep is counted under its stage, which holds on a
machine of any speed.
"""

import json
import re
import signal
import subprocess
import time

import pytest

import feedline
from feedline.core.diagnosis import STAGES, StageTimes
from tests.processes import COMMAND, cli, wait_until

SLOWED = """
    import os, time, simplejpeg, zmq
    def slowed(function, seconds, applies=lambda *_: True):
        return lambda *given, **more: (applies(*given) and time.sleep(seconds)) or function(*given, **more)
    os.open = slowed(os.open, 0.01, lambda path, *_: isinstance(path, bytes))
    simplejpeg.decode_jpeg = slowed(simplejpeg.decode_jpeg, 0.025)
    zmq.Socket.send_multipart = slowed(zmq.Socket.send_multipart, 0.1)
"""


@pytest.mark.parametrize(
    ("seconds", "limit", "words"),
    [
        ({}, None, "Too few batches"),
        ({"decode": 9, "trainer": 9.5, "wait": 0.5}, "trainer", "waits for data 5% of the time"),
        ({"disk": 9, "trainer": 1, "wait": 1, "transport": 2}, "transport", "waits 75% of the time"),
        ({"disk": 6, "decode": 4, "trainer": 1, "wait": 1}, "disk", "waiting for files is 60% of the work"),
        ({"disk": 4, "decode": 3.5, "resize": 2.5, "wait": 1}, "workers", "35% of their work is to decode.*max_side"),
        ({"decode": 1, "transform": 3, "wait": 1}, "workers", "75% of their work is to transform.*cheaper"),
    ],
)
def test_the_verdict_follows_from_the_recent_times(seconds, limit, words):
    ledger = StageTimes()
    ledger.add(0, [1000.0] * len(STAGES), now=0)
    for now in (10, 20):
        ledger.add(0, [seconds.get(stage, 0) / 2 for stage in STAGES], now)
    report = ledger.report()
    assert report["bottleneck"] == limit and re.search(words, report["diagnosis"])
    assert report["stage_seconds"] == {stage: 1000 + seconds.get(stage, 0) for stage in STAGES}


def test_stats_and_status_count_each_delay_under_its_stage(serve, pets, in_children):
    in_children(SLOWED)
    daemon = serve(pets.folder, "--workers", 1, "--threads", 1, "--cache", 0)
    with daemon.connect(batch_size=5, transport="frames", prefetch=1) as stream:
        assert stream.stats()["bottleneck"] is None
        list(stream)
        stats, [client] = stream.stats(), daemon.status()["clients"]
    for report in (stats, client):
        least = {"disk": 0.3, "decode": 1.2, "transport": 0.7}
        assert all(report["stage_seconds"][stage] >= seconds for stage, seconds in least.items()), report
        assert report["diagnosis"].startswith(f"The {report['bottleneck']} ")


@pytest.mark.slow
def test_a_slow_trainer_is_named_and_watching_shows_it(serve, pets):
    daemon = serve(pets.folder, "--workers", 1)
    with daemon.connect(batch_size=10) as stream:
        wait_until(lambda: [time.sleep(0.1) for _ in stream] and stream.stats()["bottleneck"] == "trainer")
        assert stream.stats()["stage_seconds"]["trainer"] >= 0.4
        wait_until(lambda: daemon.status()["clients"][0]["bottleneck"] == "trainer")
        text = cli("status").stdout
        assert "The trainer is the limit" in text and "decode" in text and "hit rate" in text
        with subprocess.Popen([*COMMAND, "status", "--watch", "--json"], stdout=subprocess.PIPE) as watcher:
            reports = [json.loads(watcher.stdout.readline()) for _ in range(2)]
            watcher.send_signal(signal.SIGTERM)
    assert [report["clients"][0]["bottleneck"] for report in reports] == ["trainer"] * 2


def test_a_transforms_time_is_its_own(pets):
    with feedline.load(pets.folder, batch_size=10, workers=0, transform=lambda s, _: time.sleep(0.01) or s) as stream:
        list(stream)
        assert stream.stats()["stage_seconds"]["transform"] >= 0.5


def test_threads_that_queue_for_the_gil_are_not_taken_for_a_slow_disk(pets, in_children):
    in_children("""
        import os, time
        real = os.open
        def busy_open(path, *arguments, **keywords):
            end = time.thread_time() + 0.002 * isinstance(path, bytes)
            while time.thread_time() < end:
                pass
            return real(path, *arguments, **keywords)
        os.open = busy_open
    """)
    with feedline.load(pets.folder, batch_size=25, workers=1, threads=2, cache=0) as stream:
        for _ in range(4):
            list(stream)
        seconds = stream.stats()["stage_seconds"]
    assert seconds["read"] >= 0.3
