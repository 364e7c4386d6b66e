"""Images that are Python objects, `.npy` files, and the datasets of the `datasets` library."""

import contextlib
import gc
import os
import pickle
import random
import subprocess

import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pytest

import feedline
from feedline import DataError, FeedlineWarning, OptionError
from feedline.core.errors import BadSample
from feedline.core.files import HELD
from feedline.formats import objects
from feedline.imaging import codecs
from feedline.imaging.raster import Use
from tests import pictures
from tests.storage.comparing import epoch, facts
from tests.tables import CLASSES, contents, hub_table, jpegs, locators, write

pytestmark = pytest.mark.filterwarnings("error::feedline.FeedlineWarning")
RGB = np.stack([pictures.noise(number, 6, 8) for number in range(10)])
GREY = RGB[..., :1].repeat(3, axis=3)


def batch_of(source, **options):
    options = {"batch_size": 100, "shuffle": False, "normalize": None, "workers": 0} | options
    with feedline.load(source, **options) as stream:
        return stream.peek()


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (RGB, RGB),
        (RGB[..., 0], GREY),
        (RGB[..., :1], GREY),
        (RGB[:, None, :, :, 0], GREY),
        (RGB.transpose(0, 3, 1, 2).copy(), RGB),
        (np.asfortranarray(RGB), RGB),
        (RGB[::-2, 1:, :, ::-1], RGB[::-2, 1:, :, ::-1]),
    ],
)
def test_every_layout_of_an_array_gives_its_pixels(tmp_path, array, expected):
    np.save(path := tmp_path / "a.npy", array)
    for source in (array, {"image": array}, path, np.load(path, "r")):
        assert np.array_equal(batch_of(source)["image"], expected)
        assert facts(source) == facts(array)


def test_a_fourth_channel_is_dropped_with_a_warning():
    with pytest.warns(FeedlineWarning, match="loses its fourth band"):
        assert np.array_equal(batch_of(np.concatenate([RGB, RGB[..., :1]], axis=3))["image"], RGB)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (RGB.astype(np.complex64), "holds complex64"),
        (RGB[0], r"shape \(6, 8, 3\).*array\[None\]"),
        (RGB.reshape(10, -1), r"shape \(10, 144\)"),
        (np.zeros((2, 20, 30, 40), np.uint8), "must be square"),
    ],
)
def test_a_doubtful_array_is_refused_as_images_and_is_a_dataset_object_on_its_own(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(DataError, match=rf"a\.npy .*{message}"):
        feedline.index(tmp_path / "a.npy")
    with pytest.raises(OptionError, match=message):
        feedline.index({"image": array})
    with feedline.load(array, batch_size=100, shuffle=False, workers=0) as stream:
        assert np.array_equal(stream.peek(), array)


@pytest.mark.parametrize("kind", ["u1", "u2", ">u2", "i2", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(5, 18, 20, 1), (5, 18, 20, 4), (5, 18, 20, 13), (5, 9, 9, 40)])
def test_an_array_of_any_type_and_bands_has_its_full_range(tmp_path, kind, shape):
    values = (np.random.default_rng(0).random(shape) * (255 if kind == "u1" else 9000)).astype(kind)
    forms = [values, values.transpose(0, 3, 1, 2).copy(), np.asfortranarray(values)]
    for at, array in enumerate(forms + [values[..., 0]] * (shape[3] == 1)):
        np.save(path := tmp_path / f"{at}.npy", array)
        for source in ({"image": array}, {"image": list(array)}, path, {"image": np.load(path, "r")}):
            batch = batch_of(source, fields=[feedline.Image("image", full_range=True)], normalize="rl")
            assert np.array_equal(batch["image"], values.astype(np.float32))


def test_wide_arrays_are_read_in_place_by_workers_and_from_the_cache(tmp_path):
    np.save(path := tmp_path / "a.npy", depth := RGB[..., :1] / np.float32(7))
    assert {file.path for file in locators(feedline.index(path))} == {bytes(path)}
    source = {"image": np.load(path, "r"), "seg": (masks := RGB[..., 1].astype(np.int64) * 9 - 1)}
    fields = [feedline.Image("image", full_range=True), "seg"]
    with feedline.load(source, types={"seg": "mask"}, fields=fields, batch_size=4, workers=1) as stream:
        for batch in (batch for _ in range(3) for batch in stream):
            assert np.array_equal(batch["image"], depth[batch["index"]])
            assert np.array_equal(batch["seg"], masks[batch["index"]])
        assert batch_of(stream.table, fields=fields, normalize="rl")["image"].tolist() == depth.tolist()
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DataError, match="cut short"):
        feedline.index(path)


def test_wide_arrays_as_pictures_are_like_files():
    assert np.array_equal(batch_of({"image": RGB.astype(np.uint16) * 257})["image"], RGB)
    with pytest.warns(FeedlineWarning, match="nearly black.*full_range=True"):
        batch_of({"image": RGB.astype(np.uint16)})
    for array in (RGB / 255, RGB.astype(np.int64)):
        with pytest.raises(DataError, match=r"3 bands of .*64.*full_range=True.*convert it to uint8\.$"):
            batch_of({"image": array})


@pytest.mark.parametrize("mode", ["1", "L", "P", "I", "F"])
def test_pil_images_keep_their_values_as_masks(mode):
    masks = [PIL.Image.fromarray(each).convert(mode) for each in RGB]
    batch = batch_of({"image": masks}, fields=[feedline.Mask("image")], normalize="rl")
    assert batch["image"].tolist() == [np.asarray(each).tolist() for each in masks]


def test_a_dict_has_labels_and_masks_beside_the_images():
    masks = RGB[..., 0].astype(np.int64)
    batch = batch_of({"label": list("ab" * 5), "image": RGB, "seg": masks, "other": RGB}, types={"seg": "mask"}, size=3)
    assert batch["label"].tolist() == [0, 1] * 5 and batch["seg"].shape == (10, 3, 3)
    assert np.array_equal(batch["other"], RGB)
    assert np.array_equal(batch_of({"image": RGB, "seg": masks}, types={"seg": "mask"})["seg"], masks)
    assert batch_of({"image": RGB, "age": range(10)}, label="age")["label"].tolist() == list(range(10))
    with pytest.raises(OptionError, match="'label' has 3 values for 10 rows"):
        feedline.index({"image": RGB, "label": [0, 1, 2]})


def test_pictures_are_found_under_any_name():
    pngs = [pictures.encoded(each, ".png") for each in RGB]
    masks = [PIL.Image.fromarray(each).convert("P") for each in RGB]
    frame = pd.DataFrame({"mask": masks, "png": pngs, "split": ["train", "test"] * 5})
    for source in (frame, frame.to_dict("list")):
        batch = batch_of(source, split="test", fields={"image": "image", "seg": feedline.Mask("mask")})
        assert np.array_equal(batch["image"], RGB[1::2])
        assert np.array_equal(batch["seg"], np.stack(masks[1::2]))


def test_arrays_under_other_names_are_images_only_if_types_says_so(tmp_path):
    with pytest.raises(OptionError, match=r"types={'x': .image.}"):
        feedline.index({"x": RGB, "y": range(10)})
    assert np.array_equal(batch_of({"x": RGB, "y": range(10)}, types={"x": "image"})["image"], RGB)
    paths = [tmp_path / f"{row}.png" for row in range(10)]
    for path, each in zip(paths, RGB, strict=True):
        path.write_bytes(pictures.encoded(each, ".png"))
    source = {"image": paths, "seg": RGB[..., 0]}
    assert batch_of(source, size=3)["seg"].shape == (10, 6, 8)
    assert batch_of(source, size=3, types={"seg": "mask"})["seg"].shape == (10, 3, 3)
    with pytest.raises(OptionError, match=r"types={'seg': .mask.}"):
        batch_of(source, fields=["image", feedline.Mask("seg")])


def test_arrays_that_would_be_dataset_objects_by_mistake_get_the_remedy():
    for source, options in (((RGB, np.arange(10)), {}), ((RGB, [0] * 10), {}), (RGB / 255, {"size": 3})):
        with pytest.raises(OptionError, match=r'{"image": '):
            feedline.load(source, batch_size=2, workers=0, **options)


def test_lists_of_images():
    pngs = [pictures.encoded(each, ".png") for each in RGB]
    frame = pd.DataFrame({"image": [{"bytes": each, "path": None} for each in pngs], "label": range(10)})
    opened = [PIL.Image.fromarray(each).convert("RGBA") for each in RGB]
    for source in (pngs, opened, {"image": list(RGB)}, {"image": opened}, frame):
        assert np.array_equal(batch_of(source)["image"], RGB)
    with pytest.raises(DataError, match="Row 1 of the list is 5, which is no image"):
        feedline.index([pngs[0], 5])


@pytest.mark.extras
def test_a_tensor():
    tensor = pytest.importorskip("torch").from_numpy(RGB).permute(0, 3, 1, 2)
    assert np.array_equal(batch_of(tensor)["image"], RGB)
    assert np.array_equal(batch_of({"image": tensor.contiguous()})["image"], RGB)


def test_a_mapped_file_is_read_in_place_unless_it_has_private_changes_or_is_gone(tmp_path):
    np.save(path := tmp_path / "a.npy", RGB)
    for source in (path, np.load(path, "r")[3:]):
        assert {file.path for file in locators(feedline.index(source))} == {bytes(path)}
    assert np.array_equal(batch_of(np.load(path, "r")[3:])["image"], RGB[3:])
    changed, mapped = np.load(path, "c"), np.load(path, "r")
    changed[:] = 7
    assert (batch_of(changed)["image"] == 7).all()
    path.unlink()
    np.save(path, RGB[::-1])
    assert np.array_equal(batch_of(mapped)["image"], RGB)


def test_the_memory_lives_as_long_as_a_table_or_a_stream():
    def descriptors():
        gc.collect()
        return sum("feedline-images" in os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))

    before = descriptors()
    table = feedline.index([feedline.index(RGB.copy())[:4], feedline.index(RGB.copy())[4:]])
    stream = feedline.load(table, batch_size=10, shuffle=False, normalize=None, workers=1, cache=0)
    with pytest.raises(OptionError, match="cannot be pickled"):
        pickle.dumps(table)
    del table
    assert descriptors() == before + 2
    assert all(np.array_equal(batch["image"], RGB) for _ in range(3) for batch in stream)
    fetched = stream.table
    stream.close()
    del stream
    assert np.array_equal(batch_of(fetched)["image"], RGB)
    files = locators(fetched)
    del fetched
    assert descriptors() == before and len(HELD) == before
    with pytest.raises(DataError, match="the process that held it has ended or dropped it"):
        feedline.storage.reading.read(files[0])


def test_ray_is_refused(monkeypatch):
    monkeypatch.setattr("feedline.service.starting.Cluster.checked", lambda *options: "a cluster")
    monkeypatch.setattr("feedline.system.children.spawn", lambda *arguments: subprocess.Popen(["sleep", "60"]))
    with pytest.raises(OptionError, match="Ray's nodes cannot read images that are in this process's memory"):
        feedline.load(RGB, batch_size=1, ray="auto")


def test_a_mutated_npy_header_is_read_or_named_in_an_error(tmp_path):
    np.save(path := tmp_path / "a.npy", RGB)
    whole, rng = path.read_bytes(), random.Random(0)
    cases = [whole[:length] for length in (0, 5, 50, len(whole) - 1)] + [b"version https://git-lfs.github.com"]
    for data in cases:
        path.write_bytes(data)
        with pytest.raises(DataError, match=r"a\.npy is (cut short|no \.npy|a Git LFS)"):
            feedline.index(path)
    for _ in range(300):
        at = rng.randrange(80)
        path.write_bytes(whole[:at] + bytes([rng.randrange(128)]) + whole[at + 1 :])
        try:
            assert all(contents(feedline.index(path)))
        except (DataError, FeedlineWarning) as error:
            assert "a.npy" in str(error)


def test_pixels_that_are_stored_as_lists_get_the_remedy():
    for name, types in (("image", None), ("x", {"x": "image"})):
        with pytest.raises(DataError, match=r'holds lists.*{"image": array}'):
            feedline.index(pa.table({name: RGB.tolist()}), types=types)


def test_an_arrow_table_that_is_sliced_or_mapped(tmp_path):
    table = hub_table(range(20))
    assert contents(feedline.index(table.slice(3, 5))) == jpegs(range(3, 8))
    assert contents(feedline.index(table.to_batches()[0])) == jpegs(range(20))
    assert contents(feedline.index([table[:2], table[5:7]])) == jpegs([0, 1, 5, 6])
    mapped = pa.ipc.open_stream(pa.memory_map(str(path := write(tmp_path / "a.arrow", table)))).read_all()
    assert {file.path for file in locators(feedline.index(mapped[5:]))} == {bytes(path)}
    assert epoch(mapped[5:]) == epoch(table[5:])


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    for name, value in {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")}.items():
        monkeypatch.setenv(name, value)
    return pytest.importorskip("datasets")


@pytest.mark.extras
@pytest.mark.parametrize("is_on_disk", [False, True])
def test_a_dataset_gives_the_rows_that_it_shows(tmp_path, datasets, is_on_disk):
    whole = datasets.Dataset(hub_table(range(30), number=list(range(30))))
    if is_on_disk:
        whole.save_to_disk(tmp_path / "saved", num_shards=2)
        whole = datasets.load_from_disk(tmp_path / "saved")
        assert all(file.path.endswith(b".arrow") for file in locators(feedline.index(whole.shuffle(0))))
    for dataset in (
        whole,
        whole.select(range(4, 9)),
        whole.select([7, 7, 2]).with_format("numpy"),
        whole.shuffle(1).filter(lambda label: label > 0, input_columns="label").rename_column("image", "photo"),
        datasets.concatenate_datasets([whole.select([3, 1]), whole.select(range(20, 25))]).rename_column("label", "y"),
    ):
        table, numbers = feedline.index(dataset), list(dataset.with_format(None)["number"])
        assert (table.classes, table["label"].tolist()) == (CLASSES, [number % 3 for number in numbers])
        assert contents(table, table.columns[0]) == jpegs(numbers)
    assert feedline.index(whole.with_format("numpy", ["image"])).columns == ["image"]
    assert epoch(whole) == epoch(hub_table(range(30), number=list(range(30))), workers=0)
    if is_on_disk:
        assert facts(tmp_path / "saved") == facts(whole)


@pytest.mark.extras
def test_a_dataset_dict_needs_a_split(tmp_path, datasets):
    both = datasets.DatasetDict(train=datasets.Dataset(hub_table([0, 1])), test=datasets.Dataset(hub_table([2])))
    both.save_to_disk(tmp_path / "saved")
    for name, dataset in both.items():
        dataset.to_parquet(tmp_path / f"hub/data/{name}-00000-of-00001.parquet")
    for source in (both, tmp_path / "saved", tmp_path / "hub"):
        assert contents(feedline.index(source, split="test")) == jpegs([2])
        with pytest.raises(OptionError, match="split="):
            feedline.load(source, batch_size=1, workers=0)
    with pytest.raises(DataError, match="IterableDataset"):
        feedline.load(both["train"].to_iterable_dataset(), batch_size=1, workers=0)


@pytest.mark.extras
def test_a_dataset_with_a_transform_or_without_images_makes_its_own_samples(datasets):
    dataset = datasets.Dataset(hub_table(range(4)))
    transformed = dataset.with_transform(lambda rows: {"width": [image.width for image in rows["image"]]})
    assert not objects.recognizes(dataset)
    for source, key, values in (
        (transformed, "width", [32] * 4),
        (dataset.remove_columns("image"), "label", [0, 1, 2, 0]),
    ):
        with feedline.load(source, batch_size=4, shuffle=False, workers=0) as stream:
            assert stream.peek()[key].tolist() == values
    with pytest.raises(DataError, match="has a transform"):
        feedline.index(transformed)


def test_a_mutated_raw_image_is_read_or_bad():
    whole, rng = contents(feedline.index({"image": RGB[:1].astype(np.uint16)}))[0], random.Random(0)
    assert np.array_equal(codecs.read(whole, Use.VALUES).samples, RGB[0])
    for _ in range(2000):
        at = rng.randrange(30)
        with contextlib.suppress(BadSample):
            data = whole[:at] + bytes([rng.randrange(128)]) + whole[at + 1 :]
            assert codecs.read(data, Use.VALUES).samples.shape == RGB[0].shape
