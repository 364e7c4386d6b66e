"""robomimic's HDF5 files, which LIBERO, MimicGen and Isaac Lab write too: a group `data/demo_N` for each episode."""

import json
from typing import Any

from feedline.core import account, urls
from feedline.core.catalog import Catalog
from feedline.core.errors import DataError, OptionError, listed, shown
from feedline.formats import splits
from feedline.formats.options import SourceOptions
from feedline.formats.robots import hdf5_files

ENDINGS = hdf5_files.ENDINGS
OPTIONS = ("split",)
_NEXT = "next_obs/"


def recognizes(path: str) -> bool:
    return hdf5_files.is_named_as_one(path) if urls.is_url(path) else hdf5_files.format_of(path) == "robomimic"


def read(path: str, options: SourceOptions) -> Catalog:
    from feedline.formats.robots import assembly, hdf5_groups, steps

    reader, episodes = steps.Reader(options), []
    with hdf5_files.required(path, "robomimic") as file:
        data = file["data"]
        demos = hdf5_files.numbered(data, "demo")
        if others := sorted(set(data) - {name for _, name in demos}, key=str):
            account.doubt(f"In {shown(path)}, {listed(others, 3)} in data/ are left out. Name each episode demo_N.")
        for number, name in _in_split(path, file, demos, options.split) if options.split else demos:
            found = hdf5_groups.episode_in(data, name, number, reader, "actions", _key_of)
            own = {key: each for key, each in found.arrays.items() if not key.startswith(_NEXT)}
            following = {key.removeprefix("next_"): each for key, each in found.arrays.items() if key not in own}
            episodes.append(found._replace(arrays=own, following=following))
        fps = _setting(path, data, "env_args", "env_kwargs", "control_freq")
        instruction = _setting(path, data, "problem_info", "language_instruction")
    # LIBERO has some instructions as a list of pieces, and some in quotes.
    task = "".join(map(str, instruction)).strip('"') if isinstance(instruction, str | list) else ""
    return assembly.catalog(path, episodes, assembly.Keys("actions", ("obs/",), "rewards", "dones"), fps, task)


def _key_of(path: str) -> str | None:
    is_wanted = path.startswith(("action", "obs/", _NEXT)) or path in ("rewards", "dones")
    return path.removeprefix("next_") if is_wanted else None


def _in_split(path: str, file: Any, demos: list[tuple[int, str]], split: str) -> list[tuple[int, str]]:
    masks = list(file.get("mask", ()))
    matches = (
        [split] if split in masks else [each for each in masks if splits.usual_name(each) == splits.usual_name(split)]
    )
    if not matches:
        choices = f"It has {listed(masks, 10)}" if masks else "Leave split out, or divide its episodes with subset="
        raise OptionError(f"split is {split[:80]!r}, and {shown(path)} has no such mask. {choices}.")
    names = {
        each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in file["mask"][matches[0]]
    }
    if not (chosen := [(number, name) for number, name in demos if name in names]):
        raise DataError(f"The mask {matches[0]!r} of {shown(path)} names none of its demos. Choose another split.")
    if absent := sorted(names - {name for _, name in chosen}):
        account.doubt(f"The mask {matches[0]!r} names {listed(absent, 3)}, which {shown(path)} does not have.")
    return chosen


def _setting(path: str, data: Any, attribute: str, *keys: str) -> Any:
    """Returns a value from within an attribute that holds JSON, or None."""
    try:
        value = json.loads(data.attrs.get(attribute, "{}"))
    except (ValueError, TypeError):
        account.doubt(f"In {shown(path)}, the attribute {attribute} is no JSON, so its {keys[-1]} is left out.")
        return None
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
