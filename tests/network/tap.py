"""A TCP relay on loopback that keeps what passes through it, and can lose it."""

import contextlib
import socket
import threading


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Tap:
    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.target = self._listener.getsockname()[1], None
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.replies, self.lose_after = bytearray(), None
        """With `lose_after`, the connection that carries that byte of the replies is closed instead."""
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", int(str(self.target).rpartition(":")[2])))
                except (OSError, ValueError):
                    near.close()
                    continue
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target, is_reply):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if is_reply:
                    self.replies += data
                    if self.lose_after is not None and len(self.replies) > self.lose_after:
                        self.lose_after = None
                        break
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
