"""Who may still read a slot. A worker writes to a slot again only after its lease has been released."""

import collections
import weakref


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

    def __len__(self) -> int:
        return len(self._held)

    def grant(self, request: int) -> Lease:
        self._held.add(request)
        return Lease(request, self._released)

    def decline(self, request: int) -> None:
        """Frees the slot of a request that needs no lease, because it was withdrawn or its batch was copied."""
        self._released.append(request)

    def take_released(self) -> list[int]:
        """Returns the requests whose slots have become free since the last call, to be reported to the loader."""
        released = [self._released.popleft() for _ in range(len(self._released))]
        self._held.difference_update(released)
        return released

    def forget(self) -> None:
        """Drops the leases of a session that has ended. Its slots are never written again, so they no longer count."""
        self._held.clear()
