"""Tables and progress bars. The bars go to standard error, and only if that is a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table as Grid

from feedline import formats
from feedline.core.account import Account
from feedline.core.catalog import Catalog
from feedline.core.errors import shown, warn
from feedline.formats.options import SourceOptions


def progress() -> Progress:
    """A bar for each task, followed by its `note` field."""
    console = Console(stderr=True)
    console.quiet = not console.is_terminal  # Older versions of Rich print an empty line even for a disabled bar.
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=5,
        redirect_stdout=False,
    )


def indexed(source: str, options: SourceOptions) -> Catalog:
    catalog, account = accounted_for(source, options)
    if account.doubts:
        warn(account.warning())
    return catalog


def accounted_for(source: str, options: SourceOptions) -> tuple[Catalog, Account]:
    with progress() as bars:
        bar = bars.add_task(f"Indexing {shown(source)}", total=None, note="")
        found = 0

        def on_found(count: int) -> None:
            nonlocal found
            found += count
            bars.update(bar, note=f"{found:,} samples")

        return formats.index(source, options, account := Account(on_found)), account


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False)
    for column, heading in enumerate(headings):
        grid.add_column(heading, justify="right" if column else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    Console(markup=False, emoji=False, highlight=False).print(grid)
