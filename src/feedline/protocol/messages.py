"""Every message of the protocol. docs/architecture.md says what happens when each is lost.

A client numbers its requests. The loader turns each into a task, which it numbers across all clients.
"""

import enum

from feedline.core.files import Listed
from feedline.protocol.batch_layout import Field
from feedline.protocol.wire import message
from feedline.system.machine import Memory

HELD_BATCHES = 8
"""How many batches a trainer may hold in shared memory, at most. Further ones are copied out."""
FRAME_BYTES = 1 << 20
"""Pixels travel in frames of this size, which the allocator reuses; one large frame is three times slower."""

PART_BYTES = 1 << 19
"""A subset's rows and a table travel in parts of this size, so that no message holds up the loader."""
Values = tuple[str, str, list[int], bytes]
"""A column's name, NumPy type, shape and bytes. Texts have the type `TEXT`, and zero bytes between them."""
Behind = list[tuple[str, float, float]]
"""Each worker whose pixels have been on their way for long: for how many seconds, and for how many none have come."""
Seen = list[tuple[int, int, str]]
"""The column, the frame and the probe of each file that a worker on another host has failed on."""
Obstacles = tuple[str, str]
"""Why a worker can have no shared memory, and why no cache. Each is empty if nothing is in the way."""
CacheBytes = tuple[int, int]
"""What all hosts' caches hold, and what they may grow to."""
WHOLE_BATCH = 2**63 - 1
"""In place of a row, for the work that follows a batch's samples: joining its lists, and its `batch_transform`."""
OWN_HOST = ""
"""The daemon's own, which needs no `Join`."""
ADDRESS = "<the daemon's address>"
"""In a reason for waiting. The client knows one that works from elsewhere, which 0.0.0.0 does not."""


class Activity(enum.IntEnum):
    """What a worker's thread is doing with its sample."""

    READING = 0
    """Or anything else that is Feedline's own work."""
    WAITING = 1
    """For another thread: its call of a transform, or the GIL."""
    TRANSFORMING = 2
    FIRST_CALL = 3
    """The first call of a transform in this worker, which may load a model."""


# From a client to the loader.


@message
class Open:
    session: int
    dataset: str | None
    spec: str
    rows: int = 0
    """How many there are in a subset that is an array, which the spec then leaves out."""
    mask_length: int = 0
    place: str = ""
    """Workers in the same one share memory with the client."""
    process: str = ""
    """Where there are no keys, turns go by this."""
    key: str = ""
    """A public key that is made for this stream. Workers that encrypt give its pixels to no other."""
    is_resumed: bool = False


@message
class SomeRows:
    session: int
    start: int
    data: bytes


@message
class AskTable:
    dataset: str
    start: int


@message
class Want:
    session: int
    ranges: list[tuple[int, int, int, int]]
    """Request, epoch, start, stop."""
    finished: list[int]
    """Requests that are no longer wanted, or whose memory the trainer has let go of."""
    seconds: list[float]
    """Since the last one, for each of the trainer's stages."""
    behind: Behind


@message
class Poll:
    session: int
    behind: Behind


@message
class Bye:
    session: int


@message
class AskStatus:
    pass


# From the loader to a client.


@message
class Opened:
    session: int
    dataset: str
    samples: int
    """In an epoch."""
    classes: list[str]
    fingerprint: str
    selection: str
    """A digest of the subset and the weights."""
    warnings: list[str]
    credit: int
    cache: CacheBytes
    wide_columns: list[str]
    """For JAX, the batch's keys whose values need 64 bits somewhere in the dataset."""


@message
class AskRows:
    session: int
    start: int


@message
class TablePart:
    fingerprint: str
    edition: int
    """Parts fit together only if this is equal."""
    total: int
    start: int
    data: bytes


@message
class Ready:
    session: int
    request: int
    worker: str
    pid: int
    address: str
    key: str
    """Of the socket at `address`; empty if that does not encrypt."""
    slot: str
    fd: int | None
    slots: list[str]
    fields: list[Field]
    unscaled: list[str]
    seconds: list[float]
    hits: int
    samples: int
    columns: list[Values]
    bad: list[tuple[int, str]]
    """The row of each sample that was passed over, and a sentence about it."""
    passed_over: int
    """How many of the rows drawn were bad. `bad` also has stand-ins that were."""
    credit: int
    holdable: int
    """Up to `HELD_BATCHES`, as memory allows."""
    obstacles: Obstacles
    cache: CacheBytes


@message
class Failed:
    session: int
    request: int
    kind: str
    text: str


@message
class Waiting:
    session: int
    progress: int
    """Grows while this session's samples are being made."""
    reason: str


@message
class Gone:
    session: int
    worker: str


@message
class Unknown:
    session: int


@message
class Refused:
    kind: str
    text: str


@message
class Ping:
    pass


@message
class Status:
    json: str


# From a worker to the loader.


@message
class Hello:
    worker: str
    seat: str
    """Shared by a worker and its replacements."""
    pid: int
    threads: int
    address: str
    key: str = ""
    host: str = OWN_HOST


@message
class Done:
    task: int
    slot: str
    fd: int | None
    """None if the slot is not shared memory, so that the pixels have to be fetched."""
    slots: list[str]
    """All that this worker still has for the session. The client unmaps any others."""
    fields: list[Field]
    unscaled: list[str]
    """The fields that are left for the client to normalize."""
    seconds: list[float]
    """For each of the workers' stages."""
    hits: int
    """Samples that came from the cache."""
    obstacles: Obstacles = ("", "")


@message
class BadSamples:
    task: int
    bad: list[tuple[int, int, int, str]]
    """The row, the column and the frame of its file that is bad, and what is wrong with that."""
    seen: Seen


@message
class TaskError:
    task: int
    kind: str
    text: str
    seen: Seen


# From the loader to a worker.


@message
class Assign:
    """The fields up to `columns` say what to make. The others are for a worker, and a pipeline needs none of them."""

    epoch: int
    rows: bytes
    """As int64."""
    keys: bytes
    """The same for the random draws."""
    frames: bytes
    """The number of each frame that is needed. Empty if those are the rows."""
    stacks: bytes
    """For each row, the places in `frames` of its stack and its next one, with -1 for zeros."""
    files: list[Listed]
    """Of the frames, for each column that is read."""
    columns: list[Values]
    """Only for a transform."""
    dropped: list[int]
    """As in `Drop`, which this saves."""
    task: int = 0
    session: int = 0
    spec: str = ""
    is_far: bool = False
    """Whether the pixels will travel as frames."""
    key: str = ""
    """From `Open`."""
    dataset: str = ""
    """Stands for its name and its content in the cache."""
    frame_count: int = 0
    alone: bool = False
    """One sample at a time and nothing beside it, so that a crash points at exactly one."""
    patience: int = 0
    """Seconds that reading a sample may take before the worker counts as stuck, and the least for a transform."""


@message
class Drop:
    tasks: list[int]


@message
class Forget:
    session: int


# Between a supervisor and the loader.


@message
class Join:
    host: str
    """New each time."""
    name: str
    place: str
    memory: Memory
    versions: list[tuple[str, str]]
    edition: int
    """Of the `ProbeFiles` that `probes` answers; 0 at first."""
    probes: list[str]


@message
class ProbeFiles:
    edition: int
    files: list[Listed]


@message
class Joined:
    accepts_copies: bool
    """False if one of the daemon's own archives is no longer the one that it indexed."""


@message
class Leave:
    reason: str


@message
class Pulse:
    samples: list[tuple[str, int, int, int, int, int]]
    """For each sample in hand: worker, task and row; its step's number, `Activity` and seconds so far."""
    host: str = OWN_HOST


@message
class Abandoned:
    """The worker is still in a transform's call that began long ago, and whose stream has ended."""

    worker: str


@message
class Lost:
    worker: str
    cause: str
    """One of crashed, killed, stopped and stuck."""
    how: str
    samples: list[tuple[int, int]]
    """Task and row, for each sample in hand."""


@message
class CacheSize:
    used: int
    budget: int
    host: str = OWN_HOST


@message
class CannotStart:
    reason: str


# Between a client and a worker's pixel socket.


@message
class Fetch:
    request: int
    slot: str


@message
class Pixels:
    """Followed by a raw frame with the next of the batch's bytes, or by none if the slot is gone.

    A message arrives whole or not at all, so with one for each frame, a slow link can be told from a dead one.
    """

    request: int
    start: int
