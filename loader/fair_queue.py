"""Round-robin order among clients, and among each client's streams. Opening more streams gains a client nothing."""

from collections.abc import Iterator

from feedline.loader.sessions import Session


class FairQueue:
    """The sessions with queued tasks."""

    def __init__(self) -> None:
        self._by_client: dict[str, dict[Session, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_client)

    def __iter__(self) -> Iterator[Session]:
        """Yields the sessions in the order in which they are to be served."""
        for sessions in self._by_client.values():
            yield from sessions

    def add(self, session: Session) -> None:
        self._by_client.setdefault(session.client, {}).setdefault(session)

    def remove(self, session: Session) -> None:
        sessions = self._by_client.get(session.client, {})
        sessions.pop(session, None)
        if not sessions:
            self._by_client.pop(session.client, None)

    def served(self, session: Session) -> None:
        self._by_client[session.client] = self._by_client.pop(session.client)
        self.remove(session)
        if session.queue:
            self.add(session)
