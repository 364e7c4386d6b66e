"""What the tests of LeRobot datasets share."""

import importlib.util

import numpy as np
import pytest

import feedline
from tests.robots import lerobot_sets as sets

VERSIONS = ["v2.0", "v2.1", "v3.0"]
ALL = [(episode, step) for episode, length in enumerate((6, 4, 5)) for step in range(length)]
"""The rows of the set that is written by default."""
_AV = [pytest.mark.extras, pytest.mark.skipif(not importlib.util.find_spec("av"), reason="PyAV is not installed")]
VIDEO = pytest.param("video", marks=_AV)


def with_av(test):
    return _AV[0](_AV[1](test))


def everything(source, **options):
    """All rows in order, as one batch with uint8 frames."""
    with feedline.load(source, batch_size=1000, shuffle=False, workers=0, normalize=None, **options) as stream:
        [batch] = stream
        return {key: value if isinstance(value, list) else np.array(value) for key, value in batch.items()}


def assert_serves(source, rows, **options):
    """Checks that the source gives just these episodes and steps, in its frames as in its numbers."""
    batch = everything(source, **options)
    assert batch["observation.state"].tolist() == list(map(list, rows))
    assert sets.origin(batch[sets.TOP]).tolist() == [[*row, 0] for row in rows]
    return batch
