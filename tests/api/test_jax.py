import gc

import numpy as np
import pytest

import feedline
from tests.pictures import frozen

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.extras


@pytest.mark.parametrize("options", [{}, {"dtype": "float16"}, {"normalize": None, "transport": "frames"}])
def test_jax_arrays_hold_the_same_values_for_as_long_as_they_are_kept(served, options):
    with served.connect(batch_size=2, **options) as arrays, served.connect(batch_size=2, to="jax", **options) as stream:
        expected, kept, doubled = list(arrays), [], []
        for step, batch in enumerate(stream):
            assert all(isinstance(each, jax.Array) for each in batch.values())
            kept.append(batch if step % 2 else None)
            doubled.append(batch["image"] * 2)  # It runs in the background, while the batch is let go of.
            gc.collect(0)
    for wanted, batch, twice in zip(expected, kept, doubled, strict=True):
        assert frozen([{"image": np.asarray(twice)}]) == frozen([{"image": wanted["image"] * 2}])
        assert batch is None or all(np.array_equal(batch[key], wanted[key]) for key in wanted)


def test_a_timestamp_does_not_wrap_around(pets):
    times = [1614850025000, 1614850025050]
    with feedline.load({"image": pets.paths[:2], "time": times}, batch_size=2, shuffle=False, to="jax") as stream:
        batch = stream.peek()
    assert (batch["time"].tolist(), batch["index"].dtype) == (times, np.int32)
