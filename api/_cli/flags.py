"""Flags that several commands share. Those of a stream follow from the fields of `Spec`."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from feedline.core.spec import Spec

_Command = TypeVar("_Command", bound=Callable[..., Any])

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def pool_flags(command: _Command) -> _Command:
    command = click.option("--cache", metavar="SIZE", help="0, for no cache of decoded images.")(command)
    command = click.option("--threads", type=int, metavar="N", help="Threads in each worker.")(command)
    return click.option("--workers", type=int, metavar="N", help="Processes. By default they fill the CPUs.")(command)


def spec_flags(*leaving_out: str) -> Callable[[_Command], _Command]:
    """The command gets each option as a keyword, to be passed through `given`."""

    def add(command: _Command) -> _Command:
        for option in reversed(dataclasses.fields(Spec)):
            if option.name not in leaving_out:
                flag, meaning = option.name.replace("_", "-"), option.metadata["meaning"]
                if option.type is bool:
                    command = click.option(f"--{flag}/--no-{flag}", default=None, help=meaning)(command)
                else:
                    example = {"size": "HxW", "roi": "X,Y,W,H"}.get(flag, "VALUE")
                    command = click.option(f"--{flag}", metavar=example, help=meaning)(command)
        return command

    return add


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, as Python values. `Spec` checks them."""
    return {name: _value(text) if isinstance(text, str) else text for name, text in flags.items() if text is not None}


def _value(text: str) -> Any:
    if text.strip().lower() == "none":
        return None
    listed = re.sub(r"(?<=\d)\s*[xX×, ]\s*(?=\d)", ",", text).replace("(", "[").replace(")", "]")
    with contextlib.suppress(ValueError, RecursionError):
        values = json.loads(f"[{listed}]")
        return values[0] if len(values) == 1 else values
    return text
