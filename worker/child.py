"""One worker process as its supervisor sees it, and the judgement of its health."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess

from feedline.core import addresses, children, shm, sockets
from feedline.core.messages import Lost
from feedline.worker.board import Board, InHand
from feedline.worker.post import Post
from feedline.worker.sizing import Crew

# Time is counted in checks, one a second, so that a suspended host does not find every worker late on waking.
_STOPPED_CHECKS = 3
_SILENT_CHECKS = 8
_STARTING_CHECKS = 120
_KILLED_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP)


class Child:
    def __init__(self, post: Post, seat: str, number: int, crew: Crew) -> None:
        self.name = secrets.token_hex(4)
        outlet, advertised = post.outlets.of(number, self.name)
        self._socket_file = addresses.socket_file(outlet)
        with contextlib.ExitStack() as cleanup:
            board = shm.nameless_file("board")
            cleanup.callback(os.close, board)
            self._board = Board(board, crew.threads)
            reader, writer = os.pipe()
            cleanup.callback(os.close, writer)
            self.last_words = open(reader, "rb", buffering=0)  # noqa: SIM115
            """Becomes readable when the process ends."""
            os.set_blocking(reader, False)
            self.cache_line, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
            """Where its requests to the cache's keeper arrive."""
            self.cache_line.setblocking(False)
            cleanup.callback(theirs.close)
            fds = {"board": board, "last_words": writer, "transforms": crew.transforms}
            fds["keeper"] = theirs.fileno() if crew.cache else None
            fds["key"] = None
            if post.key:  # Settings are arguments, which every user can see.
                fds["key"] = key = shm.file_of("key", json.dumps(post.key.as_list()).encode())
                cleanup.callback(os.close, key)
            settings = {"number": number, "name": self.name, "seat": seat, "threads": crew.threads}
            settings |= {"address": post.loader, "host": post.host, "era": post.era}
            settings |= {"sources": post.sources, "vetted": post.vetted}
            settings |= {"outlet": outlet, "advertised": advertised, "encrypts": post.outlets.encrypt}
            self.process = children.spawn(
                "feedline.worker", settings | fds, [fd for fd in fds.values() if fd is not None]
            )
        self._pulse = self._silent = self._stopped = 0
        self.ages: dict[InHand, int] = {}
        """For how many checks each sample has been in hand."""

    @property
    def has_started(self) -> bool:
        return self._board.pulse > 0

    def check(self) -> Lost | None:
        """Call once a second. Gives the report if the worker has to be replaced."""
        if self.process.poll() is not None:
            return self.obituary()
        pulse = self._board.pulse
        self._pulse, self._silent = pulse, self._silent + 1 if pulse == self._pulse else 0
        self._stopped = self._stopped + 1 if self._is_stopped() else 0
        self.ages = {sample: self.ages.get(sample, -1) + 1 for sample in self._board.in_hand()}
        if self._stopped >= _STOPPED_CHECKS:
            return self._lost("stopped", "was stopped by a signal", [])
        if stuck := [sample for sample, age in self.ages.items() if age >= sample.patience]:
            return self._lost("stuck", f"spent {self.ages[stuck[0]]} s on one sample", stuck)
        # A library may hold the GIL for a whole sample, and then the sample's own patience applies.
        limit = max([_SILENT_CHECKS if pulse else _STARTING_CHECKS, *(sample.patience for sample in self.ages)])
        if self._silent > limit:
            return self._lost("stopped", f"showed no sign of life for {limit} s", [])
        return None

    def _is_stopped(self) -> bool:
        with contextlib.suppress(AttributeError, ChildProcessError):
            return os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        return False

    def obituary(self) -> Lost:
        """The report on a worker that has ended, or is about to."""
        words = (self.last_words.read(4096) or b"").decode(errors="replace").strip()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(0.5)
        status = self.process.returncode
        how = "closed its pipe to the supervisor" if status is None else children.how_it_ended(status)
        cause = "killed" if status in _KILLED_FROM_OUTSIDE else "crashed"
        return self._lost(cause, f"{how}:\n{words}\n" if words else how, self._board.in_hand())

    def _lost(self, cause: str, how: str, samples: list[InHand]) -> Lost:
        return Lost(self.name, cause, how, [(sample.task, sample.row) for sample in samples])

    def kill(self) -> None:
        """Workers keep nothing that is worth a gentler end."""
        self.process.kill()
        self.last_words.close()
        self.cache_line.close()

    def reap(self, seconds: float = 0) -> bool:
        """Whether the process is gone. One that waits on a dead disk can outlast SIGKILL."""
        try:
            self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        if self._socket_file:
            sockets.remove_if_stale(self._socket_file)
        return True
