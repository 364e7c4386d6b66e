"""The network addresses of a host's workers: the loader that they report to, and where they serve pixels."""

import dataclasses
import os
import socket
from typing import Self

from feedline.core.errors import OptionError
from feedline.protocol import addresses
from feedline.protocol.keys import Key
from feedline.protocol.messages import OWN_HOST

_LAST_PORT = 65535


@dataclasses.dataclass(frozen=True)
class Endpoints:
    bind: str
    """The first worker's TCP address, or else the loader's IPC address, from which the workers' are derived."""
    advertise: str | None = None
    """The address that clients are told to use, if it differs from `bind`."""
    encrypt: bool = False

    @classmethod
    def beside(cls, loader: str, encrypt: bool = False) -> Self:
        """Returns endpoints on the loader's own interface, so that whoever reaches the loader reaches them too."""
        is_tcp = loader.startswith("tcp://")
        return cls(addresses.tcp_address(addresses.host_and_port(loader)[0], 0) if is_tcp else loader, None, encrypt)

    @classmethod
    def towards(cls, loader: str, encrypt: bool) -> Self:
        """Returns endpoints on the local interface that routes to the loader."""
        is_tcp = loader.startswith("tcp://")
        return cls(addresses.tcp_address(addresses.own_host_towards(loader), 0) if is_tcp else loader, None, encrypt)

    def changed(self, flag: str, bind: str | None, advertise: str | None, workers: int) -> Self:
        """Returns these endpoints with the user's bind and advertise flags applied."""
        own = self.bind if bind is None else addresses.numeric(addresses.tcp_given(flag, bind))
        told = advertise and addresses.tcp_given("--advertise", advertise)
        if told and (not own.startswith("tcp://") or addresses.host_and_port(told)[0] in addresses.EVERYWHERE):
            raise OptionError(f"--advertise names a host that trainers can reach over TCP; got {told} for {own}.")
        if told and addresses.host_and_port(told)[1] and not addresses.host_and_port(own)[1]:
            raise OptionError(f"--advertise has a port, which must lead to a known one. Give {flag} a port too.")
        if told and bind is None and addresses.is_local(own) and not addresses.is_local(told):
            raise OptionError(
                f"The workers would listen on loopback, to which --advertise {advertise} does not lead. Add {flag} "
                f"0.0.0.0, or {flag} 127.0.0.1 if a tunnel leads there."
            )
        for address in (own, told):
            if (
                address
                and address.startswith("tcp://")
                and addresses.host_and_port(address)[1] + workers > _LAST_PORT + 1
            ):
                raise OptionError(f"Each of the {workers} workers takes the next port from {address}. Start lower.")
        return dataclasses.replace(self, bind=own, advertise=told or None)

    def check_ports(self, flag: str, workers: int) -> None:
        """Raises if a worker's port cannot be bound. Otherwise the workers would fail one by one as they start."""
        for number in range(workers) if self.bind.startswith("tcp://") else ():
            host, port = addresses.host_and_port(address := _moved(self.bind, number))
            with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                try:
                    probe.bind((host, port))
                except OSError as error:
                    raise OptionError(
                        f"A worker cannot listen at {address}: {error.strerror}. Change {flag}."
                    ) from None

    def known_as(self, default: Self) -> Self:
        """Advertises `default`'s host for workers on 0.0.0.0. On the daemon's host, trainers use the daemon's."""
        if addresses.is_local(default.bind):
            return self
        if self.advertise or not (
            self.bind.startswith("tcp://") and addresses.host_and_port(self.bind)[0] in addresses.EVERYWHERE
        ):
            return self
        host = addresses.host_and_port(default.bind)[0]
        return dataclasses.replace(self, advertise=addresses.tcp_address(host, 0))

    def of(self, number: int, name: str) -> tuple[str, str | None]:
        """Returns one worker's bind address and advertised address."""
        if self.bind.startswith("tcp://"):
            return _moved(self.bind, number), self.advertise and _moved(self.advertise, number)
        beside = f"{self.bind}.w-{name}"
        fits = len(os.fsencode(beside)) - len("ipc://") <= addresses.MAX_PATH_BYTES
        return beside if fits else addresses.private_address(), None


def _moved(address: str, number: int) -> str:
    host, port = addresses.host_and_port(address)
    return addresses.tcp_address(host, port and port + number)


@dataclasses.dataclass(frozen=True)
class HostConfig:
    loader: str
    endpoints: Endpoints
    sources: dict[str, str]
    """The versions that a worker must find when it starts."""
    key: Key | None = None
    host: str = OWN_HOST
    generation: int = 0
    """How often the host has joined a daemon before."""
    checked_at: int = 0
    """When its copies of archives were verified against the daemon's, in nanoseconds; 0 if they were not."""
