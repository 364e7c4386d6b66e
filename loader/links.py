"""How fast each host's pixels reach one trainer.

A worker counts as free once its batch is made, so a host behind a slow link would be given more than can arrive.
"""

import dataclasses
from collections.abc import Hashable
from typing import Generic, TypeVar

_Host = TypeVar("_Host", bound=Hashable)
_SILENT_SECONDS, _SLOW_SECONDS = 2.0, 5.0
_SHORTEST_GAP, _LONGEST_GAP = 0.002, 30.0
_KEPT_EACH_TICK = 0.93
_FIRST_SHUN, _LONGEST_SHUN = 10.0, 300.0


@dataclasses.dataclass
class _Link:
    gap: float = 0.0
    """The least time between two tasks."""
    widened: float = 0.0
    batches: int = 1
    behind: float = 0.0
    not_before: float = 0.0
    shun: float = 0.0
    shunned_until: float = 0.0


class Links(Generic[_Host]):
    def __init__(self) -> None:
        self._links: dict[_Host, _Link] = {}

    def __bool__(self) -> bool:
        return bool(self._links)

    def avoided(self, hosts: set[_Host], now: float) -> set[_Host]:
        """Those that get no task just now. It is never all of them."""
        shunned = {host for host, link in self._links.items() if now < link.shunned_until}
        paced = {host for host, link in self._links.items() if now < link.not_before}
        return next((avoided for avoided in (shunned | paced, shunned) if hosts - avoided), set())

    def used(self, host: _Host, now: float) -> None:
        if link := self._links.get(host):
            link.not_before = now + link.gap

    def is_slow(self, host: _Host) -> bool:
        return host in self._links

    def is_behind(self, host: _Host, waited: float, batches: int, leaves_others_idle: bool, now: float) -> None:
        """`batches` is how many of the stream's the host has."""
        link = self._links.setdefault(host, _Link())
        link.behind = now
        if leaves_others_idle:  # Or else a slow link is no reason to use the host less.
            if now - waited > link.widened:  # Older batches say nothing about the present gap.
                link.gap, link.widened, link.batches = 2 * link.gap, now, 1
            link.batches = max(link.batches, batches)
            link.gap = min(max(link.gap, waited / link.batches), _LONGEST_GAP)
            link.not_before = max(link.not_before, now + link.gap)

    def give_up(self, host: _Host, silent: float, hosts: set[_Host], now: float) -> bool:
        """Whether to stop waiting for a host's pixels, and go without it for a while."""
        others = [other for other in hosts - {host} if now >= self._links.get(other, _Link()).shunned_until]
        if silent < _SILENT_SECONDS or not others:
            return False
        link = self._links.setdefault(host, _Link())
        if now >= link.shunned_until:
            link.shun = min(2 * link.shun or _FIRST_SHUN, _LONGEST_SHUN)
            link.shunned_until = now + link.shun
        return True

    def tick(self, now: float) -> None:
        for host, link in list(self._links.items()):
            link.gap *= _KEPT_EACH_TICK
            if link.gap < _SHORTEST_GAP and now > max(link.behind + _SLOW_SECONDS, link.shunned_until + link.shun):
                del self._links[host]
