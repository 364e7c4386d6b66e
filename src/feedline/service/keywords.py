"""The options as keywords of `index`, `load` and `connect`, for editors, type checkers and `help()`."""

import dataclasses
import inspect
import os
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Required, TypedDict, TypeVar

from numpy.typing import NDArray

from feedline.core.fields import Field
from feedline.core.ops import Augmentation, ImageTransform, Transform
from feedline.core.spec import Spec
from feedline.core.views import Mask
from feedline.formats.options import SourceOptions

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Options(TypedDict, total=False):
    """The accepted type of each option. `Spec` declares its default, its meaning and its check."""

    batch_size: Required[int]
    shuffle: bool
    shuffle_window: int | None
    seed: int
    drop_last: bool
    pad_last: bool
    rank: int | Literal["auto"]
    world_size: int
    subset: tuple[float, float] | Sequence[int] | NDArray[Any] | None
    drop_last_steps: int
    weights: str | Sequence[float] | None
    fields: Mapping[str, Field] | Sequence[Field] | None
    windows: Mapping[str, Sequence[int]] | None
    images: Mapping[str, str | Mask] | Sequence[str | Mask] | None
    exif: bool
    roi: Sequence[int] | None
    max_side: int | None
    size: int | Sequence[int] | None
    buckets: Sequence[int | Sequence[int]] | None
    fit: str
    fill: int
    interpolation: str
    augment: Augmentation | Sequence[Augmentation] | None
    color: str
    transform: Transform | str | None
    image_transform: ImageTransform | str | None
    native: bool
    normalize: str | Sequence[float | Sequence[float]] | None
    layout: str
    dtype: Any
    channels_last: bool
    stack: int
    pad: str
    transitions: bool
    n_step: int
    gamma: float
    follow: Sequence[str]
    batch_transform: Transform | str | None
    on_error: str
    max_errors: int | float | None
    transport: str
    to: str
    device: Any
    prefetch: int | None
    timeout: float


class SourceKeywords(TypedDict, total=False):
    """The same for `SourceOptions`."""

    format: str | None
    split: str | None
    root: str | os.PathLike[str] | None
    label: str | None
    classes: Iterable[str] | None
    types: Mapping[str, str] | None
    encoding: str | None


class LoadKeywords(SourceKeywords, Options):
    pass


def with_options(function: _Function) -> _Function:
    """Spells `**options` out in the function's signature and docstring."""
    signature = inspect.signature(function)
    *parameters, options = signature.parameters.values()
    types, lines = typing.get_type_hints(*typing.get_args(options.annotation)), [inspect.getdoc(function) or ""]
    for subject, declared in (("source", SourceOptions), ("stream", Spec)):
        fields = [field for field in dataclasses.fields(declared) if field.name in types]
        lines += ["", f"The options of the {subject}:"] * bool(fields)
        for field in fields:
            default = inspect.Parameter.empty if field.default is dataclasses.MISSING else field.default
            parameters.append(
                inspect.Parameter(
                    field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=types[field.name]
                )
            )
            lines.append(f"    {field.name}: {field.metadata['meaning']}")
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__doc__ = "\n".join(lines)
    return function
