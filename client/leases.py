"""Who may still read a slot. A worker writes to a slot again only after its lease has been released."""

import collections
import weakref
from collections.abc import Callable


class Lease:
    """The right to read one delivered batch in its worker's shared memory."""

    __slots__ = ("_released", "_request")

    def __init__(self, request: int, released: collections.deque[int]) -> None:
        self._request, self._released = [request], released

    def release(self) -> None:
        """Frees the slot. It is safe to call from any thread, and more than once."""
        try:
            self._released.append(self._request.pop())
        except IndexError:
            return

    def release_with(self, owner: object) -> None:
        """Releases the lease when `owner` is garbage collected."""
        weakref.finalize(owner, self.release).atexit = False


class Leases:
    """One stream's leases, by request number. Its length is the number of leases that the trainer holds."""

    def __init__(self) -> None:
        self._held: set[int] = set()
        self._released: collections.deque[int] = collections.deque()
        self._fenced: set[int] = set()
        self._dropped: list[int] = []
        """The fenced leases that the trainer has let go of."""

    def __len__(self) -> int:
        return len(self._held)

    def grant(self, request: int) -> Lease:
        self._held.add(request)
        return Lease(request, self._released)

    def fence(self, request: int) -> None:
        """Makes this lease last until `release_dropped`, since the trainer may start a copy that outlasts the batch."""
        if request in self._held:
            self._fenced.add(request)

    def release_dropped(self, wait_for_copies: Callable[[], None]) -> None:
        self._released.extend(self._take_unfenced())
        if self._dropped:  # A lease that is released during the wait is not among them, and may have a later copy.
            wait_for_copies()
            dropped, self._dropped = self._dropped, []
            self._fenced.difference_update(dropped)
            self._released.extend(dropped)

    def _take_unfenced(self) -> list[int]:
        released = [self._released.popleft() for _ in range(len(self._released))]
        if not self._fenced:
            return released
        self._dropped += [request for request in released if request in self._fenced]
        return [request for request in released if request not in self._fenced]

    def decline(self, request: int) -> None:
        """Frees the slot of a request that needs no lease, because it was withdrawn or its batch was copied."""
        self._released.append(request)

    def take_released(self) -> list[int]:
        """Returns the requests whose slots have become free since the last call, to be reported to the loader."""
        released = self._take_unfenced()
        self._held.difference_update(released)
        return released

    def forget(self) -> None:
        """Drops the leases of a session that has ended. Its slots are never written again, so they no longer count."""
        self._held.clear()
