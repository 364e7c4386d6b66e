"""Writing and reading event logs."""

import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Self

from numpy.typing import ArrayLike

from feedline.core import checks
from feedline.core.errors import OptionError, shown, warn
from feedline.formats.events import framing, schema
from feedline.rl import _states
from feedline.rl._appending import Appender
from feedline.rl._extras import numbers
from feedline.storage.opening import opened

Path = str | os.PathLike[str]
Columns = Mapping[str, ArrayLike] | None
_RESERVED_NAMES = ("image", "index", "state", "action", "reward", "terminated", "truncated", "episode", "step", "score")
_MAX_EPISODE_BYTES = 2**31 - 2**16


class Draft:
    """An episode that has not been written yet. If `add` rejects an event, the episode is unchanged."""

    def __init__(self, use_raw_pixels: bool) -> None:
        self.episode, self._pixels, self._bytes = schema.Episode(), use_raw_pixels, 0

    def add(self, state: ArrayLike, columns: Columns, step: tuple[ArrayLike, float] | None = None) -> None:
        event = schema.Episode().event.add()
        (_states.put_pixels if self._pixels else _states.put_numbers)(event, numbers("A state", state))
        for name, value in (columns or {}).items():
            if not isinstance(name, str) or name in _RESERVED_NAMES:
                raise OptionError(
                    f"A column's name must be a text other than {', '.join(_RESERVED_NAMES)}; got {name!r}."
                )
            schema.add_column(event, name, numbers(f"The column {name!r}", value))
        is_whole = True
        if step:
            action, reward = numbers("An action", step[0]), numbers("A reward", step[1])
            if reward.size != 1 or not action.size:
                raise OptionError(f"A step takes an action and one reward; got {step[0]!r:.60} and {step[1]!r:.60}.")
            if action.dtype.kind in "iu" and max(map(abs, action.ravel().tolist())) > 2**24:
                warn(
                    "The log stores actions as float32, which rounds whole numbers above 2**24. Keep those in columns."
                )
            event.action.extend(action.ravel().astype(float).tolist())
            event.reward, is_whole = float(reward.item()), action.dtype.kind != "f"
        self._check_same_shapes(event)
        if self._bytes + (size := event.ByteSize() + 8) > _MAX_EPISODE_BYTES:
            raise OptionError(
                "An episode holds at most 2 GiB. Call reset() to begin another, and add this step's state to it."
            )
        self._bytes += size
        self.episode.integer_actions = is_whole and (self.episode.integer_actions or not self.episode.event)
        self.episode.event.append(event)

    def _check_same_shapes(self, event: Any) -> None:
        events = self.episode.event
        if events:
            (states, columns), (earlier_states, earlier_columns) = layout_of(event), layout_of(events[-1])
            # The first event has no action, nor any column that belongs to one.
            fits = columns.items() >= earlier_columns.items() if len(events) == 1 else columns == earlier_columns
            if states != earlier_states or not fits:
                raise OptionError(
                    f"Every step of an episode must have the same shapes and columns; got {columns or states} after "
                    f"{earlier_columns or earlier_states}."
                )


def layout_of(event: Any) -> tuple[list[int], dict[str, tuple[int, ...]]]:
    """An event's layout: the number of cameras in each repeat, and the shapes of its columns and its action."""
    shapes = {column.name: tuple(column.shape) for column in event.column}
    return [len(state.render) for state in event.state], shapes | (
        {"action": (len(event.action),)} if event.action else {}
    )


class EventLog:
    """Appends episodes to a log, which is gzip if its name ends in ".gz". An episode is written when it ends.

    With `use_raw_pixels`, a state is (height, width, 3, cameras, repeats) or one picture, as uint8 or from 0 to 1.
    Otherwise it is poses of (repeats, 2, 7), or any other array.
    """

    def __init__(self, path: Path, use_raw_pixels: bool) -> None:
        self._pixels = checks.checked("use_raw_pixels", use_raw_pixels, checks.flag)
        self._appender = appender = Appender(os.path.expanduser(os.fspath(path)))
        first, appender.first = appender.first, None
        if first and any(layout_of(first.event[0])[0]) != self._pixels:
            appender.close()
            raise OptionError(
                f"{shown(appender.path)} holds {'no ' * self._pixels}pixels, and use_raw_pixels is {self._pixels}. "
                "Keep each kind in its own log."
            )
        self._drafts: list[Draft] = []
        """The current episode, if there is one."""
        self._external_drafts: list[Draft] = []
        """The unfinished episodes of `Record` and `collect`, which can have several at once."""
        self._lock = threading.Lock()
        self._on_exit = weakref.finalize(self, _flush_and_close, appender, self._drafts, self._external_drafts)

    def add_just_state(self, state: ArrayLike, columns: Columns = None) -> None:
        """Begins an episode. Columns that are given here describe each state, and any others each step."""
        self.reset()
        (draft := Draft(self._pixels)).add(state, columns)
        self._drafts.append(draft)

    def add(
        self,
        state: ArrayLike,
        action: ArrayLike,
        reward: float,
        columns: Columns = None,
        *,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        """Adds an action, its reward and the state that followed. Either flag ends the episode, and writes it."""
        self._check_open()
        if not self._drafts:
            raise OptionError(
                "An episode begins with add_just_state(), for the state that the environment was reset to."
            )
        self._drafts[0].add(state, columns, (action, reward))
        if terminated or truncated:
            self.reset(truncated=not terminated)

    def reset(self, *, truncated: bool = False) -> None:
        """Writes the current episode, whose last step counts as terminal unless `truncated`.

        If that fails, the episode is kept, and the next call tries again.
        """
        self._check_open()
        if self._drafts:
            self._drafts[0].episode.truncated |= bool(truncated)
            self._write(self._drafts[0])
            self._drafts.clear()

    def close(self) -> None:
        """Writes the current episode as `reset` does, and releases the file for another writer."""
        if self._appender.is_ours:
            self.reset()
        self._on_exit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if self._appender.is_ours:
                self.reset(truncated=kind is not None)
        finally:
            self._drafts.clear()
            self._on_exit()

    def _write(self, draft: Draft) -> None:
        with self._lock:
            self._check_open()
            self._appender.append(schema.sealed(draft.episode))

    def _begin_draft(self, state: ArrayLike, columns: Columns) -> Draft:
        self._check_open()
        (draft := Draft(self._pixels)).add(state, columns)
        self._external_drafts.append(draft)
        return draft

    def _finish_draft(self, draft: Draft, truncated: bool) -> None:
        """Writes a draft of `Record` or `collect`. If that fails, a retry keeps the first call's `truncated`."""
        if draft in self._external_drafts:
            if not draft.episode.HasField("truncated"):
                draft.episode.truncated = truncated
            if len(draft.episode.event) > 1:
                self._write(draft)
            self._external_drafts.remove(draft)

    def _check_open(self) -> None:
        if not self._on_exit.alive:
            raise OptionError(f"The log {shown(self._appender.path)} is closed. Open it again to append.")


def _flush_and_close(appender: Appender, *unfinished: list[Draft]) -> None:
    """Writes unfinished episodes, by default as truncated, and closes the file. It is also the log's finalizer."""
    try:
        for drafts in unfinished:
            while drafts and appender.is_ours:
                if len((episode := drafts.pop(0).episode).event) > 1:
                    episode.truncated = episode.truncated or not episode.HasField("truncated")
                    appender.append(schema.sealed(episode))
    finally:
        appender.close()


class EventLogReader:
    """Reads a log, plain or gzip. A torn tail gives a warning, and damage anywhere else an error when it is reached."""

    def __init__(self, path: Path) -> None:
        self._path = os.path.expanduser(os.fspath(path))
        with opened(self._path):
            pass

    def entries(self) -> Iterator[Any]:
        """Yields each episode, which has `.truncated` and `.event`. An event has `.action`, `.reward` and `.state`."""
        return (record.episode for record in framing.records(self._path))
