"""Who gets how much, in simulated time: slow hosts and links, caches, and clients that want more than their share."""

import collections
import heapq
import itertools

import pytest

from feedline import Spec
from feedline.formats import index
from feedline.loader.budget import Budget
from feedline.loader.scheduler import MAX_SESSIONS_OF_A_KEY
from feedline.protocol import messages as m
from tests.loader.stepping import SteppedScheduler

SAMPLES, BATCH, GB = 400, 4, 10**9
TABLES = {"set": index([f"/nowhere/{i}.jpg" for i in range(SAMPLES)])}


def scheduler(memory=64 * GB):
    return SteppedScheduler(TABLES, "ipc://@none", 0, Budget(memory, is_shared=True))


def join(loader, name, memory=0, machine=None):
    memory = machine or name, memory, memory
    [(_, look)] = loader.handle(name.encode(), m.Join(name, name, name, memory, [], 0, []), 0)
    loader.handle(name.encode(), m.Join(name, name, name, memory, [], look.instance_id, [""] * 64), 0)


class World:
    def __init__(self):
        self.loader, self.now, self.parties = scheduler(), 0.0, {}
        self._events, self._order, self.hosts = [], itertools.count(), []
        self.every(0.02, lambda: self.route(self.loader.rebalance(self.now)))
        self.every(1, lambda: [self.post(host.encode(), m.Pulse([], host)) for host in self.hosts])
        self.every(1, lambda: self.route(self.loader.tick(self.now)))

    def every(self, seconds, action):
        self.at(self.now + seconds, lambda: (action(), self.every(seconds, action)))

    def at(self, time, action):
        heapq.heappush(self._events, (time, next(self._order), action))

    def post(self, peer, message, key=""):
        self.at(self.now + 1e-4, lambda: self.route(self.loader.handle(peer, message, self.now, key)))

    def route(self, outbox):
        for peer, message in outbox:
            assert not isinstance(message, m.Refused | m.Failed | m.Unknown), message
            if peer in self.parties:
                self.parties[peer].receive(message)

    def host(self, name, workers, seconds, link=0.0, cache=0):
        """`link` is the seconds that a batch takes on its way out, and `cache` how many batches it can keep."""
        join(self.loader, name)
        self.hosts.append(name)
        self.post(name.encode(), m.CacheSize(0, cache, name))
        host = type("Host", (), {"seconds": seconds, "link": link, "free_at": 0, "room": cache, "cached": set()})
        for number in range(workers):
            Worker(self, f"{name} {number}", name, host)
        return host

    def rates(self, *trainers, seconds=60):
        """In batches a second."""
        before, end = [each.delivered for each in trainers], self.now + seconds
        while self._events[0][0] < end:
            self.now, _, action = heapq.heappop(self._events)
            action()
        return [(each.delivered - start) / seconds for each, start in zip(trainers, before, strict=True)]


class Worker:
    def __init__(self, world, name, host_name, host):
        self.world, self.peer, self.host, self.tasks = world, name.encode(), host, {}
        world.parties[self.peer] = self
        world.post(self.peer, m.Hello(name, name, 1, 1, "", "", host_name))

    def receive(self, message):
        in_hand = next(iter(self.tasks), None)
        if isinstance(message, m.Assign):
            self.tasks[message.task] = message
        for task in message.tasks if isinstance(message, m.Drop) else ():
            self.tasks.pop(task, None)
        if in_hand not in self.tasks:
            self.begin()

    def begin(self):
        if task := next(iter(self.tasks.values()), None):
            is_hit = task.rows in self.host.cached
            self.world.at(self.world.now + self.host.seconds / (4 if is_hit else 1), lambda: self.end(task, is_hit))

    def end(self, task, is_hit):
        if self.tasks.pop(task.task, None):
            if len(self.host.cached) < self.host.room:
                self.host.cached.add(task.rows)
            self.world.post(self.peer, m.Done(task.task, "", None, [], [], [], [], BATCH * is_hit))
            self.begin()


class Trainer:
    """Takes batches in order, as fast as their pixels come."""

    def __init__(self, world, key="", **options):
        self.world, self.peer, self.key = world, b"trainer %d" % len(world.parties), key
        self.delivered = self.asked = self.hits = self.credit = 0
        self.fetching, self.arrived = {}, set()
        world.parties[self.peer] = self
        world.every(0.25, self.go_on)
        world.post(self.peer, m.Open(1, None, Spec(batch_size=BATCH, size=(8, 8), **options).to_json()), key)

    def receive(self, message):
        self.credit = getattr(message, "credit", self.credit)
        if isinstance(message, m.Opened):
            self.go_on()
        elif isinstance(message, m.Ready):
            host, now = self.world.parties[message.worker.encode()].host, self.world.now
            host.free_at, self.fetching[message.request] = max(now, host.free_at) + host.link, (message.worker, now)
            self.hits += bool(message.hits)
            self.world.at(host.free_at, lambda: (self.arrived.add(message.request), self.go_on()))

    def go_on(self):
        self.fetching = {request: since for request, since in self.fetching.items() if request not in self.arrived}
        finished = list(itertools.takewhile(self.arrived.__contains__, itertools.count(self.delivered)))
        self.arrived -= set(finished)
        self.delivered += len(finished)
        places = [(n, *divmod(n * BATCH, SAMPLES)) for n in range(self.asked, self.delivered + self.credit)]
        self.asked += len(places)
        waits = [(worker, self.world.now - since, 0.0) for worker, since in self.fetching.values()]
        if self.credit:
            ranges, behind = [(*place, place[2] + BATCH) for place in places], [w for w in waits if w[1] > 0.1]
            self.world.post(self.peer, m.Want(1, ranges, finished, [], behind))


@pytest.mark.parametrize(
    ("seconds", "link", "least"),
    [(0.05, 0, 115), (0.1, 0, 92), (0.2, 0, 76), (1, 0, 76), (1000, 0, 76), (0.05, 0.1, 72), (0.05, 0.5, 72)],
)
def test_a_slow_host_or_link_does_not_set_the_pace(seconds, link, least):
    """The four fast workers make 80 batches a second."""
    world = World()
    world.host("fast", 4, 0.05), world.host("slow", 2, seconds, link)
    world.rates(trainer := Trainer(world), seconds=10)
    assert world.rates(trainer, seconds=30)[0] >= least


@pytest.mark.parametrize(("own", "least"), [(1, 13), (0.25, 16)])
def test_a_large_host_behind_a_slow_link_still_gives_what_the_link_can_carry(own, least):
    """That is 12.5 batches a second, and the trainer's own host adds 2 or 8."""
    world = World()
    world.host("own", 2, own), world.host("large", 16, 0.05, 0.08)
    world.rates(trainer := Trainer(world), seconds=20)
    assert world.rates(trainer)[0] >= least


def test_a_host_that_is_fast_again_is_used_again():
    world = World()
    world.host("fast", 2, 0.05)
    slow, trainer = world.host("slow", 2, 5), Trainer(world)
    assert world.rates(trainer)[0] <= 40
    slow.seconds = 0.05
    world.rates(trainer, seconds=35)
    assert world.rates(trainer)[0] >= 78


def test_an_unshuffled_batch_goes_back_to_the_host_that_has_it():
    world = World()
    world.host("a", 1, 0.05, cache=60), world.host("b", 1, 0.057, cache=60)
    trainer = Trainer(world, shuffle=False)
    world.rates(trainer, seconds=20)
    assert trainer.hits >= 0.95 * (trainer.delivered - SAMPLES // BATCH)


@pytest.mark.slow
def test_more_streams_or_more_credit_gain_a_client_nothing():
    world = World()
    world.host("a", 2, 0.01)
    modest, *greedy = world.rates(
        Trainer(world, "modest"), *(Trainer(world, "greedy", prefetch=200) for _ in range(20))
    )
    assert modest == pytest.approx(100, rel=0.05) and sum(greedy) == pytest.approx(100, rel=0.05)
    assert min(greedy) > 0.9 * max(greedy)


def opening(loader, peer, key="", is_resumed=False, **options):
    spec = Spec(**{"batch_size": 100, "size": (500, 500)} | options).to_json()  # 0.3 GB
    return [reply for _, reply in loader.handle(peer, m.Open(1, None, spec, is_resumed=is_resumed), 0, key)]


def test_streams_together_get_half_of_the_memory_and_leave_room_for_a_small_one():
    loader, taken = scheduler(16 * GB), []
    while isinstance(reply := opening(loader, b"%d" % len(taken))[0], m.Opened):
        taken.append(0.3 * (reply.credit + 1))
    assert len(taken) > 1 and sum(taken) <= 8 and "close other streams" in reply.text
    assert isinstance(opening(loader, b"small", size=(50, 50))[0], m.Opened)
    assert opening(loader, b"after a restart", is_resumed=True) == []
    loader.handle(b"0", m.Bye(1), 0)
    assert isinstance(opening(loader, b"next")[0], m.Opened)
    join(loader, "large", 64 * GB)
    assert all(isinstance(opening(loader, b"more %d" % each)[0], m.Opened) for each in range(10))


def test_a_size_that_shows_only_in_the_first_batch_counts_too():
    loader = scheduler(16 * GB)
    loader.handle(b"worker", m.Hello("w", "a", 1, 1, ""), 0)
    opening(loader, b"client", size=None)
    [(_, task)] = loader.handle(b"client", m.Want(1, [(1, 0, 0, 100)], [], [], []), 0)
    done = m.Done(task.task, "", None, [], [("image", "|u1", [GB], 0)], [], [], 0)
    [(_, drop), (_, failed)] = loader.handle(b"worker", done, 0)
    assert "This stream needs 5 GB" in failed.text and drop == m.Drop([task.task])


def test_one_key_cannot_take_every_stream():
    loader = scheduler()
    replies = (opening(loader, b"%d" % each, "greedy", size=(1, 1))[0] for each in range(MAX_SESSIONS_OF_A_KEY + 5))
    assert collections.Counter(map(type, replies)) == {m.Opened: MAX_SESSIONS_OF_A_KEY, m.Refused: 5}
    assert isinstance(opening(loader, b"other", "modest")[0], m.Opened)


def test_containers_share_their_machines_memory_and_a_grant_outlasts_its_host():
    loader = scheduler(GB)
    assert opening(loader, b"client", is_resumed=True) == []
    for name in "abc":
        join(loader, name, 16 * GB, "one machine")
    assert isinstance(opening(loader, b"client", is_resumed=True)[0], m.Opened)
    assert "of its hosts' 17 GB" in opening(loader, b"greedy", prefetch=100)[0].text
    for name in (b"a", b"b", b"c"):
        loader.handle(name, m.Leave(""), 0)
    loader.handle(b"worker", m.Hello("w", "a", 1, 1, ""), 0)
    [(_, task)] = loader.handle(b"client", m.Want(1, [(1, 0, 0, 100)], [], [], []), 0)
    [(_, ready)] = loader.handle(b"worker", m.Done(task.task, "", None, [], [], [], [], 100), 0)
    assert isinstance(ready, m.Ready)


def test_a_host_that_has_cached_nothing_keeps_no_batch_from_a_new_one():
    world = World()
    world.host("a", 4, 0.05, cache=1)
    world.rates(trainer := Trainer(world, shuffle=False), seconds=5)
    world.host("b", 4, 0.05, cache=1)
    world.rates(trainer, seconds=5)
    assert world.rates(trainer, seconds=10)[0] >= 150
