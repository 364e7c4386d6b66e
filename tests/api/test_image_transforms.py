"""`image_transform` and `native`. tests/imaging/test_recipes.py compares each native stage with torchvision's."""

import json
import random
import types

import numpy as np
import pytest
from PIL import Image, ImageOps

import feedline
from tests import pictures
from tests.pictures import MEAN, STD, distance, frozen, opencv_rgb
from tests.processes import cli


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """JPEGs of two shapes that go to Feedline's own decoder, which can leave out what is not needed."""
    folder = tmp_path_factory.mktemp("photos")
    paths = pictures.write_set(folder, 3, ["a"], 96, 128, draw=pictures.grainy)
    paths += pictures.write_set(folder, 3, ["b"], 130, 90, draw=pictures.grainy)
    return types.SimpleNamespace(folder=folder, paths=paths, images=[Image.fromarray(opencv_rgb(p)) for p in paths])


@pytest.fixture
def T():
    return pytest.importorskip("torchvision.transforms")


def batch_of(source, transform, /, **options):
    with feedline.load(source, batch_size=6, shuffle=False, workers=0, image_transform=transform, **options) as stream:
        return stream.peek()


def two_epochs(stream):
    with stream:
        return frozen([*stream, *stream])


def noisy(image):
    return np.asarray(image.resize((5, 4)), np.float64) + random.random() + np.random.random()


def test_passing_one_as_transform_names_the_right_option(photos):
    with feedline.load(photos.folder, batch_size=1, workers=0, transform=ImageOps.mirror) as stream:
        pytest.raises(feedline.DataError, stream.peek).match("is an image_transform")


def test_a_function_gets_a_pil_image_after_the_other_options_and_its_result_is_delivered_as_it_is(photos):
    options = {"size": (8, 9), "augment": [feedline.HorizontalFlip()], "transform": lambda s, _: {"image": ~s["image"]}}
    plain = batch_of(photos.folder, None, normalize=None, **options)["image"]
    got = batch_of(photos.folder, ImageOps.grayscale, **options)["image"]
    assert got.dtype == np.uint8 and np.array_equal(got, [Image.fromarray(each).convert("L") for each in plain])


def test_workers_the_cache_the_transport_and_sample_change_no_byte(photos):
    options = {"batch_size": 4, "image_transform": noisy, "fields": {"a": "image", "b": "image"}}
    before = random.getstate()
    expected = two_epochs(feedline.load(photos.folder, workers=0, **options))
    assert random.getstate() == before
    assert two_epochs(feedline.load(photos.folder, workers=2, transport="frames", **options)) == expected
    with feedline.load(photos.folder, workers=0, **options) as stream:
        batch = stream.peek()
        assert np.array_equal(stream.sample(int(batch["index"][1]))["b"], batch["b"][1])
        assert not np.array_equal(batch["a"], batch["b"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"normalize": None}, "takes the place of normalize.*normalize=None"),
        ({"layout": "CHW"}, "takes the place of.*layout='CHW'"),
        ({"dtype": "float16"}, "takes the place of.*dtype='float16'"),
        ({"color": "gray"}, "takes RGB"),
        ({"stack": 2}, "Pass windows="),
        ({"images": {"image": "image", "m": feedline.Mask("image")}}, "mask 'm'"),
        ({"fields": ["label"]}, "no images"),
        ({"native": "no"}, "native must be"),
        ({"transform": lambda sample, _: {"image": sample["image"][:, :, 0]}}, "returned 1 channels"),
    ],
)
def test_options_that_do_not_go_with_it(photos, options, words):
    pytest.raises(feedline.OptionError, batch_of, photos.folder, noisy, **options).match(words)


@pytest.mark.parametrize("fields", [None, ["image"]])
@pytest.mark.parametrize(
    ("transform", "error", "words"),
    [
        ([noisy], feedline.OptionError, "image_transform must be a function of one PIL image"),
        ("noisy", feedline.OptionError, "takes the image_transform itself"),
        (lambda image: (image, image), feedline.OptionError, "one PIL image, array or tensor; it returned a tuple"),
        (lambda image: np.array(["a"]), feedline.OptionError, "NumPy cannot hold"),
        (lambda image: image, feedline.OptionError, r"one shape.*\(96, 128, 3\) for .*0000.jpg.*\(130, 90, 3\)"),
        (lambda image: 1 / 0, feedline.DataError, "(?s)image_transform raised on .*0000.jpg.*ZeroDivisionError"),
    ],
)
def test_a_bad_image_transform(photos, transform, error, words, fields):
    pytest.raises(error, batch_of, photos.folder, transform, fields=fields).match(words)


def test_only_a_spec_that_uses_them_is_of_version_2():
    assert not json.loads(feedline.Spec(batch_size=1).to_json()).keys() & {"image_transform", "native"}
    saved = feedline.Spec(batch_size=1, image_transform=noisy, native=False).to_json()
    spec = feedline.Spec.from_json(saved)
    assert (json.loads(saved)["version"], spec.image_transform, spec.native) == (2, "noisy", False)
    pytest.raises(feedline.OptionError, feedline.preprocess, pictures.picture(0), spec).match("only names its image_")


def test_preview_takes_it_as_a_flag(photos, tmp_path):
    (tmp_path / "edits.py").write_text(
        "import numpy\nplanes = lambda image: numpy.asarray(image).transpose(2, 0, 1) / 99\n"
    )
    done = cli("preview", photos.folder, "--image-transform", "edits:planes", "--no-native", cwd=tmp_path)
    assert done.returncode == 0 and Image.open(tmp_path / "preview.png").height > 96, done.stderr


@pytest.mark.extras
def test_workers_run_a_transform_whose_stages_are_all_native(photos, T):
    options = {"batch_size": 4, "image_transform": T.Compose([T.RandomResizedCrop(8), T.ToTensor()])}
    for source in (photos.folder, [{"image": image} for image in photos.images]):
        in_workers, in_process = (two_epochs(feedline.load(source, workers=n, **options)) for n in (1, 0))
        assert in_workers == in_process and len(in_workers) == 4


@pytest.mark.extras
@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("options", [{}, {"max_side": 200}, {"transform": lambda sample, _: sample}])
def test_fixed_transforms_give_what_torchvision_gives(photos, T, options, native):
    for stages in (
        [T.Resize(40), T.CenterCrop(33), T.ToTensor(), T.Normalize(MEAN, STD)],
        [T.CenterCrop(50), T.PILToTensor()],
        [T.Resize((9, 11))],
        [T.Resize((9, 11)), T.Grayscale(), T.ToTensor()],
    ):
        transform = T.Compose(stages)
        expected = np.stack([np.asarray(transform(image)) for image in photos.images])
        got = batch_of(photos.folder, transform, native=native, to="torch", **options)["image"].numpy()
        assert got.dtype == expected.dtype and distance(got, expected) < 1e-5
        frame = feedline.preprocess(photos.images[4], image_transform=transform, native=native, **options)
        assert np.array_equal(frame, got[4])


@pytest.mark.extras
def test_a_daemon_serves_named_transforms_with_the_same_bytes_and_caches_their_fixed_stages(photos, serve, tmp_path, T):
    (tmp_path / "edits.py").write_text(code := (
        "import torchvision.transforms as T\n"
        "train = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(0.4, 0.2)])\n"
        "mixed = T.Compose([T.Resize(20), T.RandomHorizontalFlip(), T.RandomInvert(), T.CenterCrop(16)])\n"
        "other = T.Compose([T.CenterCrop(30), T.RandomResizedCrop(16)])\n"
    ))  # fmt: skip
    exec(code, edits := {})
    names = ["train", "mixed", "other"]
    flags = [f"--transform={name}=edits:{name}" for name in names]
    daemon = serve(photos.folder, "--workers", 1, "--threads", 2, *flags, cwd=tmp_path)
    for name in names:
        for options in ({}, {"native": False}, {"size": 50, "transport": "frames"}):
            local = feedline.load(photos.folder, batch_size=4, workers=0, image_transform=edits[name], **options)
            stream = daemon.connect(batch_size=4, image_transform=name, **options)
            assert f"image transform {name}" in stream.explain()
            batches = two_epochs(stream)
            assert batches == two_epochs(local) and stream.stats()["cache_hits"]
    assert daemon.status()["workers_lost"] == 0


@pytest.mark.extras
def test_the_frames_of_a_window_share_their_draws_and_samples_do_not(photos, T):
    source = {"image": [str(photos.paths[0])] * 6, "episode": [0] * 6}
    for rest in ([], [T.RandomErasing(1)], [T.RandomErasing(1), T.RandomInvert()]):
        transform = T.Compose([T.RandomResizedCrop(8), T.ToTensor(), *rest])
        got = batch_of(source, transform, windows={"image": [-1, 0]})["image"]
        assert got.shape == (6, 2, 3, 8, 8) and np.array_equal(got[:, 0], got[:, 1])
        assert len({each.tobytes() for each in got}) == 6


@pytest.mark.extras
def test_explain_shows_what_runs_where(photos, T):
    def stages(**options):
        transform = T.Compose(
            [T.Resize(20), T.RandomHorizontalFlip(), T.RandomInvert(), T.CenterCrop(16), T.ToTensor()]
        )
        with feedline.load(photos.folder, batch_size=2, workers=0, image_transform=transform, **options) as stream:
            return [line.removeprefix("this process  ") for line in stream.explain().splitlines()[2:-1]]

    rest = "RandomInvert, CenterCrop, ToTensor: as written, one call at a time"
    assert stages() == ["Resize: on Feedline's kernels", "RandomHorizontalFlip: on Feedline's kernels", rest]
    assert stages(size=30) == ["resize to 30×30 (area)", "Resize, RandomHorizontalFlip: on Feedline's kernels", rest]
    assert stages(native=False) == [f"Resize, RandomHorizontalFlip, {rest}"]


@pytest.mark.extras
def test_a_tensor_that_numpy_cannot_hold(photos, T):
    transform = T.Compose([T.ToTensor(), lambda tensor: tensor.bfloat16()])
    pytest.raises(feedline.OptionError, batch_of, photos.folder, transform).match("bfloat16, which NumPy cannot hold")


@pytest.mark.extras
def test_timm(photos):
    transform = pytest.importorskip("timm.data").create_transform(32, interpolation="bicubic")
    expected = np.stack([transform(image) for image in photos.images])
    assert distance(batch_of(photos.folder, transform)["image"], expected) < 1e-5


@pytest.mark.extras
def test_albumentations(photos):
    A = pytest.importorskip("albumentations")
    fixed = A.Compose([A.Resize(10, 12), A.Normalize()])
    expected = [fixed(image=np.asarray(image))["image"] for image in photos.images]
    assert np.array_equal(batch_of(photos.folder, fixed)["image"], expected)
    drawn = A.Compose([A.RandomCrop(8, 8), A.RandomBrightnessContrast(p=1)])
    first, again, other = (batch_of(photos.folder, drawn, seed=seed)["image"] for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.extras
def test_a_hugging_face_processor(photos):
    processor = pytest.importorskip("transformers").ViTImageProcessor(size={"height": 12, "width": 10})
    expected = processor(photos.images, return_tensors="np")["pixel_values"]
    for transform in (processor, lambda image: processor(image, return_tensors="pt")):
        assert np.array_equal(batch_of(photos.folder, transform)["image"], expected)
