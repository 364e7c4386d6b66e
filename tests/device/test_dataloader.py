"""`DataLoader(device=)`, against torch's own loader and against the same loader without a device."""

import collections
import dataclasses
import pickle
import threading
import types

import numpy as np
import pytest

import feedline
from tests.pictures import MEAN, STD

torch = pytest.importorskip("torch")
from torch.nn.utils.rnn import pack_sequence
from torch.utils import data

from feedline.torch import DataLoader
from tests.torch.comparing import assert_same

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:This DataLoader will create")]
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Record:
    values: object
    name: str


class Encoding(collections.UserDict):
    pass


@dataclasses.dataclass
class Movable:
    values: object

    def to(self, device):
        self.values = self.values.to(device)


def collate(rows):
    large, small = torch.tensor(rows, dtype=torch.bfloat16).repeat(40_000), torch.tensor(rows)
    return {
        "plain": [large, (small, "text", None, b"bytes", 3)],
        "named": Pair(collections.OrderedDict(a=small), collections.deque([small])),
        "classes": [Record(large + 1, "name"), Encoding(ids=small), Movable(large + 2)],
        "odd": [small.to_sparse(), torch.empty(0, 4), small.float().requires_grad_(), large.view(2, -1).T],
        "packed": pack_sequence([small, small[:1]]),
        "array": np.repeat(rows, 20_000),
    }


@pytest.mark.parametrize("workers", [0, 1])
def test_any_structure_arrives_unchanged_and_stays_so(gpu, workers):
    with DataLoader(range(60), 2, collate_fn=collate, num_workers=workers, device="cuda") as loader:
        assert_same(list(loader), list(data.DataLoader(range(60), 2, collate_fn=collate)))
        assert "copy batches to cuda" in loader.explain()
    assert len(gpu.copies) == 30 * 8


def test_every_tensor_is_moved():
    def with_a_proxy(rows):
        return collate(rows) | {"proxy": types.MappingProxyType({"a": torch.tensor(rows)})}

    batch = next(iter(DataLoader(range(2), 2, collate_fn=with_a_proxy, device="meta")))
    (large, (small, *_)), (ordered, queue), (record, encoding, movable) = list(batch.values())[:3]
    moved = [large, small, ordered["a"], queue[0], record.values, encoding["ids"], movable.values, *batch["odd"]]
    assert {each.device.type for each in (*moved, batch["packed"].data, batch["proxy"]["a"])} == {"meta"}
    assert batch["packed"].batch_sizes.is_cpu and type(batch["array"]) is np.ndarray


class Faulty:
    def __len__(self):
        return 8

    def __getitem__(self, row):
        if row == 3:
            raise KeyError(row)
        return torch.full([40_000], row)


def test_an_error_comes_in_its_turn_and_the_pass_goes_on(device):
    with DataLoader(Faulty(), num_workers=1, device=device, pin_memory=True) as loader:
        batches = iter(loader)
        assert [next(batches).max().item() for _ in range(3)] == [0, 1, 2]
        pytest.raises(KeyError, next, batches)
        assert [batch.max().item() for batch in batches] == [4, 5, 6, 7]


def test_a_state_resumes_with_or_without_a_device():
    dataset = torch.arange(12 * 20_000).view(12, -1)
    with (
        DataLoader(dataset, 2, shuffle=True, seed=1, num_workers=1, device="cpu") as loader,
        DataLoader(dataset, 2, shuffle=True, seed=1) as plain,
    ):
        wanted, states = zip(*((batch, plain.state_dict()) for batch in plain), strict=True)
        assert [loader.state_dict() for _ in loader] == list(states)
        for each in (loader, plain, pickle.loads(pickle.dumps(loader))):
            each.load_state_dict(states[1])
            assert_same(tuple(each), wanted[2:])


class Streamed(data.IterableDataset):
    def __iter__(self):
        return iter(range(4))


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def __len__(self):
        return 4

    def __getitem__(self, row):
        return row


@pytest.mark.parametrize(("dataset", "workers"), [(Streamed(), 0), (Locked(), 1)])
def test_batches_from_torchs_own_machinery_are_moved_too(dataset, workers):
    with pytest.warns(feedline.FeedlineWarning), DataLoader(dataset, 2, num_workers=workers, device="meta") as loader:
        assert [batch.device.type for batch in loader] == ["meta", "meta"]


@pytest.mark.parametrize(("second_mean", "sent"), [(MEAN, torch.uint8), (STD, torch.float32)])
def test_an_all_native_image_folder_is_normalized_on_the_device(noise, gpu, second_mean, sent):
    torchvision = pytest.importorskip("torchvision")
    v1 = torchvision.transforms

    def folder(mean):
        stages = [v1.RandomResizedCrop(128), v1.ToTensor(), v1.Normalize(mean.tolist(), STD.tolist())]
        return torchvision.datasets.ImageFolder(noise, v1.Compose(stages))

    dataset = data.ConcatDataset([data.Subset(folder(MEAN), range(5)), folder(second_mean)])
    plain = DataLoader(dataset, 4, shuffle=True, seed=3)
    with DataLoader(dataset, 4, shuffle=True, seed=3, num_workers=1, device="cuda") as loader:
        assert_same([*loader, *loader], [*plain, *plain])
        assert ("from uint8" in loader.explain()) == (sent == torch.uint8)
    assert {each.dtype for each in gpu.copies if len(each.shape) == 4} == {sent}
