"""`Image(full_range=True)`, and the warnings and reports about files that lose their content as pictures."""

import json
import re
import sys
import warnings

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image as Pillow

import feedline
from feedline import Image, Mask
from feedline.cli import main
from tests.image_files import DEEP, GREY, RGB, banded, npy, saved, tiff
from tests.pictures import distance, frozen, picture
from tests.processes import Daemon

ROWS = 6
GEOMETRY = [feedline.RandomResizedCrop((0.2, 1)), feedline.HorizontalFlip(), feedline.RandomAffine(30, (0.1, 0.1))]
BANDS = Image("bands", full_range=True)


def scene(row):
    return picture(row, 48, 64) // 2 + 64


def bands_of(row):
    """Six bands, of which the first three and the last three are the scene in other units."""
    return np.dstack([scene(row), scene(row)]).astype(np.int16) * 100 - 9000


def write(folder, rows):
    """Writes a manifest, and the files that its cells name."""
    lines = []
    for row, files in enumerate(rows):
        for name, data in files.items():
            (folder / f"{row}{name}").write_bytes(data)
        lines.append(json.dumps({name.partition(".")[0]: f"{row}{name}" for name in files} | {"episode": 0}))
    (folder / "set.jsonl").write_text("\n".join(lines))
    return folder / "set.jsonl"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    rows = [
        {
            "photo.png": saved(scene(row), "PNG"),
            "bands.tif": banded(bands_of(row), compression="zlib"),
            "depth.tif": tiff(scene(row)[:, :, 0] / np.float32(7)),
            "ids.tif": npy(scene(row)[:, :, 0].astype(np.int64) * 70_001 - 2**24),
        }
        for row in range(ROWS)
    ]
    return write(tmp_path_factory.mktemp("bands"), rows)


def whole(source, **options):
    with feedline.load(source, **{"batch_size": ROWS, "shuffle": False, "workers": 0} | options) as stream:
        return stream.peek()


def checked(source, *flags):
    result = CliRunner().invoke(main, ["check", str(source), "--json", "--workers", "1", *flags])
    return result.exit_code, json.loads(result.stdout)


def test_values_arrive_as_stored_beside_a_normalized_picture(source):
    fields = ["photo", BANDS, Image("depth", full_range=True), Mask("ids")]
    batch = whole(source, fields=fields, normalize="imagenet", layout="CHW", augment=[feedline.ColorJitter(1)])
    reds = np.array([scene(row)[:, :, 0] for row in range(ROWS)])
    expected = {
        "bands": np.array([*map(bands_of, range(ROWS))], np.float32).transpose(0, 3, 1, 2),
        "depth": reds[:, None] / np.float32(7),
        "ids": reds.astype(np.int32) * 70_001 - 2**24,
    }
    assert frozen([{key: batch[key] for key in expected}]) == frozen([expected])


@pytest.mark.parametrize("interpolation", ["area", "linear", "two-step", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    "options",
    [
        {"size": (15, 21)},
        {"size": (70, 50)},
        {"size": 20, "fit": "crop", "roi": (3, 5, 50, 40)},
        {"size": 20, "augment": [feedline.CenterCrop(0.8)], "max_side": 50},
        {"size": 24, "augment": GEOMETRY},
    ],
)
def test_the_geometry_is_that_of_a_picture_without_its_rounding(source, interpolation, options):
    batch = whole(source, fields=["photo", BANDS], normalize=None, interpolation=interpolation, **options)
    bands, photo = batch["bands"], batch["photo"]
    inside = np.ones(photo.shape[:3], bool)
    if options.get("augment") is GEOMETRY:  # A rotation blends in the fill, which is 0 in other units.
        inside = np.array([cv2.erode(each.min(2), np.ones((3, 3))) > 0 for each in photo])
        inside[:, [0, -1]] = inside[:, :, [0, -1]] = False
    for part in np.split(bands, 2, 3):
        assert distance(((part + 9000) / 100)[inside], photo[inside]) < 1.6
    assert (bands % 100 != 0).mean() > 0.5


def test_an_int32_mask_keeps_its_values_through_a_rotation(source):
    ids = whole(source, fields=[Mask("ids", fill=5)], size=24, augment=GEOMETRY)["ids"]
    assert ids.dtype == np.int32 and ((ids == 5) | ((ids + 2**24) % 70_001 == 0)).all() and (ids == 5).any()


def test_stacks_and_windows_hold_whole_frames(source):
    frames = np.array([*map(bands_of, range(ROWS))], np.float32)
    stacks = whole(source, fields=[BANDS], stack=2, pad="zeros", layout="CHW")["bands"]
    assert np.array_equal(stacks[3], np.dstack(frames[2:4]).transpose(2, 0, 1)) and not stacks[0, :6].any()
    assert np.array_equal(whole(source, fields=[BANDS], windows={"bands": [-1, 1]})["bands"][3], frames[[2, 4]])


def test_the_cache_and_the_network_change_no_byte(source):
    daemon = Daemon(source, "--bind", "tcp://127.0.0.1:0", "--threads", 2, "--workers", 1)
    try:
        for more in ({}, {"augment": GEOMETRY}, {"fit": "crop", "interpolation": "bicubic", "layout": "CHW"}):
            options = {"batch_size": 4, "size": (20, 30), "fields": ["photo", BANDS, Mask("ids")]} | more
            with feedline.load(source, workers=0, **options) as stream:
                expected = [frozen(stream) for _ in range(3)]
            with daemon.connect(transport="frames", **options) as stream:
                assert [frozen(stream) for _ in range(3)] == expected and stream.stats()["cache_hits"]
        with daemon.connect(batch_size=4, size=(20, 30), fields=[Image("photo", full_range=True)]) as stream:
            assert stream.peek()["photo"].max() > 100  # It does not get the cached 8-bit pictures.
    finally:
        daemon.stop()


def test_a_transform_may_change_the_values_and_preprocess_agrees(source):
    def scale(sample, rng):
        sample["bands"] /= 10_000
        return sample

    options = {"fields": [BANDS], "size": (10, 12), "layout": "CHW", "transform": scale}
    batch = whole(source, **options)["bands"]
    assert batch.shape == (ROWS, 6, 10, 12) and np.abs(batch).max() < 1.1
    assert np.array_equal(feedline.preprocess(bands_of(2), **options), batch[2])


def test_only_a_spec_that_uses_it_mentions_it():
    spec = feedline.Spec(batch_size=1, fields=[BANDS])
    assert feedline.Spec.from_json(spec.to_json()) == spec
    assert "full_range" not in feedline.Spec(batch_size=1, fields=[Image("bands", 8)]).to_json()


@pytest.mark.parametrize(
    "options",
    [
        {"normalize": "imagenet"},
        {"color": "gray"},
        {"dtype": "float16"},
        {"augment": [feedline.ColorJitter(0.5)]},
        {"image_transform": lambda image: image},
    ],
)
def test_an_option_that_would_be_ignored_is_refused(source, options):
    pytest.raises(feedline.OptionError, whole, source, fields=[BANDS], **options).match("full_range=True")


def test_preview_draws_it(source, tmp_path):
    fields = "bands=Image(bands, size=(24, 32), full_range=True), depth=Image(depth, full_range=True)"
    result = CliRunner().invoke(main, ["preview", str(source), "--fields", fields, "-o", str(tmp_path / "a.png")])
    assert result.exit_code == 0, result.output
    assert len(np.unique(np.asarray(Pillow.open(tmp_path / "a.png")).reshape(-1, 3), axis=0)) > 1000


def test_check_passes_columns_that_are_no_pictures(source):
    code, report = checked(source)
    assert (code, report["bad"], report["suspect"]) == (0, [], [])
    assert [note.partition(":")[0] for note in report["not_pictures"]] == ["bands", "depth", "ids"]
    assert report["sizes"]["bands"]["commonest"] == [{"height": 48, "width": 64, "count": ROWS}]
    code, report = checked(source, "--types", "bands=mask,depth=mask")
    assert (code, len(report["bad"]), len(report["not_pictures"])) == (1, ROWS, 1)


def test_check_lists_doubtful_files(tmp_path):
    good, photo = saved(GREY[::2, ::2], "PNG"), saved(RGB, "JPEG")
    pairs = {
        "": (photo, good),
        "only in its alpha": (saved(np.dstack([0 * RGB, GREY]), "PNG"), good),
        "nearly black": (saved(DEEP[:, :, 0] >> 4, "PNG"), good),
        "3 pages": (tiff(np.array([RGB] * 3)), good),
        "1 band of float32": (tiff(GREY / np.float32(2)), good),
        "is 24×40 and its image is 40×24.*exif=False": (saved(RGB, "JPEG", 6), saved(GREY, "PNG")),
        "is 24×24 and its image is 24×40": (photo, saved(GREY[:, :24], "PNG")),
    }
    rows = [{"a.png": image, "m.png": mask, "wrist.jpg": saved(RGB[:9], "JPEG")} for image, mask in pairs.values()]
    code, report = checked(write(tmp_path, rows))
    assert code == 0 and [each["index"] for each in report["suspect"]] == [1, 2, 3, 4, 5, 6]
    assert all(re.search(list(pairs)[each["index"]], each["reason"]) for each in report["suspect"])


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_warns_once_of_pictures_that_lose_their_content(tmp_path, workers):
    source = write(tmp_path, [{"a.png": saved(DEEP[:, :, 0] >> 4, "PNG")}] * 4)
    with pytest.warns(feedline.FeedlineWarning, match="0a.png comes out nearly black.*full_range") as caught:
        stream = feedline.load(source, batch_size=2, shuffle=False, normalize=None, workers=workers)
        with stream:
            batches = [*stream, *stream]
    assert len(caught) == 1 and np.array_equal(batches[0]["image"][0, :, :, 0], GREY >> 4)


def test_a_mask_of_another_shape_gives_a_warning_and_one_of_another_resolution_none(tmp_path):
    photo = saved(RGB, "JPEG", 6)
    source = write(tmp_path, [{"a.jpg": photo, "m.png": saved(GREY, "PNG"), "s.png": saved(GREY.T[::3, ::3], "PNG")}])
    with pytest.warns(feedline.FeedlineWarning, match="0m.png is 24×40 and its image is 40×24.*exif=False"):
        whole(source, images=["a", Mask("m")], size=8)
    with warnings.catch_warnings(action="error"):
        whole(source, images=["a", Mask("m")], size=8, exif=False)
        whole(source, images=["a", Mask("s")], size=8)


def test_a_missing_extra_cannot_be_skipped(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    source = write(tmp_path, [{"a.jpg": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"}])
    with pytest.raises(feedline.OptionError, match=r"0a\.jpg.*HEIC.*pip install pillow-heif"):
        whole(source, on_error="skip")
