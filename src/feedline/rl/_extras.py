"""Importing optional libraries, and converting users' values to arrays."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import OptionError, missing


def required(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing("This", module.partition(".")[0], error) from None


def numbers(name: str, value: Any) -> NDArray[Any]:
    """Copies a value into a numeric array. A torch tensor may be on any device, and have a gradient."""
    try:
        array = np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
    except (ValueError, TypeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise OptionError(f"{name} must be a number or an array of numbers; got {value!r:.80}.")
    return array
