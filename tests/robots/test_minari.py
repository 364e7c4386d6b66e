"""Minari's datasets against Minari itself."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import feedline
from tests.robots.array_sets import assert_same, everything, frames, indexed, numbers

minari = pytest.importorskip("minari")
pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("error::feedline.FeedlineWarning")]
FLAT = ("actions", "rewards", "terminations", "truncations")


def write(folder, space, observations, **options):
    """Returns the episodes as Minari reads them back."""
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    folder.mkdir(exist_ok=True)
    storage = MinariStorage.new(folder / "data", space, spaces.Discrete(9), **options)
    for at, length in enumerate((3, 5)):
        last = [False] * (length - 1)
        flags = {"terminations": [*last, at == 0], "truncations": [*last, at == 1]}
        steps = {"actions": list(range(length)), "rewards": [0.5 * step for step in range(length)]}
        storage.update_episodes([EpisodeBuffer(observations=observations(at, length + 1), **steps, **flags)])
    return list(MinariStorage.read(folder / "data").get_episodes([0, 1]))


@pytest.mark.parametrize("below", ["", "D4RL/door/human-v2", "D4RL/door/human-v2/data/main_data.hdf5"])
def test_the_real_dataset_has_minaris_transitions(real_data, below):
    episodes = list(minari.MinariDataset(real_data / "robots/minari/D4RL/door/human-v2/data"))
    table = feedline.index(real_data / "robots/minari" / below)
    for key in FLAT:
        assert_same(table[key], np.concatenate([getattr(each, key) for each in episodes]))
    batch = everything(table, transitions=True, batch_size=4096)
    assert_same(batch["observations"], np.concatenate([each.observations[:-1] for each in episodes]))
    assert_same(batch["next_observations"], np.concatenate([each.observations[1:] for each in episodes]))


@pytest.mark.parametrize("jpeg_encoding", [True, False])
def test_a_dict_of_observations_with_images(tmp_path, jpeg_encoding):
    def observations(seed, count):
        return {
            "front": frames(seed, count, 32, 40),
            "still": frames(seed, 1, 32, 32).repeat(count, 0),  # JPEGs of one length are stored in another way.
            "grey": frames(seed, count, 32, 32)[..., 0],
            "grid": frames(seed, count, 7, 7),
            "state": numbers(seed, count, 2),
            "mission": [f"go{seed}{at}" for at in range(count)],
        }

    some = {key: each[0] for key, each in observations(0, 1).items() if key != "mission"}
    boxes = {key: spaces.Box(0, 255, each.shape, each.dtype) for key, each in some.items()}
    episodes = write(
        tmp_path, spaces.Dict(boxes | {"mission": spaces.Text(9)}), observations, jpeg_encoding=jpeg_encoding
    )
    table = feedline.index(tmp_path)
    batch = everything(table, transitions=True)
    for key in some:
        values = [each["observations"][key] for each in episodes]
        values = [np.stack([each] * 3, -1) for each in values] if key == "grey" else values
        assert_same(batch[f"observations/{key}"], np.concatenate([each[:-1] for each in values]))
        assert_same(batch[f"next_observations/{key}"], np.concatenate([each[1:] for each in values]))
    assert batch["observations/mission"].tolist() == [f"go{at}{step}" for at in (0, 1) for step in range(3 + 2 * at)]
    assert np.flatnonzero(batch["terminated"]).tolist() == [2] and np.flatnonzero(batch["truncated"]).tolist() == [7]
    assert table["observations/grid"].shape == (8, 7, 7, 3)


def test_episodes_that_the_metadata_lists_are_missed(tmp_path):
    write(tmp_path, spaces.Box(-9, 9, (2,)), lambda seed, count: numbers(seed, count, 2))
    (tmp_path / "data/metadata.json").write_text(json.dumps({"total_episodes": 3}), "utf-8-sig")
    table, warning = indexed(tmp_path)
    assert len(table) == 8 and "has 2 episodes, and its metadata.json lists 3" in warning


def test_a_dataset_in_arrow_is_refused(tmp_path):
    write(tmp_path, spaces.Box(-9, 9, (2,)), lambda seed, count: numbers(seed, count, 2), data_format="arrow")
    with pytest.raises(feedline.DataError, match='whose data_format is "hdf5"'):
        feedline.index(tmp_path)
