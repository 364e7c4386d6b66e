"""Fetching a daemon's status report."""

import json
from typing import Any

import zmq

from feedline.client.session import POLL_SECONDS, no_daemon, reply_from
from feedline.core.errors import ServiceError
from feedline.protocol import handshake, sockets
from feedline.protocol.keys import Key
from feedline.protocol.messages import AskStatus, Status


def fetch_status(address: str, seconds: float = 3.0, key: Key | None = None) -> dict[str, Any]:
    with sockets.Context() as context, sockets.dial(context, address, key, immediate=True) as loader:
        if not loader.poll(int(POLL_SECONDS * 1000), zmq.POLLOUT):
            handshake.check(address, key)
        if not (loader.poll(int(seconds * 1000), zmq.POLLOUT) and sockets.send(loader, AskStatus())):
            raise no_daemon(address)
        reply = reply_from(address, loader.recv()) if loader.poll(int(seconds * 1000)) else None
    if not isinstance(reply, Status):
        raise ServiceError(f"The daemon at {address} does not answer. It may still be indexing: try again.")
    report: dict[str, Any] = json.loads(reply.json)
    return report
