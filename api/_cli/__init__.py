"""The `feedline` command."""

import warnings
from typing import Any

import click

from feedline._cli.bench import bench
from feedline._cli.check import check
from feedline._cli.demo import demo
from feedline._cli.dump import dump
from feedline._cli.keys import keys
from feedline._cli.preview import preview
from feedline._cli.serve import serve
from feedline._cli.status import status
from feedline._cli.worker import worker
from feedline.core.errors import FeedlineError


class _Failure(click.ClickException):
    exit_code = 2  # 1 is how `check` says that it found a bad file.


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except FeedlineError as error:
                raise _Failure(str(error)) from None


@click.group(
    cls=_Commands,
    commands=[bench, check, demo, dump, keys, preview, serve, status, worker],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="feedline", prog_name="feedline")
def main() -> None:
    """Feedline feeds training loops. Start with "feedline demo"."""
