"""A torch tensor as bytes and back. torch's own pickles copy each tensor twice, and NumPy has no bfloat16."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline.core.errors import missing


class TensorForm(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def is_ordinary(value: Any) -> bool:
    """Whether `value` is a dense tensor in main memory, of a class that adds only attributes, as `tv_tensors` do."""
    base = getattr(sys.modules.get("torch"), "Tensor", None)
    if base is None or not isinstance(value, base):
        return False
    kind: Any = type(value)
    is_plain = kind.__reduce_ex__ is base.__reduce_ex__ and kind.__torch_dispatch__ is base.__torch_dispatch__
    is_dense = value.layout is sys.modules["torch"].strided and not (value.is_quantized or value.is_nested)
    return bool(is_plain and is_dense and value.is_cpu)


def taken_apart(tensor: Any) -> tuple[NDArray[np.uint8], TensorForm]:
    """The bytes of a contiguous tensor are not copied. Any other keeps the order of its axes in memory."""
    torch = sys.modules["torch"]
    tensor = tensor.as_subclass(torch.Tensor).detach().resolve_conj().resolve_neg()
    if not tensor.is_contiguous():
        tensor = tensor.clone()
    data = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()
    return data, TensorForm(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tensor.stride())


def put_together(data: Any, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """Returns a tensor that shares the memory of `data`, a writable buffer."""
    try:
        import torch
    except ImportError as error:
        raise missing(f"A batch with a tensor of {dtype}", "torch", error) from None
    if not len(data):
        return torch.empty(shape, dtype=getattr(torch, dtype))
    return torch.from_numpy(np.frombuffer(data, np.uint8)).view(getattr(torch, dtype)).as_strided(shape, strides)
