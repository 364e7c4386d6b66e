import functools
import os
import random
import sys
import textwrap
import threading

import numpy as np
import pytest

import feedline
from feedline.pipeline.seeding import Seeded
from tests.pictures import MEAN, STD, distance, frozen, opencv_rgb
from tests.processes import cli, output_of

POOLS = [{"workers": 1, "threads": 1, "cache": 0, "batch_size": 50}, {"workers": 2, "threads": 3, "batch_size": 7}]


def two_epochs_by_row(folder, transform, **options):
    with feedline.load(folder, transform=transform, **options) as stream:
        return [
            {
                int(batch["index"][i]): frozen([{key: value[i] for key, value in batch.items()}])
                for batch in stream
                for i in range(len(batch["index"]))
            }
            for _ in range(2)
        ]


def assert_reproducible_and_random(folder, transform):
    (first, second), again = (two_epochs_by_row(folder, transform, **pool) for pool in POOLS)
    assert [first, second] == again
    assert sum(first[row] != second[row] for row in range(50)) > 45


def test_a_lambda_sees_uint8_between_colour_and_normalization_and_may_add_and_change_keys(pets):
    offset = 10
    transform = lambda sample, rng: {
        "image": 255 - sample["image"][:8],
        "label": sample["label"] + offset,
        "corner": sample["image"][0, 0],
        "mask": np.full((200, 200), sample["index"], np.int16),
    }
    options = {"color": "bgr", "normalize": "imagenet", "layout": "CHW", "shuffle": False, "transform": transform}
    bgr = np.stack([opencv_rgb(path)[..., ::-1] for path in pets.paths])
    for transport in ("auto", "frames"):
        with feedline.load(pets.folder, batch_size=50, workers=1, transport=transport, **options) as stream:
            [batch] = stream
        assert (
            distance(batch["image"].transpose(0, 2, 3, 1), ((255 - bgr[:, :8]) / 255 - MEAN[::-1]) / STD[::-1]) < 1e-6
        )
        assert batch["label"].tolist() == [10] * 25 + [11] * 25
        assert np.array_equal(batch["corner"], bgr[:, 0, 0]) and (batch["index"] == batch["mask"].T).all()


@pytest.mark.slow
def test_its_own_and_the_global_generators_give_the_same_bytes_with_any_pool(pets):
    def transform(sample, rng):
        import cv2

        sample["image"] //= 2  # In place, which must reach neither the cache nor a second try.
        draws = [rng.random(), rng.integers(2**30), random.random(), np.random.randn(), cv2.randu(np.zeros(1), 0, 1)[0]]
        return {**sample, "draws": np.array([np.ravel(draw)[0] for draw in draws])}

    assert_reproducible_and_random(pets.folder, transform)
    with feedline.load(pets.folder, batch_size=50, transform=transform, workers=1) as stream:
        assert len(np.unique(stream.peek()["draws"])) == 250


@pytest.mark.extras
def test_torchs_global_generator_too_even_if_the_transform_imports_it(pets):
    pytest.importorskip("torch")

    def transform(sample, rng):
        import torch

        return {"image": torch.from_numpy(sample["image"]) // 2 + torch.randint(0, 100, (3,), dtype=torch.uint8)}

    assert_reproducible_and_random(pets.folder, transform)


@pytest.mark.extras
def test_albumentations_too(pets, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # It would ask the internet for news of itself.
    library = pytest.importorskip("albumentations")
    pipeline = library.Compose([library.RandomCrop(16, 16), library.OneOf([library.GaussNoise(), library.Blur()], p=1)])
    assert_reproducible_and_random(pets.folder, lambda sample, rng: pipeline(image=sample["image"]))


@pytest.mark.slow
def test_pipelines_with_generators_of_their_own_are_found_and_seeded_apart(pets):
    class Pipeline:
        def set_random_seed(self, seed):
            self.generator = random.Random(seed)

    class Transform:
        def __init__(self):
            self.stages = {"a": [Pipeline()], "b": Pipeline()}

        def __call__(self, sample, rng):
            one, other = self.stages["a"][0].generator.random(), self.stages["b"].generator.random()
            assert one != other
            return {**sample, "draw": one}

    assert_reproducible_and_random(pets.folder, Transform())


@pytest.mark.parametrize("depth", [None, 1, 5])
def test_it_may_change_the_number_of_channels(pets, depth):
    def transform(sample, rng):
        return {"image": sample["image"][..., 0] if depth is None else sample["image"][..., [0, 1, 2, 1, 0][:depth]]}

    with feedline.load(
        pets.paths[:2], batch_size=2, shuffle=False, layout="CHW", transform=transform, workers=0
    ) as stream:
        [batch] = stream
    frame = opencv_rgb(pets.paths[1])
    assert np.array_equal(batch["image"][1], frame.transpose(2, 0, 1)[[0, 1, 2, 1, 0][: depth or 1]] / np.float32(255))
    assert np.array_equal(feedline.preprocess(frame, stream.spec), batch["image"][1])
    with pytest.raises(feedline.OptionError, match="only names its transform"):
        feedline.preprocess(frame, feedline.Spec.from_json(stream.spec.to_json()))


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
def test_added_keys_stay_with_their_samples_when_others_are_skipped(pets):
    paths = [pets.paths[0], "missing.jpg", *pets.paths[2:6]]
    transform = lambda sample, rng: {**sample, "twice": 2 * sample["index"]}
    with feedline.load(paths, batch_size=6, shuffle=False, on_error="skip", transform=transform, workers=1) as stream:
        assert stream.peek()["twice"].tolist() == [0, 4, 6, 8, 10]


def test_what_goes_wrong_arrives_with_the_samples_name_and_is_never_skipped(serve, pets, tmp_path):
    (tmp_path / "edits.py").write_text(
        textwrap.dedent("""
            import sys
            def divide(sample, rng):
                return {**sample, "ratio": 1 // (int(sample["index"]) - 3)}
            leave = lambda sample, rng: sys.exit(3)
            bare = lambda sample, rng: sample["image"]
            floats = lambda sample, rng: {"image": sample["image"] / 255}
            text = lambda sample, rng: {**sample, "name": None}
            ragged = lambda sample, rng: {**sample, "boxes": [0.0] if sample["index"] else 0.0}
        """)
    )
    expected = {
        "divide": r'(?s)raised on .*cat/0006\.jpg.*edits\.py", line 4, in divide.*ZeroDivisionError',
        "leave": r"(?s)cat/0000\.jpg.*SystemExit: 3",
        "bare": r'cat/0000\.jpg: transform must return a dict with the key "image"',
        "floats": "as uint8 .*float64",
        "text": "'name' holds None",
        "ragged": r"boxes: float64 \(\).* for .*0000\.jpg.*boxes: float64 \(1,\)",
    }
    flags = [word for name in expected for word in ("--transform", f"{name}=edits:{name}")]
    daemon = serve(pets.folder, "--workers", 1, *flags, cwd=tmp_path)
    for name, words in expected.items():
        with (
            daemon.connect(batch_size=8, shuffle=False, on_error="skip", transform=name) as stream,
            pytest.raises(feedline.FeedlineError, match=words),
        ):
            list(stream)
    assert daemon.status()["workers_lost"] == 0


def test_connect_runs_only_what_the_operator_named(served, serve, pets):
    for transform, words in (("os:getcwd", "has no transform"), (print, "takes the name")):
        with pytest.raises(feedline.OptionError, match=f"{words}.*serve --transform"):
            served.connect(batch_size=8, transform=transform)
    with pytest.raises(feedline.OptionError, match="takes the transform itself"):
        feedline.load(pets.folder, batch_size=8, transform="blur")
    for argument, words in (("blur", "NAME=module"), ("a=edits.py", "module:function"), ("a=nowhere:f", "nowhere")):
        done = cli("serve", pets.folder, "--workers", 1, "--transform", argument)
        assert done.returncode == 2 and words in done.stderr


def test_a_transform_that_cannot_be_handed_over_is_an_error_at_the_call(pets):
    lock = threading.Lock()
    with pytest.raises(feedline.OptionError, match=r"cannot be handed to the workers.*lock"):
        feedline.load(pets.folder, batch_size=8, transform=lambda sample, rng: lock and sample)


def test_one_from_the_users_own_modules_keeps_globals_that_were_set_since(pets, tmp_path):
    (tmp_path / "worker.py").write_text("def twice(x):\n    return 2 * x\n")
    (tmp_path / "edits.py").write_text(
        "import worker\nGAIN = 1\ndef edit(sample, rng):\n    return {**sample, 'gain': worker.twice(GAIN)}\n"
    )
    (tmp_path / "train.py").write_text(
        "import sys, edits, feedline\nedits.GAIN = 21\n"
        "print(feedline.load(sys.argv[1], batch_size=1, workers=1, transform=edits.edit).peek()['gain'][0])\n"
    )
    assert output_of([sys.executable, tmp_path / "train.py", pets.folder], cwd=os.sep) == 42


def test_pipelines_are_found_wherever_they_are_kept_and_even_if_built_on_the_first_call():
    class Pipeline:
        def set_random_seed(self, seed):
            self.generator = random.Random(seed)

        def __call__(self, sample):
            return {"draw": getattr(self, "generator", random.SystemRandom()).random()}

    class Base:
        shared = Pipeline()

        def __call__(self, sample, rng):
            return self.shared(sample)

    class Slotted:
        __slots__ = ("own",)

        def __call__(self, sample, rng):
            if not hasattr(self, "own"):
                self.own = Pipeline()
            return self.own(sample)

    made_once = functools.cache(lambda: Pipeline())
    forms = [type("Child", (Base,), {})(), Slotted(), lambda s, _: Base.shared(s), lambda s, _: made_once()(s)]
    for form in forms:
        seeded = Seeded(form)
        draws = [seeded({"image": np.zeros(1)}, seed)[0]["draw"] for seed in (1, 2, 1, 1)]
        assert draws[0] == draws[2] == draws[3] != draws[1]


def test_a_traceback_through_load_has_the_file_and_the_line(pets):
    with (
        feedline.load(pets.folder, batch_size=8, workers=1, transform=lambda sample, rng: sample["nope"]) as stream,
        pytest.raises(feedline.DataError, match=r'(?s)test_transforms\.py", line \d+.*sample\["nope"\].*KeyError'),
    ):
        stream.peek()
