"""A stream's batches on a device, against those that the workers' kernel finishes."""

import json

import numpy as np
import pytest

import feedline
from tests import pictures
from tests.processes import cli

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.extras
SCALINGS = ["rl", "tf", "imagenet", "max", ((0.1, 0.5, 0.9), (1e-6, 0.3, 70))]


def exactly(value):
    """A batch as values that compare bit for bit."""
    if isinstance(value, torch.Tensor):
        data = value.cpu().view(torch.int16 if value.dtype == torch.bfloat16 else value.dtype).numpy().tobytes()
        return value.dtype, tuple(value.shape), data
    if isinstance(value, dict):
        return [(key, exactly(each)) for key, each in value.items()]
    return type(value)(map(exactly, value)) if isinstance(value, list | tuple) else value


def assert_unchanged(source, device, **options):
    """Returns the first batch on the device."""
    with (
        feedline.load(source, batch_size=4, workers=0, to="torch", **options) as plain,
        feedline.load(source, batch_size=4, workers=0, device=device, **options) as stream,
    ):
        batches = list(stream)
        assert exactly(batches) == exactly(list(plain))
        assert exactly(stream.sample(1)) == exactly(plain.sample(1))
    return batches[0]


def types_sent(gpu):
    return {each.dtype for each in gpu.copies if len(each.shape) >= 3}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("normalize", SCALINGS, ids=str)
def test_every_normalization(noise, log, device, normalize, layout, dtype):
    options = {"normalize": normalize, "layout": layout, "dtype": dtype}
    assert_unchanged(noise, device, color="bgr", subset=[0, 1, 2], **options)
    for pad in ("first", "zeros"):
        assert_unchanged(log, device, stack=3, transitions=True, pad=pad, **options)
        assert_unchanged(log, device, windows={"image": [-1, 0, 2], "action": [0, 1]}, pad=pad, **options)


@pytest.mark.parametrize("transport", ["auto", "frames"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("noise", {"normalize": "imagenet", "layout": "CHW", "rank": 1, "world_size": 5, "pad_last": True}),
        ("noise", {"fields": {"pixels": "image", "path": feedline.Text("image"), "mask": feedline.Mask("image")}}),
        ("log", {"windows": {"image": [-1, 0]}, "normalize": "tf", "dtype": "float16"}),
        ("log", {"fields": ["action", "reward"]}),
    ],
    ids=range(4),
)
def test_through_a_daemon(daemon, device, transport, name, options):
    with (
        daemon.connect(name, batch_size=4, to="torch", **options) as plain,
        daemon.connect(name, batch_size=4, device=device, transport=transport, **options) as stream,
    ):
        batches = [batch for _ in range(3) for batch in stream]  # All are held, and none may be written again.
        assert exactly(batches) == exactly([batch for _ in range(3) for batch in plain])


def test_tensors_arrive_on_a_real_gpu(daemon, cuda):
    with daemon.connect("noise", batch_size=4, device=cuda) as stream:
        assert all(each.is_cuda for batch in (stream.peek(), *stream) for each in batch.values())


def grey(sample, rng):
    return {"image": sample["image"][:, :, :1], "levels": sample["image"][:2]}


def cut_at_random(sample, rng):
    return {"image": sample["image"][: rng.integers(2, 99)], "boxes": rng.random((rng.integers(3), 4))}


def doubled(batch, rng):
    return {**batch, "image": 2 * batch["image"], "words": ["a", "b"]}


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({"normalize": None}, {torch.uint8}),
        ({"color": "gray", "normalize": "tf", "layout": "CHW"}, {torch.uint8}),
        ({"transform": grey, "normalize": "tf"}, {torch.uint8}),
        ({"transform": cut_at_random, "fields": ["image"], "normalize": "imagenet", "layout": "CHW"}, {torch.uint8}),
        ({"fields": {"a": "image", "b": feedline.Image("image", full_range=True)}}, {torch.uint8, torch.float32}),
        ({"batch_transform": doubled, "normalize": "imagenet"}, {torch.float32}),
    ],
    ids=range(6),
)
def test_images_cross_the_bus_as_uint8_unless_user_code_needs_them_normalized(noise, gpu, options, sent):
    feedline.load(noise, batch_size=4, workers=0, device="cuda", **options).peek()
    assert types_sent(gpu) == sent
    assert_unchanged(noise, "cuda", **options)


@pytest.mark.parametrize("is_native", [True, False])
def test_an_image_transform_is_finished_on_the_device_if_all_of_it_is_native(noise, gpu, is_native):
    v1 = pytest.importorskip("torchvision.transforms")
    stages = [v1.RandomResizedCrop(150), v1.ToTensor(), v1.Normalize(pictures.MEAN.tolist(), pictures.STD.tolist())]
    transform = v1.Compose(stages + [v1.RandomErasing()] * (not is_native))
    wanted = assert_unchanged(noise, "cuda", image_transform=transform)
    options = {"workers": int(is_native), "device": "cuda", "channels_last": True}
    with feedline.load(noise, batch_size=4, image_transform=transform, **options) as stream:
        assert exactly(batch := stream.peek()) == exactly(wanted)
        assert ("normalize, write as float32" in stream.explain()) == is_native
    assert batch["image"].is_contiguous(memory_format=torch.channels_last)
    assert types_sent(gpu) == {torch.uint8 if is_native else torch.float32}


@pytest.mark.parametrize("pad", ["first", "zeros"])
def test_windows_of_an_image_transform(log, pad):
    v1 = pytest.importorskip("torchvision.transforms")
    transform = v1.Compose([v1.ToTensor(), v1.Normalize((0.1, 0.2, 0.3), (0.5, 0.6, 0.7))])
    assert_unchanged(log, "cpu", image_transform=transform, size=8, color="bgr", windows={"image": [-2, 0]}, pad=pad)


def as_bfloat16_bits(values):
    """Rounds to the nearest, and ties to even."""
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.int16)


@pytest.mark.parametrize("options", [{"normalize": "imagenet"}, {"normalize": "max"}, {"batch_transform": doubled}])
def test_bfloat16_and_channels_last(noise, device, options):
    options = options | {"batch_size": 4, "workers": 0, "layout": "CHW"}
    options["fields"] = {"image": "image", "depth": feedline.Image("image", full_range=True)}
    with (
        feedline.load(noise, **options) as plain,
        feedline.load(noise, device=device, dtype=torch.bfloat16, channels_last=True, **options) as stream,
    ):
        wanted, batch = plain.peek(), stream.peek()
    assert (batch["image"].dtype, batch["depth"].dtype) == (torch.bfloat16, torch.float32)
    assert batch["image"].stride() == (160 * 144 * 3, 1, 144 * 3, 3)
    assert np.array_equal(batch["image"].cpu().view(torch.int16).numpy(), as_bfloat16_bits(wanted["image"]))


def test_a_window_in_channels_last_flattens_to_a_batch_in_that_format_without_a_copy(log):
    options = {"windows": {"image": [-1, 0]}, "layout": "CHW", "channels_last": True, "to": "torch"}
    with feedline.load(log, batch_size=4, workers=0, **options) as stream:
        images = stream.peek()["image"]
    assert images.view(8, *images.shape[2:]).is_contiguous(memory_format=torch.channels_last)


class Samples:
    def __len__(self):
        return 8

    def __getitem__(self, row):
        return np.full(20_000, row, np.float32), {"name": f"n{row}", "points": np.arange(row), "row": row}


def test_a_dataset_object(gpu):
    wanted = assert_unchanged(Samples(), "cuda")
    with feedline.load(Samples(), batch_size=4, workers=1, device="cuda") as stream:
        assert exactly(next(iter(stream))) == exactly(wanted)
    assert any(each.is_direct for each in gpu.copies)
    with pytest.raises(feedline.OptionError, match="dtype does not apply to a dataset object"):
        feedline.load(Samples(), batch_size=4, workers=0, device="cuda", dtype="bfloat16")


def test_options_that_turn_out_not_to_fit_are_errors(noise):
    def peek(**options):
        feedline.load(noise, batch_size=4, workers=0, device="cpu", **options).peek()

    with pytest.raises(feedline.OptionError, match="three channels, and the transform returned 1"):
        peek(transform=grey, normalize="imagenet")
    with pytest.raises(feedline.OptionError, match=r"bfloat16.* applies to .*image.*batch_transform has removed"):
        peek(dtype="bfloat16", batch_transform=lambda batch, rng: {"pixel_values": batch["image"]})


def test_preprocess_gives_what_the_stream_gives(noise, device):
    options = {"size": 32, "normalize": "imagenet", "layout": "CHW", "dtype": "bfloat16", "channels_last": True}
    with feedline.load(noise, batch_size=1, workers=0, shuffle=False, device=device, **options) as stream:
        wanted, spec = stream.peek()["image"][0], feedline.Spec.from_json(stream.spec.to_json())
    frame = pictures.opencv_rgb(noise / "a/0.bmp")
    image = feedline.preprocess(frame, spec)
    assert (exactly(image), image.stride(), image.device) == (exactly(wanted), wanted.stride(), wanted.device)


def test_keywords_replace_a_saved_specs_device_and_kind_of_array():
    frame, spec = pictures.picture(0), feedline.Spec(batch_size=1, device="cuda:99")
    wanted = feedline.preprocess(frame, spec, to="numpy")
    assert np.array_equal(wanted, frame / np.float32(255))
    for saved in (spec, feedline.Spec(batch_size=1)):
        assert torch.equal(feedline.preprocess(frame, saved, device=torch.device("cpu")), torch.from_numpy(wanted))


@pytest.mark.slow
def test_preview_needs_no_gpu_for_a_spec_with_one_and_bench_uses_the_device(noise, tmp_path):
    spec = feedline.Spec(batch_size=2, layout="CHW", dtype="bfloat16", channels_last=True, device="cuda:99")
    (tmp_path / "spec.json").write_text(spec.to_json())
    assert "Wrote 2" in cli("preview", noise, "--spec", "spec.json", cwd=tmp_path).stdout
    flags = "--workers", 1, "--cache", 0, "--seconds", 0.1, "--dtype", "bfloat16", "--layout", "CHW", "--channels-last"
    assert json.loads(cli("bench", noise, *flags, "--device", "cpu", "--json").stdout)["best"]["samples_per_second"]
    assert 'device="cuda:99"' in cli("bench", noise, *flags, "--device", 99).stderr


@pytest.mark.parametrize(
    ("name", "gpus", "is_built", "words"),
    [
        ("cuda", 0, False, "was built without CUDA"),
        ("cuda:0", 0, True, "finds no GPU. Check nvidia-smi"),
        (2, 2, True, 'There is no device="cuda:2": this process sees 2 GPUs'),
        ("cuda:256", 2, True, "sees 2 GPUs"),
        ("gpu", 1, True, 'PyTorch cannot use device="gpu"'),
        ("hpu", 1, True, 'PyTorch cannot use device="hpu"'),
    ],
)
def test_a_bad_device_is_refused_before_the_source_is_read(monkeypatch, daemon, name, gpus, is_built, words):
    from feedline.torch import DataLoader

    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    for opening in (feedline.load, DataLoader, daemon.connect):
        with pytest.raises(feedline.OptionError, match=words):
            opening("noise", batch_size=1, device=name)
