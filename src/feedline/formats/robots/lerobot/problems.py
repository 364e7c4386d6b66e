"""What is wrong with a dataset, gathered into one paragraph for the warning."""

import collections
import os

from feedline.core import account
from feedline.core.errors import DataError, listed, shown

_EXAMPLES = 2


class Problems:
    def __init__(self, root: str) -> None:
        self._root = root
        self._sentences: list[str] = []
        self._cases: dict[str, list[str]] = collections.defaultdict(list)

    def say(self, sentence: str) -> None:
        self._sentences.append(sentence)

    def add(self, summary: str, case: str) -> None:
        """Cases with the same summary make one sentence, which goes in place of its "{}"."""
        self._cases[summary].append(case)

    def add_file(self, summary: str, name: str, reason: str) -> None:
        """Like `add`, for a file that `feedline check` lists as bad."""
        self.add(summary, f"{shown(name)} {reason}")
        account.fault(os.path.normpath(os.path.join(self._root, name)), reason)

    def add_error(self, summary: str, name: str, error: DataError) -> None:
        """Like `add_file`, for an error that starts with the file's path."""
        reason = str(error).removeprefix(shown(os.path.normpath(os.path.join(self._root, name))))
        self.add_file(summary, name, reason.strip().rstrip("."))

    def paragraph(self) -> str:
        summaries = [summary.replace("{}", _some(cases)) for summary, cases in self._cases.items()]
        return " ".join(self._sentences + summaries)


def _some(cases: list[str]) -> str:
    more = len(cases) - _EXAMPLES
    return "; ".join(cases[:_EXAMPLES] + [f"and {more:,} more"] * (more > 0))


def episodes_named(numbers: list[int]) -> str:
    return f"episode{'s' * (len(numbers) > 1)} {listed(numbers, 5)}"
