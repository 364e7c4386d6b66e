"""The options of a stream. Each is declared here once, and the keywords, flags and wire format are derived from it."""

import dataclasses
import difflib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from feedline.core import buckets as bucket_sizes
from feedline.core import checks, ops, stored, subsets, views
from feedline.core import fields as field_kinds
from feedline.core.checks import one_of, optional, whole
from feedline.core.errors import OptionError
from feedline.core.ops import Augmentation, ImageTransform, Transform
from feedline.system import launchers

FORMAT_VERSION = 5
_SINCE_VERSION_2 = ("fields", "windows", "exif", "fit", "batch_transform", "pad_last", "image_transform", "native")
"""A spec that leaves these at their defaults is written as version 1, which every release reads."""
_SINCE_VERSION_3 = ("device", "channels_last")
_SINCE_VERSION_4 = ("shuffle_window", "drop_last_steps")
_SINCE_VERSION_5 = ("buckets", "fill")
ANTIALIASED = {"bilinear": 1, "bicubic": 2}
"""The interpolations that give Pillow's bytes, each with its filter's radius. Version 1 of the format lacks them."""
FUNCTION_OPTIONS = ("transform", "image_transform", "batch_transform")
_OTHERS_NAMES = {
    "num_workers": ["workers"],
    "pin_memory": ["device"],
    "delta_timestamps": ["windows, with offsets of round(seconds * table.fps)"],
    "drop_n_last_frames": ["drop_last_steps"],
}
"""What other loaders call our options."""
MAX_PREFETCH = 1024
MAX_STACK = 1024
MAX_BATCH_SIZE = 2**20
Normalize = str | tuple[tuple[float, ...], tuple[float, ...]] | None


def _option(check: Callable[[Any], Any], meaning: str, default: Any = dataclasses.MISSING) -> Any:
    return checks.option(check, default, meaning)


def _rank(value: Any) -> int:
    try:
        return whole(0)(value)
    except checks.Invalid as rule:
        raise checks.Invalid(f'{rule}, or "auto"') from None


def _image_transform(value: Any) -> Any:
    try:
        return checks.function_or_name(value)
    except checks.Invalid:
        raise checks.Invalid(
            'a function of one PIL image, such as a Compose, or for connect() a name from "feedline serve --transform"'
        ) from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """Every option of a stream, checked and in standard form.

    >>> spec = Spec(batch_size=8, size=[80, 160])
    >>> Spec.from_json(spec.to_json()).size
    (80, 160)
    """

    batch_size: int = _option(whole(1), "Samples in a batch, on each rank.")
    shuffle: bool = _option(checks.flag, "Reshuffle the samples every epoch.", True)
    shuffle_window: int | None = _option(
        optional(whole(2, 2**24)), "Shuffle groups of frames, and mix them within this many samples.", None
    )
    seed: int = _option(whole(0, 2**64 - 1), "Decides the order, together with the epoch.", 0)
    drop_last: bool = _option(checks.flag, "Leave out the samples that do not fill a last step.", False)
    pad_last: bool = _option(checks.flag, "Fill each rank's last batch with repeats, and add valid.", False)
    rank: int = _option(_rank, "This trainer's number, from 0, or auto to ask the launcher.", 0)
    world_size: int = _option(whole(1), "How many trainers share each epoch.", 1)
    subset: subsets.Subset | None = _option(
        optional(subsets.check), "A part of the source, as fractions such as 0,0.9.", None
    )
    drop_last_steps: int = _option(whole(0), "Make no sample of this many steps at each episode's end.", 0)
    weights: str | tuple[float, ...] | None = _option(
        optional(checks.weighting), "Draw with replacement: by a column, balanced over label, or by dataset.", None
    )
    fields: field_kinds.Fields | None = _option(
        optional(field_kinds.check), 'All that a batch holds besides index, such as "image, path=Text(image)".', None
    )
    windows: field_kinds.Windows | None = _option(
        optional(field_kinds.check_windows), "For some keys, offsets in steps, such as \"{'image': [-1, 0]}\".", None
    )
    images: views.Images | None = _option(
        optional(views.check), 'Columns of images, such as "image=center, mask=Mask(seg)".', None
    )
    exif: bool = _option(checks.flag, "Turn images upright as their EXIF orientation says.", True)
    roi: tuple[int, int, int, int] | None = _option(
        optional(checks.window), "The part of each image to keep: x, y, width, height.", None
    )
    max_side: int | None = _option(
        optional(whole(1, checks.MAX_SIDE)), "Shrink larger images to this longest side, before any crop.", None
    )
    size: tuple[int, int] | None = _option(
        optional(checks.size), "The output's height and width, or one number for a square.", None
    )
    buckets: tuple[tuple[int, int], ...] | None = _option(
        optional(bucket_sizes.check),
        "Sizes in place of size. Each batch has one, and the images nearest in shape.",
        None,
    )
    fit: str = _option(
        one_of("stretch", "crop", "pad"), "To fill size: stretch, or crop or pad to keep the aspect ratio.", "stretch"
    )
    fill: int = _option(whole(0, 255), "The grey level that fit=pad and Mosaic put around images.", 0)
    interpolation: str = _option(
        one_of("area", "linear", "two-step", *ANTIALIASED),
        "How to resize: area, linear or two-step as OpenCV does, or bilinear or bicubic as Pillow does.",
        "area",
    )
    augment: tuple[Augmentation, ...] = _option(ops.check, 'Such as "CenterCrop(0.875), HorizontalFlip".', ())
    color: str = _option(
        one_of("rgb", "bgr", "gray", "mean"), "rgb, bgr, gray (luma) or mean (of the channels).", "rgb"
    )
    transform: Transform | str | None = _option(
        optional(checks.function_or_name), "A function of (sample, rng); in a flag, module:function.", None
    )
    image_transform: ImageTransform | str | None = _option(
        optional(_image_transform), "A function of a PIL image, such as a Compose; in a flag, module:name.", None
    )
    native: bool = _option(checks.flag, "Run the stages of image_transform that Feedline knows on its kernels.", True)
    normalize: Normalize = _option(checks.normalization, "rl, tf, imagenet, max, or none for uint8.", "rl")
    layout: str = _option(one_of("HWC", "CHW"), "The order of an image's axes: HWC or CHW.", "HWC")
    dtype: str = _option(checks.float_type, "The type of normalized pixels: float32, float16 or bfloat16.", "float32")
    channels_last: bool = _option(checks.flag, "Give CHW images the memory format torch.channels_last.", False)
    stack: int = _option(whole(1, MAX_STACK), "Frames of one episode to join on the channel axis.", 1)
    pad: str = _option(one_of("first", "zeros"), "What a stack has before its episode began: first or zeros.", "first")
    transitions: bool = _option(checks.flag, "Add next_image, reward, terminated, truncated and discount.", False)
    n_step: int = _option(whole(1, 10_000), "Steps in a transition.", 1)
    gamma: float = _option(checks.number(0, 1), "The discount for each step.", 0.99)
    follow: tuple[str, ...] = _option(checks.names, "Columns that are stacked, and given for the next state too.", ())
    batch_transform: Transform | str | None = _option(
        optional(checks.function_or_name), "A function of (batch, rng); in a flag, module:function.", None
    )
    on_error: str = _option(
        one_of("raise", "skip", "replace"), "What to do with a bad file: raise, skip or replace.", "raise"
    )
    max_errors: int | float | None = _option(
        optional(checks.error_limit), "How many bad files to pass over: a count or a fraction.", None
    )
    transport: str = _option(one_of("auto", "frames"), "auto, or frames for no shared memory.", "auto")
    to: str = _option(one_of("numpy", "torch", "jax"), "The kind of array: numpy, torch or jax.", "numpy")
    device: str | None = _option(
        optional(checks.device), "The torch device that batches arrive on, such as cuda.", None
    )
    prefetch: int | None = _option(optional(whole(1, MAX_PREFETCH)), "Batches to make ahead.", None)
    timeout: float = _option(checks.seconds, "Seconds without progress before an error.", 60.0)

    def __post_init__(self) -> None:
        if isinstance(self.rank, str) and self.rank == "auto":
            launch = launchers.current()
            object.__setattr__(self, "rank", known_rank(launch))
            object.__setattr__(self, "world_size", launch.world_size)
        checks.standardize(self)
        _settle_device(self)
        if self.image_transform is not None:
            _check_with_image_transform(self)
        _check_with_full_range(self)
        if self.buckets:
            _check_with_buckets(self)
        for op in () if self.buckets else self.augment:
            op.check_spec(self)
        if self.fields is not None and self.images is not None:
            raise OptionError("fields says all that a batch holds. Name the images there, and leave images= out.")
        if self.pad_last and self.drop_last:
            raise OptionError("pad_last fills the last batch, and drop_last leaves it out. Pass only one of them.")
        if self.shuffle_window and not self.shuffle:
            raise OptionError("shuffle_window is a way to shuffle, and shuffle is False. Leave one of them out.")
        if self.n_step > 1 and not self.transitions:
            raise OptionError(f"n_step={self.n_step} needs transitions=True.")
        if self.rank >= self.world_size:
            raise OptionError(
                f"rank must be below world_size; got rank={self.rank} and world_size={self.world_size}. "
                "Ranks count from 0."
            )
        if self.normalize is None and self.dtype != "float32":
            raise OptionError('normalize=None gives uint8. Leave dtype out, or pass normalize="rl".')
        by_channel = isinstance(self.normalize, tuple) and 3 in map(len, self.normalize)
        if channels(self) == 1 and self.transform is None and (by_channel or self.normalize == "imagenet"):
            raise OptionError(
                f'normalize={self.normalize!r} is for three channels, and color="{self.color}" gives one. '
                "Pass one mean and std, such as normalize=(0.449, 0.226)."
            )

    def to_json(self) -> str:
        """Returns the spec as JSON, which every later release can read. A transform is stored by name only."""
        options = {option.name: getattr(self, option.name) for option in dataclasses.fields(self)}
        options |= {"augment": list(map(ops.as_json, self.augment)), "subset": subsets.as_json(self.subset)}
        options |= {"images": views.as_json(self.images), "fields": self.fields and field_kinds.as_json(self.fields)}
        options |= {name: ops.transform_name(function) for name, function in functions_of(self).items()}
        for name in _SINCE_VERSION_2 + _SINCE_VERSION_3 + _SINCE_VERSION_4 + _SINCE_VERSION_5:
            if options[name] == getattr(Spec, name):
                del options[name]
        needs_version_2 = options.keys() & _SINCE_VERSION_2 or self.interpolation in ANTIALIASED
        needs_version_4 = options.keys() & _SINCE_VERSION_4 or isinstance(self.weights, tuple) or _clip_lengths(self)
        version = 4 if needs_version_4 else 3 if self.device else 2 if needs_version_2 else 1
        if options.keys() & _SINCE_VERSION_5 or self.fit == "pad" or field_kinds.annotations_of(self.fields):
            version = 5
        version = max([version, *(op.SPEC_VERSION for op in self.augment)])
        return json.dumps(stored.stamped("spec", version, options))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Reads a spec that `to_json` wrote."""
        try:
            saved = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except (ValueError, TypeError, RecursionError) as error:
            raise OptionError(f"This is not the JSON of a spec: {error}. Pass the text of to_json().") from None
        options = stored.unstamped("spec", FORMAT_VERSION, saved, "to_json()")
        _check_names(options)
        return cls(**options)


def _settle_device(spec: Spec) -> None:
    """A device implies torch. The options that only torch can apply imply a device, by default the CPU."""
    if spec.channels_last and spec.layout != "CHW" and spec.image_transform is None:
        raise OptionError('channels_last is a memory format for images of the shape CHW. Pass layout="CHW" too.')
    if spec.device is not None and spec.to == "jax":
        raise _device_needs_torch(spec.to)
    if spec.device is not None:
        object.__setattr__(spec, "to", "torch")
    elif spec.channels_last or spec.dtype == "bfloat16":
        if spec.to != "torch":
            option = "channels_last" if spec.channels_last else 'dtype="bfloat16"'
            raise OptionError(f'{option} needs PyTorch\'s tensors. Pass device="cuda", device="cpu" or to="torch".')
        object.__setattr__(spec, "device", "cpu")


def _device_needs_torch(to: str) -> OptionError:
    return OptionError(f'device gives PyTorch\'s tensors, and to="{to}" asks for other arrays. Leave one of them out.')


def _check_with_image_transform(spec: Spec) -> None:
    for name in ("normalize", "layout", "dtype"):
        if (value := getattr(spec, name)) != getattr(Spec, name):
            raise OptionError(
                "image_transform takes the place of normalize, layout and dtype, since its result is delivered as it "
                f"is. Leave {name}={value!r} out, and have the transform do that."
            )
    if channels(spec) != 3:
        raise OptionError(f'image_transform takes RGB images. Leave color="{spec.color}" out, and convert them in it.')
    if spec.stack > 1:
        raise OptionError(
            f"stack={spec.stack} joins channels, and the result of image_transform may have any axes. "
            f'Pass windows={{"image": range({1 - spec.stack}, 1)}} instead.'
        )
    if masks := [view.key for view in views.views_of(spec) if view.mask]:
        raise OptionError(
            f"image_transform sees only images, so the mask {masks[0]!r} would not follow its crops and flips. "
            "Use augment= or transform= instead."
        )


def _check_with_buckets(spec: Spec) -> None:
    if spec.size:
        raise OptionError("size gives every batch one size, and buckets gives each its own. Pass only one of them.")
    for name in ("stack", "windows", "transitions", "shuffle_window"):
        if getattr(spec, name) != getattr(Spec, name):
            raise OptionError(f"{name} is for the steps of episodes, and buckets is for single images. Pass size.")
    for bucket in range(len(spec.buckets or ()) if spec.augment else 0):
        of_bucket(spec, bucket)  # The ops check themselves against each size.


def of_bucket(spec: Spec, bucket: int) -> Spec:
    """Returns the spec that makes one bucket's batches, or `spec` itself if it has no buckets."""
    return dataclasses.replace(spec, buckets=None, size=spec.buckets[bucket], subset=None) if spec.buckets else spec


def _check_with_full_range(spec: Spec) -> None:
    keys = [view.key for view in views.views_of(spec) if view.full_range]
    if not keys:
        return
    if spec.image_transform is not None:
        raise OptionError(
            f"image_transform takes 8-bit RGB images, and {keys[0]!r} has full_range=True. Use transform= instead."
        )
    if stack_ops := [type(op).__name__ for op in spec.augment if isinstance(op, ops.StackOp)]:
        raise OptionError(f"{stack_ops[0]} takes 8-bit images, and {keys[0]!r} has full_range=True. Leave one out.")


def check_options_for_pictures(spec: Spec) -> None:
    """Refuses options that would have no effect, as every image of this resolved spec has `full_range`."""
    kinds = {view.kind for view in views.views_of(spec)}
    if views.Kind.FULL_RANGE not in kinds or views.Kind.PICTURE in kinds:
        return
    changed = [
        name for name in ("normalize", "color", "dtype") if getattr(spec, name) not in (None, getattr(Spec, name))
    ]
    unused = [f"{name}={getattr(spec, name)!r}" for name in changed]
    unused += [type(op).__name__ for op in spec.augment if isinstance(op, ops.PixelOp) and not op.moves_pixels]
    if unused:
        raise OptionError(
            f"{unused[0]} does not apply to an image with full_range=True, which keeps its values as float32. "
            "Leave it out, and change the values in transform= or batch_transform=."
        )


def before_image_transform(spec: Spec) -> Spec:
    """Returns the spec of the uint8 pixels that the image transform gets, or `spec` itself if it has none."""
    if spec.image_transform is None:
        return spec
    earlier = tuple(op for op in spec.augment if not isinstance(op, ops.BatchOp))
    return dataclasses.replace(spec, image_transform=None, normalize=None, channels_last=False, augment=earlier)


def known_rank(launch: launchers.Launch) -> int:
    if launch.rank is None or launch.rank >= launch.world_size:
        raise OptionError(
            f'rank="auto" cannot tell which of {launch.world_size} ranks this is, since {launch.launcher} has not '
            f"said. {launchers.REMEDY_FOR_AN_UNKNOWN_RANK}"
        )
    return launch.rank


def _check_names(options: Mapping[str, Any]) -> None:
    names = [option.name for option in dataclasses.fields(Spec)]
    for name in options:
        if name in ("workers", "threads", "cache", "cache_dir", "ray"):
            flag = name.replace("_", "-")
            raise OptionError(f'{name} belongs to the daemon: give it to load(), or "feedline serve --{flag}".')
        if name == "key":
            raise OptionError("key belongs to connect(). The daemon behind load() admits only its own user.")
        if name == "format":
            raise OptionError('format belongs to the source: give it to load(), or "feedline serve --format".')
        if name not in names:
            close = _OTHERS_NAMES.get(name)
            close = close or difflib.get_close_matches(name[:50], names, 1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise OptionError(f"There is no option {name[:50]!r}.{hint} The options are {', '.join(names)}.")
    if "batch_size" not in options:
        raise OptionError("batch_size is required: pass, for example, batch_size=64.")


def spec_from(options: Mapping[str, Any]) -> Spec:
    """Builds a spec from a user's keywords, and raises `OptionError` for unknown or missing ones."""
    _check_names(options)
    spec = Spec(**options)
    if options.get("to", spec.to) != spec.to:
        raise _device_needs_torch(options["to"])
    return spec


def spec_of(spec: Spec | None, options: Mapping[str, Any]) -> Spec:
    """Builds the spec for single frames from a stream's spec, from keywords, or from both. Keywords win."""
    if spec is not None and not isinstance(spec, Spec):
        raise OptionError(
            f"spec must be a stream's spec, or Spec.from_json() of a saved one; got a {type(spec).__name__}."
        )
    return spec if spec and not options else overridden(spec or Spec(batch_size=1), options)


def overridden(spec: Spec, options: Mapping[str, Any]) -> Spec:
    """Returns the spec with these keywords. Where they contradict its `to` or its `device`, they win."""
    kept = vars(spec).copy()
    if options.get("device") is not None:
        del kept["to"]
    elif isinstance(to := options.get("to"), str) and to != "torch":
        del kept["device"]
    return spec_from(kept | dict(options))


def functions_of(spec: Spec) -> dict[str, Callable[..., Any] | str]:
    """Returns the user's transforms, or their names, keyed by the option that holds each."""
    named = {option: getattr(spec, option) for option in FUNCTION_OPTIONS}
    return {option: function for option, function in named.items() if function is not None}


def offsets_of(spec: Spec, key: str) -> Sequence[int]:
    """Returns the step offsets that this key shows around a row. A stack is a window that ends at the row."""
    return (spec.windows or {}).get(key) or range(1 - spec.stack, 1)


def image_offsets(spec: Spec) -> list[int]:
    """Returns the step offsets of all frames that are read for a row. They always include 0."""
    return sorted({0, *(offset for view in views.views_of(spec) for offset in offsets_of(spec, view.key))})


def state_prefixes(spec: Spec) -> tuple[str, ...]:
    """Returns the key prefix of each of a sample's states: its own and, in a transition, the next one."""
    return ("", "next_") if spec.transitions else ("",)


def channels(spec: Spec) -> int:
    return 1 if spec.color in ("gray", "mean") else 3


def pixel_type(spec: Spec) -> np.dtype[Any]:
    """Returns the type of the images as NumPy arrays. NumPy has no bfloat16, so that is rounded to on the device."""
    return np.dtype(np.uint8 if spec.normalize is None else np.float32 if spec.dtype == "bfloat16" else spec.dtype)


def known_sample_bytes(spec: Spec) -> int:
    """Returns the bytes of one sample's images if `size` or `roi` determines them, and otherwise 0.

    An image with `full_range` counts as one band.
    """
    if spec.image_transform is not None:
        return 0
    if spec.buckets:
        return known_sample_bytes(of_bucket(spec, int(np.prod(spec.buckets, 1).argmax())))
    total = 0
    for view in views.views_of(spec):
        height, width = view.size or (spec.roi[:1:-1] if spec.roi and not spec.max_side else (0, 0))
        frames = view.clip.frames if view.clip else len(offsets_of(spec, view.key)) * len(state_prefixes(spec))
        pixel_bytes = 0 if view.mask else 4 if view.full_range else channels(spec) * pixel_type(spec).itemsize
        total += frames * height * width * pixel_bytes
    return total


def _clip_lengths(spec: Spec) -> list[int]:
    return [view.clip.frames for view in views.views_of(spec) if view.clip]


def frames_per_sample(spec: Spec) -> int:
    lengths = spec.stack, len(image_offsets(spec)), *map(len, (spec.windows or {}).values())
    return max(lengths) * len(state_prefixes(spec))


def memory_remedy(spec: Spec) -> str:
    """Returns the advice for an error about batches that are too large."""
    frames = f"stack={spec.stack}, " * (spec.stack > 1) + "the length of windows, " * bool(spec.windows)
    frames += "a Clip's frames, " * bool(_clip_lengths(spec))
    return f"Lower {frames}batch_size, size or prefetch"


def errors_allowed(spec: Spec, samples: int) -> int:
    if spec.max_errors is None:
        return max(10, samples // 100)
    return spec.max_errors if isinstance(spec.max_errors, int) else int(spec.max_errors * samples)
