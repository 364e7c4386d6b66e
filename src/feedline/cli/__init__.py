"""The `feedline` command."""

import pkgutil
import warnings
from typing import Any

import click

from feedline.core.errors import FeedlineError
from feedline.system import machine

_NAMES = ("bench", "cache", "check", "demo", "dump", "keys", "preview", "serve", "status", "worker")


class _Failure(click.ClickException):
    exit_code = 2  # Status 1 is reserved for `check` finding a bad file.


class _Commands(click.Group):
    """Imports only the command that is run, since a health check calls `status` every few seconds."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_NAMES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        with machine.starting_up():
            for each in [name] if name in _NAMES else _NAMES:  # For a mistyped name, click needs all to suggest one.
                self.add_command(pkgutil.resolve_name(f"{__name__}.{each}:{each}"))
        return self.commands.get(name)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except FeedlineError as error:
                raise _Failure("\n".join([str(error), *getattr(error, "__notes__", ())])) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="feedline", prog_name="feedline")
def main() -> None:
    """Feedline feeds training loops. Start with "feedline demo"."""
