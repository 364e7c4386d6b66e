"""Authorization for a loader that has keys: which role may send which message."""

import logging
import os
from pathlib import Path

from feedline.core.errors import OptionError, ServiceError, shown
from feedline.protocol import keys
from feedline.protocol import messages as m

_log = logging.getLogger("feedline")
_MAY_SEND: dict[str, set[type]] = {
    keys.CLIENT: {m.Open, m.SomeRows, m.AskTable, m.Want, m.Poll, m.Bye, m.AskStatus},
    keys.WORKER: {
        *(m.Hello, m.Done, m.BadSamples, m.TaskError, m.Ping, m.AskStatus),
        *(m.Join, m.Leave, m.Pulse, m.Lost, m.CacheSize, m.CannotStart),
    },
    keys.LOADER: {m.AskStatus},
}


class Access:
    def __init__(self, key: keys.Key) -> None:
        """If `key` comes from a file, each public key in that folder is admitted for as long as its file is there."""
        self._folder = Path(key.path).parent if key.path else None
        self._granted = {key.pair.public: keys.Holder(keys.LOADER, keys.LOADER)}
        self._listed: dict[str, keys.Holder] = {}
        self._read: dict[tuple[Path, int], tuple[str, keys.Holder] | None] = {}
        self.refresh()

    def grant(self, public: str, holder: keys.Holder) -> None:
        self._granted[public] = holder

    def refresh(self) -> None:
        read = {}
        for path in sorted(self._folder.glob("[!.]*.pub")) if self._folder else ():
            try:
                version = path, os.stat(path).st_ctime_ns
            except OSError:
                continue
            try:
                read[version] = self._read[version] if version in self._read else keys.read_public(path)
            except OptionError as error:
                read[version] = None
                _log.warning("%s It is not admitted.", error)
        before, self._read, self._listed = self._listed, read, dict(filter(None, read.values()))
        for public in before.keys() - self._listed.keys():
            _log.warning("The key %s is revoked: whoever holds it is now refused.", shown(before[public].name))

    def is_listed(self, public: str) -> bool:
        """Called by the handshake thread. An unknown key causes a rescan, since it may have just been created."""
        if public not in self._listed and public not in self._granted:
            self.refresh()
        return public in self._listed or public in self._granted

    def check(self, public: str, message: object) -> None:
        holder = self._listed.get(public) or self._granted.get(public)
        if holder is None:
            raise ServiceError(f"The daemon no longer admits this key. {keys.HOW_TO_BE_ADMITTED}")
        if type(message) not in _MAY_SEND[holder.role]:
            raise ServiceError(
                f"The key {shown(holder.name)} is a {holder.role}'s, and may send no {type(message).__name__}."
            )
