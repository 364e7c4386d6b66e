"""`feedline.compat.batch_generator` and `make_state`."""

import collections
import concurrent.futures
import contextlib
import itertools

import cv2
import numpy as np
import pytest

import feedline
from feedline.compat import batch_generator, make_state
from feedline.compat._imitation_ops import Wobble
from feedline.pipeline.stacking import Stacker
from tests.episodes import frame, pickled, run
from tests.pictures import distance, frozen, picture

SCORES, LENGTH, FLIP_MAP = [10, 30, 20], 4, [0, 2, 1]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for number, score in enumerate(SCORES):
        (folder / f"run_process_0_run_{number}.pkl").write_bytes(
            pickled(run(number, range(LENGTH), 50, 40, reward=score), 4)
        )
    return sorted(map(str, folder.iterdir()))


def matched(batches, states):
    """For each of `states`, the rest of the one sample that is within a level of it."""
    frames, *rest = map(np.concatenate, zip(*batches, strict=True))
    errors = np.abs(frames[None] - states[:, None]).reshape(len(states), len(frames), -1).max(2)
    assert errors.min(1).max() <= 1 / 255 and frames.dtype == np.float32
    return [each[errors.argmin(1)] for each in rest]


@pytest.mark.parametrize(("size", "gray", "loss"), [((20, 24), True, "cross_entropy"), ((8, 10), False, "policy_loss")])
def test_the_recipe_with_its_mirrored_copies_and_its_live_twin(runs, size, gray, loss):
    def shrunk(rgb):
        rgb = cv2.resize(cv2.resize(rgb, (20, 16)) if size == (8, 10) else rgb, size[::-1])
        return rgb.mean(2)[None] / 255 - 0.5 if gray else rgb.transpose(2, 0, 1) / 255

    steps = list(itertools.product(range(3), range(LENGTH)))
    states = np.array(
        [np.concatenate([shrunk(frame(r, max(0, t - back), 50, 40)) for back in (2, 1, 0)]) for r, t in steps]
    )
    values = np.concatenate([run(number, range(LENGTH))["action_values"] for number in range(3)])
    targets = np.eye(3)[[t % 3 for _, t in steps]] if loss == "cross_entropy" else values
    settings = {"height": size[0], "width": size[1], "make_gray": gray}
    with contextlib.closing(batch_generator(runs, 3, loss, False, 3, FLIP_MAP, batch_size=8, **settings)) as batches:
        for _ in range(3):
            found, weights = matched(itertools.islice(batches, 3), np.concatenate([states, states[..., ::-1]]))
            assert np.allclose(found, np.concatenate([targets, targets[:, FLIP_MAP]]))
            assert weights.tolist() == np.repeat([0.5, 1, 0.75] * 2, LENGTH).tolist()
    buffer = collections.deque(maxlen=3)
    live = [make_state(frame(0, step, 50, 40), buffer, **settings) for step in range(LENGTH)]
    assert distance(np.concatenate(live), states[:LENGTH]) < 0.4 / 255


@pytest.mark.slow
def test_batches_are_full_and_endless_from_any_thread(runs):
    batches = batch_generator(runs, 3, "value_softmax", weight_runs=False, min_score=20, downsample=2, batch_size=50)
    with contextlib.closing(batches), concurrent.futures.ThreadPoolExecutor(4) as pool:
        taken = list(pool.map(lambda _: next(batches), range(20)))
    assert {(frames.shape, targets.shape) for frames, targets in taken} == {((50, 4, 25, 20), (50, 3))}
    assert len(np.unique(np.concatenate([targets for _, targets in taken]), axis=0)) == 2 * LENGTH
    assert len({sample.tobytes() for frames, _ in taken for sample in frames}) == 1000


@pytest.mark.parametrize("size", [(84, 84), (5, 7), (105, 53), (2, 300)])
def test_the_augmentation_is_a_slight_perspective_warp_and_a_brightness(size):
    stacker = Stacker(feedline.Spec(batch_size=1, stack=2, layout="CHW", normalize=(0.5, 1), augment=[Wobble()]))
    frames, (height, width) = [picture(seed, *size).transpose(2, 0, 1).copy() for seed in (0, 1)], size
    corners = np.float32([[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]])
    for draws in np.random.default_rng(0).random((20, Wobble.DRAWS)):
        brightness, scale, degrees, *moves = 2 * draws - 1
        moves = np.reshape(moves, (5, 2))
        turn = cv2.getRotationMatrix2D(corners[2] / 2, -degrees, 1 + scale / 100)
        targets = corners @ turn[:, :2].T + turn[:, 2] + moves[0] + moves[1:]
        if min(size) < 9:  # The corners of so thin a picture can cross. It must merely stay in its buffers and range.
            assert np.abs(stacker.finished(frames, draws)).max() <= 0.6001
            continue
        matrix, flags = (
            cv2.getPerspectiveTransform(corners, np.float32(targets)),
            cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )
        planes = np.float32(np.concatenate(frames)) / 255 - 0.5 + brightness / 10
        expected = [
            cv2.warpPerspective(each, matrix, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for each in planes
        ]
        assert distance(stacker.finished(frames, draws), np.array(expected)) < 2 / 255


def test_the_cache_changes_no_byte_of_an_augmented_stack(runs):
    def epochs(cache):
        options = {"size": (30, 37), "color": "mean", "layout": "CHW", "stack": 4, "augment": [Wobble()]}
        with feedline.load(runs, batch_size=12, workers=1, cache=cache, prefetch=1, **options) as stream:
            return [frozen(stream) for _ in range(4)], stream.stats()["cache_hits"] >= 24

    (cached, hit), (plain, _) = epochs("10MB"), epochs(0)
    assert cached == plain and hit


def test_mistakes(runs):
    for arguments, keywords, words in [
        ((3, "mse"), {}, '"cross_entropy"'),
        ((2, "cross_entropy"), {}, "values from 0 to 2"),
        ((4, "policy_loss"), {}, r"shape \(3,\)"),
        ((3, "policy_loss"), {"min_score": 31}, "the best has 30"),
    ]:
        pytest.raises(feedline.OptionError, batch_generator, runs, *arguments, **keywords).match(words)
    pytest.raises(feedline.OptionError, make_state, frame(0, 0), []).match("deque")


@pytest.mark.slow
def test_the_sample_runs_give_what_the_original_program_does(real_data):
    expected, path = np.load(real_data / "episodes/runs_expected.npz"), real_data / "episodes/runs.tar.gz"
    both = lambda name: np.concatenate([expected[name], expected[f"flipped_{name}"]])
    for loss, targets in (("cross_entropy", np.eye(6)[both("actions")]), ("policy_loss", both("action_values"))):
        with contextlib.closing(
            batch_generator(path, 6, loss, False, flip_map=expected["flip_map"], batch_size=56)
        ) as batches:
            frames, found, weights = next(batches)
        for state, target, weight in zip(both("states"), targets, np.tile(expected["weights"], 2), strict=True):
            is_near = np.abs(frames - state).max((1, 2, 3)) <= 1 / 255
            assert (is_near & (np.abs(found - target).max(1) < 1e-6) & (weights == weight)).any()
    with contextlib.closing(
        batch_generator(path, 6, "cross_entropy", False, 2, make_gray=False, batch_size=28)
    ) as batches:
        matched([next(batches)], expected["color_states"])


def test_a_live_state_can_take_luma():
    rgb = frame(0, 0, 50, 40)
    luma = cv2.cvtColor(cv2.resize(rgb, (24, 20)), cv2.COLOR_RGB2GRAY) / 255 - 0.5
    state = make_state(rgb, collections.deque(maxlen=2), 20, 24, average="cv2")
    assert distance(state, np.array([[luma, luma]])) < 1e-6
