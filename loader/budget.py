"""The memory that all streams take together: their batches, and what the loader keeps for their subsets."""

from collections.abc import Iterable

from feedline.core.errors import NoRoom, shown_bytes
from feedline.system import machine


class Budget:
    """Half of all hosts'. A grant stands until it is released, since a client may not have heard otherwise."""

    def __init__(self, memory: int, is_shared: bool) -> None:
        self.own_memory = self.memory = memory
        self.is_shared = is_shared
        self._granted: dict[bytes, int] = {}
        self._total = 0

    def count_in(self, others: Iterable[machine.Memory]) -> None:
        """The other hosts, of which several may be containers on one machine."""
        machines: dict[str, int] = {}
        for name, physical, usable in (machine.memory()._replace(usable=self.own_memory), *others):
            machines[name] = min(machines.get(name, 0) + usable, max(physical, usable))
        self.memory = sum(machines.values())

    def need(self, peer: bytes, size: int, remedy: str = "Use a smaller subset") -> None:
        """On a shared daemon, each gets at most half of what the others leave, so that some is always left."""
        held = self._granted.get(peer, 0)
        room = max(0, self.memory // 2 - self._total + held) // (2 if self.is_shared else 1)
        if size > max(held, room):
            raise NoRoom(
                f"This stream needs {shown_bytes(size)}, and the daemon can spare {shown_bytes(max(held, room))} of "
                f"its hosts' {shown_bytes(self.memory)}. {remedy}{', or close other streams' * (self._total > held)}."
            )
        self._grow(peer, size)

    def wish(self, peer: bytes, size: int) -> int:
        """What the peer then has. Wishes are met only from the first half, which keeps the other for needs."""
        held = self._granted.get(peer, 0)
        return self._grow(peer, min(size, held + self.memory // 4 - self._total))

    def _grow(self, peer: bytes, size: int) -> int:
        held = self._granted.get(peer, 0)
        if size > held:
            self._total += size - held
            self._granted[peer] = size
        return max(size, held)

    def release(self, peer: bytes) -> None:
        self._total -= self._granted.pop(peer, 0)
