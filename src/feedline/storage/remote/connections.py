"""A minimal HTTP/1.1 client for GETs from S3. aiohttp would double the cost of each request."""

import asyncio
import ssl
import time
from typing import NamedTuple, cast
from urllib.parse import urlsplit

from feedline.storage.remote.replies import CUT_SHORT, MAX_IDLE_TIMEOUTS, TransientError, described

_MAX_HEADER_BYTES = 1 << 16
_SECONDS_IDLE = 10  # Servers and routers drop idle connections, and routers do not say so.


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    """The names are in lower case."""
    body: bytes | None
    """None if the body is too long or has chunked encoding, as S3's errors do."""


class Connections:
    """A pool of keep-alive connections to one host."""

    def __init__(self, url: str, tls: ssl.SSLContext | None) -> None:
        parts = urlsplit(url)
        self._address, self._tls = (parts.hostname or "", parts.port or (443 if tls else 80)), tls
        self._idle: list[_Connection] = []

    async def get(self, path: str, headers: dict[str, str], stall: float, most: int) -> Answer | None:
        """Returns None if the response cannot be parsed. A body is read only if it has at most `most` bytes."""
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        connection, answer = self._reused() or await self._opened(stall), None
        try:
            answer = await connection.ask(f"GET {path} HTTP/1.1\r\n{lines}\r\n".encode(), stall, most)
        except TimeoutError:
            self.close()  # The idle connections are probably dead too.
            raise
        finally:
            if answer and answer.body is not None and answer.headers.get("connection", "").lower() != "close":
                self._idle.append(connection)
            else:
                connection.transport.abort()
        return answer

    def _reused(self) -> "_Connection | None":
        while self._idle:
            connection = self._idle.pop()
            if not connection.transport.is_closing() and time.monotonic() - connection.last_activity < _SECONDS_IDLE:
                return connection
            connection.transport.abort()
        return None

    async def _opened(self, stall: float) -> "_Connection":
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(stall):
                return (await loop.create_connection(_Connection, *self._address, ssl=self._tls))[1]
        except (TimeoutError, ssl.SSLCertVerificationError):
            raise
        except OSError as error:
            raise TransientError(described(error)) from None

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.last_activity = cast(asyncio.Transport, transport), time.monotonic()
        self._answer: asyncio.Future[Answer | None] | None = None

    async def ask(self, request: bytes, stall: float, most: int) -> Answer | None:
        loop, self.last_activity = asyncio.get_running_loop(), time.monotonic()
        self._start, self._head, self._chunks = b"", cast(Answer | None, None), list[memoryview]()
        self._remaining, self._most, self._answer = 0, most, loop.create_future()
        self._timer = loop.call_later(stall, self._check_timeout, stall, self.last_activity + MAX_IDLE_TIMEOUTS * stall)
        try:
            if self.transport.is_closing():
                raise TransientError("the server closed the connection")
            self.transport.write(request)
            return await self._answer
        finally:
            self._timer.cancel()
            self._answer, self._chunks = None, []

    def _check_timeout(self, stall: float, deadline: float) -> None:
        if (left := min(self.last_activity + stall, deadline) - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check_timeout, stall, deadline)
        else:
            self._fail(TimeoutError())

    def _fail(self, error: Exception) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(error)

    def connection_lost(self, error: Exception | None) -> None:
        if self._answer:
            self._fail(TransientError(CUT_SHORT if self._head else described(error) if error else "the server hung up"))

    def data_received(self, data: bytes) -> None:
        if self._answer is None or self._answer.done():  # Stray bytes could be taken for the next response.
            self.transport.abort()
            return
        self.last_activity, body = time.monotonic(), memoryview(data)
        if self._head is None:
            data, self._start = self._start + data, b""
            if (end := data.find(b"\r\n\r\n")) < 0 and len(data) < _MAX_HEADER_BYTES:
                self._start = data
                return
            self._head, self._remaining = _parsed(data[:end] if end >= 0 else b"")
            body = memoryview(data)[end + 4 :]
        self._chunks.append(body)
        self._remaining -= len(body)
        if self._head is None or not 0 <= self._remaining <= self._most:
            self._answer.set_result(self._head)
        elif not self._remaining:
            self._answer.set_result(Answer(self._head.status, self._head.headers, b"".join(self._chunks)))


def _parsed(head: bytes) -> tuple[Answer | None, int]:
    """Returns the response without its body, and the body's length, which is -1 if it is not known."""
    first, *lines = head.decode("latin-1").split("\r\n")
    if not (first.startswith("HTTP/1.") and first[9:12].isdecimal()):
        return None, -1
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    length = "" if "transfer-encoding" in headers else headers.get("content-length", "")
    return Answer(int(first[9:12]), headers, None), int(length) if length.isdecimal() else -1
