"""`workers=0`, `sample` and `explain`. tests/released compares the bytes of `workers=0` for every option and format."""

import concurrent.futures
import os
import random
import subprocess
import threading
import time

import numpy as np
import psutil
import pytest

import feedline
from tests import pictures
from tests.episodes import write_log
from tests.pictures import frozen, opencv_rgb, rows
from tests.processes import output_of, python

RANDOM = {"size": 9, "augment": [feedline.RandomResizedCrop(), feedline.HorizontalFlip()]}


def test_it_starts_no_process_or_thread_and_calls_the_transform_in_the_callers(pets):
    before, callers = (set(psutil.Process().children()), threading.active_count()), set()
    transform = lambda sample, rng: callers.add((os.getpid(), threading.get_ident())) or sample
    with feedline.load(pets.folder, batch_size=8, workers=0, transform=transform) as stream:
        assert sorted(rows(stream)) == list(range(50))
        assert set(psutil.Process().children()) <= before[0] and threading.active_count() <= before[1]
    assert callers == {(os.getpid(), threading.get_ident())}
    assert stream.stats().items() >= {"samples": 50, "transport": "in process", "cache_budget": 0}.items()
    pytest.raises(feedline.FeedlineError, stream.peek).match("closed")


@pytest.mark.slow
def test_a_breakpoint_in_a_transform_reads_the_terminal(pets):
    code = """
        import sys, feedline
        def transform(sample, rng):
            breakpoint()
            return sample
        feedline.load(sys.argv[1], batch_size=1, workers=0, transform=transform).peek()
    """
    typed = "p sample['image'].shape\ncontinue\n"
    done = subprocess.run(python(code, pets.folder), input=typed, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0 and "(24, 32, 3)" in done.stdout, done.stderr


def test_peeking_resuming_and_holding_are_as_with_workers(pets, served):
    with (
        feedline.load(pets.folder, batch_size=8, workers=0, **RANDOM) as ours,
        served.connect(batch_size=8, **RANDOM) as theirs,
    ):
        batches = iter(theirs)
        next(batches)
        ours.load_state_dict(theirs.state_dict())
        expected = frozen(batches) + frozen(theirs)
        ours.peek()["image"][:] = 0
        ours.table["label"][:] = 7
        assert frozen([*ours, *ours]) == expected and ours.batch_size == 8


def test_the_callers_generators_and_opencv_are_left_as_they_were(pets):
    code = """
        import json, os, random, sys, cv2, numpy, feedline
        cv2.setNumThreads(3), random.seed(1), numpy.random.seed(1)
        transform = lambda sample, rng: {**sample, "x": random.random()}
        list(feedline.load(sys.argv[1], batch_size=9, workers=0, augment=feedline.RandomAffine(5), transform=transform))
        opencv = cv2.getNumThreads(), "OPENCV_FOR_THREADS_NUM" in os.environ
        print(json.dumps([random.random(), numpy.random.rand(), *opencv]))
    """
    expected = [random.Random(1).random(), np.random.RandomState(1).rand(), 3, False]
    assert output_of(python(code, pets.folder)) == expected


@pytest.mark.extras
def test_torchs_generator_too(pets):
    torch = pytest.importorskip("torch")
    state, transform = torch.get_rng_state(), lambda sample, rng: {**sample, "x": torch.rand(1)}
    with feedline.load(pets.folder, batch_size=8, workers=0, transform=transform, to="torch") as stream:
        assert len(stream.peek()["x"].unique()) == 8 and stream.sample(3)["index"].shape == ()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("raised", "caught"), [(KeyboardInterrupt, KeyboardInterrupt), (ZeroDivisionError, feedline.DataError)]
)
def test_after_an_error_or_an_interrupt_the_pass_goes_on_with_the_same_batch(pets, raised, caught):
    faults = [raised]

    def transform(sample, rng):
        if sample["index"] == 11 and faults:
            raise faults.pop()
        return sample

    with feedline.load(pets.folder, batch_size=10, shuffle=False, workers=0, transform=transform) as stream:
        batches = iter(stream)
        first = next(batches)
        pytest.raises(caught, next, batches)
        assert rows([first, *batches]) == list(range(50))


def test_a_sample_is_what_the_epochs_batch_has_for_that_row(served):
    with served.connect(batch_size=50, **RANDOM) as stream:
        for _ in range(2):
            state, samples = stream.state_dict(), [stream.sample(row) for row in range(50)]
            assert stream.state_dict() == state
            [batch] = stream
            expected = [
                {key: np.asarray(values[at]) for key, values in batch.items()} for at in batch["index"].argsort()
            ]
            assert frozen(samples) == frozen(expected) and samples[0]["image"].shape == (9, 9, 3)


def test_what_cannot_be_sampled_says_why(pets, tmp_path):
    with feedline.load([pets.paths[0], "gone.jpg"], batch_size=1, normalize=None, on_error="skip", workers=0) as stream:
        assert np.array_equal(stream.sample(0)["image"], opencv_rgb(pets.paths[0]))
        pytest.raises(feedline.DataError, stream.sample, 1).match(r"gone\.jpg does not exist")
        pytest.raises(feedline.OptionError, stream.sample, 2).match("row must be a whole number from 0 to 1")
    with feedline.load(write_log(tmp_path / "log", [6]), batch_size=1, stack=2, subset=[2, 3], workers=0) as stream:
        assert stream.sample(3)["image"].shape == (12, 16, 6)
        pytest.raises(feedline.OptionError, stream.sample, 4).match("not in this stream's subset")


def test_explain_gives_each_stage_its_place_and_says_what_is_cached(served, pets):
    with served.connect(batch_size=8, max_side=20, layout="CHW", **RANDOM) as stream:
        assert stream.explain().splitlines() == [
            "loader        shuffle the rows",
            "workers       read and decode image; cached",
            "workers       max_side=20; cached",
            "workers       RandomResizedCrop, resize to 9×9 (area), HorizontalFlip, "
            "normalize (rl), write as float32 CHW; in one kernel",
            "this process  deliver batches of 8 as numpy",
        ]
    options = {"size": (4, 6), "shuffle": False, "normalize": None, "transform": pictures.picture}
    with feedline.load(pets.folder, batch_size=8, workers=0, **options) as stream:
        assert [line.removeprefix("this process  ") for line in stream.explain().splitlines()] == [
            "take the rows in order",
            "read and decode image",
            "resize to 4×6 (area)",
            "transform picture, one call at a time",
            "write as uint8 HWC",
            "deliver batches of 8 as numpy",
        ]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "two-step"])
def test_explain_lists_a_resize_that_the_fused_kernel_lacks_as_a_step_of_its_own(pets, interpolation):
    with feedline.load(pets.folder, batch_size=8, workers=0, interpolation=interpolation, **RANDOM) as stream:
        assert stream.explain().splitlines()[2:4] == [
            f"this process  RandomResizedCrop, resize to 9×9 ({interpolation})",
            "this process  HorizontalFlip, normalize (rl), write as float32 HWC; in one kernel",
        ]


@pytest.mark.parametrize("channels", [slice(None), slice(1)])
def test_a_transform_that_returns_channels_first_is_refused(pets, channels):
    transform = lambda sample, rng: {"image": sample["image"].transpose(2, 0, 1)[channels]}
    with feedline.load(pets.folder, batch_size=8, workers=0, transform=transform) as stream:
        pytest.raises(feedline.OptionError, stream.peek).match(r'24, 32\), which looks like \(channels.*layout="CHW"')


def test_streams_in_two_threads_draw_what_each_would_alone(pets):
    def noisy(sample, rng):
        first = random.random()
        time.sleep(0.001)  # Lets the other thread run.
        return {**sample, "noise": [first, random.random()]}

    def noise(seed):
        with feedline.load(pets.folder, batch_size=1, size=8, seed=seed, workers=0, transform=noisy) as stream:
            return [batch["noise"].tolist() for batch in stream]

    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        assert list(threads.map(noise, [1, 2])) == [noise(1), noise(2)]


def test_a_thin_image_with_a_few_channels_is_not_taken_for_channels_first(pets):
    thin = lambda sample, rng: {"image": np.tile(sample["image"][:1], 2)}
    with feedline.load(pets.folder, batch_size=2, size=32, workers=0, transform=thin) as stream:
        assert stream.peek()["image"].shape == (2, 1, 32, 6)


def test_a_post_mortem_debugger_opens_in_the_transform_that_raised(pets):
    def transform(sample, rng):
        divisor = int(sample["index"]) - 3
        return {**sample, "ratio": 1 / divisor}

    with feedline.load(pets.folder, batch_size=10, shuffle=False, workers=0, transform=transform) as stream:
        for call in (stream.peek, lambda: stream.sample(3)):
            innermost = pytest.raises(feedline.DataError, call).traceback[-1]
            assert (innermost.name, innermost.locals["divisor"]) == ("transform", 0)
