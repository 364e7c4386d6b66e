"""As much of HTTP/1.1 as a GET from S3 takes. aiohttp has the rest, and would double the cost of each."""

import asyncio
import ssl
import time
from typing import NamedTuple, cast
from urllib.parse import urlsplit

from feedline.storage.remote.replies import CUT_SHORT, STALLS_IN_ALL, TransientError, described

_LONGEST_HEAD = 1 << 16
_SECONDS_IDLE = 10  # Servers and routers drop idle connections, and routers do not say so.


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes | None
    """None if it is too long, or comes in chunks, as S3's errors do."""


class Connections:
    """To one host. They are kept open between requests."""

    def __init__(self, url: str, tls: ssl.SSLContext | None) -> None:
        parts = urlsplit(url)
        self._address, self._tls = (parts.hostname or "", parts.port or (443 if tls else 80)), tls
        self._idle: list[_Connection] = []

    async def get(self, path: str, headers: dict[str, str], stall: float, most: int) -> Answer | None:
        """None for an answer that cannot be understood. A body is read only if it has at most `most` bytes."""
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        connection, answer = self._reused() or await self._opened(stall), None
        try:
            answer = await connection.ask(f"GET {path} HTTP/1.1\r\n{lines}\r\n".encode(), stall, most)
        except TimeoutError:
            self.close()  # The idle ones are likely to be as dead.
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
            if not connection.transport.is_closing() and time.monotonic() - connection.heard < _SECONDS_IDLE:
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
        self.transport, self.heard = cast(asyncio.Transport, transport), time.monotonic()
        self._answer: asyncio.Future[Answer | None] | None = None

    async def ask(self, request: bytes, stall: float, most: int) -> Answer | None:
        loop, self.heard = asyncio.get_running_loop(), time.monotonic()
        self._start, self._head, self._chunks = b"", cast(Answer | None, None), list[memoryview]()
        self._lacking, self._most, self._answer = 0, most, loop.create_future()
        self._timer = loop.call_later(stall, self._watch, stall, self.heard + STALLS_IN_ALL * stall)
        try:
            if self.transport.is_closing():
                raise TransientError("the server closed the connection")
            self.transport.write(request)
            return await self._answer
        finally:
            self._timer.cancel()
            self._answer, self._chunks = None, []

    def _watch(self, stall: float, deadline: float) -> None:
        if (left := min(self.heard + stall, deadline) - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._watch, stall, deadline)
        else:
            self._fail(TimeoutError())

    def _fail(self, error: Exception) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(error)

    def connection_lost(self, error: Exception | None) -> None:
        if self._answer:
            self._fail(TransientError(CUT_SHORT if self._head else described(error) if error else "the server hung up"))

    def data_received(self, data: bytes) -> None:
        if self._answer is None or self._answer.done():  # It could be taken for the next answer.
            self.transport.abort()
            return
        self.heard, body = time.monotonic(), memoryview(data)
        if self._head is None:
            data, self._start = self._start + data, b""
            if (end := data.find(b"\r\n\r\n")) < 0 and len(data) < _LONGEST_HEAD:
                self._start = data
                return
            self._head, self._lacking = _parsed(data[:end] if end >= 0 else b"")
            body = memoryview(data)[end + 4 :]
        self._chunks.append(body)
        self._lacking -= len(body)
        if self._head is None or not 0 <= self._lacking <= self._most:
            self._answer.set_result(self._head)
        elif not self._lacking:
            self._answer.set_result(Answer(self._head.status, self._head.headers, b"".join(self._chunks)))


def _parsed(head: bytes) -> tuple[Answer | None, int]:
    """The answer without its body, and the length of that; -1 if it is not known."""
    first, *lines = head.decode("latin-1").split("\r\n")
    if not (first.startswith("HTTP/1.") and first[9:12].isdecimal()):
        return None, -1
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    length = "" if "transfer-encoding" in headers else headers.get("content-length", "")
    return Answer(int(first[9:12]), headers, None), int(length) if length.isdecimal() else -1
