"""The memory that all streams take together: their batches, and what the loader keeps for their subsets."""

from collections.abc import Iterable

from feedline.core.errors import NoRoom, shown_bytes
from feedline.system import machine


class Budget:
    """Grants up to half of all hosts' memory. A grant stands until released, since the client may still rely on it."""

    def __init__(self, memory: int, is_shared: bool) -> None:
        self.own_memory = self.memory = memory
        self.is_shared = is_shared
        self._granted: dict[bytes, int] = {}
        self._total = 0

    def set_other_hosts(self, others: Iterable[machine.Memory]) -> None:
        """Recomputes the total memory with these other hosts. Several of them may be containers on one machine."""
        machines: dict[str, int] = {}
        for name, physical, usable in (machine.memory()._replace(usable=self.own_memory), *others):
            machines[name] = min(machines.get(name, 0) + usable, max(physical, usable))
        self.memory = sum(machines.values())

    def reserve(self, peer: bytes, size: int, remedy: str = "Use a smaller subset") -> None:
        """Grants `size` or raises. On a shared daemon, a peer gets at most half of what the others leave free."""
        held = self._granted.get(peer, 0)
        room = max(0, self.memory // 2 - self._total + held) // (2 if self.is_shared else 1)
        if size > max(held, room):
            raise NoRoom(
                f"This stream needs {shown_bytes(size)}, and the daemon can spare {shown_bytes(max(held, room))} of "
                f"its hosts' {shown_bytes(self.memory)}. {remedy}{', or close other streams' * (self._total > held)}."
            )
        self._grow(peer, size)

    def reserve_optional(self, peer: bytes, size: int) -> int:
        """Grants up to `size` and returns the peer's total. It uses only half the budget; the rest is for `reserve`."""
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
