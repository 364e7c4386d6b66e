"""`feedline demo`."""

import tempfile
import time
from pathlib import Path

import click
import numpy as np

from feedline.cli import display
from feedline.core.errors import OptionError, shown
from feedline.service import opening

_COLORS = {"blue": (40, 90, 220), "green": (50, 190, 80), "red": (220, 50, 40)}
_IMAGES, _EPOCHS = 768, 10
_CODE = """\
    with feedline.load(folder, batch_size=64, size=(80, 160)) as stream:
        for epoch in range(10):
            for batch in stream:
                step(batch["image"], batch["label"])
"""


@click.command()
@click.option("--save", metavar="DIR", help="Only write the images, into this new or empty folder.")
def demo(save: str | None) -> None:
    """Make a small image set, start a daemon, consume it from a loop and print the rate."""
    if save is not None:
        _save(Path(save))
        return
    with tempfile.TemporaryDirectory(prefix="feedline-demo-") as folder:
        _draw_images(Path(folder))
        click.echo(f"Made {_IMAGES} JPEGs of 160×320 in {len(_COLORS)} class folders. Running:\n\n{_CODE}")
        called = time.perf_counter()
        with (
            display.progress() as bars,
            opening.load(folder, batch_size=64, size=(80, 160), rank=0) as stream,
        ):
            bar = bars.add_task("Loading", total=_EPOCHS * len(stream), note="starting the workers")
            image = stream.peek()["image"]
            started = time.perf_counter()
            for epoch in range(_EPOCHS):
                for _ in stream:
                    bars.update(bar, advance=1, note=f"epoch {epoch}")
            seconds, stats, classes = time.perf_counter() - started, stream.stats(), stream.classes
    click.echo(f"First batch after {started - called:.1f} s: {image.dtype} {image.shape}, classes {classes}")
    click.echo(
        f"{stats['samples']:,} images in {seconds:.2f} s by {stats['transport']}: "
        f"{stats['samples'] / seconds:,.0f} images/s"
    )
    click.echo(f"{stats['cache_hits'] / stats['samples']:.0%} of them came from the cache that the first epoch filled.")
    click.echo('\nFor the rate on your own data, run "feedline bench FOLDER".')


def _save(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise OSError(0, "it is not empty")
        _draw_images(folder)
    except OSError as error:
        raise OptionError(f"Cannot save images in {shown(folder)}: {error.strerror}. Name a new folder.") from None
    click.echo(f"Made {_IMAGES} JPEGs in {len(_COLORS)} class folders in {shown(folder)}.")


def _draw_images(folder: Path) -> None:
    """Writes the demo's JPEGs, each a disc of its class's colour on a grainy gradient."""
    import cv2

    rng = np.random.default_rng(0)
    y, x = np.mgrid[:160, :320]
    ground = (60 + y[..., None] // 2 + rng.integers(0, 24, (160, 320, 1)) + np.array([0, 10, 25])).astype(np.uint8)
    with display.progress() as bars:
        bar = bars.add_task("Making images", total=_IMAGES, note="")
        for number in range(_IMAGES):
            name, color = list(_COLORS.items())[number % len(_COLORS)]
            image = ground.copy()
            image[(y - rng.integers(160)) ** 2 + (x - rng.integers(320)) ** 2 < rng.integers(20, 60) ** 2] = color
            _, jpeg = cv2.imencode(".jpg", image[:, :, ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75])
            (folder / name).mkdir(exist_ok=True)
            (folder / name / f"{number:03}.jpg").write_bytes(jpeg.tobytes())
            bars.advance(bar)
