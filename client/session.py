"""A session with the loader, opened again whenever the loader has forgotten it or been restarted."""

import dataclasses
import json
import os
import secrets
import time
from collections.abc import Iterator
from typing import Any, Protocol

import zmq

from feedline.core import subsets
from feedline.core.errors import DataError, OptionError, ServiceError, error_named, shown, shown_bytes
from feedline.core.spec import Spec, functions_of
from feedline.protocol import handshake, sockets, wire
from feedline.protocol.keys import Key
from feedline.protocol.messages import (
    ADDRESS,
    PART_BYTES,
    AskRows,
    Bye,
    LateFetch,
    Open,
    Opened,
    Ping,
    Poll,
    Refused,
    SomeRows,
    Unknown,
    Waiting,
)
from feedline.storage.fingerprint import Fingerprint
from feedline.system import machine

POLL_SECONDS = 0.25
_REDIAL_SECONDS = 5.0
_MOST_SPEC_BYTES = wire.MAX_REQUEST_BYTES - (20 << 10)  # The rest is for the other fields of `Open`.
_PROCESS = secrets.token_hex(4)


class Daemon(Protocol):
    """A daemon that belongs to the stream."""

    def revive(self, unanswered: int) -> bool:
        """Restarts the daemon if it has died or hung, and returns whether it did. Raises if restarts keep failing.

        Call it often while waiting. `unanswered` counts an open session's unanswered polls, one each `POLL_SECONDS`.
        """

    def close(self) -> None: ...


def no_daemon(address: str) -> ServiceError:
    return ServiceError(
        f'No Feedline daemon answers at {address}. Start one with "feedline serve SOURCE --bind {address}", '
        "or correct the address."
    )


def as_sent(spec: Spec) -> str:
    """Returns the spec's JSON for `Open`: without a subset's rows, and with each function named by its option."""
    own: dict[str, Any] = {option: option for option, function in functions_of(spec).items() if callable(function)}
    spec = dataclasses.replace(spec, **own)
    return (dataclasses.replace(spec, subset=None) if isinstance(spec.subset, subsets.ChosenRows) else spec).to_json()


def check_size(spec: Spec) -> None:
    """Raises if the spec is too large for one message, at which the daemon would silently drop the connection."""
    if len(sent := as_sent(spec)) > _MOST_SPEC_BYTES:
        sizes = {name: len(json.dumps(value)) for name, value in json.loads(sent).items()}
        raise OptionError(
            f"The options take {shown_bytes(len(sent))} as JSON, and the limit is 1 MiB. Most of that is "
            f"{max(sizes, key=sizes.__getitem__)}: shorten it, or do that work in a transform."
        )


def reply_from(address: str, frame: bytes) -> object:
    """Decodes a loader's reply. Raises if it is a refusal or is malformed."""
    try:
        message: object = wire.decode(frame)
    except wire.WrongVersion as error:
        raise ServiceError(f"The daemon at {address} cannot be used: {error}.") from None
    except wire.Malformed as error:
        raise ServiceError(f"What answers at {address} is no Feedline daemon: {error}. Check the address.") from None
    if isinstance(message, Refused):
        raise error_named(message.kind, message.text)
    return message


class Session:
    def __init__(
        self,
        context: sockets.Context,
        address: str,
        key: Key | None,
        pixel_key: str,
        dataset: str | None,
        spec: Spec,
        daemon: Daemon | None,
    ) -> None:
        self.address, self._dataset, self._daemon = address, dataset, daemon
        self._rows, self._mask_length = subsets.for_upload(spec.subset)
        self.spec_json = as_sent(spec)
        self.key, self._pixel_key = key, pixel_key
        self.socket = sockets.dial(context, address, key, immediate=True)
        self._keys_checked = self._dialled = time.monotonic()
        self.about: Opened | None = None
        """The loader's first `Opened`, which those of all later sessions must agree with."""
        self.progress = 0.0
        """The time at which the loader last reported progress on this session's work."""
        self._waiting: Waiting | None = None
        self._heard = self._polled = 0.0
        self._unanswered = 0
        self.token, self.is_open = secrets.randbits(63), False

    def start_over(self) -> None:
        """Abandons the session, and picks a token for a new one. Later messages for the old one are ignored."""
        sockets.send(self.socket, Bye(self.token))
        self.token, self.is_open, self._polled, self._unanswered = secrets.randbits(63), False, 0.0, 0

    def open(self, seconds_to_appear: float, seconds_to_answer: float) -> Opened:
        """A daemon listens before it indexes, so there is one timeout for connecting and another for the answer."""
        started, was_present = time.monotonic(), False
        while self.about is None:
            present = self.socket.poll(int(POLL_SECONDS * 1000), zmq.POLLOUT)
            self.poll(at_once=bool(present) and not was_present)
            was_present = bool(present)
            if present and self.socket.poll(int(POLL_SECONDS * 1000)):
                list(self.messages())
            elif time.monotonic() - max(started, self.progress) > (seconds_to_answer if present else seconds_to_appear):
                if not present:
                    handshake.check(self.address, self.key)
                    raise no_daemon(self.address)
                if self._waiting:
                    raise ServiceError(
                        f"No progress for {seconds_to_answer:g} s from the daemon at {self.address}. "
                        + self._waiting.reason
                    )
                raise ServiceError(
                    f"The daemon at {self.address} has not answered in {seconds_to_answer:g} s. If it is still "
                    'indexing, wait for its "ready" line or raise timeout.'
                )
        return self.about

    def send(self, message: object) -> None:
        if not sockets.send(self.socket, message):
            self.start_over()  # The connection broke, and a session belongs to its connection.

    def poll(self, at_once: bool = False, late: list[LateFetch] | None = None) -> None:
        """Sends `Poll`, or `Open` if there is no session. Call it often while waiting, to detect a lost session."""
        if not at_once and time.monotonic() - self._polled < POLL_SECONDS:
            return
        self.revive()
        if self.is_open:
            self._unanswered += 1
            self.send(Poll(self.token, late or []))
        else:
            self.send(self._open_message())
            self._check_keys()
        self._polled = time.monotonic()

    def _open_message(self) -> Open:
        return Open(
            session=self.token,
            dataset=self._dataset,
            spec=self.spec_json,
            rows=len(self._rows) // 8,
            mask_length=self._mask_length,
            place=machine.place(),
            process=_PROCESS + str(os.getpid()),
            key=self._pixel_key,
            is_resumed=self.about is not None,
        )

    def _check_keys(self) -> None:
        if self._daemon or self.socket.poll(0, zmq.POLLOUT) or time.monotonic() - self._keys_checked < 2 * POLL_SECONDS:
            return
        try:
            handshake.check(self.address, self.key)
        finally:
            self._keys_checked = time.monotonic()
        if self._keys_checked - self._dialled > _REDIAL_SECONDS:
            sockets.dial_again(self.socket, self.address)
            self._dialled = self._keys_checked

    def revive(self) -> None:
        if self._daemon and self._daemon.revive(self._unanswered):
            self.start_over()

    def messages(self) -> Iterator[object]:
        """Yields the present session's messages. After `Opened`, every range has to be requested again."""
        for data in sockets.arrivals(self.socket, most=4096):
            message, self._unanswered = reply_from(self.address, data), 0
            if isinstance(message, Ping) or getattr(message, "session", None) != self.token:
                continue
            if isinstance(message, Unknown):
                self.start_over()
                self.poll()
            elif isinstance(message, AskRows):
                self.send(SomeRows(self.token, message.start, self._rows[message.start : message.start + PART_BYTES]))
            elif isinstance(message, Waiting):
                self._heard = time.monotonic()
                if message.progress > (self._waiting.progress if self._waiting else 0):
                    self.progress = self._heard
                self._waiting = message
            elif not isinstance(message, Opened):
                yield message
            elif not self.is_open:
                self._accept(message)
                yield message

    def _accept(self, opened: Opened) -> None:
        first = self.about or opened
        if not Fingerprint.parse(first.fingerprint).matches(Fingerprint.parse(opened.fingerprint)):
            raise DataError(
                f'The daemon at {self.address} was restarted, and its dataset "{shown(opened.dataset)}" has changed: '
                f"{opened.samples:,} samples, where there were {first.samples:,} with another fingerprint. "
                "Serve the same data again, or open a new stream."
            )
        if first.buckets and first.selection != opened.selection:
            raise DataError(
                f"The daemon at {self.address} now has other samples in the buckets than when this stream was opened, "
                "since an image's size or the number of ranks has changed. Open a new stream."
            )
        self.about, self._dataset, self.is_open, self._waiting = first, first.dataset, True, None

    @property
    def is_answering(self) -> bool:
        return self.is_open and self._waiting is not None and time.monotonic() - self._heard < 8 * POLL_SECONDS

    def wait_reason(self) -> str:
        """Returns the loader's latest explanation of why no batch arrives, or else that it does not answer."""
        if self._waiting and self.is_answering:
            return self._waiting.reason.replace(ADDRESS, self.address)
        return "It does not answer. Check that it is running, or raise timeout to wait longer for a restart."

    def close(self) -> None:
        self.start_over()
        self.socket.close(linger=200)
