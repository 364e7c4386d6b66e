"""Listing a plain tar at a URL. That means reading all of it, so the result is cached on disk."""

import json
from collections.abc import Callable
from pathlib import Path

from feedline.storage import filesystem, tar, unpacking

_KIND = "members-1"


def contents(url: str) -> tuple[list[tar.Member], tar.Labels]:
    members: list[tar.Member] = []
    labels: tar.Labels = {}

    def scan(tick: Callable[[], None] = lambda: None) -> None:
        with filesystem.binary(url, tick) as file:
            members.extend(tar.members(file, url, labels))

    def fill(target: Path, tick: Callable[[], None]) -> None:
        scan(tick)
        target.write_text(json.dumps([members, [(at, label.decode("latin-1")) for at, label in labels.items()]]))

    # Without a version from the server, a stale cache could not be detected.
    if filesystem.listings().head(url).version:
        try:
            kept_members, kept_labels = json.loads(Path(unpacking.once(url, _KIND, fill)).read_bytes())
            return list(map(tuple, kept_members)), {at: label.encode("latin-1") for at, label in kept_labels}
        except (unpacking.NoRoom, OSError, ValueError):
            pass  # The cache is optional.
    if not members:
        scan()
    return members, labels
