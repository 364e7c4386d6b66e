"""What the supervisors' pulses show: which streams advance, what holds the others up, and which work should move."""

from collections.abc import Iterable
from typing import NamedTuple

from feedline.core import urls
from feedline.loader.dispatch import Dispatcher
from feedline.loader.sessions import Session, Worker
from feedline.protocol.messages import OWN_HOST, Activity, Pulse

_SECONDS_STALLED = 1.5  # Until just after the next pulse, which renews it.
_SECONDS_FOR_A_FIRST_CALL = 2


class _Sample(NamedTuple):
    """An entry of `Pulse.samples`, without its worker."""

    task: int
    row: int
    step: int
    activity: int
    seconds: int


class Stalls:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._isolation = dispatcher, dispatcher.placement.isolation
        self._stalled: dict[Worker, float] = {}
        """The workers that are slow to read a sample, and until when they get no work."""

    def take_pulse(self, pulse: Pulse, now: float) -> None:
        by_name: dict[str, list[_Sample]] = {}
        for name, *fields in pulse.samples:
            by_name.setdefault(name, []).append(_Sample(*fields))
        found = [(w, by_name[w.hello.worker]) for w in self._dispatcher.roster if w.hello.worker in by_name]
        for worker, samples in found:
            for sample in samples:
                self._note(worker, sample, now)
        for worker, samples in found:  # Only now is it known which workers are free to take work over.
            if any(sample.seconds and sample.activity == Activity.READING for sample in samples):
                self._relieve_of_reading(worker, samples, now)
            elif worker in self._isolation.occupied:
                self._relieve_of_transform(worker, samples, now)

    def _note(self, worker: Worker, sample: _Sample, now: float) -> None:
        task = worker.tasks.get(sample.task)
        if sample.seconds and sample.activity in (Activity.TRANSFORMING, Activity.FIRST_CALL):
            self._isolation.note_slow_call(worker, task, now)
        if task is None or sample.row not in task.rows:
            return
        if (sample.row, sample.step) not in task.seen:
            task.seen.add((sample.row, sample.step))
            task.session.progress += 1
            task.held_up_for = 0
        elif sample.seconds > task.held_up_for:
            task.holdup, task.held_up_for = _holdup(worker, task.path(sample.row), sample.activity), sample.seconds
        if sample.activity != Activity.FIRST_CALL:
            task.longest_step = max(task.longest_step, sample.seconds)

    def _relieve_of_reading(self, worker: Worker, samples: list[_Sample], now: float) -> None:
        """Moves what a worker has not begun, so that one trainer's slow file holds up no other's batch."""
        worker.is_stalled, self._stalled[worker] = True, now + _SECONDS_STALLED
        in_hand = {sample.task for sample in samples}
        for task in [task for number, task in worker.tasks.items() if number not in in_hand]:
            self._dispatcher.requeue(task, worker)

    def _relieve_of_transform(self, worker: Worker, samples: list[_Sample], now: float) -> None:
        """Moves what a worker in a slow call would make late, if there is a better worker for it."""
        in_hand = {sample.task: sample for sample in samples if sample.activity != Activity.WAITING}
        for number, task in reversed(list(worker.tasks.items())):
            if sample := in_hand.get(number):
                # Another worker may be past its first call. A task moves once, since its own sample may be the cause.
                usual = _SECONDS_FOR_A_FIRST_CALL if sample.activity == Activity.FIRST_CALL else task.patience
                is_late = sample.seconds >= usual and task.session.batches > 0 and not task.was_moved
            else:
                # A slow task that has begun stays, since its finished samples would have to be made again.
                is_late = not (task.seen and task.session in self._isolation.slow)
            if is_late and worker in self._isolation.avoided_by(task.session, now):
                task.was_moved |= sample is not None
                self._dispatcher.requeue(task, worker)

    def tick(self, sessions: Iterable[Session], now: float) -> None:
        for worker in [worker for worker, until in self._stalled.items() if now >= until]:
            del self._stalled[worker]
            worker.is_stalled = False
        for task, worker in self._isolation.tick(sessions, now):
            self._dispatcher.requeue(task, worker)


def _holdup(worker: Worker, path: str, activity: int) -> str:
    who = "A worker" if worker.host.id == OWN_HOST else worker.name
    if activity == Activity.FIRST_CALL:
        return f"{who} is stuck in its first call of the transform, on {path}. If that loads a model, raise timeout."
    if activity == Activity.TRANSFORMING:
        return f"{who} is stuck transforming {path}. Check the transform, or raise timeout."
    causes = "the store and the network" if urls.is_url(path) else "that file and its disk"
    return f"{who} is stuck reading or decoding {path}. Check {causes}, or raise timeout."
