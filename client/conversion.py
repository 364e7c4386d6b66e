"""A batch as the kind of array that `to=` asks for."""

from collections.abc import Callable
from typing import Any

from feedline.core.errors import OptionError


def converter(to: str) -> Callable[[Any], Any]:
    """A function of one NumPy array whose result shares that array's memory, and keeps it alive."""
    if to == "numpy":
        return lambda array: array
    try:
        import torch
    except ImportError as error:
        raise OptionError(
            f'to="torch" needs PyTorch, which cannot be imported ({error}). Install it with: pip install torch'
        ) from None
    from_numpy: Callable[[Any], Any] = torch.from_numpy
    return from_numpy
