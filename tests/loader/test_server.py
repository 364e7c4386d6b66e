"""The loop around the scheduler, on a real socket."""

import time

import pytest

from feedline import Spec
from feedline.formats import index
from feedline.loader.budget import Budget
from feedline.loader.scheduler import Scheduler
from feedline.loader.server import Server
from feedline.protocol import messages as m
from feedline.protocol import sockets, wire

OPEN = m.Open(1, None, Spec(batch_size=2).to_json())


@pytest.fixture
def loop():
    """The scheduler, a client, a worker, and a function that serves until a socket has a message of some kind."""
    scheduler = Scheduler({"set": index([f"/nowhere/{i}.jpg" for i in range(8)])}, "", 1, Budget(1 << 30, True))
    with sockets.Context() as context, sockets.router(context) as router:
        router.bind("inproc://loader")
        server = Server(router, scheduler)

        def until(socket, kind):
            server.run(lambda: any(isinstance(wire.decode(data), kind) for data in sockets.arrivals(socket)))

        with sockets.dial(context, "inproc://loader") as client, sockets.dial(context, "inproc://loader") as worker:
            sockets.send(worker, m.Hello("w", "a", 1, 1, ""))
            sockets.send(client, OPEN)
            until(client, m.Opened)
            yield scheduler, client, worker, until


def test_a_run_of_slow_messages_does_not_hold_back_what_follows_from_the_first(loop, monkeypatch):
    scheduler, client, worker, until = loop
    take, taken = scheduler.take, []
    monkeypatch.setattr(scheduler, "take", lambda *each: taken.append(take(*each)) or time.sleep(0.01))
    for _ in range(20):
        sockets.send(client, m.Want(1, [(1, 0, 0, 2)], [], [], []))
    until(worker, m.Assign)
    assert len(taken) < 10


def test_a_fault_in_dealing_does_not_end_the_loader(loop, monkeypatch, caplog):
    _, client, worker, until = loop

    def fail_once(*_):
        monkeypatch.undo()
        raise ZeroDivisionError

    monkeypatch.setattr("feedline.loader.placement.Placement.least_busy", fail_once)
    sockets.send(client, m.Want(1, [(1, 0, 0, 2)], [], [], []))
    until(worker, m.Assign)
    assert "ZeroDivisionError" in caplog.text
