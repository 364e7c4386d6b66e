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
from feedline.core.fields import annotations_of
from feedline.core.ops import BatchOp
from feedline.core.ragged import Ragged
from feedline.core.spec import Spec, overridden, state_prefixes
from feedline.core.texts import Texts
from feedline.core.views import View, views_of
from feedline.formats import objects
from feedline.formats.options import SourceOptions
from feedline.pipeline.resolving import resolved
from feedline.service import opening
from feedline.service.inference import denormalize
from feedline.storage import text
from feedline.transforms import recipes
from feedline.transforms.mixing import Mixing

_DEFAULT_SAMPLES, _MAX_FROM_A_SPEC, _MAX_SAMPLES = 16, 64, 1024
_MAX_LABELS, _MAX_CLASSES, _TASK_WIDTH = 6, 4, 56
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

    Boxes, keypoints and instance masks are drawn on their image. Robot data and videos get a row for each camera or
    clip, and a plot of the actions in --windows. The batch size is 16 unless given.
    """
    from feedline.cli import overlay, sheet, storyboard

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
    if spec.fields is not None or has_steps or any(isinstance(each, Ragged) for each in catalog.columns.values()):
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
        lines = _step_labels(sample, catalog) if catalog.recording else _labels(sample, spec, catalog)
        if annotations := overlay.Overlay(sample, annotations_of(spec.fields), catalog.classes):
            key, frames = _annotated(spec)
            for frame in frames:
                pictures[key][frame] = annotations.drawn_on(pictures[key][frame])
            lines.insert(1, annotations.summary())
        shown_ones = (
            [storyboard.picture(pictures, sample, spec)] if has_steps else [*itertools.chain(*pictures.values())]
        )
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
    plain: dict[str, Any] = {"dtype": "float32", "layout": "HWC", "to": "numpy", "batch_transform": None}
    plain |= {"device": None, "channels_last": False}
    if spec.image_transform is None and not _is_normalized(spec):
        plain["normalize"] = None
    spec = dataclasses.replace(spec, **plain)
    needs_its_batch = spec.buckets or any(isinstance(op, Mixing) for op in spec.augment)
    for batch in (_first_batch if needs_its_batch else _singly)(catalog, spec, epoch, count):
        for at in range(min(count, len(batch["index"]))):
            yield {key: _as_array(values[at]) for key, values in batch.items()}


def _first_batch(catalog: Catalog, spec: Spec, epoch: int, count: int) -> Iterator[Any]:
    with Stream(opening.private_prefetcher(catalog, spec, 1, None, cache=0)) as stream:
        stream.set_epoch(epoch)
        yield from itertools.islice(stream, 1)


def _singly(catalog: Catalog, spec: Spec, epoch: int, count: int) -> Iterator[Any]:
    """Loads the samples singly, so that their sizes may differ. Random draws do not depend on a sample's batch."""
    single = dataclasses.replace(spec, batch_size=1, drop_last=False, pad_last=False, rank=0, world_size=1)
    with Stream(opening.private_prefetcher(catalog, single, 1, None, cache=0)) as stream:
        step = min(len(stream), spec.batch_size * spec.world_size)
        start, stop = (step * rank // spec.world_size for rank in (spec.rank, spec.rank + 1))
        stream.load_state_dict(stream.state_dict() | {"epoch": epoch, "samples": start})
        yield from itertools.islice(stream, max(1, min(count, stop - start)))


def _is_normalized(spec: Spec) -> bool:
    """Erasing fills in normalized values, so such images are normalized and then converted back."""
    is_undone = spec.image_transform is None and spec.normalize not in (None, "max")
    return is_undone and any(isinstance(op, BatchOp) for op in spec.augment)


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
        frame = denormalize(frame, spec.normalize) if _is_normalized(spec) else frame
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


def _annotated(spec: Spec) -> tuple[str, list[int]]:
    """Returns the key of the image that boxes describe, and which of its frames are the sample's own."""
    key = next(view.key for view in views_of(spec) if not view.mask)
    offsets = (spec.windows or {}).get(key, range(1 - spec.stack, 1))
    return key, [at for at, offset in enumerate(offsets) if offset == 0]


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
    keys = [key for key in sample if key not in ("index", *_drawn(spec), *annotations_of(spec.fields))]
    labels = [key for key in keys if (spec.fields or {}).get(key, key) == "label"]
    for key in sorted(keys, key=lambda key: (key not in labels, key in _BOOKKEEPING))[:_MAX_LABELS]:
        value = sample[key]
        if key in labels and value.dtype.kind in "iu" and not value.ndim and 0 <= value < len(catalog.classes):
            lines.append(shown(catalog.classes[int(value)]))
        elif key in labels and _are_class_weights(value, spec, catalog):
            lines.append(_weighted_classes(value, catalog))
        elif value.dtype.kind == "U":
            lines.append(f"{shown(key)} {shown(str(value))[:60]}")
        elif key not in _BOOKKEEPING[:3] and value.size <= 8 and value.dtype.kind != "c":
            lines.append(f"{shown(key)} {' '.join(map(summary.number, value.ravel().tolist()))}")
    return lines


def _are_class_weights(value: NDArray[Any], spec: Spec, catalog: Catalog) -> bool:
    """Whether a label is mixed, or has a flag for each tag."""
    is_mixed = any(isinstance(op, Mixing) for op in spec.augment)
    return value.ndim == 1 and (is_mixed or (len(value) == len(catalog.classes) and not spec.windows))


def _weighted_classes(weights: NDArray[Any], catalog: Catalog) -> str:
    """Names the heaviest classes, as in "70% cat + 30% dog"."""
    present = sorted(np.flatnonzero(weights).tolist(), key=lambda label: -float(weights[label]))
    parts = [
        ("" if weights[label] == 1 else f"{weights[label]:.0%} ")
        + (shown(catalog.classes[label]) if label < len(catalog.classes) else f"class {label}")
        for label in present[:_MAX_CLASSES]
    ]
    return " + ".join(parts + ["..."] * (len(present) > _MAX_CLASSES)) or "no class"
