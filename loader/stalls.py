"""What the supervisors' pulses show: which streams advance, what holds the others up, and which work should move."""

from collections.abc import Iterable

from feedline.core import time_limits, urls
from feedline.loader.dispatch import Dispatcher
from feedline.loader.sessions import Session, Task, Worker
from feedline.protocol.messages import OWN_HOST, Abandoned, Activity, Pulse, SampleInProgress

_SECONDS_STALLED = 1.5  # Until just after the next pulse, which renews it.
_SECONDS_FOR_A_FIRST_CALL = 2
_IN_A_CALL = (Activity.TRANSFORMING, Activity.FIRST_CALL)


class Stalls:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._isolation = dispatcher, dispatcher.placement.isolation
        self._stalled: dict[Worker, float] = {}
        """The workers that are slow to read a sample, and until when they get no work."""
        self._callers: dict[Worker, tuple[int, Session]] = {}
        """The task number and session of each worker's latest transform call. They stay here when the task moves."""

    def take_pulse(self, pulse: Pulse, now: float) -> list[Abandoned]:
        """Handles a supervisor's pulse, and returns the replies to it."""
        by_name: dict[str, list[SampleInProgress]] = {}
        for sample in pulse.samples:
            by_name.setdefault(sample.worker, []).append(sample)
        found = [(w, by_name[w.hello.worker]) for w in self._dispatcher.registry if w.hello.worker in by_name]
        for worker, samples in found:
            for sample in samples:
                self._note(worker, sample, now)
        for worker, samples in found:  # Only now is it known which workers are free to take work over.
            if any(sample.seconds and sample.activity == Activity.READING for sample in samples):
                self._relieve_of_reading(worker, samples, now)
            elif worker in self._isolation.occupied:
                self._relieve_of_transform(worker, samples, now)
        return [Abandoned(w.hello.worker) for w, samples in found for each in samples if self._is_abandoned(w, each)]

    def _is_abandoned(self, worker: Worker, sample: SampleInProgress) -> bool:
        """Whether a call has long outlived its stream. That stream's timeout must no longer keep the worker busy."""
        if sample.activity not in _IN_A_CALL or sample.seconds < time_limits.ABANDONED_CALL:
            return False
        number, session = self._callers.get(worker, (0, None))
        return session is None or number != sample.task or session.has_ended

    def _note(self, worker: Worker, sample: SampleInProgress, now: float) -> None:
        task = worker.tasks.get(sample.task)
        if sample.seconds and sample.activity in _IN_A_CALL:
            self._isolation.note_slow_call(worker, task, now)
        if task is None or not task.has(sample.row):
            return
        if sample.activity in _IN_A_CALL:
            self._callers[worker] = sample.task, task.session
        if sample.activity == Activity.TRANSFORMING:
            self._isolation.note_tried(task.session)
        if (sample.row, sample.step) not in task.seen:
            task.seen.add((sample.row, sample.step))
            task.session.progress += 1
            task.stall_seconds *= bool(task.own_time_limit)  # Once it has been stuck, that stays the likeliest cause.
        elif sample.seconds > task.stall_seconds:
            task.stall_reason, task.stall_seconds = (
                _stall_reason(worker, task, sample),
                sample.seconds,
            )
        if sample.activity != Activity.FIRST_CALL:
            task.longest_step = max(task.longest_step, sample.seconds)

    def _relieve_of_reading(self, worker: Worker, samples: list[SampleInProgress], now: float) -> None:
        """Requeues the tasks that a worker has not begun, so that one trainer's slow file delays no other trainer."""
        worker.is_stalled, self._stalled[worker] = True, now + _SECONDS_STALLED
        running = {sample.task for sample in samples}
        for task in [task for number, task in worker.tasks.items() if number not in running]:
            self._dispatcher.requeue(task, worker)

    def _relieve_of_transform(self, worker: Worker, samples: list[SampleInProgress], now: float) -> None:
        """Requeues the tasks that a worker's slow call would delay, if there is a better worker for them."""
        running = {sample.task: sample for sample in samples if sample.activity != Activity.WAITING}
        for number, task in reversed(list(worker.tasks.items())):
            if (sample := running.get(number)) is None:
                # A slow task that has begun stays, since its finished samples would have to be made again.
                is_late = not (task.seen and self._isolation.is_slow(task.session))
            elif sample.activity == Activity.FIRST_CALL:
                is_late = sample.seconds >= _SECONDS_FOR_A_FIRST_CALL and task.session.batches > 0
            else:  # The call may hang. But the sample may also be slow anywhere, so the task moves only once.
                is_late = sample.seconds >= task.time_limit and task.session.batches > 0 and not task.was_moved
            if is_late and worker in self._isolation.avoided_by(task.session, now):
                task.was_moved |= sample is not None and sample.activity == Activity.TRANSFORMING
                self._dispatcher.requeue(task, worker)

    def tick(self, sessions: Iterable[Session], now: float) -> None:
        for worker in [worker for worker, until in self._stalled.items() if now >= until]:
            del self._stalled[worker]
            worker.is_stalled = False
        self._callers = {worker: last for worker, last in self._callers.items() if worker in self._dispatcher.registry}
        for task, worker in self._isolation.tick(sessions, now):
            self._dispatcher.requeue(task, worker)


def _stall_reason(worker: Worker, task: Task, sample: SampleInProgress) -> str:
    path, activity = task.path(sample.row), sample.activity
    who = "A worker" if worker.host.id == OWN_HOST else worker.name
    if task.session.objects:
        return f"{who} is stuck on {path}. Check the dataset, or raise timeout."
    if activity == Activity.FIRST_CALL:
        return f"{who} is stuck in its first call of the transform, on {path}. If that loads a model, raise timeout."
    if activity == Activity.TRANSFORMING:
        return f"{who} is stuck transforming {path}. Check the transform, or raise timeout."
    causes = "the store and the network" if urls.is_url(path) else "that file and its disk"
    return f"{who} is stuck reading or decoding {path}. Check {causes}, or raise timeout."
