"""An ImageFolder on Feedline's decoder, kernels and cache, against torchvision's own."""

import time

import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.ImageOps
import pytest

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from feedline.torch import DataLoader
from tests import pictures
from tests.processes import running, wait_until
from tests.torch.comparing import assert_same

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two classes of files of many kinds and sizes."""
    root, turned = tmp_path_factory.mktemp("folder"), PIL.Image.Exif()
    turned[0x0112] = 6
    kinds = [("jpg", "RGB", {}), ("jpg", "L", {}), ("jpg", "CMYK", {}), ("jpg", "RGB", {"exif": turned})]
    kinds += [("jpg", "RGB", {"progressive": True}), ("png", "RGBA", {}), ("png", "P", {}), ("png", "I;16", {})]
    for number, (suffix, mode, options) in enumerate(kinds * 2):
        (root / "ab"[number % 2]).mkdir(exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 256, (6 + number % 5, 9 - number % 4, 3), np.uint8)
        image = PIL.Image.fromarray(pixels).resize((pixels.shape[1] * 9, pixels.shape[0] * 9))
        image = (
            PIL.Image.fromarray(np.asarray(image)[:, :, 0] * np.uint16(3)) if mode == "I;16" else image.convert(mode)
        )
        image.save(root / "ab"[number % 2] / f"{number}.{suffix}", **options)
    return root


def evaluation():
    return v1.Compose([v1.Resize(40), v1.CenterCrop(32), v1.ToTensor(), v1.Normalize(MEAN, STD)])


def test_fixed_stages_agree_with_torchvision_under_torchs_wrappers_and_are_cached(folder):
    whole = ImageFolder(folder, evaluation(), target_transform=lambda label: label + 10)
    other = ImageFolder(folder, v2.Compose([v2.ToImage(), v2.CenterCrop(32), v2.ToDtype(torch.float32, scale=True)]))
    bare = data.ConcatDataset([other, data.Subset(ImageFolder(folder, evaluation()), [5, -2])])
    torch.testing.assert_close(list(DataLoader(bare, 5)), list(data.DataLoader(bare, 5)), atol=1e-5, rtol=0)
    dataset = data.ConcatDataset([data.Subset(whole, [3, -1, 2]), other, data.random_split(whole, [9, 7])[0]])
    wanted = list(data.DataLoader(dataset, 6))
    with DataLoader(dataset, 6, num_workers=2) as loader:
        for _ in range(3):
            batches = list(loader)
            assert_same([labels for _, labels in batches], [labels for _, labels in wanted])
            torch.testing.assert_close(batches, wanted, atol=1e-5, rtol=0)
        assert loader.stats()["cache_hits"] >= 28
        assert "Resize, CenterCrop: native, on Feedline's kernels; cached" in loader.explain()
    assert_same(list(DataLoader(dataset, 6)), batches)


def test_random_stages_are_the_same_for_any_workers_and_cache_and_need_no_torch_there(folder):
    whole = ImageFolder(folder, v2.Compose([v2.RandomResizedCrop(24), v2.RandomHorizontalFlip(), v2.ToImage()]))
    dataset, runs = data.ConcatDataset([data.Subset(whole, torch.tensor([-1, 2, 9])), whole]), []
    for workers in (0, 2):
        before = set(running("feedline.worker"))
        with DataLoader(dataset, 19, num_workers=workers, seed=1) as loader:
            runs.append([batch for _ in range(3) for batch in loader])
            mapped = [file.path for worker in set(running("feedline.worker")) - before for file in worker.memory_maps()]
    assert mapped and not any("libtorch" in path for path in mapped)
    assert_same(runs[1], runs[0])
    (images, labels), (later, _), _ = runs[0]
    assert images.dtype == torch.uint8 and not torch.equal(images, later)
    assert_same(labels, next(iter(data.DataLoader(dataset, 19)))[1])


@pytest.mark.parametrize(
    "transform",
    [
        None,
        v1.Compose([v1.Resize((20, 30)), v1.Grayscale(), v1.PILToTensor()]),
        v1.Compose([PIL.ImageOps.exif_transpose, v1.Resize(20)]),
        v2.Compose([v2.CenterCrop(20), v2.ToImage()]),
    ],
)
def test_the_other_stages_and_collate_fn_get_what_they_would_have_got(folder, transform):
    dataset = ImageFolder(folder, transform)
    assert_same(list(DataLoader(dataset, 5, collate_fn=list)), list(data.DataLoader(dataset, 5, collate_fn=list)))


def test_a_subclass_another_loader_or_native_false_runs_as_written(folder):
    class Own(ImageFolder):
        pass

    grey = ImageFolder(folder, evaluation(), loader=lambda path: PIL.Image.open(path).convert("L").convert("RGB"))
    for dataset, native in (
        (Own(folder, evaluation()), True),
        (grey, True),
        (ImageFolder(folder, evaluation()), False),
    ):
        loader = DataLoader(dataset, 8, native=native)
        assert_same(list(loader), list(data.DataLoader(dataset, 8)))
        assert "__getitem__: as written" in loader.explain() and "native" not in loader.explain()


def test_a_worker_init_fn_can_change_the_transform(folder):
    def prepare(number):
        data.get_worker_info().dataset.transform.transforms[1] = v1.CenterCrop(8)

    [(images, _)] = DataLoader(ImageFolder(folder, evaluation()), 16, num_workers=1, worker_init_fn=prepare)
    assert images.shape == (16, 3, 8, 8)


def test_bad_files_and_mixed_sizes_raise_what_they_raise_with_torch_and_a_rewritten_file_is_seen(tmp_path):
    paths = pictures.write_set(tmp_path, 4)
    dataset = ImageFolder(tmp_path, v1.ToTensor())
    with DataLoader(dataset, 4, num_workers=1) as loader:
        wait_until(lambda: list(loader) and loader.stats()["cache_hits"] >= 4)
        pictures.write(paths[0], pictures.picture(9))
        torch.testing.assert_close(list(loader), list(data.DataLoader(dataset, 4)))
        whole = paths[1].read_bytes()
        for damage in (
            lambda: PIL.Image.new("RGB", (5, 5)).save(paths[1]),
            lambda: paths[1].write_bytes(whole[:-200]),
            lambda: paths[1].write_bytes(b"<html>"),
            paths[1].unlink,
        ):
            damage()
            wanted = pytest.raises((OSError, RuntimeError), list, data.DataLoader(dataset, 4))
            assert str(wanted.value) in str(pytest.raises(wanted.type, list, loader).value)


def test_real_photos_give_torchvisions_pixels(real_data, tmp_path):
    for name in ("photos", "jpeg_variants", "exif"):
        (tmp_path / name).symlink_to(real_data / name)

    def opens(path):
        try:
            return bool(torchvision.datasets.folder.pil_loader(path))
        except OSError:
            return False

    dataset = ImageFolder(
        tmp_path, v1.Compose([v1.Resize(64), v1.CenterCrop(56), v1.PILToTensor()]), is_valid_file=opens
    )
    assert len(dataset) > 250
    for (images, _), (wanted, _) in zip(DataLoader(dataset, 32), data.DataLoader(dataset, 32), strict=True):
        assert (images.int() - wanted).abs().max() <= 1


def test_tv_tensors_keep_their_classes_and_attributes():
    from torchvision import tv_tensors

    class Detection:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            boxes = tv_tensors.BoundingBoxes(torch.ones(index, 4), format="XYWH", canvas_size=(200, 300))
            return tv_tensors.Image(torch.full((3, 200, 300), index)), {"boxes": boxes, "mask": tv_tensors.Mask([[1]])}

    by_column = lambda samples: tuple(zip(*samples, strict=True))
    with DataLoader(Detection(), 2, collate_fn=by_column, num_workers=1) as loader:
        assert_same(list(loader), list(data.DataLoader(Detection(), 2, collate_fn=by_column)))


def test_a_later_loader_finds_the_images_in_cache_dir(folder, tmp_path):
    transform = v1.Compose([v1.RandomResizedCrop(16), v1.ToTensor()])
    plain = list(DataLoader(ImageFolder(folder, transform), 4, seed=1))
    for hits in (0, 16):
        with DataLoader(ImageFolder(folder, transform), 4, num_workers=1, seed=1, cache_dir=tmp_path) as loader:
            assert_same(list(loader), plain)
            assert loader.stats()["cache_hits"] == hits
            assert "fit in cache_dir" in loader.stats()["cache_advice"]


def test_ranks_share_the_cache_in_memory(folder):
    options = {"batch_size": 4, "num_workers": 1, "shuffle": True, "world_size": 2}
    with (
        DataLoader(ImageFolder(folder, evaluation()), rank=0, **options) as first,
        DataLoader(ImageFolder(folder, evaluation()), rank=1, **options) as second,
    ):
        list(first), list(second)
        before = first.stats()["cache_hits"] + second.stats()["cache_hits"]
        for loader in (first, second):
            loader.set_epoch(7)
            list(loader)
        assert first.stats()["cache_hits"] + second.stats()["cache_hits"] - before == 16


def test_an_image_that_pillow_decoded_leniently_is_not_cached_for_a_strict_run(tmp_path):
    path = pictures.write(tmp_path / "set/a/0.jpg", pictures.grainy(0))
    path.write_bytes(path.read_bytes()[:-2000])
    wait_until(lambda: time.time() - path.stat().st_ctime > 0.1)
    dataset = ImageFolder(tmp_path / "set", evaluation())
    options = {"num_workers": 1, "cache_dir": tmp_path / "cache"}
    with DataLoader(dataset, worker_init_fn=be_lenient, **options) as lenient:
        assert len(list(lenient)) == 1
    with DataLoader(dataset, **options) as strict, pytest.raises(OSError, match="truncated"):
        list(strict)


def be_lenient(_):
    PIL.ImageFile.LOAD_TRUNCATED_IMAGES = True
