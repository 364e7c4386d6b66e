import collections
import dataclasses
from collections.abc import Mapping

import numpy as np
import PIL.Image
import torch


def assert_same(got, wanted):
    """Types, structure and values must all be equal."""
    assert type(got) is type(wanted)
    if isinstance(wanted, torch.Tensor):
        assert (got.dtype, got.shape, got.layout, got.requires_grad) == (
            wanted.dtype,
            wanted.shape,
            wanted.layout,
            wanted.requires_grad,
        )
        assert torch.equal(got.to_dense(), wanted.to_dense()) and vars(got) == vars(wanted)
    elif isinstance(wanted, np.ndarray | PIL.Image.Image):
        np.testing.assert_array_equal(np.asarray(got), np.asarray(wanted), strict=True)
    elif isinstance(wanted, Mapping):
        assert_same(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, list | tuple | collections.deque):
        for one, other in zip(got, wanted, strict=True):
            assert_same(one, other)
    elif dataclasses.is_dataclass(wanted):
        assert_same(vars(got), vars(wanted))
    else:
        assert got == wanted
