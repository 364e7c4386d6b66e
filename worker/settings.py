"""What a supervisor tells a worker process as it starts it."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Descriptors:
    """The open files that a worker inherits. Secrets and code travel this way, since every user can see arguments."""

    heartbeat: int
    error_pipe: int
    """Where a worker writes the error that ends it."""
    allocator: int | None
    transforms: int | None
    key: int | None


@dataclasses.dataclass(frozen=True)
class WorkerSettings:
    name: str
    number: int
    """The worker's index on its host, from 0."""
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
    fds: Descriptors
