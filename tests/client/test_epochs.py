"""Epochs, ranks, `peek` and resuming, through a real daemon."""

import itertools
import json
import warnings

import numpy as np
import pytest

import feedline
from tests import pictures
from tests.pictures import frozen, rows


@pytest.fixture(scope="module")
def epochs(served):
    with served.connect(batch_size=8) as stream:
        return [frozen(stream) for _ in range(4)]


def test_each_pass_is_the_next_epoch_also_after_a_break(served, epochs):
    with served.connect(batch_size=8) as stream:
        assert stream.epoch == 0
        assert frozen(itertools.islice(stream, 2)) == epochs[0][:2]
        for batch in stream:
            assert stream.epoch == 1
            assert frozen([batch]) == epochs[1][:1]
            break
        assert frozen(stream) == epochs[2]
        assert stream.epoch == 3


def test_an_iterator_that_gave_nothing_does_not_use_up_an_epoch(served, epochs):
    with served.connect(batch_size=8) as stream:
        iter(stream)
        assert frozen(stream) == epochs[0]


def test_set_epoch_goes_anywhere(served, epochs):
    with served.connect(batch_size=8) as stream:
        for epoch in (3, 1, 1, 0):
            stream.set_epoch(np.int64(epoch))
            assert frozen(stream) == epochs[epoch]
        next(iter(stream))
        stream.set_epoch(1)
        assert frozen(stream) == epochs[1]
        with pytest.raises(feedline.OptionError, match="epoch must be"):
            stream.set_epoch(-1)


def test_an_overtaken_iterator_raises_and_a_finished_one_stays_finished(served):
    with served.connect(batch_size=25) as stream:
        first = iter(stream)
        next(first)
        second = iter(stream)
        with pytest.raises(feedline.FeedlineError, match="overtaken"):
            next(first)
        assert len(list(second)) == 2
        assert list(second) == []


def test_peek_shows_the_next_batch_and_moves_nothing(served, epochs):
    with served.connect(batch_size=8) as stream:
        stream.peek()["image"][:] = 0
        assert frozen([stream.peek()]) == epochs[0][:1]
        seen, ahead = [], []
        for batch in stream:
            seen += frozen([batch])
            ahead += frozen([stream.peek()])
        assert (seen, ahead) == (epochs[0], epochs[0][1:] + epochs[1][:1])
        next(iter(stream))
        assert frozen([stream.peek()]) == epochs[2][:1]
        assert frozen(stream) == epochs[2]


@pytest.mark.parametrize(
    "options", [{}, {"drop_last": True}, {"shuffle": False}, {"rank": 2, "world_size": 3}, {"transport": "frames"}]
)
def test_resuming_is_exact_from_every_position(served, options):
    options = {"batch_size": 8, "seed": 5, **options}
    with served.connect(**options) as stream:
        batches, stops = [], []
        for _ in range(2):
            stops.append((len(batches), json.dumps(stream.state_dict())))
            for batch in stream:
                batches += frozen([batch])
                stops.append((len(batches), json.dumps(stream.state_dict())))
    for done, saved in stops:
        for calls_set_epoch in (False, True):
            with served.connect(**options) as resumed:
                resumed.load_state_dict(json.loads(saved))
                assert resumed.state_dict() == json.loads(saved)
                rest = []
                for epoch in range(resumed.epoch, 2):
                    if calls_set_epoch:
                        resumed.set_epoch(epoch)
                    rest += frozen(resumed)
            assert rest == batches[done:]


def test_resuming_decodes_nothing_that_it_skips(tmp_path, in_children):
    paths = pictures.write_set(tmp_path / "set", 40, classes=())
    in_children(f"""
        import os
        real_open = os.open
        def noting_open(path, *arguments, **keywords):
            if isinstance(path, bytes) and path.endswith(b".jpg"):
                with open({str(tmp_path / "opened")!r}, "ab") as log:
                    log.write(path + b"\\n")
            return real_open(path, *arguments, **keywords)
        os.open = noting_open
    """)
    with feedline.load(paths, batch_size=4, shuffle=False, prefetch=1, workers=1) as stream:
        stream.load_state_dict(stream.state_dict() | {"samples": 24})
        assert rows(itertools.islice(stream, 3)) == list(range(24, 36))
    assert set(map(str, paths[24:36])) <= set((tmp_path / "opened").read_text().split()) <= set(map(str, paths[24:]))


def test_ranks_agree_on_the_state_and_another_world_gets_the_rest_once(served):
    seen, states = [], []
    for rank in range(3):
        with served.connect(batch_size=4, rank=rank, world_size=3) as stream:
            seen += rows(itertools.islice(stream, 2))
            states.append(stream.state_dict())
    assert states[0] == states[1] == states[2]
    lengths = set()
    for rank in range(5):
        with served.connect(batch_size=5, rank=rank, world_size=5) as stream:
            stream.load_state_dict(states[0])
            batches = list(stream)
            seen += rows(batches)
            lengths.add(len(batches))
    assert sorted(seen) == list(range(50))
    assert lengths == {2}


def test_a_look_on_one_rank_does_not_put_the_ranks_out_of_step(served):
    zero, one = (served.connect(batch_size=4, rank=rank, world_size=2) for rank in range(2))
    with zero, one, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            next(iter(zero))
            # Taking exactly `len` batches finishes a pass, though its iterator is never exhausted.
            assert sorted(rows(itertools.islice(zero, len(zero))) + rows(one)) == list(range(50))
    assert ["replayed" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "seed=1"),
        ({"shuffle": False}, "shuffle=False"),
        ({"version": 2}, "Upgrade Feedline"),
        ({"format": "other"}, "not a Feedline state"),
        ({"fingerprint": "0" * 32}, "other data"),
        ({"fingerprint": None}, "damaged"),
        ({"samples": 51}, "samples must be"),
        ({"epoch": "1"}, "epoch must be"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(served, change, words):
    with served.connect(batch_size=8) as stream:
        before = stream.state_dict()
        with pytest.raises(feedline.OptionError, match=words):
            stream.load_state_dict(before | {"epoch": 3} | change)
        assert stream.state_dict() == before


def test_a_state_from_other_images_with_the_same_names_is_refused(served, tmp_path):
    pictures.write_set(tmp_path, 50, seed=1000)
    with (
        served.connect(batch_size=8) as ours,
        feedline.load(tmp_path, batch_size=8, workers=0) as theirs,
        pytest.raises(feedline.OptionError, match="other data"),
    ):
        ours.load_state_dict(theirs.state_dict())


def test_a_launcher_makes_the_ranks_explicit(served, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(feedline.OptionError, match=r"WORLD_SIZE is 2.*rank=.auto"):
        served.connect(batch_size=8)
    with pytest.raises(feedline.OptionError, match="needs rank"):
        served.connect(batch_size=8, world_size=2)
    with served.connect(batch_size=8, rank=0, world_size=1) as stream:
        assert len(stream) == 7


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 51, "drop_last": True}, "leaves no batch"),
        ({"batch_size": 1, "rank": 0, "world_size": 3}, "batch_size of 2 or more"),
        ({"batch_size": 4, "rank": 0, "world_size": 51}, "fewer ranks"),
    ],
)
def test_an_epoch_that_cannot_be_shared_out_is_an_error_at_the_call(served, options, words):
    with pytest.raises(feedline.OptionError, match=words):
        served.connect(**options)


@pytest.mark.filterwarnings("ignore:The last pass")
def test_a_look_that_takes_the_last_step_of_an_epoch_is_still_only_a_look(served):
    with served.connect(batch_size=5, rank=0, world_size=2) as stream:
        stream.load_state_dict(stream.state_dict() | {"samples": 40})
        assert frozen([next(iter(stream))]) == frozen(stream)
        assert stream.epoch == 1
