import copy
import pickle
import time
import tracemalloc

import cv2
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import feedline
from feedline.rl import EventLogReader, FrameSkip, FrameStack, LazyFrames, Preprocess, Record
from tests.episodes import Screen, frame, reward
from tests.marks import slow
from tests.pictures import distance, picture
from tests.processes import output_of, python


def pong(**keywords):
    return gym.make("ale_py:ALE/Pong-v5", **keywords)


WRAPPERS = {
    "skip": lambda env, _: FrameSkip(env, 3),
    "preprocess": lambda env, _: Preprocess(
        env, size=(8, 9), normalize="imagenet", dtype="float16", stack=2, pad="zeros"
    ),
    "stack": lambda env, _: FrameStack(env, 3),
    "compressed": lambda env, _: FrameStack(Preprocess(env, color="gray", layout="CHW"), 2, True, pad="zeros"),
    "record": lambda env, folder: Record(env, folder / "log"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [name if name in ("compressed", "record") else slow(name) for name in WRAPPERS])
def test_each_passes_the_checker_on_a_real_game_and_keeps_its_results_apart(name, tmp_path, monkeypatch):
    with WRAPPERS[name](pong(), tmp_path) as env:
        monkeypatch.setitem(env.metadata, "render_modes", ["rgb_array"])  # There is no screen here.
        check_env(env)
    with WRAPPERS[name](Screen(length=50), tmp_path) as env:
        observations, copies = [env.reset(seed=1)[0]], []
        for _ in range(5):
            copies.append(np.array(observations[-1]))
            observations.append(env.step(0)[0])
    assert all(np.array_equal(kept, then) for kept, then in zip(observations, copies, strict=False))
    assert all(each in env.observation_space for each in observations)


def test_frame_skip_sums_rewards_and_stops_at_the_end():
    env, renders = FrameSkip(screen := Screen(5, "truncated"), 3, render=True, seconds_per_frame=0.01), []
    screen.render = lambda: renders.append(screen.step_number)
    env.reset(seed=0)
    started, first, last = time.monotonic(), env.step(1), env.step(2)
    assert time.monotonic() - started >= 0.05 and renders == [1, 2, 3, 4, 5] and screen.actions == [1, 1, 1, 2, 2]
    assert np.array_equal([first[0], last[0]], [frame(screen.episode, 3), frame(screen.episode, 5)])
    assert (first[1:4], last[1:4]) == ((3.75, False, False), (reward(0, 3) + reward(0, 4), False, True))


@pytest.mark.parametrize(
    "options",
    [
        {"size": (84, 84), "color": "gray", "stack": 4, "layout": "CHW", "normalize": "max", "pad": "zeros"},
        {
            "roi": (0, 34, 160, 160),
            "size": (50, 50),
            "stack": 2,
            "augment": [feedline.CenterCrop(0.9)],
            "normalize": "tf",
        },
    ],
)
def test_the_policy_sees_the_bytes_that_a_stream_serves_of_its_recording(tmp_path, options):
    spec = feedline.Spec(batch_size=40, shuffle=False, transitions=True, **options)
    seen, following = [], []
    with Preprocess(
        Record(pong(max_episode_steps=20), tmp_path / "log"), feedline.Spec.from_json(spec.to_json())
    ) as env:
        for seed in (0, 1):
            episode = [env.reset(seed=seed)[0], *(env.step(step % 6)[0] for step in range(20))]
            seen, following = seen + episode[:-1], following + episode[1:]
    with feedline.load(tmp_path / "log", workers=0, **vars(spec)) as stream:
        [batch] = stream
    assert (batch["image"].tobytes(), batch["next_image"].tobytes()) == (
        np.array(seen).tobytes(),
        np.array(following).tobytes(),
    )
    assert (batch["action"].tolist(), batch["truncated"].sum()) == ([step % 6 for step in range(20)] * 2, 2)


def test_the_mario_recipe():
    class Mario(Screen):
        observation_space = gym.spaces.Box(0, 255, (240, 256, 3), np.uint8)
        reset = lambda self, **_: (picture(super().reset()[1]["lives"], 240, 256), {})
        step = lambda self, action: (picture(10 + super().step(action)[4]["lives"], 240, 256), 0, False, False, {})

    env = Preprocess(
        FrameSkip(Mario(), 4), roi=(0, 40, 256, 182), size=(84, 84), color="gray", normalize="max", layout="CHW"
    )
    env = FrameStack(env, 4, pad="zeros")
    env.reset()
    stack = np.asarray(env.step(0)[0])
    lumas = [
        cv2.resize(picture(seed, 240, 256)[40:222] @ [0.299, 0.587, 0.114], (84, 84), interpolation=cv2.INTER_AREA)
        for seed in (3, 9)
    ]
    assert (stack.shape, stack.dtype, stack[:2].any()) == ((4, 84, 84), np.float32, False)
    assert distance(stack[2:], np.array([luma / luma.max() for luma in lumas])) < 2.5 / 255


@pytest.mark.parametrize(("compress", "most"), [(False, 1.1), (True, 0.1)])
def test_lazy_stacks_hold_each_frame_once(compress, most):
    with FrameStack(pong(), 4, compress) as env:
        env.reset(seed=0)
        tracemalloc.start()
        stacks = [env.step(0)[0] for _ in range(100)]
        used = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert used < most * 100 * 210 * 160 * 3 and np.array_equal(stacks[50][..., 3:], stacks[51][..., :9])


@pytest.mark.parametrize("compress", [False, True])
def test_lazy_frames_act_as_an_array(compress):
    frames = [frame(0, step)[..., 0] for step in range(3)]
    lazy, array = LazyFrames(frames, compress), np.array(frames)
    frames[0][:] = 0
    np.asarray(lazy)[:] = 0
    assert (lazy.shape, lazy.dtype, len(lazy), lazy.ndim, lazy.max()) == (array.shape, array.dtype, 3, 3, array.max())
    for ours, theirs in [
        (lazy / 2, array / 2),
        (lazy[1], array[1]),
        (lazy == array, array == array),
        (np.stack([lazy]), array[None]),
    ]:
        assert np.array_equal(ours, theirs)
    assert pickle.loads(pickle.dumps(lazy)) == copy.deepcopy(lazy) == lazy != LazyFrames(frames)


def test_record_tells_termination_from_truncation_and_can_share_a_log(tmp_path):
    with feedline.rl.EventLog(tmp_path / "log", True) as log:
        envs = [Record(Screen(2, ending), log, columns=["lives"]) for ending in ("terminated", "truncated")]
        for call in (
            lambda env: env.reset(),
            *[lambda env: env.step(1)] * 2,
            lambda env: env.reset(),
            lambda env: env.reset(),
        ):
            list(map(call, envs))
        assert len(list(EventLogReader(tmp_path / "log").entries())) == 2
        envs[0].step(2)
        envs[0].close()
    table = feedline.index(tmp_path / "log")
    assert (table["terminated"].tolist(), table["truncated"].tolist()) == ([0, 1, 0, 0, 0], [0, 0, 0, 1, 1])
    assert (table["lives"].tolist(), table["action"].tolist()) == ([3, 2, 3, 2, 3], [1, 1, 1, 1, 2])


def test_record_keeps_vectors_and_continuous_actions(tmp_path):
    with Record(gym.make("Pendulum-v1"), tmp_path / "log") as env:
        states = [env.reset(seed=0)[0], env.step([1])[0], env.step([-2])[0]]
    table = feedline.index(tmp_path / "log")
    assert np.array_equal(table["state"], states[:2])
    assert (table["action"].tolist(), table["action"].dtype) == ([[1], [-2]], np.float32)
    with feedline.load(tmp_path / "log", batch_size=2, shuffle=False, stack=3, pad="zeros", workers=0) as stream:
        live = Preprocess(gym.make("Pendulum-v1"), stream.spec)
        seen = [live.reset(seed=0)[0], live.step([1])[0]]
        assert np.array_equal(stream.peek()["state"], seen) and seen[0] in live.observation_space
    pytest.raises(feedline.OptionError, Preprocess, Preprocess(Screen())).match("uint8")


def test_an_episode_in_progress_is_written_however_its_log_ends(tmp_path):
    def begun(path):
        env = Record(Screen(), path)
        env.reset(), env.step(0)
        return env

    begun(tmp_path / "log")
    with feedline.rl.EventLog(tmp_path / "log", True) as log:
        env = begun(log)
    env.close()
    assert feedline.index(tmp_path / "log")["truncated"].tolist() == [True, True]


def played(env, episodes, resets_itself):
    """The observations of each episode. An environment that resets itself spends a step on that."""
    seen = []
    for number in range(episodes):
        seen.append([np.array((env.step(0) if number and resets_itself else env.reset(seed=None if number else 0))[0])])
        while not (step := env.step(1))[2]:
            seen[-1].append(np.array(step[0]))
        seen[-1].append(np.array(step[0]))
    env.close()
    return np.array(seen)


@pytest.mark.parametrize("between", [lambda env: env, lambda env: FrameSkip(env, 2)], ids=["directly", "frame skip"])
def test_record_stores_every_episode_of_an_environment_that_resets_itself(tmp_path, between):
    played(Record(between(Screen()), tmp_path / "by hand", ["lives"]), 10, False)
    played(Record(between(gym.wrappers.Autoreset(Screen())), tmp_path / "inside", ["lives"]), 10, True)
    played(gym.wrappers.Autoreset(Record(between(Screen()), tmp_path / "outside", ["lives"])), 10, True)
    expected, *others = (list(EventLogReader(tmp_path / name).entries()) for name in ("by hand", "inside", "outside"))
    assert len(expected) == 10 and others == [expected, expected]


@pytest.mark.parametrize("name", ["skip", "preprocess", "stack"])
def test_no_frame_or_action_crosses_an_automatic_reset(name):
    by_hand = played(WRAPPERS[name](Screen(), None), 3, False)
    assert np.array_equal(played(WRAPPERS[name](gym.wrappers.Autoreset(Screen()), None), 3, True), by_hand)


def test_record_refuses_a_step_that_belongs_to_no_episode(tmp_path):
    with Record(Screen(length=1), tmp_path / "log") as env:
        pytest.raises(feedline.OptionError, env.step, 0).match("Call reset")
        env.reset(), env.step(0)
        pytest.raises(feedline.OptionError, env.step, 0).match("Call reset")
    assert len(list(EventLogReader(tmp_path / "log").entries())) == 1


def test_logs_need_no_gymnasium_and_the_wrappers_say_how_to_get_it():
    code = """
        import json, sys
        sys.modules["gymnasium"] = None
        from feedline.rl import EventLog, foveate
        try:
            from feedline.rl import Record
        except ImportError as error:
            print(json.dumps(str(error)))
    """
    assert "pip install gymnasium" in output_of(python(code))
