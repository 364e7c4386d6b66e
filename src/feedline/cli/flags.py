"""Flags that several commands share. A stream's flags are generated from the fields of `Spec`."""

import ast
import contextlib
import dataclasses
import functools
import json
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from feedline.core import checks, ops
from feedline.core.errors import OptionError
from feedline.core.ops import Augmentation
from feedline.core.spec import FUNCTION_OPTIONS, Spec
from feedline.core.views import Mask
from feedline.formats.options import SourceOptions
from feedline.formats.registry import FORMATS
from feedline.protocol import keys

_Command = TypeVar("_Command", bound=Callable[..., Any])

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
key_flag = click.option(
    "--key", metavar="PATH", help=f'A file or folder from "feedline keys". For TCP, by default ${keys.VARIABLE}.'
)
cache_dir_flag = click.option(
    "--cache-dir", metavar="FOLDER", help="Keep the cache here, for later runs too. By default $FEEDLINE_CACHE_DIR."
)
_FIELD = re.compile(
    r"\s*(?:([^=:(]*?)\s*[=:])?\s*(?:(?:feedline\.)?(Image|Mask|Text|Clip|Boxes|Keypoints|Placement)\()?(.*?)(?(2)(,\s*\w+\s*=.*)?\)|)\s*",
    re.DOTALL,
)
_POSITIONAL = {"Clip": ("frames", "stride", "start"), "Boxes": ("format", "labels"), "Keypoints": ("flip_map",)}
_WINDOW = re.compile(r"\s*([^,]+?)\s*[=:]\s*(?:list\()?(range)?[\[(]([-+\d\s,]*)[\])]\)?\s*(?:,|$)")
_SOURCE_EXAMPLES = {"root": "FOLDER", "label": "COLUMN", "classes": "NAME,...", "types": "COLUMN=TYPE,..."}


def source_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds a flag for each field of `SourceOptions`. The command gets them together, as `source_options`."""
    options = dataclasses.fields(SourceOptions)

    @functools.wraps(command)
    def run(**flags: Any) -> None:
        values = {option.name: flags.pop(option.name) for option in options}
        for name, parse in (("classes", _listed), ("types", _types)):
            values[name] = values[name] and parse(values[name])
        command(source_options=SourceOptions(**values), **flags)

    for option in reversed(options):
        looks: dict[str, Any] = {"metavar": _SOURCE_EXAMPLES.get(option.name, "NAME")}
        looks = {"type": click.Choice(list(FORMATS))} if option.name == "format" else looks
        click.option(f"--{option.name}", help=option.metadata["meaning"], **looks)(run)
    return run


def _listed(text: str) -> Any:
    """Reads `cat, dog`, or a list as Python or JSON writes it, whose names may hold commas."""
    return _literal(text) if text.lstrip().startswith("[") else [name.strip() for name in text.split(",")]


def _types(text: str) -> Any:
    """Reads `label=text, seg=mask`, or a dict as Python or JSON writes it."""
    if text.lstrip().startswith("{"):
        return _literal(text)
    pairs = [re.fullmatch(r"(.+?)\s*[=:]\s*(\w+)", item.strip()) for item in text.split(",")]
    return {pair[1]: pair[2] for pair in pairs if pair} if all(pairs) else text


def pool_flags(command: _Command) -> _Command:
    command = click.option(
        "--cache",
        metavar="SIZE",
        help="For decoded pixels, such as 8GB or 0. By default, a quarter of free memory or half the free disk.",
    )(command)
    command = click.option("--threads", type=int, metavar="N", help="Threads in each worker.")(command)
    return click.option("--workers", type=int, metavar="N", help="Processes. By default they fill the CPUs.")(command)


def spec_flags(*leaving_out: str) -> Callable[[_Command], _Command]:
    """Adds a flag for each field of `Spec`. The command gets them as keywords, to be passed through `given`."""

    def add(command: _Command) -> _Command:
        for option in reversed(dataclasses.fields(Spec)):
            if option.name not in leaving_out:
                flag, meaning = option.name.replace("_", "-"), option.metadata["meaning"]
                if option.type is bool:
                    command = click.option(f"--{flag}/--no-{flag}", default=None, help=meaning)(command)
                else:
                    example = {"size": "HxW", "buckets": "HxW,...", "roi": "X,Y,W,H"}.get(flag, "VALUE")
                    example = "MODULE:FUNCTION" if option.name in FUNCTION_OPTIONS else example
                    command = click.option(f"--{flag}", metavar=example, help=meaning)(command)
        return command

    return add


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, as Python values. `Spec` checks them."""
    options = {name: text for name, text in flags.items() if text is not None}
    for name, text in options.items():
        if name == "augment":
            options[name] = checks.checked(name, text, _augmentations)
        elif str(text).strip().lower() == "none":
            options[name] = None
        elif name in FUNCTION_OPTIONS:
            options[name] = _imported(import_path(text))
        elif name == "images":
            options[name] = _images(text)
        elif name == "fields":
            options[name] = _fields(text)
        elif name == "windows":
            options[name] = _windows(text)
        elif name == "buckets":
            options[name] = _sizes(text)
        elif name == "follow":
            options[name] = [each.strip() for each in text.split(",")]
        elif name == "weights":
            options[name] = shares if isinstance(shares := _value(text), list) else text
        elif isinstance(text, str):
            value = _value(text)
            is_pair = name == "subset" and "[" not in text and isinstance(value, list) and len(value) == 2
            options[name] = tuple(value) if is_pair else value
    return options


def import_path(text: str) -> str:
    """Checks a "module:function", and puts the working folder on `sys.path`, as `python -m` would."""
    if not re.fullmatch(r"[\w.]+:[\w.]+", text):
        raise OptionError(f"A transform is given as module:function, such as edits:blur for edits.py; got {text!r}.")
    sys.path.insert(0, os.getcwd())
    return text


def _imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        raise OptionError(f"The transform {path} cannot be imported: {error!r}.") from None


def _images(text: str) -> dict[str, str | Mask]:
    """Reads `left, right` or `image=center, mask=Mask(seg)`."""
    images: dict[str, str | Mask] = {}
    for item in re.split(r",(?![^(]*\))", re.sub("[\"']", "", text).strip("{} ")):
        found = re.fullmatch(
            r"\s*(?:([^=:(]*?)\s*[=:])?\s*(?:Mask\((.*?)(?:,\s*fill\s*=\s*(\d+))?\)|(.*?))\s*", item, re.DOTALL
        )
        key, mask, fill, column = found.groups() if found else (None, None, None, item)
        if (key := key or mask or column or "") in images:
            raise OptionError(f'--images has {key!r} twice. Give each view a key, as in "a=image, b=image".')
        images[key] = Mask(mask, fill=int(fill or 0)) if mask else column or ""
    return images


def _fields(text: str) -> dict[str, Any]:
    """Reads `image, label` or `pixels=Image(left, size=64), path=Text(left), Clip(video, 8, stride=2)`."""
    named: dict[str, Any] = {}
    for item in re.split(r",(?!(?:[^()]|\([^()]*\))*+\))", re.sub("[\"']", "", text).strip("{}[] ")):
        key, kind, column, settings = _FIELD.fullmatch(item).groups()  # type: ignore[union-attr]  # It matches any text.
        texts: dict[str, str] = {}
        if kind in _POSITIONAL:
            column, *values = map(str.strip, re.split(r",(?![^\[(]*[\])])", column))
            texts = dict(zip((*_POSITIONAL[kind], "?"), values, strict=False))
        if (key := key or ("placement" if kind == "Placement" else column)) in named:
            raise OptionError(f'--fields has {key!r} twice. Give each a key, as in "image, path=Text(image)".')
        parts = re.split(r",\s*(\w+)\s*=", settings or "")[1:]
        texts |= dict(zip(map(str.lower, parts[::2]), parts[1::2], strict=True))
        saved = {"kind": kind, "column": column} | {name: _setting(name, each.strip()) for name, each in texts.items()}
        if kind == "Clip" and not {"frames"} <= saved.keys() - {"kind", "column"} <= {"frames", "stride", "start"}:
            raise OptionError(
                f'--fields has {item.strip()!r}. Write it as in "Clip(video, 8, stride=2, start=center)".'
            )
        named[key] = saved if kind else column  # `Spec` accepts this form, which is that of its JSON.
    return named


def _setting(name: str, text: str) -> Any:
    """Reads one argument of a field's kind. Names in it have no quotes."""
    if text == "None":
        return None
    if name == "labels":
        return [each.strip() for each in text.strip("[]()").split(",") if each.strip()]
    if found := re.fullmatch(r"(?:list\()?range\((\d{1,4})\)\)?", text):
        return list(range(int(found[1])))
    return _value(text.lower())  # JSON has true where Python has True.


def _windows(text: str) -> Any:
    """Reads `obs/front=[-1, 0], action=range(16)`, or such a dict. Any other text is left for the option's check."""
    if isinstance(literal := _literal(text), dict):
        return literal
    windows, rest = {}, text.strip().removeprefix("{").removesuffix("}")
    while rest.strip():
        if not (found := _WINDOW.match(rest)):
            return text
        key, offsets = found[1].strip("\"'"), _literal(f"[{found[3]}]")
        if key in windows:
            raise OptionError(f"--windows has {key!r} twice. Give each key one window.")
        try:
            windows[key], rest = range(*offsets) if found[2] else offsets, rest[found.end() :]
        except (TypeError, ValueError):
            return text
    return windows


def _sizes(text: str) -> Any:
    """Reads `512x512, 384x640`, or a list as Python or JSON writes it."""
    if re.search("[xX×]", text):
        return [_value(size) for size in re.findall(r"\d+\s*[xX×]\s*\d+|[^\s,;\[\]]+", text)]
    return _literal(text) if text.lstrip().startswith("[") else _literal(f"[{text}]" if "(" in text else text)


def _literal(text: str) -> Any:
    """Reads a value as Python or JSON writes it. Any other text is left for the option's check to refuse."""
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text.strip())
    return text


def _augmentations(text: str) -> list[Augmentation]:
    """Reads calls such as `CenterCrop(0.9), HorizontalFlip`, without running anything."""
    try:
        listed: Any = ast.parse(f"[{text}]", mode="eval").body
        calls = [each if isinstance(each, ast.Call) else ast.Call(each, [], []) for each in listed.elts]
        parts = [
            (
                ast.unparse(call.func),
                [*map(ast.literal_eval, call.args)],
                {str(k.arg): ast.literal_eval(k.value) for k in call.keywords},
            )
            for call in calls
        ]
    except (SyntaxError, ValueError, AttributeError):
        raise checks.Invalid(ops.rule()) from None
    return [ops.made(name, *arguments, **keywords) for name, arguments, keywords in parts]


def _value(text: str) -> Any:
    listed = re.sub(r"(?<=\d)\s*[xX×, ]\s*(?=\d)", ",", text).replace("(", "[").replace(")", "]")
    with contextlib.suppress(ValueError, RecursionError):
        values = json.loads(f"[{listed}]")
        return values[0] if len(values) == 1 else values
    return text
