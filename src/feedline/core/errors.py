"""The errors that users see, and how names and sizes are written in them."""

import os
import sys
import warnings
from collections.abc import Collection, Sequence

from feedline.core import urls


class FeedlineError(Exception):
    """The base of every error that Feedline raises."""


class OptionError(FeedlineError, ValueError):
    """An option, argument, saved spec or saved state cannot be used."""


class DataError(FeedlineError):
    """A source, or a sample in it, cannot be read."""


class ServiceError(FeedlineError):
    """The daemon or a worker cannot be started or reached, or makes no progress."""


class FeedlineWarning(UserWarning):
    """The run continues, but not exactly as requested."""


class BadSample(DataError):
    """A missing or corrupt file, the only error that `on_error` can skip. The message follows the file's name."""


class Unavailable(DataError):
    """The storage as a whole is unavailable at the moment, whichever object is requested."""


class MixedSizes(OptionError):
    """The images of one batch differ in size, and the spec has no `size` to resize them to."""


class NoRoom(OptionError):
    """There is too little memory for the stream's batches."""


class CannotUnpickle(DataError):
    """The workers cannot rebuild a dataset that the trainer has pickled."""


class RaisedByDataset(DataError):
    """A user's dataset has raised an exception in a worker."""

    PREFIX = "raised "
    classes: Sequence[str] = ()
    """The full names of that exception's class and of its bases."""

    @classmethod
    def kind_for(cls, error: BaseException) -> str:
        """Returns the kind for `error_named`."""
        return cls.PREFIX + " ".join(map(full_name, type(error).__mro__))


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


class NoSuchColumn(OptionError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # A KeyError would put it in quotes.


def warn(text: str) -> None:
    """Issues a `FeedlineWarning` that is attributed to the first caller outside Feedline."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "feedline":
        level, frame = level + 1, frame.f_back
    warnings.warn(text, FeedlineWarning, stacklevel=level)


class _Missing(OptionError, ImportError):
    pass


def missing(feature: str, package: str, cause: object = "it is not installed") -> OptionError:
    return _Missing(
        f"{feature} needs {package}, which cannot be imported ({cause}). Install it with: pip install {package}"
    )


def error_named(kind: str, text: str) -> FeedlineError:
    """Rebuilds an error that another process reported by its class name."""
    if kind.startswith(RaisedByDataset.PREFIX):
        raised = RaisedByDataset(text)
        raised.classes = kind.split()[1:]
        return raised
    known = (OptionError, MixedSizes, NoRoom, NoSuchColumn, DataError, CannotUnpickle)
    return next((error for error in known if error.__name__ == kind), ServiceError)(text)


def too_many_errors(allowed: int, example: str) -> DataError:
    return DataError(
        f"More than {allowed:,} samples are bad, which is the limit that max_errors sets. {example} "
        'Run "feedline check" on the source to list them, or raise max_errors.'
    )


def has_changed(archive: bytes) -> DataError:
    return DataError(f"{shown(archive)} has changed since it was indexed. Load or serve it again.")


def shown(path: str | bytes | os.PathLike[str]) -> str:
    """Returns a name that is safe to print: unprintable characters and bytes are escaped, and secrets redacted."""
    try:
        text = os.fsencode(path).decode(errors="backslashreplace")
    except UnicodeEncodeError:
        text = str(path)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in urls.redacted(text))


def quoted(cell: str) -> str:
    """Returns the start of a cell, quoted and safe to print."""
    return repr(urls.redacted(cell)[:60])


def listed(things: Collection[object], most: int = 20) -> str:
    """Returns a list such as "a, b and c" that is safe to print."""
    words = [shown(str(thing)) for thing, _ in zip(things, range(most), strict=False)]
    words += [f"{len(things) - most:,} more"] * (len(things) > most)
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def as_a_table(lines: Collection[tuple[str, str]]) -> str:
    width = max(len(first) for first, _ in lines)
    return "\n".join(f"{first:{width}}  {second}" for first, second in lines)


def shown_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.0f} TB"
