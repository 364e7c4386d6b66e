"""Sharding and resuming as arithmetic, for every shape of epoch."""

import itertools

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from feedline import OptionError, Spec
from feedline.client.plan import Plan

samples, batch_sizes, world_sizes = st.integers(1, 200), st.integers(1, 12), st.integers(1, 9)


def plans(count, batch_size, world_size, drop_last=False):
    options = {"batch_size": batch_size, "world_size": world_size, "drop_last": drop_last}
    return [Plan(count, Spec(rank=rank, **options)) for rank in range(world_size)]


def rest_of_epoch(plan, position=0):
    return [
        range(start, stop) for _, start, stop in itertools.takewhile(lambda r: not r.epoch, plan.ranges(0, position))
    ]


def possible(count, batch_size, world_size):
    """Whether some number of steps gives every rank batches of 1 to `batch_size`."""
    return any(steps * world_size <= count <= steps * world_size * batch_size for steps in range(count + 1))


@settings(max_examples=500)
@given(samples, batch_sizes, world_sizes)
def test_ranks_share_each_sample_once_in_equally_many_batches_or_the_error_says_so(count, batch_size, world_size):
    ranks = plans(count, batch_size, world_size)
    if not possible(count, batch_size, world_size):
        with pytest.raises(OptionError, match="drop_last=True"):
            ranks[0].check()
        return
    ranks[0].check()
    batches = [rest_of_epoch(plan) for plan in ranks]
    assert sorted(itertools.chain(*itertools.chain(*batches))) == list(range(count))
    for of_rank in batches:
        assert len(of_rank) == ranks[0].steps()
        assert all(1 <= len(batch) <= batch_size for batch in of_rank)
        assert all(len(batch) == batch_size for batch in of_rank[:-2])


@given(samples, batch_sizes, world_sizes)
def test_drop_last_gives_only_full_batches(count, batch_size, world_size):
    assume(count >= batch_size * world_size)
    for plan in plans(count, batch_size, world_size, drop_last=True):
        assert list(map(len, rest_of_epoch(plan))) == [batch_size] * (count // (batch_size * world_size))


@settings(max_examples=500)
@given(samples, batch_sizes, world_sizes, batch_sizes, world_sizes, st.data())
def test_resuming_gives_the_rest_once_with_any_sizes(count, batch_size, world_size, new_size, new_world, data):
    assume(possible(count, batch_size, world_size))
    before = plans(count, batch_size, world_size)
    steps = data.draw(st.integers(0, before[0].steps()))
    seen = [position for plan in before for batch in rest_of_epoch(plan)[:steps] for position in batch]
    for plan in before:
        assert rest_of_epoch(plan, len(seen)) == rest_of_epoch(plan)[steps:]
    after = plans(count, new_size, new_world)
    if possible(count - len(seen), new_size, new_world):
        after[0].check(len(seen))
        rest = [position for plan in after for batch in rest_of_epoch(plan, len(seen)) for position in batch]
        assert sorted(seen + rest) == list(range(count))
    else:
        with pytest.raises(OptionError):
            after[0].check(len(seen))
