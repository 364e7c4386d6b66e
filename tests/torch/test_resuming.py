"""Randomness, and resuming from a state dict."""

import collections
import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from torch.utils import data

import feedline
from feedline.torch import DataLoader
from tests.torch.comparing import assert_same


class Noisy:
    def __init__(self):
        self.loaded = []

    def __len__(self):
        return 14

    def __getitem__(self, index):
        self.loaded.append(index)
        return index, random.random(), np.random.rand(), torch.rand(()).item()


def noisily(samples):
    return [*data.default_collate(samples), torch.rand(2), np.random.rand()]


def test_the_number_of_workers_changes_nothing_and_no_two_draws_are_alike():
    runs = []
    for workers in (0, 1, 3):
        torch.manual_seed(1)
        with DataLoader(Noisy(), 4, shuffle=True, num_workers=workers, collate_fn=noisily) as loader:
            runs.append([*loader, *loader, torch.rand(1)])  # The model's own draws are the same too.
    assert_same(runs[1], runs[0])
    assert_same(runs[2], runs[0])
    draws = [number for batch in runs[0][:-1] for each in batch[1:5] for number in each.tolist()]
    assert len({round(number, 6) for number in draws}) == len(draws) == 2 * (3 * 14 + 2 * 4)
    assert runs[0][0][0].tolist() != runs[0][4][0].tolist()


def test_a_sample_is_seeded_by_its_index_but_a_repeat_gets_other_numbers():
    by_index = lambda **options: sorted(
        each for batch in DataLoader(Noisy(), collate_fn=list, **options) for each in batch
    )
    assert by_index(batch_size=3, seed=1) == by_index(batch_size=5, seed=1, shuffle=True) != by_index(seed=2)
    assert len(set(by_index(batch_size=3, sampler=[7] * 8))) == 8


def test_two_loaders_shuffle_differently_and_manual_seed_counts_until_first_use():
    first, second, third = (DataLoader(range(50), 50, shuffle=True) for _ in range(3))
    torch.manual_seed(3)
    [one], [other] = first, second
    torch.manual_seed(3)
    assert one.tolist() == next(iter(third)).tolist() != other.tolist()


def test_ranks_that_seed_numpy_alike_and_torch_differently_still_share_an_order():
    class Half:
        def __iter__(self):
            return iter(np.random.permutation(20)[rank::2].tolist())

    taken = []
    for rank in range(2):
        np.random.seed(0)
        torch.manual_seed(rank)
        taken += DataLoader(range(20), None, sampler=Half())
    assert sorted(taken) == list(range(20))


def test_albumentations_is_seeded_for_each_sample():
    albumentations = pytest.importorskip("albumentations")

    class Brightened(Noisy):
        transform = albumentations.Compose([albumentations.RandomBrightnessContrast(p=1)])

        def __getitem__(self, index):
            return self.transform(image=np.full((4, 4, 3), 128, np.uint8))["image"]

    here, there = (torch.cat(list(DataLoader(Brightened(), 2, num_workers=count, seed=0))) for count in (0, 2))
    assert torch.equal(here, there) and len(here.unique()) > 7


class InPlace:
    """It shuffles its own lists again in each epoch, and draws from the global generator for each batch."""

    def __init__(self):
        self.groups = collections.defaultdict(list, {0: list(range(7)), 1: list(range(7, 14))})

    def __iter__(self):
        for group in self.groups.values():
            random.shuffle(group)
        for pair in zip(*self.groups.values(), strict=True):
            yield list(pair[:: np.random.choice([-1, 1])])


class Counting:
    def __init__(self):
        self.generator, self.passes = np.random.default_rng(), 0

    def __iter__(self):
        self.passes += 1
        self.last = self.generator.permutation(14)
        return iter(np.roll(self.last, self.passes).tolist())


class Lazy:
    generator = None

    def __iter__(self):
        self.generator = self.generator or np.random.default_rng(3)
        return iter(self.generator.permutation(14).tolist())


class Stateful:
    def __init__(self):
        self._hidden = itertools.count()

    def __iter__(self):
        return iter(np.roll(range(14), next(self._hidden)).tolist())

    def state_dict(self):
        self._hidden = itertools.count(number := next(self._hidden))
        return {"number": number}

    def load_state_dict(self, state):
        self._hidden = itertools.count(state["number"])


ORDERS = {
    "shuffle": lambda: {"shuffle": True, "batch_size": 4},
    "generator": lambda: {
        "shuffle": True,
        "batch_size": 4,
        "generator": torch.Generator().manual_seed(random.getrandbits(30)),
    },
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(range(14), 14), "batch_size": 4},
    "distributed": lambda: {"sampler": data.DistributedSampler(range(14), 2, 1), "batch_size": 2},
    "ranks": lambda: {"shuffle": True, "batch_size": 2, "rank": 1, "world_size": 2},
    "in place": lambda: {"batch_sampler": InPlace()},
    "counting": lambda: {"sampler": Counting(), "batch_size": 4},
    "lazy": lambda: {"sampler": Lazy(), "batch_size": 4},
    "stateful": lambda: {"sampler": Stateful(), "batch_size": 4},
}


def train(loader, first_epoch):
    """Yields each step's epoch, batch and state, and each epoch's end."""
    for epoch in range(first_epoch, 3):
        getattr(loader.sampler, "set_epoch", bool)(epoch)
        for batch in loader:
            random.random(), np.random.rand(), torch.rand(1)
            yield epoch, batch, json.dumps(loader.state_dict())
        yield epoch + 1, None, json.dumps(loader.state_dict())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", ORDERS)
def test_a_state_resumes_at_any_step_and_loads_nothing_that_it_skips(order):
    steps = list(train(first := DataLoader(Noisy(), collate_fn=noisily, **ORDERS[order]()), 0))
    for at, (epoch, _, state) in enumerate(steps):
        for loader in (DataLoader(Noisy(), collate_fn=noisily, **ORDERS[order]()), first):
            loader.dataset.loaded.clear()
            loader.load_state_dict(json.loads(state))
            assert loader.state_dict() == json.loads(state)
            rest = [batch for _, batch, _ in train(loader, epoch)]
            assert_same(rest, [batch for _, batch, _ in steps[at + 1 :]])
            assert loader.dataset.loaded == [index for batch in rest if batch for index in batch[0].tolist()]


def test_batches_that_were_made_ahead_are_not_counted():
    options = {"collate_fn": noisily, "seed": 4}
    wanted = list(DataLoader(Noisy(), batch_sampler=InPlace(), **options))
    with DataLoader(Noisy(), batch_sampler=InPlace(), num_workers=2, **options) as loader:
        assert_same(list(itertools.islice(loader, 3)), wanted[:3])
        loader.load_state_dict(loader.state_dict())
        assert_same(list(loader), wanted[3:])


def test_set_epoch_chooses_the_epoch_and_keeps_a_restored_position():
    loader = DataLoader(Noisy(), 4, shuffle=True, seed=0)
    epochs = [list(loader) for _ in range(3)]
    loader.set_epoch(1)
    next(iter(loader))
    state = loader.state_dict()
    for epoch, wanted in ((1, epochs[1][1:]), (2, epochs[2])):
        loader.load_state_dict(state)
        loader.set_epoch(epoch)
        assert_same(list(loader), wanted)


def test_an_endless_sampler_resumes():
    new = lambda: DataLoader(Noisy(), 3, sampler=(random.randrange(14) for _ in itertools.count()))
    batches, resumed = iter(loader := new()), new()
    collections.deque(itertools.islice(batches, 20), 0)
    resumed.load_state_dict(loader.state_dict())
    assert_same(list(itertools.islice(resumed, 5)), list(itertools.islice(batches, 5)))


def test_the_first_ranks_state_resumes_another_rank_with_its_own_share_and_seed():
    def of_rank(rank):
        torch.manual_seed(rank)
        return DataLoader(Noisy(), 2, sampler=data.DistributedSampler(range(14), 2, rank))

    first, second = of_rank(0), None
    first.sampler.set_epoch(5)
    next(iter(first))
    (second := of_rank(1)).sampler.set_epoch(5)
    wanted = list(second)[1:]
    (resumed := of_rank(1)).load_state_dict(first.state_dict())
    assert_same(list(resumed), wanted)


def test_a_sampler_that_cannot_be_repeated_causes_a_warning():
    class Unseeded:
        def __iter__(self):
            return iter(np.random.default_rng().permutation(1000).tolist())

    next(iter(loader := DataLoader(range(1000), 100, sampler=Unseeded())))
    loader.load_state_dict(loader.state_dict())
    with pytest.warns(feedline.FeedlineWarning, match="has not repeated the first 1 batches"):
        assert len(list(loader)) == 9


def test_a_state_that_does_not_fit_is_refused():
    next(iter(loader := DataLoader(range(10), 2)))
    state = loader.state_dict()
    for other, given, message in (
        (DataLoader(range(10), 5), state, "batch_size=2 .* batch_size=5"),
        (DataLoader(range(11), 2), state, "10 samples.* 11 samples"),
        (loader, state | {"batches": "1"}, "damaged"),
        (loader, state | {"version": 99}, "Upgrade"),
        (loader, {"_num_yielded": 1}, "not a Feedline"),
    ):
        pytest.raises(feedline.OptionError, other.load_state_dict, given).match(message)


def test_a_stored_state_of_version_1_gives_the_same_batches():
    stored = json.loads((Path(__file__).parents[1] / "stored/dataloader-state-1.json").read_text())
    loader = DataLoader(Noisy(), 4, sampler=Counting(), collate_fn=list)
    loader.load_state_dict(stored["state"])
    assert [list(sample) for _ in range(2) for batch in loader for sample in batch] == stored["rest"]
