import gzip
import resource
import signal
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import feedline
from feedline.rl import EventLog, EventLogReader, read_state_from_event
from tests.episodes import fields, frame, original_episodes, original_log, write_log
from tests.pictures import opencv_rgb
from tests.processes import cli, output_of, python

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
VIEWS = RNG.integers(0, 256, (3, 6, 8, 3, 2, 3), np.uint8)
POSES = RNG.normal(size=(3, 2, 2, 7)).astype(np.float32)


def lengths(path):
    return [len(episode.event) - 1 for episode in EventLogReader(path).entries()]


def as_original(states):
    return original_log([[(states[0], [], None), (states[1], [0.5, -1], 0), (states[2], [0, 0.25], 2)]] * 2)


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize("states", [VIEWS, POSES], ids=["pixels", "poses"])
def test_logs_of_the_original_format_read_exactly(tmp_path, states, packed):
    (tmp_path / "log").write_bytes(packed(as_original(states)))
    _, episode = EventLogReader(tmp_path / "log").entries()
    expected = states / np.float32(255) if states is VIEWS else states
    assert np.array_equal([read_state_from_event(event) for event in episode.event], expected)
    assert [event.HasField("reward") for event in episode.event] == [False, True, True]
    assert (episode.event[1].action, episode.event[2].reward, episode.truncated) == ([0.5, -1], 2, False)


@pytest.mark.parametrize("name", ["log", "new/log.gz"])
@pytest.mark.parametrize("states", [VIEWS / 255, POSES], ids=["pixels", "poses"])
def test_a_reader_of_the_original_format_reads_ours(tmp_path, name, states):
    for action in (3, np.array([[0.5, -1]])):
        log = EventLog(tmp_path / name, states is not POSES)
        log.reset()
        log.add_just_state(states[0], {"gaze": [1, 2]})
        log.add(states[1], action, 0, {"gaze": [3, 4]})
        log.close()
    data = (tmp_path / name).read_bytes()
    (first, second), (_, other) = original_episodes(gzip.decompress(data) if "gz" in name else data)
    assert (first[1], first[3], second[1], second[3], other[1]) == ([], [], [3], [0], [0.5, -1])
    repeats = list(map(fields, second[2]))
    if states is POSES:
        assert np.array_equal([[repeat[1], repeat[2]] for repeat in repeats], POSES[1])
    else:
        renders = [list(map(fields, repeat[3])) for repeat in repeats]
        assert {(render[1][0], render[2][0]) for cameras in renders for render in cameras} == {(6, 8)}
        pictures = np.array([[opencv_rgb(render[3][0]) for render in cameras] for cameras in renders])
        assert np.array_equal(pictures.transpose(2, 3, 4, 1, 0), VIEWS[1])


@pytest.mark.parametrize("kind", ["plain", "gzip", "original", "original gzip"])
@pytest.mark.parametrize("zeros", [0, 300])
def test_a_cut_anywhere_keeps_the_whole_episodes_and_appending_loses_nothing(tmp_path, kind, zeros):
    path = tmp_path / ("log.gz" if "gzip" in kind else "log")
    if "original" in kind:
        whole = original_log([[(VIEWS[i], [], None), (VIEWS[1], [i], 0)] for i in range(3)])
        whole = gzip.compress(whole, 0) if "gzip" in kind else whole
    else:
        whole = write_log(path, [1, 1, 1]).read_bytes()
    third = len(whole) // 3
    for cut in [
        1,
        3,
        40,
        *range(third + 40, 2 * third - 40, 97),
        *range(len(whole) - 22, len(whole) - 9 * ("original" in kind)),
    ]:
        if zeros and ("original" in kind or cut < 4) and cut != 40:
            continue  # With no checksum, zeros in place of a picture's bytes show only when it is decoded.
        path.write_bytes(torn := whole[:cut] + bytes(zeros))
        if torn.startswith(whole):
            continue
        with pytest.warns(feedline.FeedlineWarning, match="torn tail after"):
            before = lengths(path)
        assert len(before) == cut // third or cut > len(whole) - 22
        with pytest.warns(feedline.FeedlineWarning, match=r"moved to .*\.torn"):
            write_log(path, [2])
        assert lengths(path) == [*before, 2]
        [aside] = tmp_path.glob("*.torn")
        tail, now = aside.read_bytes(), path.read_bytes()
        assert now[: len(torn) - len(tail)] + tail == torn
        assert len(original_episodes(gzip.decompress(now) if "gzip" in kind else now)) == len(before) + 1
        aside.unlink()


def test_damage_is_an_error_that_no_writer_covers_up(tmp_path):
    whole = write_log(tmp_path / "log", [2, 2, 2]).read_bytes()
    second = 4 + struct.unpack("<i", whole[:4])[0]
    with_length = lambda length: whole[:second] + struct.pack("<i", length) + whole[second + 4 :]
    flipped = whole[: second + 200] + b"?" + whole[second + 201 :]
    for data in (*map(with_length, [-5, 0, 7, 10**6, 2**31 - 1]), flipped):
        (tmp_path / "log").write_bytes(data)
        entries = EventLogReader(tmp_path / "log").entries()
        assert len(next(entries).event) == 3
        pytest.raises(feedline.DataError, next, entries).match(f"damaged at byte {second:,}, after 1 whole")
        pytest.raises(feedline.DataError, EventLog, tmp_path / "log", True).match("damaged")
        assert (tmp_path / "log").read_bytes() == data
    (tmp_path / "log").write_bytes(gzip.compress(with_length(10**6)))
    pytest.raises(feedline.DataError, lengths, tmp_path / "log").match("after 1 whole")
    (tmp_path / "log").write_bytes(gzip.compress(whole) + gzip.compress(b""))
    assert lengths(tmp_path / "log") == [2, 2, 2]
    (tmp_path / "notes").write_text("not a log at all")
    pytest.raises(feedline.DataError, EventLog, tmp_path / "notes", True).match("notes is no event log")
    pytest.raises(feedline.DataError, EventLogReader, tmp_path / "gone").match("Cannot read")


def test_a_bad_length_is_refused_without_allocating_it(tmp_path):
    (tmp_path / "a").write_bytes(data := struct.pack("<i", 2**31 - 1) + b"\n\x05hello")
    (tmp_path / "b.gz").write_bytes(gzip.compress(data))
    code = """
        import json, resource, sys, feedline, psutil
        readers, errors = [feedline.rl.EventLogReader(path) for path in sys.argv[1:]], []
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28,) * 2)
        for reader in readers:
            try:
                list(reader.entries())
            except feedline.DataError as error:
                errors.append(str(error))
        print(json.dumps(errors))
    """
    errors = output_of(python(code, tmp_path / "a", tmp_path / "b.gz"))
    assert ["2,147,483,647 bytes is impossible" in error for error in errors] == [True, True]


@pytest.mark.filterwarnings("ignore:.*torn tail")
def test_a_second_writer_is_refused_until_the_first_is_killed(tmp_path):
    code = """
        import sys, numpy as np, feedline
        log = feedline.rl.EventLog(sys.argv[1], False)
        while True:
            log.add_just_state(np.zeros(50_000))
            log.add(np.ones(50_000), 1, 1, terminated=True)
            print(flush=True)
    """
    with subprocess.Popen(python(code, tmp_path / "log"), stdout=subprocess.PIPE) as writer:
        writer.stdout.read(5)
        pytest.raises(feedline.DataError, EventLog, tmp_path / "log", False).match("already has a writer")
        writer.kill()
        finished = 5 + len(writer.stdout.read())
    with EventLog(tmp_path / "log", False):
        pytest.raises(feedline.DataError, EventLog, tmp_path / "log", False).match("already has a writer")
    assert len(lengths(tmp_path / "log")) in (finished, finished + 1)


@pytest.mark.parametrize("name", ["log", "log.gz"])
def test_a_full_disk_harms_nothing_and_the_episode_can_be_written_later(tmp_path, name):
    size = write_log(tmp_path / name, [2]).stat().st_size
    log, limits = EventLog(tmp_path / name, True), resource.getrlimit(resource.RLIMIT_FSIZE)
    log.add_just_state(frame(0, 0))
    log.add(frame(0, 1), 0, 0)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 100, limits[1]))
    try:
        failure = pytest.raises(feedline.DataError, log.close)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.match(f"Cannot write to .*{name}") and lengths(tmp_path / name) == [2]
    log.close()
    assert lengths(tmp_path / name) == [2, 1]


def test_how_the_last_episode_ends(tmp_path):
    def begun():
        log = EventLog(tmp_path / "log", False)
        log.add_just_state([0, 0])
        log.add([1, 2], 0, 0)
        return log

    begun().close()
    with begun():
        pass
    with pytest.raises(KeyboardInterrupt), begun():
        raise KeyboardInterrupt
    begun()
    episodes = list(EventLogReader(tmp_path / "log").entries())
    assert [episode.truncated for episode in episodes] == [False, False, True, True]
    assert read_state_from_event(episodes[0].event[1]).tolist() == [1, 2]


def test_a_mistake_is_refused_and_leaves_the_episode_as_it_was(tmp_path):
    with EventLog(tmp_path / "log", True) as log:
        pytest.raises(feedline.OptionError, log.add, frame(0, 1), 0, 0).match("add_just_state")
        log.add_just_state(frame(0, 0))
        log.add(frame(0, 1), 0, 0)
        for arguments, words in [
            ((frame(0, 1) * 1.0, 0, 0), "from 0 to 1"),
            ((np.zeros(4), 0, 0), "height, width, 3"),
            ((VIEWS[0], 0, 0), "same shapes"),
            ((frame(0, 1), [1, 2], 0), "same shapes"),
            ((frame(0, 1), "left", 0), "An action must be"),
            ((frame(0, 1), 0, None), "A reward must be"),
            ((frame(0, 1), 0, 0, {"new": 1}), "same shapes and columns"),
            ((frame(0, 1), 0, 0, {"step": 1}), "other than"),
        ]:
            pytest.raises(feedline.OptionError, log.add, *arguments).match(words)
    pytest.raises(feedline.OptionError, log.add, frame(0, 1), 0, 0).match("is closed")
    pytest.raises(feedline.OptionError, EventLog, tmp_path / "log", False).match("holds pixels")
    assert lengths(tmp_path / "log") == [1]


def test_a_log_of_version_1():
    table = feedline.index(Path(__file__).parents[1] / "stored/events-1")
    assert (table["action"].tolist(), table["reward"].tolist()) == ([0, 1, 0], [1, 1.25, 2])
    assert (table["terminated"].tolist(), table["truncated"].tolist()) == ([0, 1, 0], [0, 0, 1])
    assert (table["gaze"].tolist(), table["values"][:, 0].tolist()) == ([[0, 0], [0, 1], [1, 0]], [0, 1, 0])


def test_dump(tmp_path):
    (log := tmp_path / "log").write_bytes(as_original(VIEWS))
    done = cli("dump", log, "--echo", "--episodes", "1", "--img-output-dir", tmp_path / "plain")
    assert "episode 1 event 1: action [0.5, -1.0], reward 0.0, 3 repeats of 2 cameras, 6×8" in done.stdout
    assert "1 episodes of 2, 3 events, 2 steps, total reward 2" in done.stdout and "episode 0" not in done.stdout
    assert len(list((tmp_path / "plain").rglob("*.png"))) == 18
    assert np.array_equal(opencv_rgb(tmp_path / "plain/ep_00001/c1/e00002_r0.png"), VIEWS[2, ..., 1, 0])
    assert cli("dump", log, "--img-output-dir", tmp_path / "drawn", "--img-debug-overlay").returncode == 0
    rows, columns = np.nonzero(
        opencv_rgb(tmp_path / "drawn/ep_00000/c0/e00001_r0.png")[30:-22]
        != VIEWS[1, ..., 0, 0].repeat(34, 0).repeat(34, 1)[30:-22]
    )[:2]
    assert rows.min() + 30 > 95 and columns.min() > 130 and columns.max() > 170, "the arrow points right and down"
    refused = cli("dump", log, "--episodes", "2")
    assert refused.returncode == 2 and "has 2, counted from 0" in refused.stderr


@pytest.mark.parametrize("kind", ["pixels", "poses"])
def test_the_sample_logs(real_data, kind):
    expected, path = np.load(real_data / "episodes/events_expected.npz"), real_data / f"episodes/events_{kind}"
    events = [event for episode in EventLogReader(path).entries() for event in episode.event]
    assert np.array_equal([read_state_from_event(event) for event in events], expected[f"{kind}_states"])
    with feedline.load(path, batch_size=16, shuffle=False, transitions=True, workers=0) as stream:
        [batch] = stream
    states = expected[f"{kind}_states"][..., 0, -1] if kind == "pixels" else expected["poses_states"]
    key = "image" if kind == "pixels" else "state"
    assert np.array_equal(batch[key], np.delete(states, [7, 17], 0))
    assert np.array_equal(batch[f"next_{key}"], np.delete(states, [0, 8], 0))
    assert np.array_equal(batch["action"].reshape(16, -1), expected[f"{kind}_actions"])
    assert np.array_equal(batch["reward"], expected[f"{kind}_rewards"])


def test_mending_survives_a_full_disk_and_its_tail_is_no_log_of_the_folder(tmp_path):
    (path := tmp_path / "log.gz").write_bytes(torn := gzip.compress(as_original(VIEWS))[:-4])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(torn) + 10, limits[1]))
    try:
        pytest.raises(feedline.DataError, EventLog, path, True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == torn
    pytest.warns(feedline.FeedlineWarning, EventLog, path, True).close()
    assert (
        len(list(tmp_path.iterdir())) == 2 and len(feedline.index(tmp_path)) == len(feedline.index(tmp_path / "*")) == 4
    )


def test_a_column_that_only_some_episodes_have_is_left_out(tmp_path):
    with EventLog(write_log(tmp_path / "log", [2]), True) as log:
        log.add_just_state(frame(0, 0), {"gaze": [0, 0]})
        log.add(frame(0, 1), 0, 0, {"gaze": [0, 0]})
    with pytest.warns(feedline.FeedlineWarning, match="'values' is not there .* left out"):
        assert feedline.index(tmp_path / "log")["gaze"].shape == (3, 2)


def test_an_action_that_float32_would_round_gets_a_warning(tmp_path):
    with EventLog(tmp_path / "log", True) as log:
        log.add_just_state(frame(0, 0))
        with pytest.warns(feedline.FeedlineWarning, match="rounds whole numbers") as caught:
            for action in (2**24, -(2**24) - 1):
                log.add(frame(0, 1), action, 0)
    assert len(caught) == 1
