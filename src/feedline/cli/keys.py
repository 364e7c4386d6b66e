"""`feedline keys`."""

import os
import re
from pathlib import Path

import click

from feedline.core.errors import OptionError, shown
from feedline.protocol import keys as files
from feedline.protocol.keys import CLIENT, LOADER, ROLES, WORKER, Key, Pair


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--client", "clients", metavar="NAME", multiple=True, help="Add a key for another trainer or user.")
@click.option("--worker", "workers", metavar="NAME", multiple=True, help="Add a key for another worker host.")
def keys(folder: str, clients: tuple[str, ...], workers: tuple[str, ...]) -> None:
    """Make key pairs for a daemon, its workers and its clients. Keys that exist are never replaced.

    The daemon admits each .pub file in the folder of its own key, so deleting one revokes that key.
    """
    wanted = [(name, CLIENT) for name in clients] + [(name, WORKER) for name in workers]
    for name, role in wanted:
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name) or (name in ROLES and name != role):
            raise OptionError(f"{name!r} cannot name a {role}'s key. Use letters, digits and -_.@, and no other role.")
    if not folder:
        raise OptionError("DIR is empty. Name a folder for the keys.")
    home = Path(os.path.expanduser(folder))
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        if not (home / "loader.key").exists():
            if any(home.glob("*.key")):
                raise OptionError(f"{shown(home)} has keys and no loader.key. Add keys on the daemon's host.")
            pair = Pair.new()
            _make(home, LOADER, LOADER, Key(pair, pair.public))
            wanted = [(WORKER, WORKER), (CLIENT, CLIENT), *wanted]
        loader = files.read(home / "loader.key", LOADER)
        for name, role in dict.fromkeys(wanted):
            if (home / f"{name}.key").exists() or (home / f"{name}.pub").exists():
                raise OptionError(
                    f"{shown(home)} has a key named {name}. Choose another name, or delete both its files."
                )
            _make(home, name, role, Key(Pair.new(), loader.pair.public))
    except OSError as error:
        raise OptionError(f"Cannot write keys into {shown(home)}: {error.strerror}. Choose another folder.") from None
    if not wanted:
        click.echo(f"{shown(home)} has its keys already. Add one with --client NAME or --worker NAME.")


def _make(home: Path, name: str, role: str, key: Key) -> None:
    files.write(home, name, role, key)
    use = {LOADER: "feedline serve --key", WORKER: "feedline worker --key", CLIENT: "feedline.connect(key=)"}[role]
    click.echo(f"Made {shown(home / name)}.key, for {use}")
