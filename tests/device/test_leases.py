"""Copies that finish late: no slot is written again, or unmapped, while one may still read it."""

import contextlib
import gc
import os
import signal
import warnings

import pytest

import feedline
from tests.pictures import rows
from tests.processes import linux_only, wait_until

torch = pytest.importorskip("torch")
from feedline.client.device import backends, sink
from feedline.protocol.messages import HELD_BATCHES
from feedline.torch import DataLoader
from tests.device.simulation import Stream

pytestmark = [pytest.mark.extras, linux_only]
OPTIONS = {"batch_size": 2, "normalize": None, "prefetch": 2}
CYCLES = 20_000_000
"""How long a real GPU is kept busy before each copy: about 10 ms."""


@pytest.fixture(scope="module")
def wanted(noise):
    """The images of three epochs."""
    with feedline.load(noise, workers=0, to="torch", **OPTIONS) as stream:
        return torch.cat([batch["image"] for _ in range(3) for batch in stream])


@pytest.fixture(autouse=True)
def _no_collector():
    """No release may wait for the collector of reference cycles."""
    gc.disable()
    yield
    gc.enable()


def wait_for_the_workers(stream):
    """Waits until every batch that the stream has asked for has arrived."""
    prefetcher = stream._source
    wait_until(lambda: prefetcher._receive() or all(each.result or not each.number for each in prefetcher._window))


class Delayed(backends.Backend):
    """The CPU, with copies that run only when the test says so."""

    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.stream, self.addresses = Stream(None, "cpu"), []

    def copy(self, tensor):
        self.addresses += [tensor.data_ptr()] * (tensor.ndim == 4)
        return self.stream.start(tensor)

    def record(self):
        return self.stream.record_event()

    def hand_over(self, event, copies):
        """Like CUDA, it only orders the trainer's later work after the copies."""


@pytest.fixture
def delayed(monkeypatch):
    monkeypatch.setattr(sink, "backend_of", lambda device, backend=Delayed(): backend)  # noqa: B008
    return sink.backend_of("cpu")


@pytest.mark.parametrize("transport", ["auto", "frames"])
@pytest.mark.parametrize("lag", [5, 1000])
def test_a_slot_is_held_until_a_delayed_copy_has_finished_and_is_then_reused(daemon, delayed, transport, lag):
    options, images = OPTIONS | {"batch_size": 4, "shuffle": False}, []
    with daemon.connect("noise", device="cpu", transport=transport, **options) as stream:
        for step, batch in enumerate(batch for _ in range(8) for batch in stream):
            images.append(batch["image"])
            wait_for_the_workers(stream)  # By now, every slot that was released has been written again.
            delayed.stream.run(until=len(batch) * (step - lag))
        assert delayed.stream.pending
        delayed.stream.run(until=delayed.stream.queued)
    with daemon.connect("noise", to="torch", **options) as plain:
        assert torch.equal(torch.cat(images), torch.cat([batch["image"] for batch in plain] * 8))
    assert lag > len(images) or len(set(delayed.addresses)) <= 16


def test_the_next_batch_is_copied_during_a_step_on_a_side_stream_from_slots_that_are_pinned_once(daemon, gpu, wanted):
    with daemon.connect("noise", device="cuda", **OPTIONS) as stream:
        for step, batch in enumerate(batch for _ in range(3) for batch in stream):
            assert torch.equal(batch["image"], wanted[2 * step : 2 * step + 2])
            sent = [each for each in gpu.copies if len(each.shape) == 4]
            assert len(sent) == step + 2 or not step
            wait_for_the_workers(stream)
        assert len(sent) == 37 and all(each.is_direct for each in sent)
        assert {each.stream for each in gpu.copies} == {gpu.streams[2]} and not gpu.synchronizations
        assert gpu.recorded == [gpu.streams[0]] * 36 * len(batch)
        assert 2 <= len(gpu.registrations) == len(gpu.registered) <= 5


def test_a_stream_that_is_dropped_during_a_copy_unpins_after_it_and_before_unmapping(daemon, gpu, wanted):
    gpu.lags = True
    image = next(iter(daemon.connect("noise", device="cuda", **OPTIONS)))["image"]
    assert gpu.registrations and not gpu.registered
    assert torch.equal(image, wanted[:2])


def test_a_worker_that_dies_during_copies_costs_no_batch(serve, noise, gpu, wanted):
    gpu.lags, daemon, images = True, serve(noise, "--workers", 1), []
    with daemon.connect(device="cuda", **OPTIONS) as stream:
        for batch in stream:
            images.append(batch["image"])
            if len(images) == 4:
                os.kill(daemon.worker_pids()[0], signal.SIGKILL)
    assert torch.equal(torch.cat(images), wanted[:24])


def test_a_refusal_to_pin_costs_one_warning_and_leaves_no_error_for_the_trainer(daemon, gpu, wanted):
    gpu.refuses_to_pin = True
    with daemon.connect("noise", device="cuda", **OPTIONS) as stream, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert torch.equal(torch.cat([batch["image"] for batch in stream]), wanted[:24])
    assert ["refused to pin" in str(each.message) and "(out of memory)" in str(each.message) for each in caught] == [
        True
    ]
    assert len(gpu.registrations) <= 5


def test_cuda_without_an_index_follows_the_current_device(daemon, gpu):
    with daemon.connect("noise", device="cuda", **OPTIONS) as stream:
        gpu.current = 1
        list(stream)
    assert {each.stream.device.index for each in gpu.copies} == {1}


def test_looking_ahead_changes_neither_peek_nor_set_epoch_nor_the_state(daemon, device):
    def story(**options):
        def step(batches):
            batch = next(batches)
            wait_for_the_workers(stream)
            return rows([batch]), batch["image"].cpu().numpy().tobytes(), stream.state_dict(), stream.stats()["samples"]

        with daemon.connect("noise", batch_size=2, prefetch=3, **options) as stream:
            batches = iter(stream)
            told = [step(batches), step(batches)]
            for _ in range(2):
                told.append(step(iter([peeked := stream.peek()])))
                peeked["image"].zero_()
            told += [step(batches), step(batches)]
            stream.set_epoch(5)
            told += [step(batches := iter(stream)), step(batches), rows(batches), rows(stream)]
            stream.load_state_dict(told[1][2])
            return [*told, step(iter(stream))]

    assert story(device=device) == story(to="torch")


def test_a_bad_file_is_reported_when_its_batch_is_due(serve, tmp_path, noise):
    for number, path in enumerate(sorted(noise.glob("a/*"))[:6]):
        (tmp_path / f"{number}.bmp").write_bytes(path.read_bytes()[: 99 if number == 3 else None])
    daemon, seen = serve(tmp_path, "--workers", 1), []
    with (
        daemon.connect(batch_size=1, shuffle=False, device="cpu") as stream,
        pytest.raises(feedline.DataError, match=r"3\.bmp"),
    ):
        for batch in stream:
            seen += rows([batch])
            wait_for_the_workers(stream)
    assert seen == [0, 1, 2] and stream.state_dict()["samples"] == 3


def test_a_failure_of_the_copy_ahead_is_not_the_present_batchs(daemon, monkeypatch, wanted):
    real, failures = backends.Backend.copy, []

    def copy(backend, tensor):
        if tensor.ndim == 4 and torch.equal(tensor, wanted[6:8]) and not failures:
            failures.append(len(images))
            raise torch.cuda.OutOfMemoryError
        return real(backend, tensor)

    monkeypatch.setattr(backends.Backend, "copy", copy)
    images = []
    with daemon.connect("noise", device="cpu", **OPTIONS) as stream:
        for batch in stream:
            images.append(batch["image"])
            wait_for_the_workers(stream)
    assert failures == [2] and torch.equal(torch.cat(images), wanted[:24])


def numbered(count=40):
    """Each batch of one sample is large enough to be pinned, and no two are equal."""
    return torch.utils.data.TensorDataset(torch.arange(count * 40_000.0).view(count, -1))


@pytest.mark.parametrize("on_a_side_stream", [False, True])
def test_a_pinned_batch_that_is_dropped_during_the_trainers_copy_keeps_its_slot(gpu, on_a_side_stream):
    dataset, copies, side = numbered(), [], gpu.new_stream("cuda:1")
    with DataLoader(dataset, num_workers=1, prefetch_factor=1, pin_memory=True) as loader:
        for batch in loader:
            with gpu.using(side) if on_a_side_stream else contextlib.nullcontext():
                copies.append(batch.pop().to("cuda", non_blocking=True))
        assert all(each.is_direct for each in gpu.copies)
        assert len(gpu.registrations) <= HELD_BATCHES + 3 and gpu.synchronizations <= len(dataset) // 6
    assert torch.equal(torch.cat(copies), dataset.tensors[0])


class SelfMoving:
    def __init__(self, samples):
        self.values = samples[0][0]

    def to(self, device):
        return self.values.to(device, non_blocking=True)


def test_a_batch_that_starts_its_own_copy_keeps_its_slot(gpu):
    with DataLoader(numbered(), num_workers=1, prefetch_factor=1, collate_fn=SelfMoving, device="cuda") as loader:
        copies = list(loader)
        assert all(each.is_direct for each in gpu.copies)
    assert torch.equal(torch.stack(copies), numbered().tensors[0])


def test_pinned_batches_can_all_be_kept(gpu):
    with DataLoader(dataset := numbered(), num_workers=1, pin_memory=True) as loader:
        kept = [batch for (batch,) in loader]
    assert torch.equal(torch.cat(kept), dataset.tensors[0])
    assert sum(map(gpu.is_registered, kept)) == HELD_BATCHES


def test_pin_memory_on_a_real_gpu_with_a_busy_side_stream(cuda):
    dataset, copies, side = numbered(), [], torch.cuda.Stream()
    with DataLoader(dataset, num_workers=1, prefetch_factor=1, pin_memory=True) as loader:
        for batch in loader:
            assert batch[0].is_pinned()
            with torch.cuda.stream(side):
                torch.cuda._sleep(CYCLES)
                copies.append(batch.pop().to(cuda, non_blocking=True))
    torch.cuda.synchronize()
    assert torch.equal(torch.cat(copies).cpu(), dataset.tensors[0])


@pytest.mark.filterwarnings("error::feedline.FeedlineWarning")
@pytest.mark.parametrize("busy", ["the side stream", "the trainer's stream"])
def test_device_on_a_real_gpu_that_lags(daemon, cuda, wanted, busy):
    side, images = backends.backend_of(torch.device(cuda)), []
    with daemon.connect("noise", device=cuda, **OPTIONS) as stream:
        for batch in (batch for _ in range(3) for batch in stream):
            with side.copying() if busy == "the side stream" else contextlib.nullcontext():
                torch.cuda._sleep(CYCLES)
            images.append(batch.pop("image").clone())
    assert torch.equal(torch.cat(images).cpu(), wanted)


def test_a_real_refusal_to_pin_leaves_cuda_usable(cuda):
    backend, pinned = backends.backend_of(torch.device(cuda)), torch.empty(1 << 20).pin_memory()
    assert backend.pin(pinned.data_ptr(), 1 << 20)
    assert torch.ones(3, device=cuda).sum().item() == 3
