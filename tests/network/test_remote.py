"""`feedline worker`, with every host on loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import tarfile
import time

import psutil
import pytest

import feedline
from tests import pictures
from tests.network.tap import Tap, free_port
from tests.pictures import frozen
from tests.processes import cli, is_running, linux_only, wait_until
from tests.recordings import write_tar
from tests.sources import test_members

TCP = ("--bind", "tcp://127.0.0.1:0")
OPTIONS = {"batch_size": 4, "size": (16, 16), "augment": [feedline.RandomResizedCrop()], "transport": "frames"}
# Each process finds these under its own working folder, as each host would on its own disk.
HERE = "/proc/self/cwd"


@pytest.fixture(scope="module")
def expected(served):
    with served.connect(**OPTIONS | {"transport": "auto"}) as stream:
        return take(endless(stream), 130)


def endless(stream):
    return (batch for _ in itertools.count() for batch in stream)


def take(batches, count):
    return frozen(itertools.islice(batches, count))


@pytest.mark.slow
def test_hosts_come_and_go_in_mid_epoch(serve, join, pets, keys, expected):
    daemon = serve(pets.folder, *TCP, "--workers", 0, keys=keys)
    here = "status", daemon.address, "--key", keys / "worker.key", "--here"
    with daemon.connect(**OPTIONS) as stream:
        assert cli(*here).returncode == 1
        first, batches = join(daemon, stderr=subprocess.PIPE), endless(stream)
        seen, second = take(batches, 5), join(daemon)
        seen += take(batches, 30)
        assert daemon.made_by(first) and daemon.made_by(second) and cli(*here).returncode == 0
        workers = [psutil.Process(host.worker) for host in (first, second)]
        first.process.terminate()
        seen += take(batches, 30)
        assert "Stopped" in first.process.communicate(timeout=30)[1] and first.process.returncode == 0
        assert wait_until(lambda: len((report := daemon.status())["hosts"]) == 1 and report)["workers_lost"] == 0
        second.process.kill()
        join(daemon)
        assert seen + take(batches, 65) == expected
    wait_until(lambda: not any(map(is_running, workers)))


@linux_only
@pytest.mark.slow
def test_a_host_keeps_its_cache_across_a_restart_and_serves_nothing_stale(serve, join, tmp_path, short_folder):
    paths = pictures.write_set(tmp_path / "set", 20)
    arguments = tmp_path / "set", "--bind", f"ipc://{short_folder}/socket", "--workers", 0
    daemon = serve(*arguments)
    join(daemon)
    for _ in range(3):  # So that the next daemon's first stream has a lower number than the last that saw the files.
        with daemon.connect(batch_size=20, shuffle=False, normalize=None) as stream:
            list(stream)
    with daemon.connect(batch_size=20, shuffle=False, normalize=None) as stream:
        stream.peek()
        daemon.process.kill()
        daemon = serve(*arguments)
        wait_until(daemon.worker_pids)
    with daemon.connect(batch_size=20, shuffle=False, normalize=None) as stream:
        pictures.write(paths[3], pictures.picture(99))
        batch = next(iter(stream))
        assert stream.stats()["cache_hits"] == 19
    assert pictures.distance(batch["image"][3], pictures.opencv_rgb(paths[3])) == 0


@pytest.mark.slow
def test_a_worker_that_never_finishes_holds_up_nothing(serve, join, pets, expected, tmp_path):
    (tmp_path / "edits.py").write_text(
        "import os, time\ndef pause(sample, rng):\n    time.sleep(int(os.getenv('PAUSE', 0)))\n    return sample\n"
    )
    flag = "--transform", "pause=edits:pause"
    daemon = serve(pets.folder, *TCP, "--workers", 1, *flag, cwd=tmp_path)
    # Each sample ends before the worker would count as stuck, so only moving its work can get an epoch done.
    slow = join(daemon, *flag, cwd=tmp_path, env=os.environ | {"PAUSE": "7"})
    with daemon.connect(**OPTIONS, transform="pause") as stream:
        assert take(endless(stream), 130) == expected
    assert daemon.made_by(slow) == 0 < daemon.status()["totals"]["batches_moved"]


@pytest.mark.slow
def test_a_host_that_the_trainer_cannot_reach_is_passed_over_or_else_named(serve, join, pets, expected):
    daemon = serve(pets.folder, *TCP, "--workers", 0)
    with Tap() as dead_end:
        join(daemon, "--bind", f"127.0.0.1:{free_port()}", "--advertise", dead_end.address)
        with (
            daemon.connect(**OPTIONS, timeout=3) as stream,
            pytest.raises(feedline.ServiceError, match=f"{dead_end.address} can be reached.*--advertise"),
        ):
            stream.peek()
        join(daemon)
        with daemon.connect(**OPTIONS) as stream:
            assert take(endless(stream), 130) == expected


@pytest.mark.slow
def test_pixels_that_are_lost_with_their_connection_are_fetched_again(serve, pets, expected):
    with Tap() as tap:
        tap.target, tap.lose_after = free_port(), 20_000
        ports = "--worker-bind", f"127.0.0.1:{tap.target}", "--advertise", tap.address
        with serve(pets.folder, *TCP, "--workers", 1, *ports).connect(**OPTIONS) as stream:
            assert take(endless(stream), 130) == expected
        assert tap.lose_after is None


@pytest.mark.slow
def test_a_host_that_was_suspended_is_given_up_and_joins_again(serve, join, pets, expected):
    daemon = serve(pets.folder, *TCP, "--workers", 0)
    host = join(daemon)
    with daemon.connect(**OPTIONS) as stream:
        seen = take(batches := endless(stream), 10)
        host.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: not daemon.status()["hosts"])
        host.process.send_signal(signal.SIGCONT)
        assert seen + take(batches, 120) == expected


@linux_only
@pytest.mark.slow
def test_a_host_that_would_give_other_bytes_is_turned_away_with_the_reason(serve, join, tmp_path, in_children):
    for name, seed in (("own", 0), ("same", 0), ("other", 100), ("edited", 0)):
        pictures.write_set(tmp_path / name, 6, seed=seed)
        (tmp_path / name / "edits.py").write_text(f"def keep(sample, rng):\n    return sample  # {name == 'edited'}\n")
    (tmp_path / "empty").mkdir()
    shutil.copy(tmp_path / "own/edits.py", tmp_path / "empty")
    flag = ["--transform", "keep=edits:keep"]
    daemon = serve(f"{HERE}/*/*.jpg", *TCP, "--workers", 0, *flag, cwd=tmp_path / "own")
    wait_until(lambda: "cannot read" in cli("worker", daemon.address, *flag, cwd=tmp_path / "empty").stderr)
    in_children("import os, simplejpeg\nsimplejpeg.__version__ = os.getenv('FAKE') or simplejpeg.__version__")
    for folder, flags, version, words in [
        ("other", flag, "", f"has other content in {HERE}/cat/0000.jpg"),
        ("same", [], "", "For the transform keep, the daemon has edits:keep"),
        ("edited", flag, "", "and this host has edits:keep with source"),
        ("same", flag, "0.1", "and this host 0.1, which could change pixels"),
    ]:
        done = cli("worker", daemon.address, *flags, cwd=tmp_path / folder, env=os.environ | {"FAKE": version})
        assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr
        assert words in daemon.status()["turned_away"][-1]["reason"]
    with (
        daemon.connect(batch_size=2, timeout=1) as stream,
        pytest.raises(feedline.ServiceError, match=r"has turned the host .* away. For simplejpeg"),
    ):
        stream.peek()
    join(daemon, *flag, cwd=tmp_path / "same")
    assert not daemon.status()["turned_away"], "the host has been mended"


@pytest.mark.slow
@linux_only
def test_a_file_that_only_one_host_lacks_is_not_skipped(serve, join, tmp_path):
    paths = pictures.write_set(tmp_path / "own", 256, height=8, width=8)
    paths[0].write_bytes(b"bad everywhere")
    shutil.copytree(tmp_path / "own", tmp_path / "copy")
    (tmp_path / "copy" / paths[100].relative_to(tmp_path / "own")).unlink()  # None of those that are probed.
    daemon = serve(f"{HERE}/*/*.jpg", *TCP, "--workers", 0, cwd=tmp_path / "own")
    partial = join(daemon, cwd=tmp_path / "copy", stderr=subprocess.PIPE)
    with daemon.connect(batch_size=8, shuffle=False, on_error="skip", prefetch=1) as stream:
        with pytest.warns(feedline.FeedlineWarning, match="0000.jpg is not an image"):
            seen = pictures.rows(itertools.islice(batches := iter(stream), 12))
        assert f"cannot read {HERE}/cat/{paths[100].name}" in partial.process.communicate(timeout=30)[1]
        join(daemon, cwd=tmp_path / "own")
        assert seen + pictures.rows(batches) == list(range(1, 256))


@linux_only
def test_another_host_makes_batches_of_buckets(serve, join, tmp_path):
    for row in range(9):
        pictures.write(tmp_path / f"set/{row}.jpg", pictures.picture(row, 24, 12 * (1 + row % 3)))
    options = {"batch_size": 2, "buckets": [(8, 4), (8, 8), (8, 12)], "fit": "crop"}
    join(daemon := serve(tmp_path / "set", "--bind", "tcp://127.0.0.1:0", "--workers", 0))
    with daemon.connect(**options) as stream, feedline.load(tmp_path / "set", workers=0, **options) as local:
        assert pictures.frozen(stream) == pictures.frozen(local)


def test_a_copy_of_a_shard_will_do(serve, join, pets, tmp_path):
    (tmp_path / "copy").mkdir()
    with tarfile.open(tmp_path / "0.tar", "w") as shard:
        for number, path in enumerate(pets.paths[:4]):
            shard.add(path, f"{number}.jpg")
    os.utime(shutil.copy(tmp_path / "0.tar", tmp_path / "copy"), (1, 1))
    daemon = serve(f"{HERE}/0.tar", *TCP, "--workers", 0, cwd=tmp_path)
    join(daemon, cwd=tmp_path / "copy")
    with daemon.connect(batch_size=4, shuffle=False, normalize=None) as stream:
        assert pictures.distance(stream.peek()["image"][3], pictures.opencv_rgb(pets.paths[3])) == 0


def test_another_host_reads_members_and_reports_bad_ones(serve, join, tmp_path):
    daemon = serve(test_members.shards(tmp_path, {"003.txt": None, "004.json": b"{"}), *TCP, "--workers", 0)
    join(daemon)
    options = test_members.PLAIN | {"fields": test_members.FIELDS, "on_error": "skip", "transport": "frames"}
    with pytest.warns(feedline.FeedlineWarning, match="003.txt|004.json"), daemon.connect(**options) as stream:
        assert sorted(test_members.rows_of(stream)) == [0, 1, 2, *range(5, 12)]


@pytest.mark.parametrize("joins_first", [True, False])
@pytest.mark.slow
def test_a_shard_that_is_rewritten_on_shared_storage_does_not_pass_for_a_copy(serve, join, tmp_path, joins_first):
    def write(seed):
        write_tar(tmp_path / "0.tar", [("0.bmp", pictures.encoded(pictures.picture(seed), ".bmp"))])

    write(0)
    daemon = serve(tmp_path / "0.tar", *TCP, "--workers", 0)
    for step in [lambda: join(daemon), lambda: time.sleep(0.02) or write(1)][:: 1 if joins_first else -1]:
        step()
    with (
        daemon.connect(batch_size=1) as stream,
        pytest.raises(feedline.DataError, match="changed since it was indexed"),
    ):
        stream.peek()


@pytest.mark.slow
def test_a_transform_that_is_edited_meanwhile_is_never_mixed_in(serve, pets, tmp_path):
    (tmp_path / "edits.py").write_text("def keep(sample, rng):\n    return sample\n")
    flag = "--transform", "keep=edits:keep"
    daemon = serve(pets.folder, *TCP, "--workers", 1, *flag, cwd=tmp_path)
    (tmp_path / "edits.py").write_text("def keep(sample, rng):\n    return sample | {'new': 1}\n")
    assert "For the transform keep" in cli("worker", daemon.address, *flag, cwd=tmp_path).stderr
    os.kill(daemon.worker_pids()[0], signal.SIGKILL)
    with (
        daemon.connect(batch_size=4, transform="keep") as stream,
        pytest.raises(feedline.ServiceError, match="the transform keep has changed since"),
    ):
        stream.peek()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--timeout", "1"], "No Feedline daemon has answered at"),
        (["--workers", "0"], "workers must be"),
        (["--bind", "5720"], "--bind takes HOST or HOST:PORT"),
        (["--bind", "127.0.0.1:65535", "--workers", "2"], "Start lower"),
        (["--bind", "127.0.0.1:TAKEN"], "Address already in use. Change --bind"),
        (["--bind", ":5720"], "--bind takes HOST or HOST:PORT"),
        (["--advertise", "gateway"], "Add --bind 0.0.0.0"),
        (["--advertise", "0.0.0.0"], "a host that trainers can reach"),
        (["--advertise", "gateway:5720"], "Give --bind a port too"),
    ],
)
def test_worker_refuses_bad_arguments_without_a_traceback(arguments, words):
    with Tap() as nobody:
        done = cli("worker", nobody.address, *(each.replace("TAKEN", str(nobody.port)) for each in arguments))
    assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr
