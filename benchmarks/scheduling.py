"""How many batches one real loader schedules for each second of its CPU time, among simulated workers and trainers.

They speak the protocol over TCP, a connection each, and make no pixels. Each worker takes a fixed time for a batch.
"""

import collections
import itertools
import secrets
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import click
import psutil
import zmq

from benchmarks.harness import COUNT, SECONDS, Figure, benchmark
from benchmarks.processes import Daemon
from feedline import Spec
from feedline.core.diagnosis import TRAINER_STAGES, WORKER_STAGES
from feedline.protocol import messages as m
from feedline.protocol import sockets, wire
from feedline.protocol.batch_layout import Placed
from feedline.system.machine import Memory
from feedline.worker import versions

HOSTS, WORKERS, TRAINERS, BATCH = 10, 100, 64, 64
SECONDS_A_BATCH, HOST_MEMORY = 0.02, 64 << 30
FIELDS = [Placed("image", "|u1", [BATCH, 3, 224, 224], 0)]


class Host:
    def __init__(self, socket: sockets.Socket) -> None:
        self.socket, self.id = socket, secrets.token_hex(8)
        join = m.Join(
            self.id,
            self.id,
            self.id,
            Memory(self.id, HOST_MEMORY, HOST_MEMORY),
            list(versions.with_libraries(versions.of_sources(None)).items()),
            0,
            [],
        )
        sockets.send(socket, join)
        join.instance_id, join.probes = wire.decode(socket.recv()).instance_id, [""] * 64  # The files exist nowhere.
        sockets.send(socket, join)
        if not isinstance(reply := wire.decode(socket.recv()), m.Joined):
            raise RuntimeError(reply)

    def receive(self, message: object) -> None:
        if not isinstance(message, m.Ping):
            raise RuntimeError(message)
        sockets.send(self.socket, m.Pulse([], self.id))


class Worker:
    def __init__(self, socket: sockets.Socket, host: Host, busy: collections.deque) -> None:
        self.socket, self._busy, self._tasks = socket, busy, collections.deque()
        name, self._slots = secrets.token_hex(4), [secrets.token_hex(12) for _ in range(2)]
        sockets.send(socket, m.Hello(name, name, 1, 1, "tcp://127.0.0.1:1", "k" * 40, host.id))

    def receive(self, message: object) -> None:
        if isinstance(message, m.Assign):
            self._tasks.append(message.task)
            if len(self._tasks) == 1:
                self._busy.append((time.monotonic() + SECONDS_A_BATCH, self))

    def finish(self) -> None:
        seconds = [SECONDS_A_BATCH / len(WORKER_STAGES)] * len(WORKER_STAGES)
        sockets.send(
            self.socket, m.Done(self._tasks.popleft(), self._slots[0], None, self._slots, FIELDS, ["image"], seconds, 0)
        )
        if self._tasks:
            self._busy.append((time.monotonic() + SECONDS_A_BATCH, self))


class Trainer:
    """Takes its batches in order, and returns the credit of each in a message of its own."""

    def __init__(self, socket: sockets.Socket, seed: int, rows: int) -> None:
        self._rows = rows
        self.socket, self.delivered, self._asked, self._ready = socket, 0, 0, set()
        spec = Spec(batch_size=BATCH, size=(224, 224), normalize="imagenet", layout="CHW", seed=seed)
        sockets.send(socket, m.Open(1, None, spec.to_json(), process=str(seed), key="k" * 40))

    def receive(self, message: object) -> None:
        if isinstance(message, m.Opened):
            self._ask(message.credit, [])
        elif isinstance(message, m.Ready):
            self._ready.add(message.request)
            while self.delivered in self._ready:
                self._ready.remove(self.delivered)
                self.delivered += 1
                self._ask(message.credit, [self.delivered - 1])
        elif not isinstance(message, m.Ping):
            raise RuntimeError(message)

    def _ask(self, credit: int, finished: list[int]) -> None:
        places = [
            (number, *divmod(number * BATCH, self._rows)) for number in range(self._asked, self.delivered + credit)
        ]
        self._asked += len(places)
        ranges = [m.WantedRange(number, epoch, start, start + BATCH) for number, epoch, start in places]
        sockets.send(self.socket, m.Want(1, ranges, finished, [0.001] * len(TRAINER_STAGES), []))


@benchmark
@click.option("--rounds", type=COUNT, default=5, help="Timed rounds, which follow two untimed ones.")
@click.option("--seconds", type=SECONDS, default=2.0, help="The length of each round.")
@click.option("--rows", type=click.IntRange(min=BATCH), default=1_000_000, help="Rows in the dataset.")
def scheduling(scratch: Path, rounds: int, seconds: float, rows: int) -> Iterator[Figure]:
    """Counts the batches that a real loader schedules among 100 simulated workers and 64 simulated trainers."""
    rows -= rows % BATCH  # The simulated trainers ask only for whole batches.
    manifest = scratch / "rows.txt"
    manifest.write_text(
        "".join(f"train/n{row // 1000:08}/n{row // 1000:08}_{row}.JPEG {row // 1000}\n" for row in range(rows))
    )
    with Daemon(manifest, workers=0, flags=("--bind", "tcp://127.0.0.1:0")) as daemon, sockets.Context() as context:
        busy, loader, poller = collections.deque(), psutil.Process(daemon.process.pid), zmq.Poller()
        hosts = [Host(sockets.dial(context, daemon.address)) for _ in range(HOSTS)]
        workers = [Worker(sockets.dial(context, daemon.address), hosts[each % HOSTS], busy) for each in range(WORKERS)]
        trainers = [Trainer(sockets.dial(context, daemon.address), seed, rows) for seed in range(TRAINERS)]
        parties = {party.socket: party for party in (*hosts, *workers, *trainers)}
        for socket in parties:
            poller.register(socket, zmq.POLLIN)

        def totals() -> tuple[int, float]:
            """The batches delivered so far, and the loader's CPU seconds."""
            return sum(each.delivered for each in trainers), sum(loader.cpu_times()[:2])

        marks = []
        for number in range(2 + rounds):
            if number == 2:
                starts = [each.delivered for each in trainers]
            end, before = time.monotonic() + seconds, totals()
            # A very short round goes on until both totals have moved, or it would have no rate.
            while time.monotonic() < end or any(now == then for now, then in zip(totals(), before, strict=True)):
                for socket, _ in poller.poll(1):
                    for data in sockets.arrivals(socket):
                        parties[socket].receive(wire.decode(data))
                while busy and busy[0][0] <= time.monotonic():
                    busy.popleft()[1].finish()
            marks.append((*totals(), time.monotonic()))
        served = [each.delivered - start for each, start in zip(trainers, starts, strict=True)]
        context.destroy(0)
    spans = [[b - a for a, b in zip(*pair, strict=True)] for pair in itertools.pairwise(marks[1:])]
    rates = [batches / cpu for batches, cpu, _ in spans]
    note = f"median of {len(rates)}, {min(rates):,.0f}–{max(rates):,.0f}"
    yield Figure("batches for each second of the loader's CPU time", statistics.median(rates), "/s", note)
    most = f"the workers could make {WORKERS / SECONDS_A_BATCH:,.0f}"
    yield Figure("batches for each second of wall time", statistics.median(b / s for b, _, s in spans), "/s", most)
    yield Figure("the least served trainer, against the most", 100 * min(served) / max(served), "%")
