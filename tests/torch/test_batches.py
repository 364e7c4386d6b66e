"""With no randomness, the batches are those of torch's own DataLoader."""

import collections
import copy
import dataclasses
import enum
import inspect
import os
import pickle
import signal
import sys
import textwrap

import numpy as np
import PIL.Image
import pytest

torch = pytest.importorskip("torch")
from torch.utils import data

import feedline
from feedline.protocol import pickling
from feedline.service import starting
from feedline.torch import DataLoader
from tests.processes import isolated, output_of, python, running, slots_of
from tests.torch.comparing import assert_same

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Boxed:
    value: object


class Colour(enum.Enum):
    RED = 1


class Tagged(torch.Tensor):
    pass


class Varied(data.Dataset):
    def __len__(self):
        return 23

    def __getitem__(self, index):
        image = torch.arange(3 * 64 * 64.0).view(3, 64, 64) + index
        return {
            "image": image,
            "pair": Pair(np.full((70, 70), index), f"name {index}"),
            "nested": [(index, index / 2, True), b"bytes", collections.OrderedDict(half=image.bfloat16())],
            "odd": (image.permute(1, 2, 0)[::2], torch.empty(0, 4), np.float32(index), torch.tensor(index)),
        }


def uncollated(samples):
    images = data.default_collate([each["image"] for each in samples])
    tagged = images.as_subclass(Tagged)
    tagged.note = "kept"
    return Boxed(
        {
            "lists": tuple(zip(*(each["odd"] for each in samples), strict=True)),
            "channels last": images.contiguous(memory_format=torch.channels_last),
            "tagged": tagged,
            "pil": PIL.Image.fromarray(np.full((200, 200, 3), len(samples), np.uint8)),
            "arrays": [images.numpy().T, np.array(["a", "bc"]), np.array([None, {}])],
            "others": [Colour.RED, None, {1, 2}, images[0, 0].to_sparse(), torch.ones(2, requires_grad=True)],
        }
    )


def test_the_arguments_and_their_defaults_are_torchs():
    ours, torchs = (list(inspect.signature(each).parameters.values()) for each in (DataLoader, data.DataLoader))
    assert [(p.name, p.default, p.kind) for p in ours[: len(torchs)]] == [(p.name, p.default, p.kind) for p in torchs]
    assert issubclass(DataLoader[int].__origin__, data.DataLoader)
    pytest.raises(ValueError, DataLoader, range(3), shuffle=True, sampler=[0]).match("mutually exclusive")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "options", [{"batch_size": 5}, {"batch_size": 5, "collate_fn": uncollated}, {"batch_size": None}]
)
def test_batches_have_torchs_structure_types_and_values(options, workers):
    with DataLoader(Varied(), num_workers=workers, **options) as loader:
        wanted = list(data.DataLoader(Varied(), **options))
        assert len(loader) == len(iter(loader)) == len(wanted)
        for _ in range(2):
            assert_same(batches := list(loader), wanted)
        assert loader.stats()["transport"] == ("shared memory" if workers else "in process")
        assert loader.stats()["samples"] == 46
    if "collate_fn" in options:
        assert batches[0].value["channels last"].is_contiguous(memory_format=torch.channels_last)


class Echo:
    """It has no length, and takes any index."""

    def __getitem__(self, index):
        return f"{index!r} {type(index).__name__}"


class Reusing:
    def __iter__(self):
        batch = []
        for index in range(6):
            batch.append(index)
            if len(batch) == 2:
                yield batch
                batch.clear()


def sampler_options():
    generator = lambda: torch.Generator().manual_seed(5)
    yield {"sampler": ["a", ("b", 2), -1, np.int64(3), 2**70, Pair(1, 2)], "batch_size": 4}
    yield {"batch_sampler": [[3, 1], (2,), torch.tensor([4, 5]), np.array([6])]}
    yield {"batch_sampler": Reusing()}
    yield {"sampler": data.BatchSampler(range(7), 3, False), "batch_size": None}
    yield {"sampler": range(200_001), "batch_size": 100_000, "drop_last": True}
    yield {
        "sampler": data.RandomSampler(range(20), generator=(shared := generator())),
        "generator": shared,
        "batch_size": 6,
    }
    yield {"sampler": data.WeightedRandomSampler([1, 2, 3], 9, generator=generator()), "batch_size": 4}
    yield {"sampler": data.DistributedSampler(range(11), 2, 1), "batch_size": 2}
    yield {"sampler": []}


def test_samplers_give_what_they_give_with_torch():
    first = DataLoader(Echo(), num_workers=2)
    for ours, torchs in zip(sampler_options(), sampler_options(), strict=True):
        loader, reference = DataLoader(Echo(), num_workers=2, **ours), data.DataLoader(Echo(), **torchs)
        loader._workers = first._workers  # Starting workers for each would take most of the time.
        for epoch in range(2):
            for each in (loader, reference):
                getattr(each.sampler, "set_epoch", bool)(epoch)
            assert_same(list(loader), list(reference))
    first.close()


class InBatches:
    def __len__(self):
        return 10

    def __getitems__(self, indices):
        return [(index, len(indices)) for index in indices]


def test_getitems_is_called_once_for_a_batch_also_under_a_subset():
    dataset = data.Subset(InBatches(), [9, 7, 5, 3, 1])
    assert_same(list(DataLoader(dataset, 3, num_workers=1)), list(data.DataLoader(dataset, 3)))


class Reporting:
    offset = None

    def __len__(self):
        return 40

    def __getitem__(self, index):
        info = data.get_worker_info()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # Only the main thread may.
        return info.id, info.num_workers, info.dataset is self, self.offset, torch.get_num_threads(), sys.argv[-1]


def test_worker_init_fn_prepares_the_dataset_that_get_worker_info_gives(monkeypatch):
    def prepare(number):
        data.get_worker_info().dataset.offset = 100 + number

    monkeypatch.setattr(sys, "argv", ["train.py", "--fast"])
    with DataLoader(Reporting(), None, num_workers=2, worker_init_fn=prepare, collate_fn=tuple) as loader:
        seen = set()
        while len(seen) < 2:  # One worker may be ready long before the other.
            seen |= set(loader)
    assert seen == {(0, 2, True, 100, 1, "--fast"), (1, 2, True, 101, 1, "--fast")}


class Changing:
    """It remembers what it has read, and changes its own data."""

    def __init__(self, file):
        self.file, self.read, self.values, self.factor = file, None, np.ones(20_000), 1

    def __len__(self):
        return 1

    def __getitem__(self, index):
        self.read = self.read or self.file.read_text()
        self.values *= 2
        return self.read, self.values[5] * self.factor, os.environ.get("FEEDLINE_TEST_STAGE", ""), self.seeded


def prepare_changing(number):
    data.get_worker_info().dataset.seeded = torch.rand(()).item()


@pytest.mark.parametrize("persistent", [False, True])
def test_each_epochs_workers_start_from_the_present_dataset_unless_they_persist(persistent, tmp_path, monkeypatch):
    def epochs(kind):
        monkeypatch.delenv("FEEDLINE_TEST_STAGE", raising=False)
        dataset = Changing(tmp_path / "labels")
        loader = kind(dataset, None, num_workers=1, persistent_workers=persistent, worker_init_fn=prepare_changing)
        for epoch in range(5):
            dataset.file.write_text(f"epoch {epoch}")
            if epoch == 2:
                dataset.factor = 10
                monkeypatch.setenv("FEEDLINE_TEST_STAGE", "late")
            if epoch == 4:
                dataset.values[5] = 7
            [batch] = loader
            yield batch, set(running("feedline._daemon"))

    batches, daemons = zip(*epochs(DataLoader), strict=True)
    assert [batch[:3] for batch in batches] == [batch[:3] for batch, _ in epochs(data.DataLoader)]
    assert len({batch[3] for batch in batches}) == (1 if persistent else 5)
    assert daemons[3] <= daemons[0]  # Only a change to a large array takes a new daemon.


def test_a_subclass_may_have_attributes_with_the_names_of_our_options():
    class Own(DataLoader):
        def __init__(self):
            self.seed = "own"
            super().__init__(range(8), 2, sampler=[1, 3, 5, 7])
            self.rank, self.world_size = 1, 2

    assert torch.cat(list(loader := Own())).tolist() == [1, 3, 5, 7] and loader.seed == "own"


def test_a_sampler_may_change_the_dataset_and_its_exception_comes_in_its_turn():
    class Choosing:
        def __iter__(self):
            dataset["a"] += 1
            yield from "aaa"
            raise ValueError("no more")

    dataset, got = {"a": 0}, []
    with DataLoader(dataset, None, sampler=Choosing(), num_workers=1) as loader:
        for _ in range(2):
            pytest.raises(ValueError, got.extend, loader).match("no more")
    assert got == [1, 1, 1, 2, 2, 2]


def test_a_pickle_without_the_workers_secret_is_refused():
    parts = [*pickling.pickled("batch"), np.frombuffer(b"guess", np.uint8)]
    assert starting._unpickled((), b"guess", parts) == "batch"
    pytest.raises(feedline.ServiceError, starting._unpickled, (), b"secret", parts).match("taken over")


def test_batches_that_are_kept_stay_as_they_were_and_labels_hold_no_slot():
    dataset = data.TensorDataset(torch.arange(60.0)[:, None].expand(60, 20_000).clone(), torch.arange(60))
    before = slots_of(os.getpid())
    with DataLoader(dataset, 2, num_workers=2, prefetch_factor=1) as loader:
        labels = [labels for _, labels in loader]
        assert len(slots_of(os.getpid()) - before) < 8
        kept = list(loader)
        for images, _ in loader:
            images.zero_()
    assert_same(kept, list(data.DataLoader(dataset, 2)))
    assert torch.cat(labels).tolist() == list(range(60))


def test_two_passes_can_run_at_once_and_a_copy_has_its_own_workers():
    before = set(running("feedline._daemon"))
    loader = DataLoader(range(9), 2, num_workers=1)
    assert_same([list(pair) for pair in zip(loader, loader, strict=True)], [[each, each] for each in loader])
    for other in (copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        other.num_workers = 0
        assert_same(list(other), list(loader))
    del loader, other
    assert set(running("feedline._daemon")) <= before


def test_a_mapped_file_is_mapped_again_and_not_copied(tmp_path):
    class Mapped:
        def __init__(self):
            np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.int32, (2**26, 1024))[5, :4] = 1, 2, 3, 4
            self.rows = np.load(tmp_path / "big.npy", mmap_mode="r")[3:, 3::-1]

        def __getitem__(self, index):
            return self.rows[index].copy()

    [batch] = DataLoader(Mapped(), 2, sampler=[2, 0], num_workers=1)
    assert batch.tolist() == [[4, 3, 2, 1], [0, 0, 0, 0]]


SCRIPT = """
    import collections, json, resource, sys
    import PIL.Image, torch
    import settings
    from feedline.torch import DataLoader

    Sample = collections.namedtuple("Sample", "image scale limit")
    settings.SCALE, PIL.Image.MAX_IMAGE_PIXELS = 3, 77

    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return 600

        def __getitem__(self, index):
            return Sample(torch.full((200, 200), float(index)), settings.scale(), PIL.Image.MAX_IMAGE_PIXELS)

    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    kept = list(DataLoader(Images(), batch_size=2, num_workers=2))
    assert all(type(batch) is Sample for batch in kept)
    print(json.dumps([sum(int(b.image[0, 0, 0]) for b in kept), kept[0].scale.tolist(), kept[0].limit.tolist()]))
"""


@pytest.mark.parametrize("has_dev_shm", [True, False])
def test_a_script_needs_no_main_guard_descriptors_or_dev_shm_and_its_globals_count(tmp_path, has_dev_shm):
    (tmp_path / "settings.py").write_text("SCALE = 1\n\ndef scale():\n    return SCALE\n")
    (tmp_path / "train.py").write_text(python(SCRIPT)[-1])
    command = [sys.executable, tmp_path / "train.py"]
    if not has_dev_shm:
        command = [*isolated("-m"), "sh", "-c", 'mount -t tmpfs -o ro none /dev/shm && exec "$@"', "-", *command]
    assert output_of(command) == [sum(range(0, 600, 2)), [3, 3], [77, 77]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed must be"),
        ({"native": "no"}, "native must be"),
        ({"cache": "lots"}, "cache must be"),
        ({"world_size": 2}, "needs rank too"),
        ({"rank": 2, "world_size": 2}, "rank must be below"),
        ({"rank": 0, "world_size": 2, "batch_sampler": [[0]]}, "leave rank out"),
        ({"ray": "auto"}, "ray needs num_workers"),
    ],
)
def test_bad_options_are_named(options, message):
    pytest.raises(feedline.OptionError, DataLoader, range(4), **options).match(message)


def test_rank_gives_each_sample_once_and_every_rank_as_many_batches():
    shares = []
    for rank in range(3):
        torch.manual_seed(rank)
        loader = DataLoader(range(61), 4, shuffle=True, rank=rank, world_size=3)
        shares.append(list(loader))
        assert len(loader) == len(shares[-1]) == 6
    everything = torch.cat([batch for share in shares for batch in share]).tolist()
    assert everything != sorted(everything) == list(range(61))
    pytest.raises(feedline.OptionError, len, DataLoader(range(3), rank=0, world_size=2)).match("drop_last=True")


PACKAGE = {
    "config.py": """
        import argparse, enum, functools, threading

        SCALE, LANGUAGE, SHARD, LOCK, MISSING, TABLE = 1, "default", None, threading.Lock(), object(), None
        OPTIONS, REGISTRY = argparse.Namespace(size=1), {}
        Split = enum.Enum("Split", "TRAIN TEST")

        def register(kind):
            assert kind.__name__ not in REGISTRY
            REGISTRY[kind.__name__] = kind
            return kind

        @functools.cache
        def language():
            return LANGUAGE

        def describe(options=OPTIONS, missing=MISSING):
            with LOCK:
                return options.size, missing is MISSING, SHARD, sorted(REGISTRY)
    """,
    "late.py": "NAME = 'default'",
    "plugin.py": "from pkg import config\n@config.register\nclass Plugin: pass",
    "data.py": """
        from pkg import config

        LARGE = None

        @config.register
        class Data:
            root = "default"

            def __init__(self):
                self.split = config.Split.TRAIN

            def __getitem__(self, index):
                from pkg.config import SCALE, Split
                from pkg.late import NAME

                imported = SCALE, NAME, self.split is Split.TRAIN
                return *imported, config.language(), config.describe(), self.root, len(LARGE)

        def prepare(number):
            config.SHARD = number
    """,
    "../train.py": """
        import json, torch, feedline.torch
        from pkg import config, data, late, plugin

        config.SCALE, config.LANGUAGE, config.OPTIONS.size, late.NAME = 255, "de", 2, "set"
        data.Data.root, data.LARGE = "/data", bytes(2 << 20)
        kinds = torch.utils.data.DataLoader, feedline.torch.DataLoader
        loaders = [kind(data.Data(), None, sampler=[0], num_workers=1, worker_init_fn=data.prepare) for kind in kinds]
        results = [list(loader) for loader in loaders]
        config.SCALE = 3
        print(json.dumps([first + list(loader) for first, loader in zip(results, loaders)]))
    """,
}


def test_a_package_of_the_users_has_the_state_that_the_script_gave_it(tmp_path):
    (tmp_path / "pkg").mkdir()
    for name, code in PACKAGE.items():
        (tmp_path / "pkg" / name).write_text(textwrap.dedent(code))
    torchs, ours = output_of([sys.executable, tmp_path / "train.py"])
    assert ours == torchs and ours[0] == [255, "set", True, "de", [2, True, 0, ["Data", "Plugin"]], "/data", 2 << 20]
