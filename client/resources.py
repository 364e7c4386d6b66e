"""A stream's sockets and daemon, which can be closed safely from any thread, from a signal handler or at exit."""

import os
import threading

import zmq

from feedline.client.session import Daemon, Session
from feedline.client.transport import Transport
from feedline.core.spec import Spec
from feedline.protocol import sockets
from feedline.protocol.keys import Key, Pair


class Resources:
    def __init__(self, address: str, key: Key | None, dataset: str | None, spec: Spec, daemon: Daemon | None) -> None:
        self._context, self._daemon = sockets.Context(), daemon
        pair = Pair.new() if zmq.has("curve") else Pair("", "")
        self.session = Session(self._context, address, key, pair.public, dataset, spec, daemon)
        self.poller = zmq.Poller()
        self.poller.register(self.session.socket, zmq.POLLIN)
        self.transport = Transport(self._context, self.poller, address, pair)
        self.pid, self.lock = os.getpid(), threading.RLock()
        self.in_use = False
        """Set by the holder of `lock` while it uses the sockets. It must then close them if `closing` is set."""
        self.closing = False

    def close(self) -> None:
        self.closing = True  # A thread that is waiting for a batch sees this, and releases the lock.
        if os.getpid() != self.pid:  # A forked child has copies of all this, and owns none of it.
            return
        with self.lock:
            if self.in_use:  # Either a signal handler has interrupted a call, or this is a second close.
                return
            self.in_use = True
            try:
                self.transport.forget()
                self.session.close()
                self._context.term()
            finally:
                if self._daemon:
                    self._daemon.close()
