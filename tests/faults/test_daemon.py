"""Daemons that die, restart and forget, and messages that no client of ours would send."""

import os
import shutil
import signal
import threading

import msgpack
import psutil
import pytest
import zmq

import feedline
from feedline.protocol import messages as m
from feedline.protocol import wire
from tests import pictures
from tests.marks import slow
from tests.pictures import frozen, rows
from tests.processes import Daemon, linux_only, running, slots_of, wait_until


def kill(daemon):
    daemon.process.kill()
    daemon.process.wait()


@pytest.mark.parametrize("transport", ["auto", slow("frames")])
def test_a_trainer_carries_on_across_restarts(serve, pets, undisturbed, disturbed, short_folder, transport):
    daemons = [serve(pets.folder, "--workers", 1)]

    def restart():
        workers = running("feedline.worker", daemons[-1].process.pid)
        kill(daemons[-1])
        psutil.wait_procs(workers, 2)
        daemons.append(serve(pets.folder, "--workers", 1))

    def restart_while_the_trainer_waits():
        kill(daemons[-1])
        late.start()

    late = threading.Thread(target=lambda: daemons.append(serve(pets.folder, "--workers", 2)))
    stream = daemons[0].connect(batch_size=4, transport=transport)
    assert disturbed(stream, {2: restart_while_the_trainer_waits, 25: lambda: late.join() or restart()}) == undisturbed
    assert len(list(short_folder.glob("*/*"))) == 2, "stale sockets were left"


@pytest.mark.slow
def test_a_dataset_that_changed_during_a_restart_is_an_error_not_shifted_samples(serve, pets, tmp_path, undisturbed):
    folder = shutil.copytree(pets.folder, tmp_path / "pets")
    daemon, seen = serve(folder, "--workers", 1), []
    with daemon.connect(batch_size=4) as stream:
        batches = iter(stream)
        seen += frozen([next(batches)])
        kill(daemon)
        (folder / "cat/0000.jpg").rename(folder / "cat/9999.jpg")
        serve(folder, "--workers", 1)
        for _ in range(2):
            with pytest.raises(feedline.DataError, match="has changed"):
                for batch in batches:
                    seen += frozen([batch])
    assert seen == undisturbed[: len(seen)]


def test_a_daemon_that_stays_away_is_a_timeout_after_which_the_pass_can_go_on(serve, pets, undisturbed):
    daemon, seen = serve(pets.folder, "--workers", 1), []
    with daemon.connect(batch_size=4, timeout=4) as stream:
        batches = iter(stream)
        daemon.process.send_signal(signal.SIGSTOP)
        with pytest.raises(feedline.ServiceError, match=f"{daemon.address}. It does not answer"):
            next(batches)
        daemon.process.send_signal(signal.SIGCONT)
        seen += frozen(batches)
    assert seen == undisturbed[:13]


@pytest.mark.parametrize(("fault", "words"), [("kill", "SIGKILL"), slow("suspend", "stopped by a signal")])
def test_the_daemon_behind_load_is_started_again(pets, undisturbed, disturbed, time_limits, fault, words):
    time_limits(STOPPED_PROCESS=1)
    before = set(running("feedline._daemon"))
    stream = feedline.load(pets.folder, batch_size=4, workers=1, prefetch=2)
    [daemon] = set(running("feedline._daemon")) - before
    with pytest.warns(feedline.FeedlineWarning, match=f"{words}, and was started again") as caught:
        assert disturbed(stream, {5: getattr(daemon, fault)}) == undisturbed
    assert set(running("feedline._daemon")) <= before and len(caught) == 1


@pytest.mark.slow
def test_so_is_one_that_hangs(pets, undisturbed, disturbed, in_children, time_limits, tmp_path):
    time_limits(SILENT_DAEMON=5)
    in_children(f"""
        import os, sys, time
        if "feedline._daemon" in sys.orig_argv and not os.path.exists({str(tmp_path / "hang")!r}):
            from feedline.loader.server import Server
            real = Server._serve
            Server._serve = lambda self: time.sleep(1000) if os.path.exists({str(tmp_path / "hang")!r}) else real(self)
    """)
    stream = feedline.load(pets.folder, batch_size=4, workers=1, prefetch=2)
    with pytest.warns(feedline.FeedlineWarning, match="no longer answered, and was started again") as caught:
        assert disturbed(stream, {5: (tmp_path / "hang").touch}) == undisturbed
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:.*started again")
def test_a_daemon_that_cannot_start_is_an_error(pets, in_children):
    in_children("import sys; sys.modules['zmq'] = None")
    with pytest.raises(feedline.ServiceError, match="daemon cannot start"):
        feedline.load(pets.folder, batch_size=4, workers=1)


@linux_only
@pytest.mark.parametrize("transport", ["auto", "frames"])
@pytest.mark.slow
def test_a_trainer_that_pauses_is_forgotten_and_goes_on(serve, pets, undisturbed, time_limits, transport):
    time_limits(IDLE_STREAM=1)
    daemon, held = serve(pets.folder, "--workers", 1), []
    with daemon.connect(batch_size=4, transport=transport) as stream:
        for batch in stream:
            held.append(batch)
            if len(held) in (2, 7):
                wait_until(lambda: not daemon.status()["clients"])
                wait_until(lambda: not slots_of(daemon.worker_pids()[0]))
    assert frozen(held) == undisturbed[:13]


def test_nonsense_is_refused_and_the_daemon_serves_on(serve, pets):
    daemon = serve(pets.folder, "--workers", 1)
    spec = feedline.Spec(batch_size=4, prefetch=1).to_json()
    with zmq.Context() as context, context.socket(zmq.DEALER) as raw, daemon.connect(batch_size=4) as stream:
        raw.linger, raw.rcvtimeo = 0, 30_000
        raw.connect(daemon.address)

        def answer(*frames):
            raw.send_multipart([frame if isinstance(frame, bytes) else wire.encode(frame) for frame in frames])
            while isinstance(reply := wire.decode(raw.recv()), m.Ping | m.Ready):
                pass
            return reply

        assert "msgpack" in answer(b"\xc1").text
        assert "msgpack" in answer(b"", b"", b"").text
        assert "version 99" in answer(msgpack.packb([99, "Poll", 1])).text
        assert "do not fit" in answer(wire.encode(m.Want(1, "all", [], [], []))).text
        assert "takes no Gone" in answer(m.Gone(1, "")).text
        assert "not the JSON" in answer(m.Open(1, None, "{")).text
        assert answer(m.Want(1, [(1, 0, 0, 4)], [], [], [])) == m.Unknown(1)
        assert answer(m.Open(1, None, spec)).samples == 50
        for start, stop in ((4, 4), (48, 52), (0, 5)):
            assert "no batch" in answer(m.Want(1, [(1, 0, start, stop)], [], [], [])).text
        assert "credit" in answer(m.Want(1, [(i, 0, 0, 4) for i in range(5000)], [], [], [])).text
        with raw.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            raw.send(bytes(wire.MAX_REQUEST_BYTES + 1))
            assert monitor.poll(30_000)
            raw.disable_monitor()
        assert sorted(rows(stream)) == list(range(50))
    assert daemon.status()["workers_lost"] == 0


def test_nonsense_at_a_workers_socket_gets_no_pixels(serve, pets, short_folder):
    daemon = serve(pets.folder, "--workers", 1)
    [batch_server] = short_folder.glob("*/*.w-*")
    with zmq.Context() as context, context.socket(zmq.DEALER) as raw, daemon.connect(batch_size=4) as stream:
        stream.peek()
        raw.linger, raw.rcvtimeo = 0, 30_000
        raw.connect(f"ipc://{batch_server}")
        for frames in ([b""], [b"\xc1", b"x"], [wire.encode(m.Ping())], [wire.encode(m.Fetch(1, "a guess"))]):
            raw.send_multipart(frames)
        assert raw.recv_multipart() == [wire.encode(m.Pixels(1, 0))]
        assert len(rows(stream)) == 50
    assert daemon.status()["workers_lost"] == 0


def test_a_request_for_absurd_memory_is_refused_at_the_call(served):
    with pytest.raises(feedline.OptionError, match="Lower batch_size, size or prefetch"):
        served.connect(batch_size=50, size=(60_000, 60_000))
    with served.connect(batch_size=10**12) as stream:
        assert [len(batch["index"]) for batch in stream] == [50]


@pytest.mark.slow
def test_absurd_memory_that_only_decoding_reveals_is_refused_before_it_is_allocated(tmp_path):
    path = pictures.write(tmp_path / "large.jpg", pictures.picture(0, 3000, 4000))
    with (
        feedline.load([os.fspath(path)] * 500_000, batch_size=500_000, workers=1) as stream,
        pytest.raises(feedline.OptionError, match="Lower batch_size, size or prefetch"),
    ):
        stream.peek()


@pytest.fixture(scope="module")
def long_episode(pets, tmp_path_factory):
    manifest = tmp_path_factory.mktemp("long") / "steps.csv"
    manifest.write_text("image,episode\n" + "".join(f"{path},0\n" for path in pets.paths * 400))
    daemon = Daemon(manifest, "--bind", "tcp://127.0.0.1:0", "--workers", 0)
    yield daemon
    daemon.stop()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 8192, "stack": 1024}, "stack=1024.*8,388,608 frames.*without size"),
        ({"batch_size": 16_384, "stack": 1024, "size": (1, 1)}, "stack=1024.*16,777,216 frames"),
        ({"batch_size": 1024, "stack": 1024, "size": (224, 224)}, "Lower stack=1024, batch_size"),
        ({"batch_size": 8192, "transitions": True, "n_step": 10_000}, "n_step=10000.*81,920,000 rewards"),
    ],
)
def test_batches_that_span_absurdly_many_steps_are_refused_at_the_call(long_episode, options, words):
    pytest.raises(feedline.OptionError, long_episode.connect, **options).match(words)


def test_a_stack_that_cannot_fit_is_refused_after_one_frame(tmp_path):
    """The frames after the first of each stack do not exist, which would be a `DataError`."""
    path = pictures.write(tmp_path / "large.jpg", pictures.picture(0, 1500, 2000))
    table = {"image": [path, *(tmp_path / f"{step}.jpg" for step in range(1, 1024))], "episode": [0] * 1024}
    with (
        feedline.load(table, workers=1, threads=1, batch_size=1000, stack=1024) as stream,
        pytest.raises(feedline.OptionError, match="Lower stack=1024, batch_size"),
    ):
        stream.peek()


def test_a_spec_over_a_mebibyte_is_refused_at_the_call(served, pets):
    options = {"batch_size": 4, "augment": [feedline.HorizontalFlip(remap={"label": list(range(200_000))})]}
    for opened in (lambda: served.connect(**options), lambda: feedline.load(pets.folder, **options)):
        with pytest.raises(feedline.OptionError, match=r"limit is 1 MiB\. Most of that is augment"):
            opened()
