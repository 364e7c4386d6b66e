"""What `feedline serve` and `feedline worker` share."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from feedline.cli.flags import import_path
from feedline.core.errors import OptionError, shown, shown_bytes
from feedline.transforms import handover
from feedline.worker.sizing import PoolConfig

_Command = TypeVar("_Command", bound=Callable[..., Any])
_FLAGS = (
    click.option("--advertise", metavar="HOST[:PORT]", help="Where trainers reach this host's workers, if elsewhere."),
    click.option(
        "--transform",
        "named_transforms",
        metavar="NAME=MODULE:FUNCTION",
        multiple=True,
        help="A transform that clients may name. Every host needs the same.",
    ),
    click.option(
        "--insecure", is_flag=True, help="Listen beyond this host with no key, where anyone can read the data."
    ),
)


def flags(command: _Command) -> _Command:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def transforms_file(named_transforms: tuple[str, ...], factories: Mapping[str, str]) -> int | None:
    functions = {}
    for argument in named_transforms:
        name, equals, path = argument.partition("=")
        if not (name and equals):
            raise OptionError(f"--transform takes NAME=module:function; got {argument!r}.")
        if name in functions:
            raise OptionError("Two transforms have the same name. Give each its own.")
        functions[name] = import_path(path)
    return handover.written(functions, {name: import_path(path) for name, path in factories.items()})


def described(pool_config: PoolConfig) -> str:
    if not pool_config.workers:
        return "no workers of its own"
    cache = shown_bytes(pool_config.cache) + f" in {shown(pool_config.cache_dir)}" * bool(pool_config.cache_dir)
    return f"workers={pool_config.workers}, threads={pool_config.threads}, cache={cache}"


def start_log() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("feedline").setLevel(logging.INFO)
