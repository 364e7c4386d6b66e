"""Every message of the protocol. docs/architecture.md says what happens when each is lost.

A client numbers its requests. The loader turns each into a task, which it numbers across all clients.
"""

import enum
from typing import Literal

import msgspec

from feedline.core.files import FileList
from feedline.protocol.batch_layout import ColumnValues, Placed
from feedline.protocol.record import Record, Seconds, Whole
from feedline.system.machine import Memory

HELD_BATCHES = 8
"""How many batches a trainer may hold in shared memory, at most. Further ones are copied out."""
FRAME_BYTES = 1 << 20
"""Pixels travel in frames of this size, which the allocator reuses; one large frame is three times slower."""
PART_BYTES = 1 << 19
"""A subset's rows and a table travel in parts of this size, so that no message holds up the loader."""
WHOLE_BATCH = 2**63 - 1
"""Stands in for a row during the work that follows a batch's samples: joining its lists, and its `batch_transform`."""
OWN_HOST = ""
"""The id of the daemon's own host, which needs no `Join`."""
ADDRESS = "<the daemon's address>"
"""A placeholder in `Waiting.reason`. The client fills in the address that it used, since 0.0.0.0 would not help."""
LossCause = Literal["crashed", "killed", "stopped", "stuck"]


class Activity(enum.IntEnum):
    """What a worker's thread is doing with its sample."""

    READING = 0
    """Reading, decoding or any other work of Feedline's own."""
    WAITING = 1
    """Waiting for another thread's call of a transform, or for the GIL."""
    TRANSFORMING = 2
    FIRST_CALL = 3
    """The first call of a transform in this worker, which may load a model."""


# The parts of messages.


class WantedRange(Record):
    """One batch that a client asks for: the positions from `start` up to `stop` in an epoch's order."""

    request: Whole
    epoch: Whole
    start: Whole
    stop: Whole


class LateFetch(Record):
    """A worker from which the client has long been fetching a batch."""

    worker: str
    seconds_waited: Seconds
    seconds_silent: Seconds


class CacheBytes(Record):
    """What the caches of all hosts hold, and what they may grow to."""

    used: Whole = 0
    budget: Whole = 0


class Obstacles(Record):
    """Why a worker can have no shared memory, and why no cache. Each is empty if nothing is in the way."""

    shared_memory: str = ""
    cache: str = ""


class BadFile(Record):
    """A file that spoils the sample at `row`. With stacks or windows, its `frame` can be another row's."""

    row: Whole
    source: Whole
    """The number of its column, among those that the stream reads."""
    frame: Whole
    reason: str


class BadRow(Record):
    row: Whole
    sentence: str
    """Names the file and what is wrong with it."""


class FileProbe(Record):
    """What a worker on another host sees in a file that it has failed on. The loader compares it with its own view."""

    source: Whole
    frame: Whole
    probe: str


class TaskRow(Record):
    task: Whole
    row: Whole


class SampleInProgress(Record):
    worker: str
    task: Whole
    row: Whole
    step: Whole
    """Counts up whenever the thread moves on, as from reading to a transform."""
    activity: Activity
    seconds: Whole
    """How long it has been at this step."""


class Message(Record, tag=True):
    """Travels with its class's name before its fields."""


# From a client to the loader.


class Open(Message):
    session: Whole
    dataset: str | None
    spec: str
    rows: Whole = 0
    """The length of a subset that is an array of rows. The spec leaves those out, and `SomeRows` brings them."""
    mask_length: Whole = 0
    place: str = ""
    """The client's `machine.place`. Workers in the same place share memory with it."""
    process: str = ""
    """Identifies the client in the fair queue, where there are no keys to do so."""
    key: str = ""
    """A public key that is made for this stream. Workers that encrypt give its pixels to no other."""
    is_resumed: bool = False


class SomeRows(Message):
    session: Whole
    start: Whole
    data: bytes


class AskTable(Message):
    dataset: str
    start: Whole


class Want(Message):
    session: Whole
    ranges: list[WantedRange]
    finished: list[Whole]
    """Requests that are no longer wanted, or whose memory the trainer has released."""
    seconds: list[Seconds]
    """The time in each of the trainer's stages since the last `Want`."""
    late: list[LateFetch]


class Poll(Message):
    session: Whole
    late: list[LateFetch]


class Bye(Message):
    session: Whole


class AskStatus(Message):
    pass


# From the loader to a client.


class Opened(Message, kw_only=True):
    session: Whole
    dataset: str
    samples: Whole
    """How many there are in an epoch."""
    classes: list[str]
    fingerprint: str
    selection: str
    """A digest of the subset and the weights."""
    warnings: list[str]
    credit: Whole
    cache: CacheBytes
    wide_columns: list[str]
    """For JAX, the batch's keys whose values need 64 bits somewhere in the dataset."""


class AskRows(Message):
    session: Whole
    start: Whole


class TablePart(Message):
    fingerprint: str
    edition: Whole
    """Changes when the daemon is restarted. Parts fit together only if it is equal."""
    total: Whole
    start: Whole
    data: bytes


class Ready(Message, kw_only=True):
    """A batch has been made. The fields that `Hello` or `Done` has too are passed on from there."""

    session: Whole
    request: Whole
    worker: str
    pid: Whole
    address: str
    key: str
    slot: str
    fd: Whole | None
    slots: list[str]
    arrays: list[Placed]
    unscaled: list[str]
    seconds: list[Seconds]
    hits: Whole
    obstacles: Obstacles
    samples: Whole
    columns: list[ColumnValues]
    bad: list[BadRow]
    bad_drawn: Whole
    """How many of the rows that the sampler drew were bad. `bad` also lists substitutes that were."""
    credit: Whole
    holdable: Whole
    """How many batches the trainer may hold in shared memory: up to `HELD_BATCHES`, as memory allows."""
    cache: CacheBytes


class Failed(Message):
    session: Whole
    request: Whole
    kind: str
    """The name of the error's class."""
    text: str


class Waiting(Message):
    session: Whole
    progress: Whole
    """Grows while this session's samples are being made."""
    reason: str


class Gone(Message):
    session: Whole
    worker: str


class Unknown(Message):
    session: Whole


class Refused(Message):
    kind: str
    text: str


class Ping(Message):
    pass


class Status(Message):
    json: str


# From a worker to the loader.


class Hello(Message):
    worker: str
    seat: str
    """Shared by a worker and its replacements."""
    pid: Whole
    threads: Whole
    address: str
    """Where clients fetch batches that they cannot map."""
    key: str = ""
    """The public key of the socket at `address`; empty if that does not encrypt."""
    host: str = OWN_HOST


class Done(Message):
    task: Whole
    slot: str
    fd: Whole | None
    """None if the slot is not shared memory, so that the pixels have to be fetched."""
    slots: list[str]
    """All the slots that this worker still has for the session. The client unmaps any others."""
    arrays: list[Placed]
    unscaled: list[str]
    """The keys of the arrays that are left for the client to normalize."""
    seconds: list[Seconds]
    """The time in each of the workers' stages."""
    hits: Whole
    """How many of the samples came from the cache."""
    obstacles: Obstacles = msgspec.field(default_factory=Obstacles)


class BadSamples(Message):
    task: Whole
    bad: list[BadFile]
    probes: list[FileProbe]


class TaskError(Message):
    task: Whole
    kind: str
    text: str
    probes: list[FileProbe]


# From the loader to a worker.


class Assign(Message, kw_only=True):
    """The fields up to `columns` say what to make. The others are for a worker, and a pipeline needs none of them."""

    epoch: Whole
    rows: bytes
    """The samples' rows. This and the next three fields are arrays of int64."""
    keys: bytes
    """For each sample, the number that its random draws are derived from."""
    frames: bytes
    """The number of each frame that is needed. Empty if those are the rows."""
    places: bytes
    """For each sample, where its frames are in `frames`, with -1 for a frame of zeros. Empty if `frames` is."""
    files: list[FileList]
    """The frames' files, for each column that is read."""
    columns: list[ColumnValues]
    """Empty unless a transform needs them."""
    dropped: list[Whole] = msgspec.field(default_factory=list)
    """As in `Drop`. Sending them here saves a message."""
    task: Whole = 0
    session: Whole = 0
    spec: str = ""
    is_far: bool = False
    """Whether the pixels will travel over a socket, and not by shared memory."""
    key: str = ""
    """The stream's public key, from `Open`."""
    dataset: str = ""
    """Stands for the dataset's name and content in the cache's keys."""
    frame_count: Whole = 0
    alone: bool = False
    """Whether to make one sample at a time and nothing beside it, so that a crash points at exactly one."""
    patience: Whole = 0
    """Seconds that reading a sample may take before the worker counts as stuck. A transform gets at least as long."""


class Drop(Message):
    tasks: list[Whole]


class Forget(Message):
    session: Whole


# Between a supervisor and the loader.


class Join(Message):
    host: str
    """A random id, which is new each time that the host joins."""
    name: str
    place: str
    memory: Memory
    versions: list[tuple[str, str]]
    """The name and version of everything that could change a batch's bytes."""
    edition: Whole = 0
    """That of the `ProbeFiles` which `probes` answers; 0 in the first `Join`."""
    probes: list[str] = msgspec.field(default_factory=list)


class ProbeFiles(Message):
    edition: Whole
    files: list[FileList]


class Joined(Message):
    accepts_copies: bool
    """False if one of the daemon's own archives is no longer the one that it indexed."""


class Leave(Message):
    reason: str


class Pulse(Message):
    samples: list[SampleInProgress]
    host: str = OWN_HOST


class Abandoned(Message):
    """The worker is still in a transform's call that began long ago, and whose stream has ended."""

    worker: str


class Lost(Message):
    worker: str
    cause: LossCause
    how: str
    """The end of a sentence that starts with the worker, such as "was killed by SIGSEGV"."""
    samples: list[TaskRow]
    """Those that it was working on."""


class CacheSize(Message):
    used: Whole
    budget: Whole
    host: str = OWN_HOST


class CannotStart(Message):
    reason: str


# Between a client and a worker's pixel socket.


class Fetch(Message):
    request: Whole
    slot: str


class Pixels(Message):
    """Followed by a raw frame with the next of the batch's bytes, or by none if the slot is gone.

    A message arrives whole or not at all, so with one for each frame, a slow link can be told from a dead one.
    """

    request: Whole
    start: Whole
