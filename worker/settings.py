"""What a supervisor tells a worker process, or the workers' template, as it starts it."""

import dataclasses

RENEW = "renew"
"""What a worker writes to its error pipe when nothing is wrong, but it is to be replaced."""


@dataclasses.dataclass(frozen=True)
class Descriptors:
    """The open files that a worker inherits. Secrets and code travel this way, since every user can see arguments."""

    heartbeat: int
    error_pipe: int
    """Where a worker writes the error that ends it."""
    allocator: int
    transforms: int | None
    key: int | None

    def by_name(self) -> dict[str, int]:
        return {name: fd for name, fd in dataclasses.asdict(self).items() if fd is not None}


@dataclasses.dataclass(frozen=True)
class WorkerSettings:
    name: str
    number: int
    """The worker's index on its host, from 0."""
    workers: int
    """How many workers its host has."""
    has_images: bool
    replica: str
    threads: int
    threads_in_all: int
    loader: str
    host: str
    generation: int
    sources: dict[str, str]
    checked_at: int
    """This field and the three above it are copied from `HostConfig`."""
    batch_server: str
    advertised: str | None
    encrypts: bool
    cache: int
    cache_dir: str
    fds: Descriptors


@dataclasses.dataclass(frozen=True)
class TemplateSettings:
    socket: int
    """The descriptor on which the template gets each worker's settings, and sends a `TemplateReport`."""
    transforms: int | None
    has_images: bool
    forks_always: bool


@dataclasses.dataclass(frozen=True)
class Role:
    """What a new process is to be. One field is set."""

    worker: WorkerSettings | None = None
    template: TemplateSettings | None = None


@dataclasses.dataclass(frozen=True)
class TemplateReport:
    is_compiling: bool = False
    is_ready: bool = False
    obstacle: str = ""
    """What the user's code has left that rules out forking."""
    worker_pid: int = 0
    """Sent by a new worker, once it is the supervisor's child."""
