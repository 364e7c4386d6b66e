import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline.sampling.shuffle import shuffled_rows

seeds, epochs = st.integers(0, 2**64 - 1), st.integers(0, 2**62)


@given(st.one_of(st.integers(1, 70), st.integers(4090, 4100), st.integers(1, 30_000)), seeds, epochs, st.data())
def test_an_epoch_is_a_permutation_and_any_range_is_a_slice_of_it(samples, seed, epoch, data):
    whole = shuffled_rows(samples, seed, epoch, 0, samples)
    assert np.array_equal(np.sort(whole), np.arange(samples))
    start = data.draw(st.integers(0, samples - 1))
    stop = data.draw(st.integers(start + 1, samples))
    assert np.array_equal(shuffled_rows(samples, seed, epoch, start, stop), whole[start:stop])


@pytest.mark.parametrize("samples", [50, 10_000])
def test_no_two_seeds_or_epochs_share_a_shuffle(samples):
    assert len({shuffled_rows(samples, s, e, 0, 50).tobytes() for s in range(8) for e in range(8)}) == 64


def test_every_order_of_a_tiny_dataset_is_equally_likely():
    counts = collections.Counter(shuffled_rows(4, 0, epoch, 0, 4).tobytes() for epoch in range(4800))
    assert len(counts) == 24
    assert sum((count - 200) ** 2 / 200 for count in counts.values()) < 50  # χ² of 23 degrees, at 0.1%


def test_batches_of_a_large_sorted_dataset_mix_its_classes_as_chance_would():
    rows = shuffled_rows(1_000_000, 0, 0, 0, 256_000)
    per_batch = (rows.reshape(-1, 256, 1) // 100_000 == np.arange(10)).sum(1)
    assert per_batch.var() == pytest.approx(256 * 0.1 * 0.9, rel=0.06)
    for lag in (1, 2, 1000):
        assert abs(np.corrcoef(rows[lag:], rows[:-lag])[0, 1]) < 0.01
