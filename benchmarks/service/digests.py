"""Short stand-ins for the bytes of images and batches."""

import hashlib
from collections.abc import Mapping

import numpy as np


def of_array(array: np.ndarray) -> str:
    digest = hashlib.sha256(f"{array.dtype} {array.shape}".encode())
    digest.update(np.ascontiguousarray(array))
    return digest.hexdigest()


def of_batch(batch: Mapping[str, np.ndarray]) -> dict[str, str]:
    return {name: of_array(array) for name, array in batch.items()}
