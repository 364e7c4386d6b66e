"""Opening the cache's files."""

import os


class OpenFile:
    """A descriptor that is closed when no thread refers to it any longer, so that none is closed during a read."""

    fd = -1

    def __init__(self, path: str | os.PathLike[str], flags: int = os.O_RDWR) -> None:
        self.fd = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)

    def __del__(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)

    def is_at(self, path: str | os.PathLike[str], length: int = 0) -> bool:
        """Whether the path still leads to this file, and that still has at least this length."""
        try:
            return os.path.samestat(status := os.fstat(self.fd), os.stat(path)) and status.st_size >= length
        except OSError:
            return False
