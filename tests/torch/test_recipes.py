"""Whole training recipes through the DataLoader and through `load`."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm.data")
from torch.utils import data
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import feedline
from feedline.imaging.decoding import Decoder
from feedline.torch import DataLoader
from tests import pictures
from tests.pictures import frozen
from tests.processes import running
from tests.torch.comparing import assert_same


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pictures.write_set(root := tmp_path_factory.mktemp("folder"), 8, ["a", "b"], 96, 128, draw=pictures.grainy)
    return root


@pytest.fixture
def decodings(monkeypatch):
    calls, decode = [], Decoder.decode
    monkeypatch.setattr(Decoder, "decode", lambda *given, **named: calls.append(1) or decode(*given, **named))
    return calls


def timms():
    options = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.5, "re_mode": "pixel"}
    return timm.create_transform(32, is_training=True, **options)


def self_supervised():
    jitter, blur = v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), v2.RandomApply([v2.GaussianBlur(9)])
    changes = [v2.RandomResizedCrop(32), jitter, v2.RandomGrayscale(0.2), blur, v2.RandomSolarize(128, 0.2)]
    return v2.Compose([*changes, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


def test_timms_recipe_needs_no_torch_in_the_workers_and_is_the_same_with_any_workers_and_cache(folder):
    dataset, runs = ImageFolder(folder, timms()), []
    for workers in (0, 1):
        before = set(running("feedline.worker"))
        with DataLoader(dataset, 4, num_workers=workers, seed=1) as loader:
            runs.append([batch for _ in range(3) for batch in loader])
            mapped = [file.path for worker in set(running("feedline.worker")) - before for file in worker.memory_maps()]
            assert bool(loader.stats()["cache_hits"]) == bool(workers)
    assert mapped and not any("libtorch" in path or "/PIL/" in path for path in mapped)
    assert_same(runs[1], runs[0])
    one_by_one = DataLoader(dataset, 4, seed=1, collate_fn=lambda samples: data.default_collate(samples))
    assert_same([batch for _ in range(3) for batch in one_by_one], runs[0])
    assert "RandAugment, MaybeToTensor, Normalize, RandomErasing: native" in loader.explain()


def test_timms_recipe_in_a_stream_is_the_same_by_every_route(folder):
    def epochs(**options):
        with feedline.load(folder, batch_size=4, image_transform=timms(), **options) as stream:
            assert "as written" not in stream.explain()
            return frozen([{key: np.asarray(each) for key, each in batch.items()} for batch in (*stream, *stream)])

    expected = epochs(workers=0)
    assert epochs(workers=1, transport="frames") == expected and epochs(workers=0, device="cpu") == expected


def test_two_views_in_a_stream_are_native_and_decode_once(folder, decodings):
    options = {"fields": {"a": "image", "b": "image"}, "image_transform": self_supervised(), "workers": 0}
    with feedline.load(folder, batch_size=8, **options) as stream:
        decodings.clear()
        batch = stream.peek()
        assert "RandomApply(ColorJitter), RandomGrayscale" in stream.explain() and "as written" not in stream.explain()
    assert len(decodings) == 8 and batch["a"].shape == batch["b"].shape == (8, 3, 32, 32)
    assert not any(map(np.array_equal, batch["a"], batch["b"]))


def test_a_function_that_returns_two_views_gets_one_decoded_and_cached_image(folder, decodings):
    weak, strong = self_supervised(), timms()
    dataset = ImageFolder(folder, lambda image: [weak(image), strong(image)])
    here = DataLoader(dataset, 8, seed=1)
    expected = [*here, *here]
    assert len(decodings) == 16 and [view.shape for view in expected[0][0]] == [(8, 3, 32, 32)] * 2
    with DataLoader(dataset, 8, seed=1, num_workers=1) as loader:
        assert_same([*loader, *loader], expected)
        assert loader.stats()["cache_hits"] >= 8


def test_mixing_in_a_collate_fn_is_seeded(folder):
    mixings = [v2.MixUp(num_classes=2), v2.CutMix(num_classes=2), timm.Mixup(1.0, 1.0, num_classes=2, mode="elem")]

    def collate(samples):
        return [list(mix(*data.default_collate(samples))) for mix in mixings]

    def epochs(**options):
        with DataLoader(ImageFolder(folder, timms()), 8, collate_fn=collate, **options) as loader:
            return [*loader, *loader]

    expected = epochs(seed=1)
    assert_same(epochs(seed=1, num_workers=1), expected)
    for (_, labels), (_, later), (_, other) in zip(*expected, epochs(seed=2)[0], strict=True):
        assert labels.shape == (8, 2) and torch.allclose(labels.sum(1), torch.ones(8))
        assert not torch.equal(labels, later) and not torch.equal(labels, other)
