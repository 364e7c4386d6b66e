"""Stacks and transitions, against a plain model of them."""

import gzip
import tracemalloc

import numpy as np
import pytest

import feedline
from feedline import HorizontalFlip
from tests.episodes import frame, original_log, pickled, reward, run, write_log
from tests.pictures import frozen, opencv_rgb
from tests.processes import Daemon, wait_until
from tests.recordings import write_tub

LENGTHS, TRUNCATED = [7, 1, 5, 3], [2]
STEPS = [(episode, step) for episode, length in enumerate(LENGTHS) for step in range(length)]
VIEWS = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3, 2, 2), np.uint8)
POSES = np.random.default_rng(0).normal(size=(3, 2, 2, 7)).astype(np.float32)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("stacks")
    (root / "logs").mkdir()
    write_log(root / "logs/9", LENGTHS[:2]), write_log(root / "logs/10.gz", LENGTHS[2:], TRUNCATED, first=2)
    write_tub(root / "tub", [0, 1, 2, 5, 6])
    (root / "run.pkl").write_bytes(pickled(run(0, range(3), reward=1), 4))
    for name, states in (("views", VIEWS), ("poses", POSES)):
        (root / name).write_bytes(original_log([[(states[0], [], None), (states[1], [2], 1), (states[2], [0], 3)]]))
    return root


@pytest.fixture(scope="module")
def daemon(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        sources = (root / name for name in ("logs", "tub", "run.pkl", "views", "poses"))
        daemon = Daemon(*sources, "--bind", "tcp://127.0.0.1:0", "--workers", 1, "--threads", 2)
    yield daemon
    daemon.stop()


def whole(daemon, name, **options):
    with daemon.connect(name, **{"batch_size": 100, "shuffle": False, "normalize": None} | options) as stream:
        return stream.peek()


def model(row, kept, stack, pad, n_step, gamma):
    """The steps of a row's stack and its next one, with None for zeros, and its transition."""
    (episode, step), there = STEPS[row], {STEPS[each] for each in kept}
    first = last = step
    while (episode, first - 1) in there:
        first -= 1
    while (episode, last + 1) in there:
        last += 1
    reaches_end = last == LENGTHS[episode] - 1
    taken = max(1, min(n_step, last - step + reaches_end))
    steps = lambda newest: [
        min(at, last + reaches_end) if at >= first else first if pad == "first" else None
        for at in range(newest - stack + 1, newest + 1)
    ]
    terminated = reaches_end and step + taken > last and episode not in TRUNCATED
    return (
        steps(step),
        steps(step + taken),
        {
            "reward": sum(gamma**ahead * reward(episode, step + ahead) for ahead in range(taken)),
            "terminated": terminated,
            "truncated": not terminated and (taken < n_step or step + taken > last),
            "discount": 0 if terminated else gamma**taken,
        },
    )


@pytest.mark.parametrize("kept", [range(16), [0, 1, 2, 4, 5, 6, 7, 8, 9, 14, 15]], ids=["all", "with gaps"])
@pytest.mark.parametrize(("stack", "pad", "n_step"), [(1, "first", 1), (4, "first", 3), (3, "zeros", 2)])
def test_nothing_crosses_an_episodes_end_or_a_gap(daemon, kept, stack, pad, n_step):
    options = {"stack": stack, "pad": pad, "n_step": n_step, "gamma": 0.5, "transitions": True, "follow": ["gaze"]}
    batch = whole(daemon, "logs", subset=np.array(kept), shuffle=True, **options)
    assert sorted(batch["index"]) == list(kept) != batch["index"].tolist()
    for at, row in enumerate(batch["index"]):
        episode, step = STEPS[row]
        *stacks, transition = model(row, kept, stack, pad, n_step, 0.5)
        for start, steps in zip(("", "next_"), stacks, strict=True):
            frames = [frame(episode, each or 0) * (each is not None) for each in steps]
            assert np.array_equal(batch[start + "image"][at], np.dstack(frames))
            gazes = [[0, 0] if each is None else [episode, each] for each in steps]
            assert batch[start + "gaze"][at].tolist() == (gazes if stack > 1 else gazes[0])
        assert {name: batch[name][at] for name in transition} == transition
        assert (batch["episode"][at], batch["step"][at], batch["action"][at]) == (episode, step, step % 3)
        assert batch["values"][at, 0] == step
        assert batch["score"][at] == sum(reward(episode, each) for each in range(LENGTHS[episode]))


@pytest.mark.parametrize("pad", ["first", "zeros"])
@pytest.mark.parametrize("windowed", ["image", "gaze"])
def test_a_window_takes_the_place_of_one_keys_stack_in_both_states_of_a_transition(daemon, windowed, pad):
    offsets, stacked = [-2, 0, 1], "gaze" if windowed == "image" else "image"
    value = {"image": frame, "gaze": lambda episode, step: np.array([episode, step])}[windowed]
    options = {"stack": 2, "pad": pad, "n_step": 2, "transitions": True, "follow": ["gaze"], "batch_size": 16}
    plain = whole(daemon, "logs", **options)
    options |= {"windows": {windowed: offsets, "action": [0, 1]}, "shuffle": False, "normalize": None, "prefetch": 1}
    with daemon.connect("logs", **options) as stream:
        batches = [batch for _ in range(3) for batch in stream]
        assert stream.stats()["cache_hits"] >= 16
    for batch in batches:
        assert "next_action" not in batch and batch["action"].shape == (16, 2)
        for key in (stacked, f"next_{stacked}", "reward", "discount"):
            assert np.array_equal(batch[key], plain[key])
        for row, (episode, step) in enumerate(STEPS):
            for key, state in ((windowed, step), (f"next_{windowed}", min(step + 2, LENGTHS[episode]))):
                end = max(state, LENGTHS[episode] - 1)  # Only the final state's own window has the final state.
                is_pad = [not 0 <= state + offset <= end for offset in offsets]
                steps = [value(episode, min(max(state + offset, 0), end)) for offset in offsets]
                expected = [each * (pad == "first" or not beyond) for each, beyond in zip(steps, is_pad, strict=True)]
                assert batch[f"{key}_is_pad"][row].tolist() == is_pad
                assert np.array_equal(batch[key][row], expected), (key, row)


@pytest.mark.parametrize(
    "options",
    [
        {"color": "gray", "normalize": None},
        {"color": "gray", "normalize": None, "layout": "CHW", "pad": "zeros"},
        {"color": "mean", "normalize": "tf", "pad": "zeros", "size": (40, 30)},
        {"normalize": "imagenet", "layout": "CHW", "augment": [HorizontalFlip(1, negate=[])]},
        {"normalize": None, "color": "bgr", "stack": 2},
        {"normalize": None, "stack": 3, "size": (40, 30)},
        {"dtype": "float16", "color": "gray", "augment": [HorizontalFlip(1, negate=[])]},
        {"normalize": "max", "layout": "CHW", "roi": (1, 2, 9, 8)},
    ],
)
def test_stacks_are_their_frames_preprocessed_whether_cached_or_not(daemon, options):
    with daemon.connect("logs", batch_size=16, shuffle=False, transitions=True, **{"stack": 4} | options) as stream:
        spec, epochs = stream.spec, [frozen(stream) for _ in range(20)]
        batch = stream.peek()
    assert all(epoch == frozen([batch]) for epoch in epochs)
    for row, (episode, _) in enumerate(STEPS):
        for key, steps in zip(("image", "next_image"), model(row, range(16), spec.stack, spec.pad, 1, 1), strict=False):
            sources = [frame(episode, step or 0)[:, :: -1 if spec.augment else 1] for step in steps]
            frames = [
                feedline.preprocess(each, spec) * (step is not None) for each, step in zip(sources, steps, strict=True)
            ]
            assert np.array_equal(batch[key][row], np.concatenate(frames, 0 if spec.layout == "CHW" else 2))


def test_one_draw_serves_a_whole_stack_its_next_one_and_its_action(root):
    def noisy(sample, rng):
        return {"image": sample["image"] ^ rng.integers(0, 9, dtype=np.uint8), "corner": sample["image"][0, 0, 0]}

    augment = [feedline.RandomResizedCrop(), HorizontalFlip(remap={"action": [0, 2, 1]}), feedline.ColorJitter(0.5)]
    options = {"batch_size": 16, "size": (9, 9), "augment": augment, "transform": noisy, "workers": 0, "shuffle": False}
    with feedline.load(root / "logs", stack=2, transitions=True, follow="action", **options) as stream:
        stacked = stream.peek()
    with feedline.load(root / "logs", **options) as stream:
        single = stream.peek()
    assert np.array_equal(stacked["image"][..., 3:], single["image"]) and np.array_equal(
        stacked["corner"], single["corner"]
    )
    assert np.array_equal(stacked["image"][..., 3:], stacked["next_image"][..., :3])
    assert np.array_equal(stacked["action"][:, 1], single["action"])
    assert np.array_equal(stacked["next_action"][:, 0], single["action"])
    assert (single["action"] != [step % 3 for _, step in STEPS]).any()


def test_tubs_and_runs(daemon, root):
    tub = whole(daemon, "tub", stack=2, transitions=True)
    images = [opencv_rgb(root / f"tub/images/{i}_cam_image_array_.jpg") for i in (0, 1, 2, 5, 6)]
    pairs = lambda *rows: [np.dstack([images[a], images[b]]) for a, b in rows]
    assert np.array_equal(tub["image"], pairs((0, 0), (0, 1), (1, 2), (3, 3), (3, 4)))
    assert np.array_equal(tub["next_image"], pairs((0, 1), (1, 2), (2, 2), (3, 4), (4, 4)))
    assert (tub["truncated"].tolist(), tub["terminated"].any(), tub["reward"].any()) == ([0, 0, 1, 0, 1], False, False)
    played = whole(daemon, "run.pkl", transitions=True, n_step=2, gamma=0.5)
    assert (played["reward"].tolist(), played["discount"].tolist()) == ([1.625, 2, 1.5], [0.25, 0, 0])


def test_cameras_repeats_and_poses(daemon):
    batch = whole(daemon, "views", images=["image", "camera1", "camera0_repeat0"], transitions=True)
    for key, (camera, repeat) in {"image": (0, 1), "camera1": (1, 1), "camera0_repeat0": (0, 0)}.items():
        assert np.array_equal(
            [batch[key], batch[f"next_{key}"]], [VIEWS[:2, ..., camera, repeat], VIEWS[1:, ..., camera, repeat]]
        )
    assert (batch["action"].tolist(), batch["action"].dtype, batch["terminated"].tolist()) == ([2, 0], np.int64, [0, 1])
    assert np.array_equal(whole(daemon, "poses", transport="frames")["state"], POSES[:2])
    poses = whole(daemon, "poses", stack=2, transitions=True)
    assert "image" not in poses and np.array_equal(poses["next_state"], [POSES[:2], POSES[1:]])
    with daemon.connect("logs", batch_size=1) as stream:
        assert len(stream.table) == 16 and stream.table["image"][9].endswith("10.gz/ep_00000/c0/e00001_r0.png")


def test_a_filtered_table_has_gaps_in_whatever_order_its_rows_are(root):
    table = feedline.index(root / "logs")
    table = table[np.flatnonzero(table["step"] != 2)[::-1].repeat(2)]
    table["gaze"][:] *= 10
    with pytest.warns(feedline.FeedlineWarning, match="next_gaze repeats the last row's"):
        stream = feedline.load(
            table, batch_size=32, stack=3, transitions=True, normalize=None, workers=0, follow="gaze"
        )
    with stream:
        [batch] = stream
    assert np.array_equal(batch["next_gaze"][batch["terminated"], -1], batch["gaze"][batch["terminated"], -1])
    for at in np.flatnonzero(batch["episode"] == 0):
        steps = (batch["image"][at, 0, 1, ::3] - 1).tolist(), batch["next_image"][at, 0, 1, -1] - 1
        assert (
            steps
            == {
                0: ([0] * 3, 1),
                1: ([0, 0, 1], 1),
                3: ([3] * 3, 4),
                4: ([3, 3, 4], 5),
                5: ([3, 4, 5], 6),
                6: ([4, 5, 6], 7),
            }[batch["step"][at]]
        )


def test_each_frame_is_cached_once_however_many_stacks_hold_it(root, serve):
    daemon, once = serve(root / "logs", "--workers", 1, "--threads", 1), (len(STEPS) + len(LENGTHS)) * 84 * 84
    for stack in (1, 4, 9):
        whole(daemon, "logs", size=(84, 84), color="gray", stack=stack, transitions=True)
    wait_until(lambda: daemon.status()["cache"]["bytes"] >= once)
    assert daemon.status()["cache"]["bytes"] <= 1.3 * once


@pytest.mark.parametrize("name", ["log", "log.gz"])
def test_a_log_may_grow_under_a_stream_but_not_be_replaced(tmp_path, name):
    path = write_log(tmp_path / name, [3])
    with feedline.load(path, batch_size=3, stack=2, shuffle=False, cache=0, workers=0, prefetch=1) as stream:
        first = frozen(stream)
        assert len(feedline.index(write_log(path, [2], first=1))) == 5
        assert [frozen(stream) for _ in range(3)] == [first] * 3
        feedline.index(write_log(tmp_path / f"other-{name}", [5], first=5).replace(path))
        with pytest.raises(feedline.DataError, match=f"{name} has changed since it was indexed"):
            [list(stream) for _ in range(3)]


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
def test_a_bad_frame_is_named_and_takes_out_every_stack_that_holds_it(tmp_path):
    (write_tub(tmp_path, range(6)) / "images/2_cam_image_array_.jpg").write_bytes(b"")
    options = {"batch_size": 6, "stack": 2, "transitions": True, "shuffle": False, "workers": 0}
    with feedline.load(tmp_path, **options) as stream:
        pytest.raises(feedline.DataError, stream.peek).match("2_cam_image_array_.jpg is empty")
    with feedline.load(tmp_path, on_error="skip", **options) as stream:
        assert stream.peek()["index"].tolist() == [0, 4, 5]


def test_mistakes(daemon, served, tmp_path):
    pytest.raises(feedline.OptionError, served.connect, batch_size=1, stack=2).match("need episodes")
    for options, words in [
        ({"n_step": 2}, "needs transitions"),
        ({"follow": "eye"}, "no such column"),
        ({"follow": "image"}, "columns of numbers"),
    ]:
        pytest.raises(feedline.OptionError, daemon.connect, "logs", batch_size=1, **options).match(words)
    (tmp_path / "mixed").write_bytes(
        gzip.compress(original_log([[(each, [], None), (each, [1], 0)] for each in (VIEWS[0], POSES[0])]))
    )
    pytest.raises(feedline.DataError, feedline.index, tmp_path / "mixed").match("episode 1: it has other cameras")


def test_a_log_need_fit_neither_in_memory_nor_in_the_cache(tmp_path):
    with feedline.rl.EventLog(tmp_path / "log", True) as log:
        for episode in range(40):
            log.add_just_state(frame(episode, 0, 200, 200))
            for step in range(1, 6):
                log.add(frame(episode, step, 200, 200), 0, 0, terminated=step == 5)
    size = (tmp_path / "log").stat().st_size
    tracemalloc.start()
    table = feedline.index(tmp_path / "log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 5
    with feedline.load(table, batch_size=20, stack=2, normalize=None, cache=size // 5, workers=1) as stream:
        for batch in (batch for _ in range(2) for batch in stream):
            for image, episode, step in zip(batch["image"], batch["episode"], batch["step"], strict=True):
                assert np.array_equal(
                    image, np.dstack([frame(episode, max(0, at), 200, 200) for at in (step - 1, step)])
                )
        assert stream.stats()["cache_hits"] < stream.stats()["samples"] / 2


def test_the_next_states_keys_come_in_the_order_of_follow(daemon):
    for follow in (["gaze", "values"], ["values", "gaze"]):
        *_, first, second, last = whole(daemon, "logs", transitions=True, follow=follow)
        assert [first, second, last] == [f"next_{each}" for each in (*follow, "image")]
