"""The episodes and keys of a dataset that fit together. What does not is left out, with a warning."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from feedline.core import account
from feedline.core.checks import Fixed
from feedline.core.errors import DataError, listed, shown
from feedline.formats.robots.steps import Steps


class Episode(NamedTuple):
    number: int
    name: str
    """For messages."""
    length: int
    """The steps that it should have."""
    arrays: Mapping[str, Steps]
    following: Mapping[str, Steps] = Fixed()
    """For some keys, the observations after each step."""
    problem: str = ""
    """Why it cannot be used, to follow its name."""
    file: str = ""
    """Its path, if it is a file of its own."""


def agreed(source: str, episodes: Sequence[Episode], action: str, remedy: str) -> tuple[list[Episode], list[str]]:
    """Returns the episodes and the keys to serve. Each episode has each key, with at least its `length` in rows."""
    kept = [each._replace(problem=each.problem or ("" if each.length else "has no steps")) for each in episodes]
    keys = []
    every = dict.fromkeys(key for each in kept if not each.problem for key in each.arrays)
    for key in sorted(every, key=lambda key: key != action):
        if problems := _problems(source, key, kept, is_needed=key == action):
            kept = [each._replace(problem=each.problem or own) for each, own in zip(kept, problems, strict=True)]
            keys.append(key)
    bad, kept = [each for each in kept if each.problem], [each for each in kept if not each.problem]
    for each in bad:
        account.fault(each.file or f"{source}:{each.name}", each.problem)
    examples = "; ".join(f"{shown(each.name)} {each.problem}" for each in bad[:3])
    if not (kept and keys):
        cause = f": {examples}" if examples else ""
        raise DataError(f"{shown(source)} has no episode that can be read{cause}. {remedy}")
    if bad:
        account.doubt(
            f"In {shown(source)}, {len(bad):,} of {len(episodes):,} episodes {'are' if bad[1:] else 'is'} left out: "
            f"{examples}{'; and so on' * (len(bad) > 3)}. {remedy}"
        )
    return _trimmed(source, kept, keys), [key for key in every if key in keys]


def _problems(source: str, key: str, episodes: list[Episode], is_needed: bool) -> list[str] | None:
    """Returns what is wrong with the key in each episode, or None if the key is left out instead of those episodes."""
    usable = [each for each in episodes if not each.problem]
    found = [each.arrays[key] for each in usable if key in each.arrays]
    if not found:
        return None
    [(holds, _)] = collections.Counter(steps.holds for steps in found).most_common(1)
    if next(steps for steps in found if steps.holds == holds).content is None:
        is_large = holds.startswith("arrays")
        how = f"To load it into memory as a whole, pass types={{{key!r}: 'number'}}" if is_large else "Store numbers"
        account.doubt(f"{key!r} is left out, since it holds {holds}{', which are large' * is_large}. {how}.")
        return None
    misfits = [each for each in usable if _misfit(each, key, holds)]
    problems = [_misfit(each, key, holds) or _gap(each, key) for each in episodes]
    is_nowhere = all(own for each, own in zip(episodes, problems, strict=True) if not each.problem)
    if is_needed or not (is_nowhere or 2 * len(misfits) >= len(usable)):
        return problems
    first = (misfits or usable)[0]
    account.doubt(
        f"In {shown(source)}, {key!r} is left out, since {len(misfits or usable):,} of {len(usable):,} episodes have "
        f"it otherwise or not at all: {shown(first.name)} {_misfit(first, key, holds) or _gap(first, key)}."
    )
    return None


def _misfit(episode: Episode, key: str, holds: str) -> str:
    if (steps := episode.arrays.get(key)) is None:
        return f"has no {key!r}"
    # Recorders often store one observation more or less. With a larger difference, no one can tell which rows match.
    if abs(steps.length - episode.length) > 1 or not steps.length:
        return f"has {episode.length:,} steps, and {steps.length:,} rows of {key!r}"
    return f"has {steps.holds} in {key!r}, where others have {holds}" if steps.holds != holds else ""


def _gap(episode: Episode, key: str) -> str:
    return next((f"has a {key!r} that {reason}" for _, reason in episode.arrays[key].gaps), "")


def _trimmed(source: str, episodes: list[Episode], keys: list[str]) -> list[Episode]:
    lengths = [{each.arrays[key].length for key in keys} | {each.length} for each in episodes]
    if uneven := [each.name for each, own in zip(episodes, lengths, strict=True) if own - {min(own)}]:
        account.doubt(
            f"In {shown(source)}, the arrays of {listed(uneven, 3)} differ in length. They are taken to start "
            "together, and are cut to the shortest. If they do not, correct them."
        )
    return [each._replace(length=min(own)) for each, own in zip(episodes, lengths, strict=True)]
