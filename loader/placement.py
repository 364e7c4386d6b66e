"""Which worker gets a task. Batches are delivered in order, so one late worker or link would hold up all the rest."""

from collections.abc import Collection, Iterator

from feedline.loader.credit import LIGHT_TASKS_PER_WORKER
from feedline.loader.isolation import Isolation
from feedline.loader.members import Host
from feedline.loader.registry import Registry
from feedline.loader.sessions import Session, Task, Worker
from feedline.protocol.messages import Done, LateFetch

# One task running and one waiting: the worker never idles for a round trip, and a slow worker holds up little work.
# Light tasks take less time than a round trip, so more of them wait.
_FULL, _ORDINARY, _LIGHT = LIGHT_TASKS_PER_WORKER, LIGHT_TASKS_PER_WORKER // 2, 1
_HEAVY_SECONDS = 1.0
_LATE, _KEEPING_UP = 3.0, 1.5
"""Thresholds, as multiples of another host's time for a batch. They allow for a task waiting behind one other."""
_NEVER_LATE_SECONDS, _LATE_FOR_AN_UNTRIED_HOST = 0.05, 1.0
_LONGEST_BACKOFF = 30.0
_MOST_AFFINITIES = 1 << 16
_FULL_CACHE = 0.99


class Placement:
    def __init__(self, registry: Registry, isolation: Isolation) -> None:
        self._registry = registry
        self.isolation = isolation
        self.heavy: set[Session] = set()
        """The sessions whose batches take so long that others must not wait for them. Their tasks do not count towards
        a worker's load, and the worker time-slices them with other tasks.
        """
        self._affinities: dict[tuple[str, str, int], Host] = {}
        """The host that first made each batch of an unshuffled stream, and so has it cached. A shuffled batch is spread
        over all hosts' caches, so choosing a host for it gains little.
        """

    def least_busy(self, now: float, avoided: Collection[Host | Worker] = (), full: int = _FULL) -> Worker | None:
        """Returns the least loaded worker with room for a task, or None. A worker with strikes has room for one."""
        best = None
        for worker in self._registry.workers.values():
            if worker.load < full:
                load = worker.load + _ORDINARY if worker.strikes else worker.load
                if load < full and worker.is_usable(now) and worker.is_outside(avoided):
                    best, full = worker, load
                    if not load:
                        break
        return best

    def for_session(self, session: Session, least_busy: Worker | None, now: float) -> Worker | None:
        """Returns the worker for the session's next task, or None if it has to wait."""
        avoided = self._avoided(session, now)
        if session in self.heavy:
            own = {w: sum(task.session is session for task in w.tasks.values()) for w in self._registry}
            fitting = [
                w for w in own if own[w] < (1 if w.strikes else 2) and w.is_usable(now) and w.is_outside(avoided)
            ]
            return min(fitting, key=lambda worker: (own[worker], len(worker.tasks)), default=None)
        if least_busy and self._affinities and (cache_host := self._affinities.get(_batch_of(session.queue[0]))):
            others = avoided | {host for host in self._registry.hosts.values() if host is not cache_host}
            if preferred := self.least_busy(now, others, 2 * _FULL):
                return preferred
        return self.least_busy(now, avoided) if least_busy and not least_busy.is_outside(avoided) else least_busy

    def _avoided(self, session: Session, now: float) -> set[Host | Worker]:
        avoided: set[Host | Worker] = {*session.links.avoided(self._usable_hosts(now), now)} if session.links else set()
        return avoided | self.isolation.avoided_by(session, now)

    def _usable_hosts(self, now: float) -> set[Host]:
        return {worker.host for worker in self._registry.workers.values() if worker.is_usable(now)}

    def give(self, task: Task, worker: Worker, now: float) -> None:
        task.weight = 0 if task.session in self.heavy else _LIGHT if task.session.is_light else _ORDINARY
        task.worker, task.since, task.longest_step = worker, now, 0
        worker.take(task)
        task.session.links.used(worker.host, now)
        if len(self._registry.hosts) > 1:  # Idle workers take turns, which spreads the buffers over the hosts.
            self._registry.workers[worker.peer] = self._registry.workers.pop(worker.peer)

    def note(self, task: Task, worker: Worker, done: Done, now: float) -> None:
        session, host = task.session, worker.host
        if session.transform is not None:
            self.isolation.note_tried(session)
            self.isolation.occupied.pop(worker, None)
        if session in self.heavy and sum(done.seconds) < _HEAVY_SECONDS / 2 * worker.hello.threads:
            self.heavy.remove(session)
        seconds, worker.reported = now - max(task.since, worker.reported), now
        if len(self._registry.hosts) == 1:
            worker.strikes = 0
            return
        session.pace[host] = (3 * session.pace.get(host, seconds) + seconds) / 4
        if worker.strikes:
            best = min(pace for each, pace in session.pace.items() if each.workers)
            keeps_up = seconds <= max(_KEEPING_UP * best, _NEVER_LATE_SECONDS / _LATE)
            worker.strikes = 0 if keeps_up else 1
        if not session.spec.shuffle and session.spec.weights is None and host.cache.budget:
            if len(self._affinities) >= _MOST_AFFINITIES:
                self._affinities.clear()
            cache_host = self._affinities.get(batch := _batch_of(task))
            is_full = host.cache.used > _FULL_CACHE * host.cache.budget
            if done.hits == len(task.rows) or not (is_full or (cache_host and cache_host.workers)):
                self._affinities[batch] = host
            elif cache_host is host:
                del self._affinities[batch]

    def late(self, now: float) -> Iterator[tuple[Task, Worker, Worker]]:
        """Yields (task, its worker, idle worker) for tasks that another host would have finished long ago.

        A task moves at most once, since it may be the task that is slow.
        """
        idle: dict[Host, list[Worker]] = {}
        for worker in self._registry:
            if not worker.tasks and not worker.strikes and worker.is_usable(now):
                idle.setdefault(worker.host, []).append(worker)
        for worker in self._registry if idle else ():
            for task in list(worker.tasks.values()):
                if now - task.since > _NEVER_LATE_SECONDS and not (task.was_moved or task.alone):
                    session = task.session
                    for host in [each for each in idle if each is not worker.host and not session.links.is_slow(each)]:
                        pace = session.pace.get(host)
                        if idle[host] and now - task.since > (_LATE * pace if pace else _LATE_FOR_AN_UNTRIED_HOST):
                            if pace and task.since >= worker.struck:
                                _strike(worker, now)
                            task.was_moved = True
                            yield task, worker, idle[host].pop()
                            break

    def take_late_fetches(self, session: Session, fetches: list[LateFetch], now: float) -> list[Host]:
        """Returns the hosts whose pixels are to be made again elsewhere."""
        workers = {worker.hello.worker: worker for worker in self._registry}
        late: dict[Host, tuple[float, float]] = {}
        for fetch in fetches:
            if worker := workers.get(fetch.worker):
                waited, silent = fetch.seconds_waited, fetch.seconds_silent
                before = late.get(worker.host, (waited, silent))
                late[worker.host] = max(waited, before[0]), min(silent, before[1])
        is_one_idle = any(not w.tasks and w.host not in late and w.is_usable(now) for w in workers.values())
        for host, (waited, _) in late.items():
            batches = sum(task.worker is not None and task.worker.host is host for task in session.tasks.values())
            session.links.note_late(host, waited, batches, is_one_idle, now)
        hosts = self._usable_hosts(now)
        return [host for host, (_, silent) in late.items() if session.links.give_up(host, silent, hosts, now)]

    def tick(self, now: float) -> None:
        for worker in self._registry:
            for task in worker.tasks.values():
                if task.weight and now - max(task.since, worker.reported) > _HEAVY_SECONDS:
                    self.heavy.add(task.session)
                    worker.load, task.weight = worker.load - task.weight, 0
        if not any(worker.is_usable(now) for worker in self._registry):
            for worker in self._registry:
                worker.backoff_until = 0


def _batch_of(task: Task) -> tuple[str, str, int]:
    session = task.session
    return "" if session.spec.shuffle else session.dataset.name, session.stream_data.selection.digest, task.start


def _strike(worker: Worker, now: float) -> None:
    worker.strikes, worker.struck = worker.strikes + 1, now
    if worker.strikes > 1:
        worker.backoff_until = now + min(2.0 ** min(worker.strikes - 1, 8), _LONGEST_BACKOFF)
