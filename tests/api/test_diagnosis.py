"""Each limit is made to dwarf the others, so that the verdict does not depend on the machine's speed."""

import json
import signal
import subprocess
import time

import pytest

import feedline
from tests.processes import COMMAND, cli

SLOWED = """
    import os, time, simplejpeg, zmq
    def slowed(function, seconds, applies=lambda *_: True):
        return lambda *given, **more: (applies(*given) and time.sleep(seconds)) or function(*given, **more)
"""


@pytest.mark.parametrize(
    ("limit", "stage", "fault"),
    [
        ("disk", "disk", "os.open = slowed(os.open, 0.03, lambda path, *_: isinstance(path, bytes))"),
        ("workers", "decode", "simplejpeg.decode_jpeg = slowed(simplejpeg.decode_jpeg, 0.03)"),
        ("transport", "transport", "zmq.Socket.send_multipart = slowed(zmq.Socket.send_multipart, 0.3)"),
    ],
)
def test_stats_and_status_name_the_limit(serve, pets, in_children, limit, stage, fault):
    in_children(f"{SLOWED}\n    {fault}")
    daemon = serve(pets.folder, "--workers", 1, "--threads", 1, "--cache", 0)
    with daemon.connect(batch_size=5, transport="frames", prefetch=1) as stream:
        assert stream.stats()["bottleneck"] is None
        list(stream)
        stats, [client] = stream.stats(), daemon.status()["clients"]
    assert stats["bottleneck"] == limit and stats["diagnosis"].startswith(f"The {limit} ")
    assert stats["stage_seconds"][stage] >= 1.4 and client["stage_seconds"][stage] >= 1.2
    assert client["bottleneck"] == limit or client["idle_seconds"] > 1


@pytest.mark.slow
def test_a_slow_trainer_is_named_and_watching_shows_it(serve, pets):
    daemon = serve(pets.folder, "--workers", 1)
    with daemon.connect(batch_size=10) as stream:
        for _ in stream:
            time.sleep(0.6)
        assert stream.stats()["bottleneck"] == "trainer" and stream.stats()["stage_seconds"]["trainer"] >= 2.4
        text = cli("status").stdout
        assert "The trainer is the limit" in text and "decode" in text and "hit rate" in text
        with subprocess.Popen([*COMMAND, "status", "--watch", "--json"], stdout=subprocess.PIPE) as watcher:
            reports = [json.loads(watcher.stdout.readline()) for _ in range(2)]
            watcher.send_signal(signal.SIGTERM)
    assert [report["clients"][0]["bottleneck"] for report in reports] == ["trainer"] * 2


def test_a_transforms_time_is_its_own(pets):
    with feedline.load(pets.folder, batch_size=10, workers=1, transform=lambda s, _: time.sleep(0.03) or s) as stream:
        list(stream)
        assert "transform" in stream.stats()["diagnosis"] and stream.stats()["stage_seconds"]["transform"] >= 1.5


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
    assert seconds["read"] >= 0.3 and seconds["read"] > seconds["decode"]
