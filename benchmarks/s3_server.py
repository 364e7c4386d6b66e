"""A minimal S3 server: `python -m benchmarks.s3_server FOLDER SECONDS` serves each subfolder as a bucket.

It delays each reply, and checks no signature. A real one would take much of the CPUs that are being measured.
"""

import asyncio
import bisect
import contextlib
import os
import sys
from pathlib import Path
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

PAGE = 1000


class Connection(asyncio.Protocol):
    def __init__(self, root: Path, keys: dict[str, list[str]], delay: float) -> None:
        self._root, self._keys, self._delay, self._received = root, keys, delay, b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        request, is_whole, rest = (self._received + data).partition(b"\r\n\r\n")
        self._received = rest if is_whole else request
        if is_whole:
            asyncio.get_running_loop().call_later(self._delay, self._answer, request.decode())

    def _answer(self, request: str) -> None:
        if self._transport.is_closing():
            return
        path, _, query = request.split(" ", 2)[1].partition("?")
        bucket, _, key = unquote(path[1:]).partition("/")
        if not key:
            return self._send("200 OK", listing(self._keys[bucket], dict(parse_qsl(query))))
        try:
            fd = os.open(f"{self._root}/{bucket}/{key}", os.O_RDONLY)
        except FileNotFoundError:
            return self._send("404 Not Found", b"<Error><Code>NoSuchKey</Code></Error>")
        try:
            self._send_file(fd, request.lower().partition("\r\nrange: bytes=")[2].partition("\r")[0])
        finally:
            os.close(fd)

    def _send(self, status: str, body: bytes) -> None:
        self._transport.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)

    def _send_file(self, fd: int, span: str) -> None:
        about = os.fstat(fd)
        start, length, head = 0, about.st_size, "200 OK"
        if span:
            start, last = map(int, span.split("-"))
            length = min(last + 1, about.st_size) - start
            head = f"206 Partial Content\r\nContent-Range: bytes {start}-{start + length - 1}/{about.st_size}"
        etag = f'"{about.st_mtime_ns:x}"'
        self._transport.write(f"HTTP/1.1 {head}\r\nETag: {etag}\r\nContent-Length: {length}\r\n\r\n".encode())
        sent = 0
        if not self._transport.get_write_buffer_size():
            with contextlib.suppress(OSError):  # The transport deals with a full or broken socket.
                sent = os.sendfile(self._transport.get_extra_info("socket").fileno(), fd, start, length)
        if sent < length:
            self._transport.write(os.pread(fd, length - sent, start + sent))


def listing(keys: list[str], query: dict[str, str]) -> bytes:
    prefix, entries = query.get("prefix", ""), {}
    at = int(query.get("continuation-token") or bisect.bisect_left(keys, prefix))
    while at < len(keys) and keys[at].startswith(prefix):
        folder, slash, _ = keys[at][len(prefix) :].partition("/")
        entry = f"<Contents><Key>{escape(keys[at])}</Key></Contents>"
        if slash and "delimiter" in query:
            entry = f"<CommonPrefixes><Prefix>{escape(prefix + folder)}/</Prefix></CommonPrefixes>"
        if entry not in entries and len(entries) == PAGE:
            entries[f"<IsTruncated>true</IsTruncated><NextContinuationToken>{at}</NextContinuationToken>"] = None
            break
        entries[entry], at = None, at + 1
    return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()


async def serve(root: Path, delay: float) -> None:
    keys = {
        bucket.name: sorted(str(path.relative_to(bucket)) for path in bucket.rglob("*") if path.is_file())
        for bucket in root.iterdir()
    }
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(root, keys, delay), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with whoever started it.


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1]), float(sys.argv[2])))
