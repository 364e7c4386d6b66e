"""A batch is the trainer's for as long as it likes, and memory stays bounded by credit."""

import gc
import itertools
import os

import numpy as np
import psutil
import pytest

from tests.pictures import frozen
from tests.processes import linux_only, output_of, python, slots_of, wait_until

KEEP_EVERYTHING = """
    import json, resource, sys, zlib
    import feedline
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    folder, to, transport = sys.argv[1:]
    kept, sums = [], []
    with feedline.load(folder, batch_size=2, normalize=None, workers=2, to=to, transport=transport) as stream:
        while len(kept) < 2000:
            for batch in stream:
                part = batch["image"][1:, ::2].reshape(-1, 12, 32, 3) if len(kept) % 2 else batch["image"]
                part[0, 0] = len(kept) % 251
                kept.append(part)
                sums.append(zlib.crc32(bytes(part.reshape(-1).tolist())))
    print(json.dumps([len(set(sums)), sums == [zlib.crc32(bytes(part.reshape(-1).tolist())) for part in kept]]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("to", "transport"),
    [("numpy", "auto"), ("numpy", "frames"), pytest.param("torch", "auto", marks=pytest.mark.extras)],
)
def test_two_thousand_batches_and_slices_are_kept_and_changed_with_few_descriptors(pets, to, transport):
    pytest.importorskip(to)
    distinct, intact = output_of(python(KEEP_EVERYTHING, pets.folder, to, transport))
    assert distinct > 1500 and intact


def test_a_slice_alone_keeps_its_batch_from_being_overwritten(served):
    with served.connect(batch_size=2) as stream:
        corner = next(iter(stream))["image"].transpose(0, 3, 1, 2)[1, :, :3]
        original = corner.copy()
        gc.collect()
        for _ in range(4):
            for batch in stream:
                batch["image"][:] = -1
    assert np.array_equal(corner, original)


def test_scribbling_on_batches_changes_no_later_one(served):
    with served.connect(batch_size=4, shuffle=False) as stream:
        passes = [[], []]
        for seen in passes:
            for batch in stream:
                seen += frozen([batch])
                for array in batch.values():
                    array[...] = 9
    assert passes[0] == passes[1]


@linux_only
def test_slots_are_reused_and_all_go_when_the_stream_closes(serve, pets):
    daemon, before = serve(pets.folder, "--workers", 1), slots_of(os.getpid())
    [worker] = daemon.worker_pids()
    with daemon.connect(batch_size=1, prefetch=4) as stream:
        assert len({batch["image"].ctypes.data for _ in range(6) for batch in stream}) <= 8
        assert stream.stats()["transport"] == "shared memory"
        assert 1 <= len(slots_of(worker)) <= 8
    assert slots_of(os.getpid()) <= before
    wait_until(lambda: not slots_of(worker))


@linux_only
def test_a_batch_kept_from_each_of_many_streams_costs_no_descriptor(served):
    def first_batch():
        with served.connect(batch_size=2) as stream:
            return next(iter(stream))

    kept = [first_batch()]
    descriptors = psutil.Process().num_fds()
    kept += [first_batch() for _ in range(30)]
    assert psutil.Process().num_fds() <= descriptors
    assert frozen(kept) == frozen(kept[:1]) * 31


def test_a_stalled_trainer_stops_its_own_production_and_nobody_elses(serve, pets):
    daemon = serve(pets.folder, "--workers", 1)
    with daemon.connect(batch_size=2, prefetch=5) as stalled, daemon.connect(batch_size=10) as other:
        next(iter(stalled))
        assert sum(len(batch["index"]) for _ in range(20) for batch in other) == 1000
        daemon.wait_until_idle()
        assert {client["batch_size"]: client["batches"] for client in daemon.status()["clients"]}[2] == 1 + 5


def test_prefetch_runs_across_the_end_of_an_epoch(serve, pets):
    daemon = serve(pets.folder, "--workers", 1)
    with daemon.connect(batch_size=10, prefetch=4) as stream:
        list(stream)
        wait_until(lambda: daemon.status()["clients"][0]["batches"] == 5 + 4)
        assert len(list(itertools.islice(stream, 4))) == 4
        daemon.wait_until_idle()
        assert daemon.status()["clients"][0]["batches"] <= 5 + 4 + 4, "what was made ahead was made again"
