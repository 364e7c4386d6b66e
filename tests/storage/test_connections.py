"""The small HTTP client, against a server that sends exactly the pieces that a test gives it."""

import asyncio

import pytest

from feedline.storage.remote.connections import Connections
from feedline.storage.remote.replies import TransientError

GOOD = b"HTTP/1.1 200 OK\r\nETag: x\r\ncontent-LENGTH: 6\r\n\r\nab\r\n\r\n"


def bodies(*answers, most=100):
    """The body of each, and the number of connections. An answer is a list of pieces, where None hangs up."""
    left, connections = list(answers), []

    async def serve(reader, writer):
        connections.append(writer)
        while line := await reader.readline():
            for piece in left.pop(0) if line == b"\r\n" else ():
                if piece is None:
                    return writer.close()
                writer.write(piece)
                await asyncio.sleep(0.001)

    async def ask():
        server = await asyncio.start_server(serve, "127.0.0.1", 0)
        client = Connections(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", None)
        try:
            return [(got := await client.get("/", {"host": "test"}, 60, most)) and got.body for _ in answers]
        finally:
            for each in (client, server, *connections):
                each.close()

    return asyncio.run(ask()), len(connections)


def test_an_answer_may_be_split_anywhere_and_the_connection_is_kept():
    splits = [[GOOD[:cut], GOOD[cut:]] for cut in range(len(GOOD))]
    assert bodies(*splits) == ([b"ab\r\n\r\n"] * len(splits), 1)


@pytest.mark.parametrize(
    "odd",
    [
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n1",
        b"HTTP/1.1 200 OK\r\n\r\nuntil the end",
        b"HTTP/1.1 200 OK\r\nContent-Length: 101\r\n\r\n",
        GOOD + b"more than it said",
        b"SSH-2.0\r\n\r\n",
    ],
)
def test_an_odd_answer_gives_no_body_and_cannot_reach_the_next_request(odd):
    assert bodies([odd], [GOOD]) == ([None, b"ab\r\n\r\n"], 2)


@pytest.mark.parametrize("cut", [0, 20, len(GOOD) - 1])
def test_an_answer_that_is_cut_short_may_be_tried_again(cut):
    pytest.raises(TransientError, bodies, [GOOD[:cut], None])
