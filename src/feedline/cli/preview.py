"""`feedline preview`."""

import contextlib
import dataclasses
import itertools
import os
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from feedline.cli import display, summary
from feedline.cli.flags import given, source_flags, spec_flags
from feedline.client.stream import Stream
from feedline.core.catalog import Catalog
from feedline.core.errors import OptionError, shown
from feedline.core.spec import Spec, overridden, state_prefixes
from feedline.core.texts import Texts
from feedline.core.views import View, views_of
from feedline.formats import objects
from feedline.formats.options import SourceOptions
from feedline.pipeline.resolving import resolved
from feedline.service import opening
from feedline.storage import text
from feedline.transforms import recipes
from feedline.transforms.mixing import Mixing

_DEFAULT_SAMPLES, _MAX_FROM_A_SPEC, _MAX_SAMPLES = 16, 64, 1024
_MAX_LABELS, _TASK_WIDTH = 6, 56
_BOOKKEEPING = ("index", "_index", "_timestamp_ms", "episode", "step")


@click.command()
@click.argument("source")
@click.option("-o", "--output", default="preview.png", show_default=True, metavar="FILE", help="A .png or a .jpg.")
@click.option("--spec", "saved", metavar="FILE", help="A saved spec, whose options the flags override.")
@click.option("--epoch", type=int, default=0, show_default=True, help="The epoch to show the start of.")
@source_flags
@spec_flags()
def preview(
    source: str, output: str, saved: str | None, epoch: int, source_options: SourceOptions, **flags: Any
) -> None:
    """Write the first batch as a labelled grid, as a model would get it short of normalizing.

    Robot data and videos get a row for each camera or clip, and a plot of the actions in --windows. The batch size is
    16 unless given.
    """
    from feedline.cli import sheet, storyboard

    if not output.lower().endswith((".png", ".jpg", ".jpeg")) or not os.path.isdir(os.path.dirname(output) or "."):
        raise OptionError(f"--output must be a .png or .jpg file in a folder that exists; got {shown(output)}.")
    spec = overridden(_saved_spec(saved) if saved else Spec(batch_size=_DEFAULT_SAMPLES), chosen := given(flags))
    for option, flag in (("transform", "--transform"), ("image_transform", "--image-transform")):
        if isinstance(name := getattr(spec, option), str):
            raise OptionError(
                f"The spec only names its {option}, {name!r}. Pass {flag} MODULE:FUNCTION, or "
                f"{flag} none to do without."
            )
    count = min(spec.batch_size, _MAX_SAMPLES if "batch_size" in chosen else _MAX_FROM_A_SPEC)
    if objects.is_a_factory(source):
        raise OptionError(f'Feedline cannot tell which values of {source} are images. To try it, run "feedline check".')
    catalog = display.indexed(source, source_options)
    has_steps = bool(catalog.recording) or any(files.is_of_videos for files in catalog.images.values())
    if spec.fields is not None or has_steps:
        spec = resolved(spec, catalog)
    has_steps = bool(catalog.recording) or any(view.clip for view in views_of(spec))
    hint = ""
    if catalog.recording and not storyboard.plotted(spec):
        action = next((name for name in catalog.numbers if "action" in name.lower()), None)
        hint = f'To plot a chunk of actions, pass --windows "{shown(action)}=range(16)".' if action else ""
    if not (catalog.images and views_of(spec)) and not (has_steps and storyboard.plotted(spec)):
        raise OptionError(
            f"There are no images to draw of {shown(source)}. " + (hint or 'For its numbers, run "feedline check".')
        )
    tiles = []
    for sample in _samples(catalog, spec, epoch, count):
        pictures = {key: list(_pictures(sample[key], view, spec)) for key, view in _drawn(spec).items()}
        shown_ones = (
            [storyboard.picture(pictures, sample, spec)] if has_steps else [*itertools.chain(*pictures.values())]
        )
        lines = _step_labels(sample, catalog) if catalog.recording else _labels(sample, spec, catalog)
        tiles.append(sheet.Tile(shown_ones, lines, has_steps))
    try:
        Path(output).write_bytes(sheet.encoded(tiles, os.path.splitext(output)[1]))
    except OSError as error:
        raise OptionError(f"Cannot write {shown(output)}: {error.strerror}. Choose another --output.") from None
    for tile in tiles:
        click.echo(", ".join(tile.lines))
    click.echo(f"Wrote {len(tiles)} of {len(catalog):,} samples to {shown(output)}. {hint}".rstrip())


def _saved_spec(path: str) -> Spec:
    try:
        return Spec.from_json(text.read(path))
    except OptionError as error:
        raise OptionError(f"{shown(path)}: {error}") from None


def _samples(catalog: Catalog, spec: Spec, epoch: int, count: int) -> Iterator[dict[str, NDArray[Any]]]:
    """Loads the samples singly, so that their sizes may differ. Random draws do not depend on a sample's batch."""
    plain: dict[str, Any] = {"dtype": "float32", "layout": "HWC", "to": "numpy", "drop_last": False}
    plain |= {"device": None, "channels_last": False}
    plain["augment"] = [op for op in spec.augment if not isinstance(op, Mixing)]
    if spec.image_transform is None:
        plain["normalize"] = None
    if spec.buckets:  # A batch's rows depend on its size, and its images all have one size.
        del plain["drop_last"]
        whole = dataclasses.replace(spec, batch_transform=None, **plain)
        with Stream(opening.private_prefetcher(catalog, whole, 1, None, cache=0)) as stream:
            stream.set_epoch(epoch)
            first = stream.peek()
        for at in range(min(count, len(first["index"]))):
            yield {key: _as_array(values[at]) for key, values in first.items()}
        return
    single = dataclasses.replace(
        spec, batch_size=1, pad_last=False, batch_transform=None, rank=0, world_size=1, **plain
    )
    with Stream(opening.private_prefetcher(catalog, single, 1, None, cache=0)) as stream:
        step = min(len(stream), spec.batch_size * spec.world_size)
        start, stop = (step * rank // spec.world_size for rank in (spec.rank, spec.rank + 1))
        stream.load_state_dict(stream.state_dict() | {"epoch": epoch, "samples": start})
        for batch in itertools.islice(stream, max(1, min(count, stop - start))):
            yield {key: _as_array(values[0]) for key, values in batch.items()}


def _as_array(value: Any) -> NDArray[Any]:
    """Anything but numbers, such as a member's JSON, becomes text."""
    with contextlib.suppress(ValueError):
        if (array := np.array(value)).dtype.kind in "biufc":
            return array
    return np.array(str(value))


def _pictures(value: NDArray[Any], view: View, spec: Spec) -> Iterator[NDArray[np.uint8]]:
    """Yields each of a sample's frames or masks under one key as an RGB picture."""
    from feedline.cli.sheet import coloured, stretched

    is_window = view.key in (spec.windows or ()) or view.clip is not None
    frames = list(value) if is_window else [value]
    if spec.image_transform is not None:
        frames = [_as_pixels(frame, spec) for frame in frames]
    for frame in (
        part for whole in frames for part in np.split(np.atleast_3d(whole), 1 if is_window else spec.stack, 2)
    ):
        if view.mask or view.full_range:
            yield coloured(frame) if view.mask else stretched(frame)
            continue
        array = frame[:, :, :3] if frame.shape[2] >= 3 else frame[:, :, [0, 0, 0]]
        if spec.normalize == "max":
            array = (array * (255 / max(1, int(array.max())))).round().astype(np.uint8)
        yield array[:, :, ::-1] if spec.color == "bgr" else array


def _as_pixels(result: NDArray[Any], spec: Spec) -> NDArray[np.uint8]:
    """Makes an image transform's result drawable. Values of an unknown scale are stretched over all levels."""
    if result.ndim not in (2, 3):
        raise OptionError(f"The result of --image-transform has the shape {result.shape}, and cannot be drawn.")
    if result.ndim == 3 and len(result) <= 4 < result.shape[2]:
        result = result.transpose(1, 2, 0)
    if result.dtype == np.uint8:
        return result
    recipe = recipes.recognized(spec.image_transform)
    if recipe.dtype and not recipe.rest and result.shape[2] == 3:
        mean, std = recipe.mean_and_std or (0, 1)
        levels = result * np.array(std) + mean
    else:
        levels = np.nan_to_num(result.real.astype(float), posinf=0, neginf=0)
        levels = (levels - levels.min()) / (np.ptp(levels) or 1)
    return np.asarray(np.rint(levels.clip(0, 1) * 255), np.uint8)


def _drawn(spec: Spec) -> dict[str, View]:
    return {prefix + view.key: view for prefix in state_prefixes(spec) for view in views_of(spec)}


def _step_labels(sample: Mapping[str, NDArray[Any]], catalog: Catalog) -> list[str]:
    """A robot's step, and its task even if the batch leaves that out."""
    row, numbers = int(sample["index"]), catalog.numbers
    place = [f"{name} {numbers[name][row]}" for name in ("episode", "step") if name in numbers]
    tasks = column.strings(np.array([row])) if isinstance(column := catalog.columns.get("task"), Texts) else []
    return [", ".join([f"row {row}", *place]), *textwrap.wrap(shown("".join(tasks)), _TASK_WIDTH, max_lines=3)]


def _labels(sample: Mapping[str, NDArray[Any]], spec: Spec, catalog: Catalog) -> list[str]:
    row, views = int(sample["index"]), views_of(spec)
    files = catalog.images[catalog.find(views[0].column)]
    lines = [shown(os.path.basename(files.path(row))) if 0 <= row < len(catalog) else f"row {row}"]
    keys = [key for key in sample if key not in ("index", *_drawn(spec))]
    for key in sorted(keys, key=lambda key: (key != "label", key in _BOOKKEEPING))[:_MAX_LABELS]:
        value = sample[key]
        if key == "label" and value.dtype.kind in "iu" and not value.ndim and 0 <= value < len(catalog.classes):
            lines.append(shown(catalog.classes[int(value)]))
        elif value.dtype.kind == "U":
            lines.append(f"{shown(key)} {shown(str(value))[:60]}")
        elif key not in _BOOKKEEPING[:3] and value.size <= 8 and value.dtype.kind != "c":
            lines.append(f"{shown(key)} {' '.join(map(summary.number, value.ravel().tolist()))}")
    return lines
