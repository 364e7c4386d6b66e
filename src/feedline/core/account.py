"""The account of how a source was read: what was used, what was left out, and what was assumed.

Readers add to it through this module's functions, as they would write to a log.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator

from feedline.core.errors import warn

_DOUBTS_IN_A_WARNING = 6


@dataclasses.dataclass
class Account:
    on_found: Callable[[int], None] = lambda count: None
    """A progress callback, which gets the number of samples that have just been found."""
    notes: dict[str, None] = dataclasses.field(default_factory=dict)
    doubts: dict[str, None] = dataclasses.field(default_factory=dict)
    """Both are ordered sets of whole sentences."""
    faults: dict[str, str] = dataclasses.field(default_factory=dict)
    """What is wrong with each file that a reader has had to leave out, by its path."""

    def warning(self) -> str:
        shown, more = list(self.doubts)[:_DOUBTS_IN_A_WARNING], len(self.doubts) - _DOUBTS_IN_A_WARNING
        return "\n".join(shown + [f'Run "feedline check" on the source to see {more:,} more.'] * (more > 0))


_current = contextvars.ContextVar[Account | None]("account", default=None)


@contextlib.contextmanager
def kept_in(account: Account) -> Iterator[Account]:
    token = _current.set(account)
    try:
        yield account
    finally:
        _current.reset(token)


@contextlib.contextmanager
def tentatively() -> Iterator[None]:
    """For a reading that may be given up. What it reports counts only if it raises nothing."""
    with kept_in(Account()) as inner:
        yield
    adopt(inner)


def adopt(inner: Account) -> None:
    """Reports all that was kept in another account."""
    for sentence in inner.notes:
        note(sentence)
    for sentence in inner.doubts:
        doubt(sentence)
    for path, reason in inner.faults.items():
        fault(path, reason)


def found(count: int) -> None:
    """Reports progress: this many more samples have been found."""
    if account := _current.get():
        account.on_found(count)


def note(sentence: str) -> None:
    """Records what was used, or what was left out and does not look like data. Only `feedline check` shows it."""
    if account := _current.get():
        account.notes[sentence] = None


def fault(path: str, reason: str) -> None:
    """Records a file that `feedline check` lists as bad, though no row has it. The reason follows the file's name.

    It gives no warning, so sum such files up in one `doubt` too.
    """
    if account := _current.get():
        account.faults[path] = reason


def doubt(sentence: str) -> None:
    """Records an assumption that may be wrong, with the option that changes it. A source's doubts make one warning."""
    if account := _current.get():
        account.doubts[sentence] = None
    else:
        warn(sentence)
