"""A worker's errors, as the exceptions that code written for torch's `DataLoader` expects."""

import contextlib
from typing import Any

from feedline.core.errors import DataError, FeedlineError, RaisedByDataset, ServiceError, full_name


class LoaderDataError(DataError, RuntimeError):
    pass


class LoaderServiceError(ServiceError, RuntimeError):
    pass


class _Unquoted(str):
    """A `KeyError` shows the `repr` of its argument, which would put a traceback on one line."""

    __repr__ = str.__str__


def as_a_runtime_error(error: FeedlineError, indices: Any) -> FeedlineError:
    kind = LoaderDataError if isinstance(error, DataError) else LoaderServiceError
    return kind(f"{error} The batch that is due has the indices {indices!r:.200}.")


def rebuilt(raised: RaisedByDataset) -> Exception:
    """Returns an exception of the class that the dataset has raised, or of its nearest base that this process has."""
    known: dict[str, type[Exception]] = {}
    for kind in (kinds := [Exception]):
        known[full_name(kind)] = kind
        kinds += kind.__subclasses__()
    kind = next((known[name] for name in raised.classes if name in known), RuntimeError)
    kind, text = RuntimeError if issubclass(kind, StopIteration) else kind, _Unquoted(raised)
    with contextlib.suppress(Exception):
        if text in str(error := kind(text)):
            return error
    with contextlib.suppress(Exception):  # Its constructor takes other arguments, or it does not show its message.
        own = {"__init__": Exception.__init__, "__str__": Exception.__str__, "__module__": kind.__module__}
        return type(kind.__name__, (kind,), own)(text)  # type: ignore[no-any-return]
    return RuntimeError(text)
