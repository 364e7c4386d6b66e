"""A stream's rank: checking what the user gave against the launcher, and following a job that starts late."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from feedline.core.errors import OptionError, warn
from feedline.core.spec import Spec, known_rank, spec_from
from feedline.system import launchers
from feedline.system.launchers import Launch

_REMEDY = 'Pass rank="auto" to give each its own share, or rank=0 for the whole dataset in this process.'


class Ranks:
    """Lightning's own launcher makes a running script rank 0 only in `fit`, when its streams may be open already. So a
    stream checks its rank again before each pass, until it has seen a process group.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.launch = launchers.current()
        self.on_new_share: Callable[[Launch], None] | None = None
        """Called when this rank's share of the host has changed."""
        self._is_auto = isinstance(options.get("rank"), str) and options["rank"] == "auto"
        self._is_left_out = not options.keys() & {"rank", "world_size"}
        if self._is_left_out and (world_size := launchers.world_size_variable()) > 1:
            raise OptionError(
                f"WORLD_SIZE is {world_size}, and without rank every process would get the same batches. {_REMEDY}"
            )
        self.spec = spec_from(options)
        if self.spec.world_size > 1 and "rank" not in options:
            raise OptionError(
                f'world_size={self.spec.world_size} needs rank too: this process\'s number, from 0, or "auto".'
            )
        self._given_world_size = options.get("world_size") if self._is_auto else None
        self._adopt(self.launch)

    def refreshed(self) -> Spec:
        """Checks the launcher again, and returns the spec for the next pass."""
        before = self.launch
        if not before.is_final and (launch := launchers.current()).launcher and launch != before:
            self._adopt(launch)
            if self.on_new_share and (launch.ranks_here, launch.cpus) != (before.ranks_here, before.cpus):
                self.on_new_share(launch)
        return self.spec

    def _adopt(self, launch: Launch) -> None:
        if self._is_auto and (self._given_world_size or launch.world_size) != launch.world_size:
            raise OptionError(
                f'rank="auto" finds {launch.world_size} ranks, and world_size is {self._given_world_size}. Leave '
                "world_size out, or pass rank as a number."
            )
        if self._is_auto and (launch.rank, launch.world_size) != (self.spec.rank, self.spec.world_size):
            self.spec = dataclasses.replace(self.spec, rank=known_rank(launch), world_size=launch.world_size)
        self.launch = launch
        if self._is_left_out and launch.world_size > 1:
            self._is_left_out = False  # So that the warning comes only once.
            warn(
                f"This is one of {launch.world_size} processes of {launch.launcher}, and without rank each gets the "
                f"same batches. {_REMEDY}"
            )
