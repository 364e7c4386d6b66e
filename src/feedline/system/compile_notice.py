"""Telling the user that a delay is due to compiling kernels."""

import contextlib
import functools
import sys
from collections.abc import Callable

_CLEAR_LINE = "\r\x1b[K"  # A progress bar may be on the current line.


@functools.cache
def show_once() -> None:
    """Prints the notice, but only on a terminal, where somebody is waiting."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # Standard error may be closed.
        if sys.stderr.isatty():
            sentence = "Feedline is compiling its kernels. That takes up to 30 s, once for each installation."
            print(_CLEAR_LINE + sentence, file=sys.stderr, flush=True)


def _show_if(is_compiling: bool) -> None:
    if is_compiling:
        show_once()


report: Callable[[bool], None] = _show_if
"""Called as compiling starts and ends. A worker replaces it to tell its supervisor, so that one notice covers all."""
