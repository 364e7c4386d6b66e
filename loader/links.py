"""Paces the tasks for hosts whose pixels are slow to reach one trainer.

A worker counts as free once its batch is made, so a host behind a slow link would be given more than it can deliver.
"""

import dataclasses
from collections.abc import Hashable
from typing import Generic, TypeVar

_Host = TypeVar("_Host", bound=Hashable)
_SILENT_SECONDS, _SLOW_SECONDS = 2.0, 5.0
_SHORTEST_GAP, _LONGEST_GAP = 0.002, 30.0
_KEPT_EACH_TICK = 0.93
_FIRST_BAN, _LONGEST_BAN = 10.0, 300.0


@dataclasses.dataclass
class _Link:
    gap: float = 0.0
    """The minimum number of seconds between two tasks for this host."""
    widened: float = 0.0
    batches: int = 1
    behind: float = 0.0
    not_before: float = 0.0
    ban_seconds: float = 0.0
    banned_until: float = 0.0


class Links(Generic[_Host]):
    def __init__(self) -> None:
        self._links: dict[_Host, _Link] = {}

    def __bool__(self) -> bool:
        return bool(self._links)

    def avoided(self, hosts: set[_Host], now: float) -> set[_Host]:
        """Returns the hosts that get no task at the moment. That is never all of them."""
        banned = {host for host, link in self._links.items() if now < link.banned_until}
        paced = {host for host, link in self._links.items() if now < link.not_before}
        return next((avoided for avoided in (banned | paced, banned) if hosts - avoided), set())

    def used(self, host: _Host, now: float) -> None:
        if link := self._links.get(host):
            link.not_before = now + link.gap

    def is_slow(self, host: _Host) -> bool:
        return host in self._links

    def note_late(self, host: _Host, waited: float, batches: int, leaves_others_idle: bool, now: float) -> None:
        """Records a late fetch from this host. `batches` is how many of the stream's batches the host has."""
        link = self._links.setdefault(host, _Link())
        link.behind = now
        if leaves_others_idle:  # If no other worker is idle, a slow link is no reason to use the host less.
            if now - waited > link.widened:  # Older batches say nothing about the present gap.
                link.gap, link.widened, link.batches = 2 * link.gap, now, 1
            link.batches = max(link.batches, batches)
            link.gap = min(max(link.gap, waited / link.batches), _LONGEST_GAP)
            link.not_before = max(link.not_before, now + link.gap)

    def give_up(self, host: _Host, silent: float, hosts: set[_Host], now: float) -> bool:
        """Returns whether to stop waiting for a host's pixels. If so, the host is banned for a while."""
        others = [other for other in hosts - {host} if now >= self._links.get(other, _Link()).banned_until]
        if silent < _SILENT_SECONDS or not others:
            return False
        link = self._links.setdefault(host, _Link())
        if now >= link.banned_until:
            link.ban_seconds = min(2 * link.ban_seconds or _FIRST_BAN, _LONGEST_BAN)
            link.banned_until = now + link.ban_seconds
        return True

    def tick(self, now: float) -> None:
        for host, link in list(self._links.items()):
            link.gap *= _KEPT_EACH_TICK
            if link.gap < _SHORTEST_GAP and now > max(
                link.behind + _SLOW_SECONDS, link.banned_until + link.ban_seconds
            ):
                del self._links[host]
