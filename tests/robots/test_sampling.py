"""Which rows a stream of robot data draws. The cameras are never decoded, so these need no extra."""

import hashlib

import numpy as np
import pytest

import feedline
from feedline.core.files import VIDEO, Files, Home
from feedline.core.recording import Recording
from feedline.core.table import catalog_of
from feedline.formats.robots import episodes
from feedline.pipeline.datasets import Dataset, StreamData


def robot(lengths, key_interval=50, fps=30.0, offset=0.0):
    of_row = np.arange(len(lengths)).repeat(lengths)
    steps, names = np.concatenate(list(map(np.arange, lengths))), [f"{at}.mp4" for at in range(len(lengths))]
    homes = [Home(b"/nowhere/" + name.encode(), sequence=VIDEO) for name in names]
    camera = Files.of_sequences(homes, names, of_row, steps, steps - steps % key_interval)
    action = np.stack([of_row, steps + offset], 1).astype(np.float32)
    stats = {"action": {name: getattr(action, name)(0).tolist() for name in ("min", "max", "mean", "std")}}
    columns = {"camera": camera, "action": action}
    return feedline.Table(episodes.catalog_of(columns, range(len(lengths)), lengths, Recording(fps, stats)))


def stream_data(table, rows=None, **options):
    return StreamData(Dataset("robot", catalog_of(table)), feedline.Spec(batch_size=32, **options), rows)


def order(table, epoch=0, **options):
    selection = stream_data(table, **options).selection
    return selection.at(epoch, 0, selection.samples)[0]


def numbers(table, **options):
    with feedline.load(table, **{"batch_size": 10**5, "fields": ["action"], "workers": 0} | options) as stream:
        return next(iter(stream))


def test_a_batch_has_the_formats_own_keys_and_the_users_columns():
    table = robot([3])
    table["weight"] = np.ones(3)
    assert list(numbers(table, fields=None, images={})) == ["index", "action", "weight"]
    assert numbers(table, fields=["step"], shuffle=False)["step"].tolist() == [0, 1, 2]


def test_fractions_split_by_whole_episodes_and_more_episodes_move_none():
    parts = [
        [set(numbers(robot([250] * count), subset=subset)["action"][:, 0]) for subset in ((0, 0.8), (0.8, 1))]
        for count in (10, 20)
    ]
    assert [len(part) for part in parts[0]] == [8, 2] and not parts[0][0] & parts[0][1]
    assert all(few < many for few, many in zip(*parts, strict=True))


def test_dropped_last_steps_are_no_samples_but_are_still_in_the_chunks():
    batch = numbers(robot([6, 2, 4]), drop_last_steps=2, windows={"action": range(3)}, shuffle=False)
    assert batch["index"].tolist() == [0, 1, 2, 3, 8, 9] and not batch["action_is_pad"].any()
    assert batch["action"][-1].tolist() == [[2, 1], [2, 2], [2, 3]]


def test_datasets_are_mixed_by_their_shares_whatever_their_sizes():
    parts = [robot([3000] * 3), robot([500, 500], offset=7)]
    mix = feedline.index(parts)
    batch = numbers(mix, weights=[1, 3], fields=["action", "dataset_index"], windows={"action": [0, 1]})
    assert batch["dataset_index"].mean() == pytest.approx(0.75, abs=0.02)
    assert np.array_equal(batch["dataset_index"], batch["index"] >= 9000)
    assert np.array_equal(batch["action"][:, 0, 0], batch["action"][:, 1, 0])
    assert mix.fps == 30 and mix[:5].fps == 30
    for name, values in mix.stats["action"].items():
        assert values == pytest.approx(getattr(mix["action"].astype(float), name)(0), rel=1e-4)


def test_a_filter_may_leave_out_the_last_dataset():
    mix = feedline.index([robot([5]), robot([5]), robot([5])])
    assert set(order(mix[:10], weights=[0, 1, 0])) <= set(range(5, 10))


def test_cameras_whose_names_are_not_latin_have_their_own_draws():
    table = feedline.Table(
        episodes.catalog_of(dict.fromkeys("左右", catalog_of(robot([3])).first), [0], [3], Recording())
    )
    assert len({field.camera for field in stream_data(table).spec.fields.values()}) == 2


def test_a_mix_of_frame_rates_is_warned_of():
    with pytest.warns(feedline.FeedlineWarning, match="different frame rates, 10.* 30"):
        assert feedline.index([robot([3]), robot([3], fps=10)]).fps is None


@pytest.mark.parametrize("key_interval", [2, 50])
def test_shuffle_window_gives_each_row_once_and_keeps_each_group_within_two_windows(key_interval):
    table = robot([730, 41, 1500, 2000, 999], key_interval)
    rows = order(table, shuffle_window=500)
    assert sorted(rows) == list(range(len(table)))
    groups, windows = (table["episode"] * 1000 + table["step"] // key_interval)[rows], np.arange(len(rows)) // 500
    assert max(np.ptp(windows[groups == group]) for group in np.unique(groups)) == 1
    assert np.mean(np.abs(np.diff(rows)) == 1) < 0.02 and len(set(table["episode"][rows[:500]])) >= 3
    for other in (order(table, 1, shuffle_window=500), order(table, shuffle_window=500, seed=1)):
        assert len(set(other[:500]) & set(rows[:500])) < 250
    selection = stream_data(table, shuffle_window=500).selection
    assert np.array_equal(selection.at(0, 490, 1530)[0], rows[490:1530])


def test_shuffle_window_draws_each_row_by_its_weight():
    table = robot([130, 70, 100], 20)
    table["weight"] = weights = np.arange(300) % 4 * (1 + 2 * table["episode"])
    drawn = np.concatenate([order(table, epoch, shuffle_window=100, weights="weight") for epoch in range(600)])
    counts, expected = np.bincount(drawn, minlength=300), weights / weights.sum() * len(drawn)
    assert not counts[weights == 0].any() and (np.abs(counts - expected) <= 6 * np.sqrt(expected)).all()


def test_the_order_of_shuffle_window_never_changes():
    table = robot([700, 5000, 300])
    table["weight"] = 1 + table["step"] % 3
    orders = [order(table, 2, seed=5, shuffle_window=4500, weights=weights) for weights in (None, "weight")]
    assert hashlib.sha256(np.concatenate(orders).astype("<i8")).hexdigest()[:16] == "283dac17da1d7bed"


def test_a_state_is_tied_to_the_options_that_decide_the_order():
    table, options = robot([400, 400]), [{}, {"shuffle_window": 200}, {"shuffle_window": 300}, {"drop_last_steps": 1}]
    assert len({stream_data(table, **each).selection.digest for each in options}) == len(options)


def test_a_window_of_too_few_groups_is_warned_of():
    assert stream_data(robot([900]), shuffle_window=200).warnings == []
    assert "at least 200" in stream_data(robot([900]), shuffle_window=100).warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shuffle_window": 100}, "shuffle_window is for cameras"),
        ({"shuffle_window": 100, "shuffle": False}, "shuffle is False"),
        ({"shuffle_window": True}, "shuffle_window must be"),
        ({"augment": [feedline.HorizontalFlip()]}, "'action', which a flip would make wrong"),
        ({"drop_last_steps": 5}, "the longest episode has 5 steps"),
        ({"weights": [1, 2, 3]}, "3 shares, and there are 2 datasets"),
        ({"weights": [0, 0]}, "weights must be"),
        ({"weights": [1, -1]}, "weights must be"),
        ({"weights": [1, 1], "subset": np.arange(3)}, "dataset 1 a share, and it has no row"),
        ({"fields": [feedline.Clip("camera", 4)]}, r"windows=\{'camera': range\(4\)\}"),
        ({"fields": [feedline.Clip("action", 4)]}, "holds no videos"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(feedline.OptionError, match=message):
        numbers([robot([5]), robot([4])], **options)


def test_shares_need_several_datasets():
    with pytest.raises(feedline.OptionError, match='"dataset_index", and this source has no such column'):
        numbers(robot([5]), weights=[1])


def test_rows_that_cut_the_windows_short_are_warned_of():
    table, windows = robot([200, 300]), {"action": range(16)}
    [warning] = stream_data(table, np.flatnonzero(np.arange(500) % 10), windows=windows).warnings
    assert "Only 9 steps follow one another" in warning
    for harmless in (table["step"] > 190, table["step"] % 100 > 3, table["step"] < 5):
        assert stream_data(table, np.flatnonzero(harmless), windows=windows).warnings == []


def test_seconds_and_other_loaders_names_get_the_conversion():
    for options in ({"delta_timestamps": {"action": [0, 0.1]}}, {"windows": {"action": [0, 0.1]}}):
        with pytest.raises(feedline.OptionError, match=r"round\(seconds \* table.fps\)"):
            numbers(robot([5]), **options)


def test_tables_that_do_not_mix_are_named_by_their_positions():
    other = robot([3])
    other["action"] = np.zeros((3, 5))
    with pytest.raises(feedline.DataError, match=r"\(2,\) in the table at position 0 and .* position 2"):
        feedline.index([robot([3]), robot([3]), other])


def test_transitions_without_rewards_are_warned_of():
    [warning] = stream_data(robot([5]), transitions=True).warnings
    assert "reward is 0" in warning
