"""The process that keeps an actor on each node with CPUs, as nodes come and go."""

import dataclasses
import json
import logging
import os
import socket
import sys
import time
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from feedline.core.errors import FeedlineError, ServiceError
from feedline.protocol import addresses
from feedline.system import children, shm
from feedline.worker.supervisor.ray.launcher import Cluster, DriverSettings

_SECONDS_BETWEEN_LOOKS, _SECONDS_AFTER_A_REFUSAL = 1.0, 30.0


class _Supervisor:
    """Ray sends this class by value, so that a node without Feedline gives an error that says so."""

    def run(self, *arguments: Any) -> str:
        try:
            from feedline.worker.supervisor.ray.node import work
        except ImportError as error:
            return f"Feedline cannot be imported there ({error}). Install it on every node."
        return work(*arguments)


@dataclasses.dataclass
class _Node:
    name: str
    actor: Any = None
    result: Any = None
    refusal: str = ""
    not_before: float = 0.0


def _drive(cluster: Cluster, loader: str, key: list[str] | None, transforms: bytes | None) -> None:
    _connect(cluster.address)
    # A restart would rerun only the constructor. The actor holds no CPU, so Ray can still place trainers beside it.
    supervisor = ray.remote(num_cpus=0, max_restarts=0)(_Supervisor)
    nodes: dict[str, _Node] = {}
    while True:
        alive = {each["NodeID"]: each for each in ray.nodes() if each["Alive"] and each["Resources"].get("CPU", 0) >= 1}
        nodes = {id: nodes.get(id) or _Node(each["NodeManagerAddress"]) for id, each in alive.items()}
        for id, node in nodes.items():
            if node.actor is None and time.monotonic() >= node.not_before:
                on_it = NodeAffinitySchedulingStrategy(id, soft=False)
                cpus = int(alive[id]["Resources"]["CPU"])
                sizes = cluster.workers, cluster.threads, cluster.cache, cluster.cache_dir, cpus
                node.actor = supervisor.options(scheduling_strategy=on_it).remote()
                node.result = node.actor.run.remote(_seen_from(node.name, loader), key, transforms, *sizes)
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        for node in nodes.values():
            if node.actor is not None and ray.wait([node.result], timeout=0)[0]:
                _note_its_end(node)
        if nodes and all(node.refusal and node.actor is None for node in nodes.values()):
            raise ServiceError(next(iter(nodes.values())).refusal)


def _connect(address: str) -> None:
    try:
        if address != "auto":  # Ray would try a wrong address for minutes.
            socket.create_connection(addresses.host_and_port(address.removeprefix("ray://")), 10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ImportError) as error:
        raise ServiceError(f'It cannot be reached: {error}. Correct the address, or run "ray start --head".') from None


def _seen_from(node: str, loader: str) -> str:
    host, port = addresses.host_and_port(loader)
    if host in addresses.EVERYWHERE:
        host = addresses.own_host_towards(addresses.tcp_address(node, port))
    return addresses.tcp_address(host, port)


def _note_its_end(node: _Node) -> None:
    try:
        node.refusal = f"On the node {node.name}: {ray.get(node.result)}"
    except ray.exceptions.RayTaskError as error:
        node.refusal = f"On the node {node.name}: {error}"
    except ray.exceptions.RayError:  # It was killed, or its node is gone.
        node.refusal = ""
    if node.refusal:
        print(node.refusal, file=sys.stderr)
        node.not_before = time.monotonic() + _SECONDS_AFTER_A_REFUSAL
    ray.kill(node.actor)
    node.actor = node.result = None


def main() -> None:
    children.die_with_parent_thread()
    # Ray prints notices, as of a lost node, on standard output, which belongs to the trainer or the command.
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    if children.is_orphaned():
        return
    settings = children.settings_from_parent(DriverSettings)
    transforms = None if settings.transforms_fd is None else shm.content(settings.transforms_fd)
    try:
        _drive(settings.cluster, settings.loader, json.loads(shm.content(settings.key_fd)), transforms)
    except Exception as error:
        error_text = str(error) if isinstance(error, FeedlineError) else repr(error)
        os.write(settings.error_fd, error_text[-3000:].encode(errors="replace"))
        os._exit(1)


if __name__ == "__main__":
    main()
