"""Fetching a served dataset's table."""

import time
from collections.abc import Callable

import numpy as np

from feedline.client.session import POLL_SECONDS, reply_from
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, ServiceError, shown
from feedline.protocol import packing, sockets
from feedline.protocol.keys import Key
from feedline.protocol.messages import AskTable, Opened, TablePart
from feedline.storage.fingerprint import Fingerprint


def fetch_catalog(address: str, key: Key | None, about: Opened, timeout: float, revive: Callable[[], None]) -> Catalog:
    """Fetches the catalog in parts, on a connection of its own, so that it delays nobody's batches."""
    data, filled, instance_id, heard = np.empty(0, np.uint8), 0, None, time.monotonic()
    with sockets.Context() as context, sockets.dial(context, address, key, immediate=True) as loader:
        must_ask, revived = True, heard
        while instance_id is None or filled < len(data):
            if must_ask:
                sockets.send(loader, AskTable(about.dataset, filled))
            must_ask = not loader.poll(int(POLL_SECONDS * 1000) if filled else 20)
            if must_ask:
                if time.monotonic() - revived >= POLL_SECONDS:
                    revive()
                    revived = time.monotonic()
                if time.monotonic() - heard > timeout:
                    raise ServiceError(
                        f"The daemon at {address} has not sent its table in {timeout:g} s. Is it running?"
                    )
            elif isinstance(part := reply_from(address, loader.recv()), TablePart) and part.start == filled:
                if not Fingerprint.parse(part.fingerprint).matches(Fingerprint.parse(about.fingerprint)):
                    raise DataError(
                        f'The daemon at {address} was restarted, and its dataset "{shown(about.dataset)}" has '
                        "changed. Serve the same data again, or open a new stream."
                    )
                if instance_id != part.instance_id:  # A restarted daemon may have the same data under other paths.
                    data, filled, instance_id = np.empty(part.total, np.uint8), 0, part.instance_id
                if part.start == filled:
                    data[filled : filled + len(part.data)] = np.frombuffer(part.data, np.uint8)
                    filled += len(part.data)
                must_ask, heard = True, time.monotonic()
    return packing.unpacked(data)
