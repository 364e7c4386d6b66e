"""The gaze recipe: Atari games played by a policy that sees sharply only where a second model looks."""

import contextlib
import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks
from feedline.core.errors import OptionError
from feedline.core.spec import Spec
from feedline.rl._collecting import collect
from feedline.rl._extras import numbers
from feedline.rl._foveation import foveate
from feedline.rl._gymnasium import Env, gym

Array = NDArray[Any]


class Transition(NamedTuple):
    state: Array
    action: int
    reward: float
    next_state: Array
    done: bool
    x: Array
    y: Array
    next_x: Array
    next_y: Array


def create_trajectory(
    model: Callable[[Array], Any],
    blurrer: Callable[[Array], Any],
    batch: int,
    epsilon: float,
    epsilon_blurrer: float,
    env_name: str,
    *,
    seed: int | None = None,
    max_steps: int = 10_000,
    reward_scale: float = 0.1,
    noise: int = 110,
    fresh_noise: bool = False,
    noise_seed: int = 0,
    skip: int = 4,
    size: int = 84,
    stack: int = 4,
    **foveation: Any,
) -> list[Transition]:
    """Plays `batch` games at once to their ends, and returns their transitions, game after game.

    Each step, `model` gives action values and `blurrer` the next `(x, y)`, both from the same foveated float32 batch
    of (batch, size, size, stack) in levels from 0 to 255. A transition is `(state, action, reward, next state, done,
    x, y, next x, next y)`, with unblurred uint8 states. Reaching `max_steps` is not `done`.

    Levels below `noise` are added to the frames: the one pattern of `noise_seed`, or with `fresh_noise` new ones.
    Without `seed`, every call plays other games. Further keywords go to `foveate`.
    """
    batch, size, skip, stack = (
        checks.checked(name, value, checks.whole(1))
        for name, value in (("batch", batch), ("size", size), ("skip", skip), ("stack", stack))
    )
    if unknown := foveation.keys() - (foveate.__kwdefaults__ or {}).keys():
        raise OptionError(f"create_trajectory has no keyword {min(unknown)!r}. See its help for those that it has.")
    noise = checks.checked("noise", noise, checks.whole(0, 256))
    epsilon_blurrer = checks.checked("epsilon_blurrer", epsilon_blurrer, checks.number(0, 1))
    rng = np.random.default_rng(checks.checked("seed", seed, checks.optional(checks.whole(0))))
    pattern = np.random.default_rng(noise_seed).integers(0, max(1, noise), (size, size))
    gaze = np.full((2, batch, stack), size // 2, np.float32)

    def noisy(frame: Array) -> Array:
        added = rng.integers(0, max(1, noise), frame.shape) if fresh_noise else pattern
        return np.minimum(frame + added, 255).astype(np.uint8)

    def policy(states: Array) -> tuple[Any, dict[str, Array]]:
        nonlocal gaze
        before, seen = gaze, foveate(states, gaze[0], gaze[1], **foveation)
        values, gaze = model(seen.copy()), _gaze_of(blurrer(seen), gaze.shape)
        explores = rng.random(batch) < epsilon_blurrer
        gaze[:, explores] = rng.uniform(0, size - 1, gaze[:, explores].shape)
        return values, {"gazes": np.concatenate([before, gaze]).transpose(1, 0, 2)}

    with contextlib.ExitStack() as cleanup:
        envs: list[Env] = []
        for _ in range(batch):
            game = gym.wrappers.AtariPreprocessing(cleanup.enter_context(_make_atari(env_name)), 0, skip, size)
            envs.append(gym.wrappers.TransformObservation(game, noisy, game.observation_space))
        spec = Spec(batch_size=batch, color="mean", normalize=None, stack=stack)
        episodes = collect(envs, policy, spec=spec, epsilon=epsilon, max_steps=max_steps, seed=int(rng.integers(2**63)))
    transitions = []
    for episode in episodes:
        frames, steps = np.moveaxis(np.asarray(episode.observations), 0, -1), len(episode.actions)
        states = [frames.take(np.arange(at + 1 - stack, at + 1).clip(0), -1) for at in range(steps + 1)]
        for at, gazes in enumerate(episode.columns["gazes"]):
            outcome = int(episode.actions[at]), float(episode.rewards[at]) * reward_scale, states[at + 1]
            transitions.append(Transition(states[at], *outcome, episode.terminated and at == steps - 1, *gazes))
    return transitions


def _gaze_of(result: Any, shape: tuple[int, ...]) -> Array:
    parts = [numbers("What blurrer returns", each) for each in result] if np.iterable(result) else []
    if [part.shape for part in parts] != [shape[1:]] * 2 or not np.isfinite(parts).all():
        raise OptionError(f"blurrer must return finite x and y, each of shape {shape[1:]}; got {result!r:.100}.")
    return np.array(parts, np.float32)


def _make_atari(name: str) -> Env:
    """Makes an Atari game. The "ale_py:" prefix has Gymnasium import ale-py, which registers the games."""
    prefix = "ale_py:" if ":" not in name and importlib.util.find_spec("ale_py") else ""
    try:
        return gym.make(prefix + name, frameskip=1)
    except (gym.error.Error, TypeError) as error:
        raise OptionError(
            f'env_name must be an Atari game such as "ALE/Pong-v5", with ale-py installed (pip install ale-py): {error}'
        ) from None
