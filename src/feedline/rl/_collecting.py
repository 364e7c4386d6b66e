"""Playing several environments with one policy."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core import checks
from feedline.core.errors import OptionError
from feedline.core.spec import Spec, spec_of
from feedline.rl._extras import numbers
from feedline.rl._gymnasium import Env, box_of, gym, has_pixels
from feedline.rl._log import EventLog, Path

Array = NDArray[Any]


@dataclasses.dataclass(frozen=True)
class Episode:
    """An episode of T steps. `observations` has the environment's own T + 1, or is None if they went into a log."""

    observations: Array | None
    actions: Array
    rewards: Array
    terminated: bool
    """False if the episode was truncated."""
    columns: dict[str, Array]
    env: int
    """The index in `envs` of the environment that played the episode."""


class _EnvRunner:
    """One environment and its current episode."""

    def __init__(
        self, number: int, env: Env, seed: np.random.SeedSequence, spec: Spec | None, log: EventLog | None
    ) -> None:
        self._number, self._env, self._log = number, env, log
        for_env, for_actions, for_chance = seed.generate_state(3).tolist()
        self._seed: int | None = for_env >> 1
        self._exploration, self._actions = np.random.default_rng(for_chance), copy.deepcopy(env.action_space)
        self._actions.seed(for_actions)
        self._observer = None
        if spec is not None:
            from feedline.rl._observing import Observer  # Imported late, since it imports Numba.

            self._observer = Observer(spec_of(spec, {}))
        self.seen: Array | None = None
        """What the policy sees; None between episodes."""
        self.steps: list[tuple[Array, float, dict[str, Array]]] = []

    def begin(self) -> None:
        observation = np.array(self._env.reset(seed=self._seed)[0])
        self._seed, self.steps, self._observations = None, [], [observation]
        if self._log:
            self._draft = self._log._begin_draft(observation, None)
        self.seen = self._observer.first(observation) if self._observer else observation

    def step(self, action: Array, columns: dict[str, Array], epsilon: float, max_steps: int | None) -> Episode | None:
        action = np.asarray(
            self._actions.sample() if self._exploration.random() < epsilon else action, self._actions.dtype
        )
        result, reward, terminated, truncated, _ = self._env.step(action.copy() if action.ndim else action.item())
        observation = np.array(result)
        if self._log:
            self._draft.add(observation, columns, (action, float(reward)))
        else:
            self._observations.append(observation)
        self.steps.append((action, float(reward), columns))
        if terminated or truncated or len(self.steps) == max_steps:
            return self.end(bool(terminated))
        self.seen = self._observer.next(observation) if self._observer else observation
        return None

    def end(self, terminated: bool) -> Episode:
        self.seen = None
        if self._log:
            self._log._finish_draft(self._draft, truncated=not terminated)
        actions, rewards, columns = zip(*self.steps, strict=True)
        stored = {name: np.array([step[name] for step in columns]) for name in columns[0]}
        observations = None if self._log else np.array(self._observations)
        return Episode(observations, np.array(actions), np.array(rewards, np.float32), terminated, stored, self._number)


def collect(
    envs: Sequence[Env] | Env,
    policy: Callable[[Array], Any],
    episodes: int | None = None,
    *,
    path: Path | None = None,
    spec: Spec | None = None,
    epsilon: float = 0,
    max_steps: int | None = None,
    seed: int = 0,
) -> list[Episode]:
    """Plays `episodes` in all, by default one in each environment, and returns them in the order that they began.

    The policy is called once a step, on a batch with a row for each environment; those that are done are zeros. It
    returns actions, or for discrete actions their values, and may return `(actions, columns)` to store more for each
    step. With `spec`, it sees what a stream with that spec serves, while the environment's own frames are kept.
    With `path`, each episode is appended to that event log when it ends. The environments stay open.
    """
    envs = list(envs) if isinstance(envs, Sequence) else [envs]
    if (
        not envs
        or not all(isinstance(env, gym.Env) for env in envs)
        or len({id(env.unwrapped) for env in envs}) < len(envs)
    ):
        raise OptionError(
            "envs must be a list of separate Gymnasium environments, such as [gym.make(name) for _ in range(8)]."
        )
    if (
        len({(box_of(env, "collect").shape, env.action_space.shape) for env in envs}) > 1
        or envs[0].action_space.shape is None
    ):
        raise OptionError("The environments must have one shape of observations and one of actions. Wrap them alike.")
    wanted = checks.checked("episodes", len(envs) if episodes is None else episodes, checks.whole(1))
    epsilon = checks.checked("epsilon", epsilon, checks.number(0, 1))
    max_steps = checks.checked("max_steps", max_steps, checks.optional(checks.whole(1)))
    seeds = np.random.SeedSequence(checks.checked("seed", seed, checks.whole(0, 2**64 - 1))).spawn(len(envs))
    with contextlib.nullcontext() if path is None else EventLog(path, has_pixels(envs[0].observation_space)) as log:
        games = [_EnvRunner(number, env, seeds[number], spec, log) for number, env in enumerate(envs)]
        playing: dict[_EnvRunner, int] = {}
        finished: dict[int, Episode] = {}
        while len(finished) < wanted:
            for game in games:
                if game not in playing and len(finished) + len(playing) < wanted:
                    game.begin()
                    playing[game] = len(finished) + len(playing)
            blank = np.zeros_like(next(iter(playing)).seen)
            batch = np.array([blank if game.seen is None else game.seen for game in games])
            actions, columns = _parse_policy_output(policy(batch), envs[0].action_space, len(games))
            for at, game in enumerate(games):
                own = {name: values[at] for name, values in columns.items()}
                if game in playing and (episode := game.step(actions[at], own, epsilon, max_steps)):
                    finished[playing.pop(game)] = episode
    return [finished[number] for number in range(wanted)]


def _parse_policy_output(result: Any, space: gym.Space[Any], count: int) -> tuple[Array, dict[str, Array]]:
    has_columns = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
    actions = numbers("What the policy returns", result[0] if has_columns else result)
    columns = {name: numbers(f"The column {name!r}", each) for name, each in result[1].items()} if has_columns else {}
    shape, alternative = (count, *(space.shape or ())), ""
    if isinstance(space, gym.spaces.Discrete):
        alternative = f" from {space.start} to {space.start + space.n - 1}, or values of shape ({count}, {space.n})"
        if actions.shape == (count, space.n):
            actions = actions.argmax(1) + space.start
    is_valid = not alternative or np.isin(actions, np.arange(space.n) + space.start).all()  # type: ignore[attr-defined]
    if actions.shape != shape or not is_valid or any(each.shape[:1] != (count,) for each in columns.values()):
        raise OptionError(
            f"The policy must return actions of shape {shape}{alternative}, and a row for each environment in any "
            f"column; got shape {actions.shape}, starting with {actions.ravel()[:4].tolist()}."
        )
    return actions, columns
