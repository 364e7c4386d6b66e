"""Gymnasium wrappers. An array that one returns is never changed later, by it or by the wrapped environment."""

import collections
import copy
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core import checks
from feedline.core.errors import OptionError
from feedline.core.spec import Spec, spec_of
from feedline.rl._gymnasium import Env, box_of, gym, has_pixels
from feedline.rl._lazy import Frame, LazyFrames, stacked
from feedline.rl._log import Draft, EventLog, Path

Step = tuple[Any, Any, bool, bool, dict[str, Any]]


class _Resets:
    """Tracks an inner `Autoreset`, which turns the step after an episode's end into a reset that wrappers must see."""

    def __init__(self, env: Env) -> None:
        while isinstance(env, gym.Wrapper) and not isinstance(env, gym.wrappers.Autoreset):
            env = env.env
        self._wrapper = env if isinstance(env, gym.wrappers.Autoreset) else None

    @property
    def is_due(self) -> bool:
        """Whether the next step will be such a reset."""
        return bool(self._wrapper and self._wrapper.autoreset)


class FrameSkip(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Repeats each action, sums the rewards and gives the last frame, with no max-pooling.

    It stops at an episode's end. For watching, it can `render` each frame and hold it for `seconds_per_frame`.
    """

    def __init__(self, env: Env, skip: int = 4, render: bool = False, seconds_per_frame: float = 0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, skip=skip, render=render, seconds_per_frame=seconds_per_frame)
        gym.Wrapper.__init__(self, env)
        self._skip, self._renders = checks.checked("skip", skip, checks.whole(1)), render
        self._seconds = checks.checked("seconds_per_frame", seconds_per_frame, checks.number(0, 3600))
        self._resets = _Resets(env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return _copied(observation), info

    def step(self, action: Any) -> Step:
        total = 0.0
        for _ in range(1 if self._resets.is_due else self._skip):
            due = time.monotonic() + self._seconds
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if self._renders:
                self.env.render()
            if self._seconds:
                time.sleep(max(0.0, due - time.monotonic()))
            if terminated or truncated:
                break
        return _copied(observation), total, terminated, truncated, info


def _copied(observation: Any) -> Any:
    return observation if isinstance(observation, LazyFrames) else copy.deepcopy(observation)


class Preprocess(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Gives the bytes that a stream with this spec serves, its `stack` too, short of random augmentations.

    Pass the stream's `spec`, or options as keywords; keywords override a spec. Observations are NumPy arrays.
    """

    def __init__(self, env: Env, spec: Spec | None = None, **options: Any) -> None:
        from feedline.rl._observing import Observer, is_state  # Imported late, since it imports Numba.

        gym.utils.RecordConstructorArgs.__init__(self, spec=spec, _disable_deepcopy=True, **options)
        gym.Wrapper.__init__(self, env)
        space, chosen = box_of(env, "Preprocess"), spec_of(spec, options)
        self._observer, self._layout, self._resets = Observer(chosen), chosen.layout, _Resets(env)
        example = Observer(chosen).first(np.zeros(space.shape, space.dtype))
        low, high = self._observer.bounds(example.dtype)
        if is_state(space.shape):
            low, high = min(0, space.low.min()), max(0, space.high.max())
        self.observation_space = gym.spaces.Box(low, high, example.shape, example.dtype.type)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observer.first(observation), info

    def step(self, action: Any) -> Step:
        observe = self._observer.first if self._resets.is_due else self._observer.next
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observe(observation), reward, terminated, truncated, info


class _StackSpace(gym.spaces.Box):
    def contains(self, x: Any) -> bool:
        return super().contains(np.asarray(x) if isinstance(x, LazyFrames) else x)


class FrameStack(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """The last frames as `LazyFrames`, oldest first, padded at an episode's start with its "first" frame or "zeros".

    Pictures are joined on the channel axis: that of `layout`, or else of the `Preprocess` below, or else the last.
    Other observations get a new first axis.
    """

    def __init__(
        self, env: Env, stack: int = 4, lz4_compress: bool = False, *, pad: str = "first", layout: str | None = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, stack=stack, lz4_compress=lz4_compress, pad=pad, layout=layout)
        gym.Wrapper.__init__(self, env)
        space, below = box_of(env, "FrameStack"), env
        while isinstance(below, gym.Wrapper) and not isinstance(below, Preprocess):
            below = below.env
        layout = layout or (below._layout if isinstance(below, Preprocess) else "HWC")
        self._layout = checks.checked("layout", layout, checks.one_of("HWC", "CHW"))
        self._stack = checks.checked("stack", stack, checks.whole(1))
        self._compress = checks.checked("lz4_compress", lz4_compress, checks.flag)
        zeros, low, high = Frame(np.zeros_like(space.low), self._compress), space.low, space.high
        self._zeros = zeros if checks.checked("pad", pad, checks.one_of("first", "zeros")) == "zeros" else None
        if self._zeros:
            low, high = np.minimum(low, zeros.array()), np.maximum(high, zeros.array())
        low, high = (stacked([bound] * self._stack, self._layout) for bound in (low, high))
        self.observation_space = _StackSpace(low, high, dtype=low.dtype.type)
        self._frames: collections.deque[Frame] = collections.deque(maxlen=self._stack)
        self._resets = _Resets(env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._frames.clear()
        return self._push(observation), info

    def step(self, action: Any) -> Step:
        if self._resets.is_due:
            self._frames.clear()
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._push(observation), reward, terminated, truncated, info

    def _push(self, observation: Any) -> LazyFrames:
        frame = Frame(np.asarray(observation, self.observation_space.dtype), self._compress)
        self._frames.extend([*[self._zeros or frame] * (self._stack - len(self._frames) - 1), frame])
        return LazyFrames(self._frames, layout=self._layout)


class Record(gym.Wrapper[Any, Any, Any, Any]):
    """Appends each episode to an event log when it ends. One that is reset or closed sooner counts as truncated.

    `path` may be an open `EventLog`, which several environments can then share. `columns` names entries of `info`
    to store too. With `Autoreset` inside or outside it, every episode is stored.
    """

    def __init__(self, env: Env, path: Path | EventLog, columns: Sequence[str] = ()) -> None:
        super().__init__(env)
        self._names = checks.checked("columns", columns, checks.names)
        self._owns_log = not isinstance(path, EventLog)
        self._log = path if isinstance(path, EventLog) else EventLog(path, has_pixels(env.observation_space))
        self._draft: Draft | None = None
        self._resets = _Resets(env)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """The environment's spec without this wrapper, since a copy made from it would be the log's second writer."""
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._finish(truncated=True)
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin(observation, info)
        return _copied(observation), info

    def step(self, action: Any) -> Step:
        self._log._check_open()
        if self._resets.is_due:
            return self._step_that_resets(action)
        taken = np.array(action, getattr(self.action_space, "dtype", None))
        if self._draft is None:
            raise OptionError(
                "Record has no episode for this step, which would be lost. Call reset() on it first, and after each "
                "episode's end, or let gymnasium.wrappers.Autoreset do that."
            )
        observation, reward, terminated, truncated, info = self.env.step(action)
        if missing := [name for name in self._names if name not in info]:
            raise OptionError(f"columns names {missing[0]!r}, and this step's info has only {list(info)}.")
        self._draft.add(observation, {name: info[name] for name in self._names}, (taken, float(reward)))
        if terminated or truncated:
            self._finish(truncated=not terminated)
        return _copied(observation), reward, terminated, truncated, info

    def _step_that_resets(self, action: Any) -> Step:
        """Takes the step that `Autoreset` turns into a reset. It is no transition, so no action or reward is stored."""
        self._finish(truncated=True)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._begin(observation, info)
        return _copied(observation), reward, terminated, truncated, info

    def _begin(self, observation: Any, info: dict[str, Any]) -> None:
        self._draft = self._log._begin_draft(observation, {name: info[name] for name in self._names if name in info})

    def close(self) -> None:
        try:
            self._finish(truncated=True)
        finally:
            if self._owns_log:
                self._log.close()
            super().close()

    def _finish(self, truncated: bool) -> None:
        if self._draft:
            self._log._finish_draft(self._draft, truncated)
        self._draft = None
