"""Key files, and what a daemon with keys admits."""

import contextlib
import itertools
import json
import shutil
import stat
import subprocess

import numpy as np
import psutil
import pytest
import zmq

import feedline
from feedline.loader.access import Access
from feedline.protocol import messages as m
from feedline.protocol import sockets, wire
from feedline.protocol.keys import Key, Pair, given
from tests.network.tap import Tap, free_port
from tests.pictures import frozen, rows
from tests.processes import Daemon, cli, wait_until


@pytest.fixture(scope="module")
def keyed(pets, keys):
    daemon = Daemon(pets.folder, "--bind", "tcp://127.0.0.1:0", "--workers", 1, keys=keys)
    yield daemon
    daemon.stop()


@contextlib.contextmanager
def raw(address, key):
    """Sends a message, and gives the next reply that is no ping."""
    with sockets.Context() as context, sockets.dial(context, address, key) as socket:
        socket.rcvtimeo = 30_000

        def answer(message):
            sockets.send(socket, message)
            while isinstance(reply := wire.decode((frames := socket.recv_multipart())[0]), m.Ping):
                pass
            return (reply, b"".join(frames[1:])) if isinstance(reply, m.Pixels) else reply

        yield answer


def test_keys_are_private_and_never_replaced(tmp_path):
    folder = tmp_path / "new/keys"
    assert "client.key" in cli("keys", folder, umask=0).stdout
    before = {path.name: path.read_text() for path in folder.iterdir()}
    assert sorted(before) == ["client.key", "client.pub", "loader.key", "worker.key", "worker.pub"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert len({json.loads(text)["public"] for text in before.values()}) == 3
    assert not any("secret" in text for name, text in before.items() if name.endswith(".pub"))
    assert cli("keys", folder).returncode == 0
    for name, words in {"client": "has a key named client", "../up": "cannot name", "loader": "cannot name"}.items():
        done = cli("keys", folder, "--client", name)
        assert done.returncode == 2 and words in done.stderr
    assert {path.name: path.read_text() for path in folder.iterdir()} == before


def test_a_key_changes_no_byte(keyed, served, monkeypatch):
    with served.connect(batch_size=8) as plain:
        expected = frozen(plain)
    for transport, key in (("auto", keyed.keys), ("frames", str(keyed.keys / "client.key")), ("frames", None)):
        monkeypatch.setenv("FEEDLINE_KEY", "" if key else str(keyed.keys))
        with keyed.connect(batch_size=8, transport=transport, key=key) as stream:
            assert frozen(stream) == expected and len(stream.table) == 50


@pytest.mark.slow
def test_each_wrong_key_has_its_own_error_long_before_the_timeout(keyed, served, tmp_path):
    cli("keys", tmp_path / "other")
    shutil.copytree(keyed.keys, tmp_path / "copy")
    cli("keys", tmp_path / "copy", "--client", "unlisted")
    for daemon, key, words in [
        (keyed, None, "needs a key"),
        (keyed, tmp_path / "other", "is not the one that the key .*other/client.key was made for"),
        (keyed, tmp_path / "copy/unlisted.key", "does not admit the key .*unlisted.key"),
        (served, keyed.keys, "has no keys"),
    ]:
        with pytest.raises(feedline.ServiceError, match=f"{daemon.address} {words}"):
            daemon.connect(batch_size=8, key=key, timeout=1000)
    for command in (["status"], ["worker", "--timeout", 1000]):
        done = cli(*command, keyed.address)
        assert done.returncode == 2 and "needs a key" in done.stderr


def test_a_key_can_be_added_and_revoked_while_the_daemon_runs(keyed):
    assert cli("keys", keyed.keys, "--client", "guest").returncode == 0
    with keyed.connect(batch_size=8, key=keyed.keys / "guest.key") as stream:
        assert len(rows(stream)) == 50
        (keyed.keys / "guest.pub").unlink()
        with pytest.raises(feedline.ServiceError, match=r"no longer admits.*feedline keys DIR --client NAME"):
            wait_until(lambda: not rows(stream))


def test_a_host_whose_key_is_revoked_stops_and_its_work_moves(keyed, served, join):
    assert cli("keys", keyed.keys, "--worker", "hired").returncode == 0
    options = {"batch_size": 2, "transport": "frames"}
    with served.connect(**options) as plain:
        expected = frozen(plain) + frozen(plain)
    host = join(keyed, "--key", keyed.keys / "hired.key", stderr=subprocess.PIPE)
    with keyed.connect(**options) as stream:
        wait_until(lambda: rows(stream) and keyed.made_by(host))
    with keyed.connect(**options) as stream:
        batches = iter(stream)
        begun = frozen(itertools.islice(batches, 3))
        (keyed.keys / "hired.pub").unlink()
        assert "no longer admits this key" in host.process.communicate(timeout=60)[1] and host.process.returncode == 2
        assert begun + frozen(batches) + frozen(stream) == expected
    wait_until(lambda: host.worker not in keyed.worker_pids())
    done = cli("worker", keyed.address, "--key", keyed.keys / "hired.key")
    assert done.returncode == 2 and "does not admit the key" in done.stderr and "--worker NAME" in done.stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda key: None, "Cannot read the key"),
        (lambda key: "", "is damaged"),
        (lambda key: json.dumps(key)[:-9], "is damaged"),
        (lambda key: json.dumps(key | {"secret": "#" * 40}), "is damaged"),
        (lambda key: json.dumps(key | {"secret": Pair.new().secret}), "halves do not fit"),
        (lambda key: json.dumps(key | {"role": "worker"}), "is a worker's key"),
        (lambda key: json.dumps(key | {"version": 2}), "Upgrade Feedline"),
    ],
)
def test_a_bad_key_file_is_named_and_not_quoted(keys, tmp_path, change, words):
    key, path = json.loads((keys / "client.key").read_text()), tmp_path / "client.key"
    if (text := change(key)) is not None:
        path.write_text(text)
    with pytest.raises(feedline.OptionError, match=words) as caught:
        feedline.connect("tcp://127.0.0.1:1", batch_size=8, key=tmp_path)
    assert str(path) in str(caught.value) and key["secret"] not in str(caught.value)


def test_a_secret_that_anybody_can_read_is_remarked_on(keyed, tmp_path):
    (tmp_path / "client.key").write_text((keyed.keys / "client.key").read_text())
    (tmp_path / "client.key").chmod(0o644)
    with pytest.warns(feedline.FeedlineWarning, match="chmod 600"):
        keyed.connect(batch_size=8, key=tmp_path).close()


@pytest.mark.parametrize(
    "arguments",
    [
        ["worker", "tcp://127.0.0.1:1", "--bind", "0.0.0.0"],
        ["serve", "x", "--worker-bind", "0.0.0.0:0"],
        ["serve", "x", "--metrics", "0.0.0.0:0"],
    ],
)
def test_nothing_listens_beyond_loopback_without_keys(arguments):
    done = cli(*arguments)
    assert done.returncode == 2 and "--key" in done.stderr and "--insecure" in done.stderr


def test_a_client_can_neither_pose_as_a_worker_nor_fetch_another_streams_batch(keyed):
    key, mine = given(keyed.keys, keyed.address, "client"), Pair.new()
    spec = feedline.Spec(batch_size=2, normalize=None, transport="frames").to_json()
    with raw(keyed.address, key) as loader, raw(keyed.address, key) as other_stream:
        for message in (m.Hello("w", "a", 1, 1, ""), m.Lost("w", "killed", "", []), m.CannotStart("no")):
            assert "is a client's" in loader(message).text
        loader(m.Open(1, None, spec, key=mine.public))
        ready = loader(m.Want(1, [(1, 0, 0, 2)], [], [], []))
        other_stream(m.Open(1, None, spec, key=(theirs := Pair.new()).public))
        other_stream(m.Want(1, [(1, 0, 0, 2)], [], [], []))
        for pair, size in ((theirs, 0), (mine, 2 * 24 * 32 * 3)):
            with raw(ready.address, Key(pair, ready.key)) as worker:
                assert len(worker(m.Fetch(1, ready.slot))[1]) == size
        with (
            sockets.Context() as context,
            sockets.dealer(context, ready.address, Key(Pair.new(), ready.key)) as stranger,
            stranger.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH) as refusals,
        ):
            stranger.connect(ready.address)
            assert refusals.poll(30_000)
            stranger.disable_monitor()
    with raw(keyed.address, given(keyed.keys, keyed.address, "worker")) as loader:
        assert "is a worker's" in loader(m.Open(1, None, spec)).text


def test_one_batch_can_be_fetched_only_eight_times(keyed):
    mine, spec = Pair.new(), feedline.Spec(batch_size=2, normalize=None, transport="frames").to_json()
    with raw(keyed.address, given(keyed.keys, keyed.address, "client")) as loader:
        loader(m.Open(1, None, spec, key=mine.public))
        ready = loader(m.Want(1, [(1, 0, 0, 2)], [], [], []))
        with raw(ready.address, Key(mine, ready.key)) as worker:
            assert [len(worker(m.Fetch(1, ready.slot))[1]) for _ in range(10)] == [2 * 24 * 32 * 3] * 8 + [0, 0]


@pytest.mark.parametrize("encrypts", [False, True])
def test_what_the_network_sees_at_an_advertised_address(serve, join, pets, keys, encrypts):
    daemon = serve(pets.folder, "--bind", "tcp://127.0.0.1:0", "--workers", 0, keys=keys if encrypts else None)
    with Tap() as control, Tap() as pixels:
        control.target, pixels.target = daemon.address, free_port()
        host = join(daemon, "--bind", f"127.0.0.1:{pixels.target}", "--advertise", pixels.address)
        options = {"batch_size": 50, "transport": "frames", "prefetch": 1, "key": daemon.keys}
        with feedline.connect(control.address, **options) as stream:
            levels = np.rint(255 * stream.peek()["image"]).astype(np.uint8).tobytes()
    assert len(levels) < len(pixels.replies) < 1.1 * len(levels), "floats should travel as bytes"
    assert (levels in pixels.replies, b"pets" in control.replies) == (not encrypts, not encrypts)
    secret = json.loads((keys / "worker.key").read_text())["secret"]
    assert secret not in " ".join(psutil.Process(host.worker).cmdline())


def test_the_daemon_logs_a_revocation_once(tmp_path, caplog):
    cli("keys", tmp_path)
    access = Access(given(tmp_path, "tcp://127.0.0.1:1", "loader"))
    (tmp_path / "worker.pub").unlink()
    for _ in range(2):
        access.refresh()
    assert caplog.text.count("is revoked") == caplog.text.count("key worker") == 1
