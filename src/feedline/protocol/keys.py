"""CURVE keys, and the files that hold them.

NAME.key is secret, and also holds the loader's public key. The loader admits each NAME.pub in its own key's folder.
"""

import contextlib
import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple, Self

import zmq

from feedline.core import stored
from feedline.core.errors import OptionError, shown, warn

FORMAT_VERSION = 1
LOADER, WORKER, CLIENT = ROLES = ("loader", "worker", "client")
HOW_TO_BE_ADMITTED = (
    "Put its .pub file beside the daemon's own key, "
    'or make a new key there with "feedline keys DIR --client NAME" or "--worker NAME".'
)
VARIABLE = "FEEDLINE_KEY"
_MAKER = '"feedline keys"'
_Z85 = re.compile(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")
_LONGEST_FILE = 4096


@dataclasses.dataclass(frozen=True)
class Pair:
    public: str
    secret: str = dataclasses.field(repr=False)

    @classmethod
    def new(cls) -> Self:
        if not zmq.has("curve"):
            raise OptionError('This ZeroMQ cannot encrypt. Install its wheel: "pip install --force-reinstall pyzmq".')
        return cls(*(key.decode() for key in zmq.curve_keypair()))


@dataclasses.dataclass(frozen=True)
class Key:
    """The credentials for a connection: this end's key pair, and the other end's public key."""

    pair: Pair
    server: str
    path: str = ""

    def as_list(self) -> list[str]:
        return [self.pair.public, self.pair.secret, self.server]

    @classmethod
    def from_list(cls, texts: list[str]) -> Self:
        return cls(Pair(*texts[:2]), texts[2])


class Holder(NamedTuple):
    name: str
    role: str


def given(key: object, address: str, *roles: str) -> Key | None:
    """Reads the key from a file or folder. If `key` is None and the address is TCP, the environment names it."""
    if key is None:
        try:
            named = address.startswith("tcp://") and os.environ.get(VARIABLE)
            return given(named, address, *roles) if named else None
        except OptionError as error:
            raise OptionError(f"{error} It comes from {VARIABLE}.") from None
    if not isinstance(key, str | os.PathLike) or not os.fsdecode(key).isprintable() or not os.fsdecode(key):
        raise OptionError(
            f"key must be the path of a file that {_MAKER} made, or of its folder; got a {type(key).__name__}."
        )
    path = Path(os.path.abspath(os.path.expanduser(os.fsdecode(key))))
    if os.path.isdir(path):
        files = [path / f"{role}.key" for role in roles]
        path = next(filter(os.path.exists, files), files[0])
    return read(path, *roles)


def read(path: Path, *roles: str) -> Key:
    if path.suffix == ".pub":
        raise OptionError(f"{shown(path)} is the public half of a key. Give {shown(path.stem)}.key.")
    content = _content(path, "key", "secret", "loader")
    if content["role"] not in roles:
        raise OptionError(f"{shown(path)} is a {content['role']}'s key, and this takes a {roles[0]}'s.")
    if zmq.curve_public(content["secret"].encode()).decode() != content["public"]:
        raise OptionError(f"{shown(path)} is damaged: its halves do not fit. Copy it again.")
    if path.stat().st_mode & 0o004:
        warn(f'Every user can read the secret key {shown(path)}. Run "chmod 600" on it.')
    return Key(Pair(content["public"], content["secret"]), content["loader"], str(path))


def read_public(path: Path) -> tuple[str, Holder]:
    content = _content(path, "public-key")
    return content["public"], Holder(path.stem, content["role"])


def _content(path: Path, kind: str, *more: str) -> dict[str, Any]:
    try:
        if os.path.exists(path) and not path.is_file():
            raise OSError(0, "it is no regular file")
        with path.open("rb") as file:
            content = stored.unstamped(kind, FORMAT_VERSION, json.loads(file.read(_LONGEST_FILE)), _MAKER)
    except OSError as error:
        raise OptionError(f"Cannot read the key {shown(path)}: {error.strerror}. {_MAKER} makes keys.") from None
    except OptionError as error:
        if "version" in str(error):
            raise OptionError(f"{shown(path)}: {error}") from None
        content = {}  # That error would quote the secret.
    except (ValueError, RecursionError):
        content = {}
    if content.get("role") not in ROLES or not all(is_a_key(content.get(name)) for name in ("public", *more)):
        raise OptionError(f"{shown(path)} is damaged, or is no {kind.replace('-', ' ')}. Copy it again from {_MAKER}.")
    return content


def is_a_key(text: object) -> bool:
    from zmq.utils import z85

    with contextlib.suppress(Exception):  # Five Z85 characters can encode a value too large for four bytes.
        return isinstance(text, str) and bool(_Z85.fullmatch(text)) and bool(z85.decode(text.encode()))
    return False


def write(folder: Path, name: str, role: str, key: Key) -> None:
    """Writes the key's files. Raises `OSError` on failure, or if the key already exists."""
    public = {"role": role, "public": key.pair.public}
    secret = public | {"secret": key.pair.secret, "loader": key.server}
    _write_new(folder / f"{name}.key", stored.stamped("key", FORMAT_VERSION, secret))
    if role != LOADER:
        _write_new(folder / f"{name}.pub", stored.stamped("public-key", FORMAT_VERSION, public))


def _write_new(path: Path, content: dict[str, Any]) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        try:
            file.write(json.dumps(content, indent=2) + "\n")
            file.flush()
        except OSError:
            path.unlink()
            raise
