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


def test_a_columns_type_follows_from_all_its_values_and_not_from_one_batchs(pets):
    table = {"image": pets.paths[:4], "late": [1, 2, 3, 2**40], "early": [-(2**40), 2, 3, 4], "small": [1, 2, 3, 4]}
    table["seconds"] = np.array([0.5, 1.5, np.nan, 1614850025.25])
    with feedline.load(table, batch_size=1, shuffle=False, to="jax", workers=1) as stream:
        batches = list(stream)
    for name, kind in {"late": np.int64, "early": np.int64, "small": np.int32, "seconds": np.float64}.items():
        assert {batch[name].dtype for batch in batches} == {np.dtype(kind)}
        assert np.array_equal([batch[name].tolist()[0] for batch in batches], table[name], equal_nan=True)


def test_a_next_state_has_the_type_of_its_state():
    table = {"time": [1, 2, 3, 2**40], "episode": [0] * 4}
    options = {"images": {}, "transitions": True, "follow": ["time"], "shuffle": False, "to": "jax", "workers": 1}
    with feedline.load(table | {"image": ["unread.jpg"] * 4}, batch_size=1, **options) as stream:
        assert {batch[key].dtype for batch in stream for key in ("time", "next_time")} == {np.dtype(np.int64)}


def test_what_a_transform_adds_keeps_its_first_type_unless_that_would_change_a_value(pets):
    def transform(sample, rng):
        large = 1700000000123 * (int(sample["index"]) == 1)
        return {**sample, "shrinks": 2**40 >> 20 * int(sample["index"]), "whole": large, "float": float(large)}

    options = {"batch_size": 1, "shuffle": False, "to": "jax", "workers": 1, "transform": transform}
    with feedline.load(pets.paths[:3], **options) as stream, pytest.warns(feedline.FeedlineWarning) as caught:
        batches = list(stream)
    assert [batch["shrinks"].dtype for batch in batches] == [np.int64] * 3
    for key in ("whole", "float"):
        assert [(batch[key].dtype.itemsize, batch[key].item()) for batch in batches] == [
            (4, 0),
            (8, 1700000000123),
            (8, 0),
        ]
        assert sum(f"'{key}' has come in 32 bits" in str(each.message) for each in caught) == 1
