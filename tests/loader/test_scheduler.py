"""The scheduler among simulated workers and clients, under any order of deaths, delays and duplicates."""

import collections
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import Spec
from feedline.core import time_limits
from feedline.formats import index
from feedline.loader.budget import Budget
from feedline.protocol import messages as m
from tests.loader.stepping import SteppedScheduler

SAMPLES, BATCH, CREDIT = 24, 3, 3
TABLES = {"set": index([f"/nowhere/{i}.jpg" for i in range(SAMPLES)])}


class Client:
    """Wants one unshuffled epoch, and reads each batch from the slot that it is told."""

    def __init__(self, world, peer, on_error):
        self.world, self.peer, self.token = world, peer, 0
        self.spec = Spec(batch_size=BATCH, shuffle=False, prefetch=CREDIT, on_error=on_error).to_json()
        self.got, self.asked, self.numbers, self.held = {}, {}, itertools.count(1), None
        self.open()

    def open(self):
        self.token += 1
        self.is_open = False
        self.asked.clear()
        self.world.post(self.peer, m.Open(self.token, None, self.spec))

    def nudge(self):
        self.world.post(self.peer, m.Poll(self.token, []) if self.is_open else m.Open(self.token, None, self.spec))

    def receive(self, message):
        assert not isinstance(message, m.Refused | m.Failed), message
        if getattr(message, "session", None) != self.token:
            return
        finished = []
        if isinstance(message, m.Unknown):
            return self.open()
        if isinstance(message, m.Ready) and message.request in self.asked:
            start = self.asked.pop(message.request)
            slot = self.world.slots[message.slot]
            assert start not in self.got
            assert slot == np.frombuffer(message.columns[0].data, np.int64).tolist(), "pixels and index disagree"
            self.got[start] = list(slot)
            if self.held:
                assert self.world.slots[self.held[1]] == self.held[2], "a held batch was overwritten"
                finished.append(self.held[0])
            self.held = message.request, message.slot, list(slot)
        self.is_open |= isinstance(message, m.Opened)
        missing = [s for s in range(0, SAMPLES, BATCH) if s not in self.got and s not in self.asked.values()]
        ranges = [(next(self.numbers), 0, s, s + BATCH) for s in missing[: CREDIT - len(self.asked)]]
        if self.is_open and (ranges or finished):
            self.asked |= {number: start for number, _, start, _ in ranges}
            self.world.post(self.peer, m.Want(self.token, ranges, finished, [], []))


class Worker:
    """Reuses a slot as soon as the loader allows it."""

    def __init__(self, world, seat):
        self.world, self.seat = world, seat
        self.peer = f"worker {next(world.numbers)}".encode()
        self.queue, self.done, self.free = {}, {}, collections.defaultdict(list)
        world.post(self.peer, m.Hello(self.peer.decode(), seat, 1, 1, "ipc://@none"))

    def receive(self, message):
        if isinstance(message, m.Assign):
            self.receive(m.Drop(message.dropped))
            self.queue[message.task] = message
            assert len(self.queue) <= 2 + 2 * CREDIT
        elif isinstance(message, m.Drop):
            for task in message.tasks:
                self.queue.pop(task, None)
                if session_and_slot := self.done.pop(task, None):
                    self.free[session_and_slot[0]].append(session_and_slot[1])
        elif isinstance(message, m.Forget):
            self.queue = {number: task for number, task in self.queue.items() if task.session != message.session}
        elif isinstance(message, m.Unknown):
            self.world.kill(self, "killed")

    def work(self):
        if not self.queue:
            return
        task = self.queue[next(iter(self.queue))]
        rows = np.frombuffer(task.rows, np.int64).tolist()
        if crashers := [row for row in rows if row in self.world.crashers]:
            innocent = [] if task.alone else [rows[0]]
            self.world.deaths += 1
            return self.world.kill(self, "crashed", [(task.task, row) for row in innocent + crashers[:1]])
        del self.queue[task.task]
        if bad := [(row, 0, row, "is bad") for row in rows if row in self.world.bad]:
            return self.world.post(self.peer, m.BadSamples(task.task, bad, []))
        slot = (self.free[task.session] or [f"slot {next(self.world.numbers)}"]).pop()
        self.world.slots[slot], self.done[task.task] = rows, (task.session, slot)
        self.world.post(self.peer, m.Done(task.task, slot, 3, [slot], [], [], [], 0))


class World:
    """Each connection keeps its order, as in ZeroMQ; nothing else does."""

    def __init__(self, bad=(), crashers=()):
        self.bad, self.crashers, self.deaths = set(bad), set(crashers), 0
        self.now, self.numbers, self.slots = 0.0, itertools.count(), {}
        self.inbound, self.outbound = collections.defaultdict(list), collections.defaultdict(list)
        self.scheduler = SteppedScheduler(TABLES, "ipc://@none", 2, Budget(1 << 30, True))
        self.workers = [Worker(self, seat) for seat in "ab"]
        self.clients = [Client(self, b"client %d" % i, "skip") for i in range(2)]

    def post(self, peer, message):
        self.inbound[peer].append(message)

    def route(self, outbox):
        alive = {party.peer for party in self.workers + self.clients}
        for peer, message in outbox:
            if peer in alive:
                self.outbound[peer].append(message)
            elif peer != b"supervisor":
                self.route(self.scheduler.unreachable(peer, self.now))

    def kill(self, worker, cause, in_hand=(), reported=True):
        if worker in self.workers:
            self.workers[self.workers.index(worker)] = Worker(self, worker.seat)
            if reported:
                self.post(b"supervisor", m.Lost(worker.peer.decode(), cause, "ended", list(in_hand)))

    def to_loader(self, peer, twice=False):
        if self.inbound[peer]:
            message = self.inbound[peer].pop(0)
            for _ in range(1 + twice):
                self.route(self.scheduler.handle(peer, message, self.now))

    def from_loader(self, party):
        if self.outbound[party.peer]:
            party.receive(self.outbound[party.peer].pop(0))

    def wait(self, seconds):
        self.now += seconds
        self.route(self.scheduler.tick(self.now))

    def happen(self, event, choice):
        worker, client = self.workers[choice % 2], self.clients[choice % 2]
        if event in ("arrive", "arrive twice"):
            if peers := [peer for peer, waiting in self.inbound.items() if waiting]:
                self.to_loader(peers[choice % len(peers)], twice=event == "arrive twice")
        elif event == "receive":
            self.from_loader((self.workers + self.clients)[choice % 4])
        elif event == "work":
            worker.work()
        elif event in ("kill", "vanish"):
            self.kill(worker, "stopped", reported=event == "kill")
        elif event == "stall":
            in_hand = [(number, int(np.frombuffer(task.rows, np.int64)[0])) for number, task in worker.queue.items()][
                :1
            ]
            self.post(b"supervisor", m.Pulse([(worker.peer.decode(), *(in_hand or [(0, 0)])[0], 0, choice % 4, 2)]))
            if choice < 4:
                self.kill(worker, "stuck", in_hand)
        elif event == "cut":
            self.inbound[client.peer].clear()
            self.outbound[client.peer].clear()
            self.route(self.scheduler.unreachable(client.peer, self.now))
        elif event == "wait":
            self.wait(time_limits.IDLE_STREAM + 1 if choice == 0 else 1)
        elif event == "restart":
            self.inbound.clear()
            self.outbound.clear()
            self.scheduler = SteppedScheduler(TABLES, "ipc://@none", 2, Budget(1 << 30, True))
            self.workers = [Worker(self, seat) for seat in "ab"]

    def settle(self):
        for _ in range(300):
            for peer in list(self.inbound):
                while self.inbound[peer]:
                    self.to_loader(peer)
            for party in self.workers + self.clients:
                while self.outbound[party.peer]:
                    self.from_loader(party)
            for worker in list(self.workers):
                worker.work()
            if all(len(client.got) == SAMPLES // BATCH for client in self.clients):
                return [[client.got[start] for start in sorted(client.got)] for client in self.clients]
            for client in self.clients:
                client.nudge()
            self.wait(1)
        pytest.fail("the clients never got all their batches")


ORDINARY = ["arrive"] * 6 + ["receive"] * 8 + ["work"] * 4
events = st.tuples(
    st.sampled_from([*ORDINARY, "arrive twice", "kill", "vanish", "stall", "cut", "wait", "restart"]),
    st.integers(0, 11),
)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.lists(events, min_size=40, max_size=250), st.sets(st.integers(0, SAMPLES - 1), max_size=5))
def test_no_sequence_of_losses_and_duplicates_changes_what_clients_get(history, bad):
    world = World(bad)
    for event, choice in history:
        world.happen(event, choice)
    first, second = world.settle()
    assert first == second == World(bad).settle()[0]
    for start, batch in zip(range(0, SAMPLES, BATCH), first, strict=True):
        good = [row for row in range(start, start + BATCH) if row not in bad]
        assert batch == good or (not good and len(batch) == 1 and batch[0] not in bad)


@given(st.sets(st.integers(0, SAMPLES - 1), min_size=1, max_size=2))
def test_only_the_sample_that_crashes_workers_is_blamed_and_it_costs_three_tries(crashers):
    world = World(crashers=crashers)
    for batches in world.settle():
        assert sorted(itertools.chain(*batches)) == sorted(set(range(SAMPLES)) - crashers)
    assert world.deaths <= 3 * len(crashers) * len(world.clients)


def test_sessions_take_turns():
    scheduler = SteppedScheduler(TABLES, "ipc://@none", 1, Budget(1 << 30, True))
    for peer, count in ((b"greedy", 20), (b"modest", 2)):
        scheduler.handle(peer, m.Open(1, None, Spec(batch_size=1, prefetch=20).to_json()), 0)
        scheduler.handle(peer, m.Want(1, [(i, 0, i, i + 1) for i in range(count)], [], [], []), 0)
    first, second = (task for _, task in scheduler.handle(b"worker", m.Hello("w", "a", 1, 1, "ipc://@none"), 0))
    assert first.session != second.session


def test_two_tasks_that_each_hold_the_others_suspect_do_not_wait_for_each_other():
    scheduler = SteppedScheduler(TABLES, "ipc://@none", 2, Budget(1 << 30, True))
    scheduler.handle(b"client", m.Open(1, None, Spec(batch_size=2, shuffle=False).to_json()), 0)
    scheduler.handle(b"a", m.Hello("a", "a", 1, 1, ""), 0)
    scheduler.handle(b"b", m.Hello("b", "b", 1, 1, ""), 0)
    assigned = scheduler.handle(b"client", m.Want(1, [(1, 0, 0, 2), (2, 1, 0, 2)], [], [], []), 0)
    for row, (peer, task) in enumerate(assigned):
        scheduler.handle(b"supervisor", m.Lost(peer.decode(), "stuck", "stuck", [(task.task, row)]), 0)
    scheduler.handle(b"c", m.Hello("c", "a", 1, 1, ""), 0)
    assert sum(isinstance(message, m.Assign) for _, message in scheduler.handle(b"client", m.Poll(1, []), 0)) == 2


def test_a_fault_in_making_one_assignment_fails_only_that_batch(monkeypatch):
    def at(selection, epoch, start, stop):
        if epoch:
            raise MemoryError
        return np.arange(start, stop), np.arange(start, stop)

    monkeypatch.setattr("feedline.sampling.selection.Selection.at", at)
    scheduler = SteppedScheduler(TABLES, "ipc://@none", 1, Budget(1 << 30, True))
    scheduler.handle(b"worker", m.Hello("w", "a", 1, 1, ""), 0)
    for peer in (b"unlucky", b"other"):
        scheduler.handle(peer, m.Open(1, None, Spec(batch_size=2).to_json()), 0)
    scheduler.take(b"unlucky", m.Want(1, [m.WantedRange(1, 1, 0, 2)], [], [], []), 0)
    scheduler.take(b"other", m.Want(1, [m.WantedRange(1, 0, 0, 2)], [], [], []), 0)
    replies = dict(scheduler.flush(0))
    assert "MemoryError" in replies[b"unlucky"].text and isinstance(replies[b"worker"], m.Assign)


@pytest.mark.parametrize(("other", "is_pushed_aside"), [("slow", False), ("quick", True), (None, True)])
def test_a_slow_transform_makes_room_for_others_but_not_for_its_own_ranks(other, is_pushed_aside):
    scheduler = SteppedScheduler(TABLES, "ipc://@none", 2, Budget(1 << 30, False), ["slow", "quick"])
    for name in "ab":
        scheduler.handle(name.encode(), m.Hello(name, name, 1, 1, ""), 0)
    for peer, transform in ((b"first", "slow"), (b"other", other)):
        scheduler.handle(peer, m.Open(1, None, Spec(batch_size=2, shuffle=False, transform=transform).to_json()), 0)
    assigned = scheduler.handle(b"first", m.Want(1, [(1, 0, 0, 2), (2, 0, 2, 4)], [], [], []), 0)
    calls = [
        (peer.decode(), task.task, 2 * at, 2, m.Activity.TRANSFORMING, 2) for at, (peer, task) in enumerate(assigned)
    ]
    replies = scheduler.handle(b"supervisor", m.Pulse(calls), 2) + scheduler.tick(2)
    dropped = [message.tasks for _, message in replies if isinstance(message, m.Drop)]
    assert dropped == [[assigned[1][1].task]] * is_pushed_aside
