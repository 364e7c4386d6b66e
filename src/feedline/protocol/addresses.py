"""Addresses: the default one, private ones, and checking what users type."""

import contextlib
import ipaddress
import os
import re
import secrets
import socket
import stat
import sys
import tempfile

from feedline.core.errors import OptionError, ServiceError, shown

MAX_PATH_BYTES = 107 if sys.platform == "linux" else 103
EVERYWHERE = ("0.0.0.0", "::")
_TCP = re.compile(r"tcp://(\[[0-9A-Fa-f:.]+\]|\w[\w.-]*|\*):([0-9]{1,5}|\*)", re.ASCII)
_PORT_ALONE = re.compile(r":?[0-9]+")


def _own_folder() -> str:
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    base = runtime if os.access(runtime, os.W_OK) else tempfile.gettempdir()
    folder = os.path.join(base, f"feedline-{os.getuid()}")
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        found = os.lstat(folder)
    except OSError as error:
        raise ServiceError(f"Cannot make {shown(folder)}: {error.strerror}. Give an address.") from None
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise ServiceError(f"{shown(folder)} is not private to this user. Remove it, or give an address.")
    return folder


def private_address() -> str:
    """Returns a new address that only this user can reach. On Linux it is abstract, so it leaves no file behind."""
    name = f"feedline-{secrets.token_hex(8)}"
    return f"ipc://@{name}" if sys.platform == "linux" else f"ipc://{_own_folder()}/{name}"


def checked_address(address: object, listening: bool = False) -> str:
    """Validates an address and returns its full form. None gives the default address."""
    if address is None:
        address = f"ipc://{_own_folder()}/loader.sock"
    if isinstance(address, str) and re.fullmatch(r"ipc://[^\0*]+", address) and address.isprintable():
        path = address.removeprefix("ipc://")
        path = path if path.startswith("@") else os.path.abspath(os.path.expanduser(path))
        if len(os.fsencode(path)) > MAX_PATH_BYTES:
            raise OptionError(f"The path of {address} is over {MAX_PATH_BYTES} bytes long. Choose a shorter one.")
        return f"ipc://{path}"
    if isinstance(address, str) and (match := _TCP.fullmatch(address)):
        host, port = match.group(1).replace("*", "0.0.0.0"), int(match.group(2).replace("*", "0"))
        if port < 65536 and (listening or (port > 0 and "*" not in address)):
            return f"tcp://{host}:{port}"
    raise OptionError(f'An address looks like "tcp://127.0.0.1:5710" or "ipc:///path/to/socket"; got {address!r}.')


def socket_file(address: str) -> str | None:
    is_file = address.startswith("ipc://") and not address.startswith("ipc://@")
    return address.removeprefix("ipc://") if is_file else None


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    return host.strip("[]"), int(port)


def tcp_address(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def is_ipv6(address: str) -> bool:
    """Whether the address's host has only IPv6 addresses."""
    with contextlib.suppress(OSError, UnicodeError):
        found = socket.getaddrinfo(host_and_port(address)[0], None, type=socket.SOCK_STREAM)
        return all(family == socket.AF_INET6 for family, *_ in found)
    return "[" in address


def numeric(address: str) -> str:
    """Returns the address with its host name resolved, since binding needs an IP address."""
    if not address.startswith("tcp://"):
        return address
    host, port = host_and_port(address)
    try:
        found = socket.getaddrinfo(host, port, socket.AF_INET6 if is_ipv6(address) else socket.AF_INET)
    except (OSError, UnicodeError):
        raise OptionError(f"The host in {address} is unknown. Use one of this host's IP addresses.") from None
    return tcp_address(str(found[0][4][0]), port)


def is_local(address: str) -> bool:
    """Whether only this host can be at the other end."""
    if not address.startswith("tcp://"):
        return True
    host = host_and_port(address)[0]
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def reachable(address: str, via: str = "tcp://127.0.0.1:0") -> str:
    """Returns where to connect. If `address` is bound to every interface, the host is taken from `via`."""
    if address.startswith("tcp://") and via.startswith("tcp://"):
        host, port = host_and_port(address)
        if host in EVERYWHERE:
            return tcp_address(host_and_port(via)[0], port)
    return address


def tcp_given(flag: str, text: str, default_host: str = "") -> str:
    """Parses a flag that takes only TCP, and so also accepts HOST, HOST:PORT or, with `default_host`, PORT."""
    bare = text.removeprefix("tcp://")
    if default_host and _PORT_ALONE.fullmatch(bare):
        bare = f"{default_host}:{bare.lstrip(':')}"
    for spelled in (bare, f"{bare}:0", f"[{bare}]:0"):
        if _TCP.fullmatch(f"tcp://{spelled}") and not _PORT_ALONE.fullmatch(bare):
            with contextlib.suppress(OptionError):
                return checked_address(f"tcp://{spelled}", listening=True)
    raise OptionError(f'{flag} takes HOST or HOST:PORT, such as "10.0.0.7:5720"; got {text!r}.')


def own_host_towards(address: str) -> str:
    """Returns the local IP address that routes to this TCP address. No packet is sent."""
    host, port = host_and_port(numeric(address))
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((host, port))
        except OSError as error:
            raise ServiceError(f"{address} cannot be reached: {error.strerror}. Check the address.") from None
        return str(probe.getsockname()[0])


def check_guarded(address: str, is_guarded: bool, what: str, where: str = "") -> None:
    if not (is_guarded or is_local(address)):
        raise OptionError(
            f"Whoever can reach {where or address} could read {what}, with no key and no encryption. "
            'Pass --key, from "feedline keys DIR"; bind to 127.0.0.1; or pass --insecure on a network that you trust.'
        )
