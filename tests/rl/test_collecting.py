import random

import cv2
import gymnasium as gym
import numpy as np
import pytest

import feedline
from feedline.rl import collect, create_trajectory, foveate
from tests.episodes import Screen, frame
from tests.pictures import distance, noise


def test_one_call_a_step_on_a_batch_of_one_shape():
    calls = []

    def policy(batch):
        calls.append(batch)
        return np.eye(3)[[1, 2]], {"call": [len(calls)] * 2}

    episodes = collect([Screen(2), Screen(9)], policy, 3, max_steps=5)
    assert [(each.env, each.terminated, each.actions.tolist()) for each in episodes] == [
        (0, True, [1, 1]),
        (1, False, [2] * 5),
        (0, True, [1, 1]),
    ]
    assert np.shape(calls) == (5, 2, 12, 16, 3) and not calls[4][0].any()
    assert np.array_equal([batch[1] for batch in calls], episodes[1].observations[:5])
    assert np.array_equal(episodes[1].observations[5], frame(int(episodes[1].observations[0, 0, 0, 0]) - 1, 5))
    assert (episodes[2].columns["call"].tolist(), episodes[2].rewards.tolist()) == ([3, 4], [1, 1.25])


def test_epsilon_is_seeded_and_leaves_the_global_generators_alone():
    def play(seed):
        episodes = collect([Screen(200), Screen(200)], lambda _: [0, 0], 6, epsilon=0.3, seed=seed)
        return np.array([[*each.actions, each.observations[0, 0, 0, 0]] for each in episodes])

    before = random.getstate(), np.random.get_state()[1].tolist()
    once, again, other = play(1), play(1), play(2)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())
    assert np.array_equal(once, again) and not np.array_equal(once, other) and len(np.unique(once, axis=0)) == 6
    assert abs((once[:, :-1] != 0).mean() - 0.2) < 0.04


def test_the_log_has_the_raw_frames_and_a_stream_serves_what_the_policy_saw(tmp_path):
    spec, seen = feedline.Spec(batch_size=6, shuffle=False, size=(5, 6), color="gray", stack=3), []

    def policy(batch):
        seen.append(batch[0])
        if len(seen) == 7:
            raise KeyboardInterrupt
        return [len(seen) % 3], {"values": [[len(seen), 0.5]]}

    with pytest.raises(KeyboardInterrupt):
        collect(Screen(4), policy, 2, path=tmp_path / "log", spec=spec)
    with feedline.load(tmp_path / "log", workers=0, **vars(spec)) as stream:
        [batch] = stream
    assert np.array_equal(batch["image"], seen[:6]) and batch["values"][:, 0].tolist() == [1, 2, 3, 4, 5, 6]
    assert (batch["terminated"].tolist(), batch["truncated"].tolist()) == ([0, 0, 0, 1, 0, 0], [0] * 5 + [1])


def test_mistakes():
    for envs, result, words in [
        ([Screen()] * 2, [0, 0], "separate"),
        ([Screen(), gym.make("CartPole-v1")], [0, 0], "one shape"),
        ([Screen()], [3], r"from 0 to 2, or values of shape \(1, 3\)"),
        ([Screen()], 0, r"shape \(1,\)"),
        ([Screen()], None, "array of numbers"),
    ]:
        pytest.raises(feedline.OptionError, collect, envs, lambda _, result=result: result).match(words)
    pytest.raises(feedline.OptionError, foveate, np.zeros((2, 8, 8, 4)), np.zeros(2), np.zeros(2)).match("stack")


def foveated(image, x, y):
    image = image.astype(float)
    blurred = cv2.GaussianBlur(image, (15, 15), 1000, borderType=cv2.BORDER_REFLECT_101)
    rows, columns = np.indices(image.shape)
    m = np.maximum(0, np.hypot(columns - x, rows - y) - 20)
    m = (m - m.min()) / (np.ptp(m) or 1)
    return ((1 - m) * image + 50 * m * blurred) / (1 + 49 * m)


@pytest.mark.parametrize("size", [(84, 84), (50, 90), (9, 9)])
def test_foveation_follows_its_formula(size):
    frames = np.array([noise(seed, *size) for seed in range(2)])
    x, y = np.float32([[42, 0, 70.5], [-40, 4, 83]]), np.float32([[42, 30, 3], [10, 4, 83]])
    expected = [[foveated(frames[b, ..., k], x[b, k], y[b, k]) for k in range(3)] for b in range(2)]
    result = foveate(frames, x, y)
    assert result.dtype == np.float32 and distance(result, np.moveaxis(expected, 1, -1)) < 0.02
    assert distance(foveate(frames[0, ..., 1], 0, 30), expected[0][1]) < 0.02


@pytest.mark.extras
def test_foveation_of_tensors_has_true_gradients_to_the_gaze():
    torch = pytest.importorskip("torch")
    frames = noise(0, 40, 50)[None]
    x, y = (
        torch.tensor([each], dtype=torch.float64, requires_grad=True) for each in ([10.0, 20.3, 33], [7.0, 3.1, 30])
    )
    assert (
        distance(
            foveate(torch.tensor(frames), x, y).detach().numpy(),
            foveate(frames, x.detach().numpy(), y.detach().numpy()),
        )
        < 0.02
    )
    assert torch.autograd.gradcheck(lambda x, y: foveate(frames, x + 0.01, y + 0.02).square().mean(), (x, y))
    foveate(frames, x, y).square().mean().backward()
    assert x.grad.isfinite().all() and x.grad.abs().min() > 0


@pytest.mark.slow
def test_the_gaze_recipe_on_real_games():
    inputs = []

    def model(batch):
        inputs.append(batch)
        return np.eye(4)[[1, 1]]

    def blurrer(batch):
        assert np.array_equal(batch, inputs[-1])
        return np.full((2, 4), len(inputs) % 80) + np.arange(4), np.full((2, 4), 9)

    transitions = create_trajectory(model, blurrer, 2, 0.5, 0, "ALE/Breakout-v5", seed=3)
    ends = [at for at, each in enumerate(transitions) if each[4]]
    games = transitions[: ends[0] + 1], transitions[ends[0] + 1 :]
    assert ends[1:] == [len(transitions) - 1] and len(games[0]) != len(games[1])
    assert np.shape(inputs) == (max(map(len, games)), 2, 84, 84, 4) and inputs[0].dtype == np.float32
    for number, game in enumerate(games):
        assert not np.any([batch[number] for batch in inputs[len(game) :]])
        assert game[0].x.tolist() == game[0].y.tolist() == [42] * 4 and game[0].state.dtype == np.uint8
        for step, (state, _, _, next_state, _, x, y, next_x, next_y) in enumerate(game):
            assert (
                np.array_equal(next_state[..., :3], state[..., 1:]) and next_x[0] == (step + 1) % 80 and next_y[0] == 9
            )
            assert step > 30 or distance(inputs[step][number], foveate(state, x, y)) < 0.01
            assert not step or (
                np.array_equal(state, game[step - 1].next_state) and np.array_equal(x, game[step - 1].next_x)
            )
    assert {each.reward for each in transitions} == {0, 0.1}
    assert 0.5 < np.mean([each.action == 1 for each in transitions]) < 0.75


def test_noise_a_random_gaze_and_truncation():
    def play(**keywords):
        still = np.zeros((1, 4))
        return create_trajectory(
            lambda _: np.eye(6)[:1], lambda _: (still, still), 1, 0, 1, "ALE/Pong-v5", max_steps=5, seed=0, **keywords
        )

    clean, fixed, fresh = (
        np.int16([each.next_state[..., 3] for each in play(**keywords)])
        for keywords in ({"noise": 0}, {}, {"fresh_noise": True})
    )
    with gym.wrappers.AtariPreprocessing(gym.make("ale_py:ALE/Pong-v5", frameskip=1), noop_max=0) as plain:
        plain.reset(seed=0)
        assert np.array_equal(clean, [plain.step(0)[0] for _ in range(5)])
    is_dark = (clean < 146).all(0)
    assert ((fixed - clean).min(), (fixed - clean).max()) == ((fresh - clean).min(), (fresh - clean).max()) == (0, 109)
    assert not np.ptp(fixed - clean, axis=0)[is_dark].any() and np.ptp(fresh - clean, axis=0)[is_dark].all()
    transitions = play()
    gazes = np.array([each[7:] for each in transitions])
    assert not any(each.done for each in transitions) and 0 <= gazes.min() < 20 and 60 < gazes.max() <= 83
