"""Every message of the protocol. docs/architecture.md says what happens when each is lost.

A client numbers its requests. The loader turns each into a task, which it numbers across all clients.
"""

import enum
from typing import Literal, NamedTuple

import msgspec

from feedline.core.files import FileList
from feedline.core.members import Extract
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
"""Used in place of a row for the work on a whole batch: joining its lists, and its `batch_transform`."""
OWN_HOST = ""
"""The id of the daemon's own host, which needs no `Join`."""
ADDRESS = "<the daemon's address>"
"""A placeholder in `Waiting.reason`. The client fills in the address that it used, since 0.0.0.0 would not help."""
LossCause = Literal["crashed", "killed", "stopped", "stuck", "renewed"]
Encoding = Literal["arrays", "plain", "pickle"]
"""What a slot holds: a batch's named arrays, or a dataset object's batch as the parts of `plain_data` or a pickle."""
UNNAMED_ROW = 2**62
"""Rows from here on stand for a sampler's indices that are not whole numbers, such as strings."""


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


class Revision(NamedTuple):
    """The state of a trainer's dataset that a batch is to be made from."""

    number: Whole = 0
    """A worker that has served a lower number exits, so that a new one takes its place."""
    offset: Whole = 0
    size: Whole = 0
    """Where `handover.append` has put the dataset's new pickle; both are 0 for the first one."""


class Chosen(NamedTuple):
    """The samples that a sampler in the trainer has chosen for a batch. `Assign` documents the fields."""

    rows: bytes
    keys: bytes
    indices: bytes
    revision: Revision


class MemberList(Record):
    """The members with one suffix in a task's samples, and what each of some keys of the batch takes from them."""

    suffix: str
    encoding: str
    fields: list[tuple[str, Extract]]
    files: FileList


class AnnotationList(Record):
    """One key's boxes, keypoints or the like, for each of a task's samples. With a mosaic, for each of its frames."""

    values: ColumnValues
    starts: bytes
    """Where each one's entries start in `values`, followed by the end of the last, as int64."""
    space: str


class WantedRange(Record):
    """One batch that a client asks for: the positions from `start` up to `stop` in an epoch's order."""

    request: Whole
    epoch: Whole
    start: Whole
    stop: Whole
    chosen: Chosen | None = None
    """If set, it replaces the loader's own order. Only a private daemon accepts it."""


class Factory(Record):
    """A served dataset that each host makes by calling a function."""

    name: str
    path: str
    """The function, as "module:function"."""
    origin: str
    """Equal on hosts that have the same source for its module."""


class LateFetch(Record):
    """A worker from which the client has long been fetching a batch."""

    worker: str
    seconds_waited: Seconds
    seconds_silent: Seconds


class CacheBytes(Record):
    """What the caches of all hosts hold, and what they may grow to."""

    used: Whole = 0
    budget: Whole = 0
    is_on_disk: bool = False
    host_budget: Whole = 0
    """What the largest host's cache may hold, with the shares of all its ranks."""
    row_bytes: Whole = 0
    """The mean of what one of this stream's rows takes in a cache; 0 while that is not known."""
    is_full: bool = False
    """Whether one of this stream's recent batches has found no room."""


class Obstacles(Record):
    """Why a worker cannot use shared memory, and why it cannot use the cache. Each is empty if it can."""

    shared_memory: str = ""
    cache: str = ""


class BadFile(Record):
    """A file that makes the sample at `row` bad. With stacks or windows, its `frame` can be another row's."""

    row: Whole
    source: Whole
    """The index of the file's column, among the columns that the stream reads: its images, then its members."""
    frame: Whole
    reason: str


class BadRow(Record):
    row: Whole
    sentence: str
    """Names the file and what is wrong with it."""
    sequence: str = ""
    """The video or array of the bad frame, if it has one. All its rows share a warning."""


class FileProbe(Record):
    """The probe of a file on which another host's worker has failed. The loader compares it with its own probe."""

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
    """Increases whenever the thread changes activity, such as from reading to a transform."""
    activity: Activity
    seconds: Whole
    """How long the thread has been at this step."""


class Message(Record, tag=True):
    """The base of all messages. On the wire, the class's name comes before the fields."""


# From a client to the loader.


class Open(Message):
    session: Whole
    dataset: str | None
    spec: str
    rows: Whole = 0
    """The length of a subset that is an array of rows. The spec omits those rows, and `SomeRows` carries them."""
    mask_length: Whole = 0
    place: str = ""
    """The client's `machine.place`. Workers with the same value can share memory with it."""
    process: str = ""
    """Identifies the client in the fair queue when the daemon has no keys."""
    key: str = ""
    """A public key generated for this stream. Workers that encrypt send its pixels only to this key's holder."""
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
    """The number of samples in an epoch."""
    classes: list[str]
    fingerprint: str
    selection: str
    """A digest of the subset and the weights."""
    warnings: list[str]
    credit: Whole
    cache: CacheBytes
    wide_columns: list[str]
    """For JAX, the batch's keys whose values need 64 bits somewhere in the dataset."""
    pictures: list[str] = msgspec.field(default_factory=list)
    """For a device, the batch's keys that hold 8-bit images."""
    buckets: list[Whole] = msgspec.field(default_factory=list)
    """How many of an epoch's positions each bucket has. They follow one another in this order."""


class AskRows(Message):
    session: Whole
    start: Whole


class TablePart(Message):
    fingerprint: str
    instance_id: Whole
    """A random number that changes when the daemon is restarted. Only parts with equal numbers fit together."""
    total: Whole
    start: Whole
    data: bytes


class Ready(Message, kw_only=True):
    """A batch has been made. Fields that also appear in `Hello` or `Done` are copied from those messages."""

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
    """How many of the rows that the sampler drew were bad. `bad` also lists bad substitutes."""
    credit: Whole
    holdable: Whole
    """How many batches the trainer may hold in shared memory: up to `HELD_BATCHES`, as memory allows."""
    cache: CacheBytes
    encoding: Encoding = "arrays"
    doubt: str = ""
    scaling: list[float] = msgspec.field(default_factory=list)


class Failed(Message):
    session: Whole
    request: Whole
    kind: str
    """The name of the error's class."""
    text: str


class Waiting(Message):
    session: Whole
    progress: Whole
    """Grows while this session's samples are being made, or before it opens, while its images' sizes are read."""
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
    replica: str
    """An id that a worker shares with the workers that replace it."""
    pid: Whole
    threads: Whole
    address: str
    """Where clients fetch batches that they cannot map."""
    key: str = ""
    """The public key of the socket at `address`; empty if that socket does not encrypt."""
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
    encoding: Encoding = "arrays"
    doubt: str = ""
    """A sentence about a file that has decoded to a doubtful result."""
    frame_bytes: Whole = 0
    """What one of the rows takes in a cache, or 0."""
    cache_was_full: bool = False
    scaling: list[float] = msgspec.field(default_factory=list)
    """The three centres and three spreads that normalize the arrays in `unscaled`."""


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
    """The fields up to `revision` say what to make. The rest are for the worker, and the pipeline needs none."""

    epoch: Whole
    rows: bytes
    """The samples' rows. This and the next three fields are arrays of int64."""
    keys: bytes
    """For each sample, the number that its random draws are derived from."""
    frames: bytes
    """The number of each frame that is needed. Empty if the frames are just the rows."""
    places: bytes
    """For each sample, the indices of its frames in `frames`, with -1 for a frame of zeros. Empty if `frames` is."""
    files: list[FileList]
    """The frames' files, for each column that is read."""
    columns: list[ColumnValues]
    """The batch's columns if the user's code needs them, and otherwise empty."""
    members: list[MemberList] = msgspec.field(default_factory=list)
    """The members of shards that `fields` names. Each list has a file for each row."""
    annotations: list[AnnotationList] = msgspec.field(default_factory=list)
    bucket: Whole = 0
    """The index of the batch's size in the spec's `buckets`."""
    has_strays: bool = False
    """Whether an image, such as a substitute, is from another bucket. The cache has it at that one's size."""
    indices: bytes = b""
    """What a sampler in the trainer gave, in the same encoding as the batch, unless it is the same as the rows."""
    revision: Revision = Revision()
    objects: str = ""
    """The dataset's name, if it is a user's object."""
    is_private: bool = False
    """Whether the client has started the daemon itself, and so is its only one."""
    dropped: list[Whole] = msgspec.field(default_factory=list)
    """Tasks to drop, as in `Drop`. Sending them here saves a message."""
    task: Whole = 0
    session: Whole = 0
    spec: str = ""
    over_socket: bool = False
    """Whether the pixels will travel over a socket, and not by shared memory."""
    key: str = ""
    """The stream's public key, from `Open`."""
    dataset: str = ""
    """Identifies the dataset's name and content in the cache's keys."""
    roots: list[bytes] = msgspec.field(default_factory=list)
    """For each entry of `files`, the folder that all files of its column are in."""
    videos: list[str] = msgspec.field(default_factory=list)
    """The columns that have frames of videos, which are cached under the version of the video decoder too."""
    frame_count: Whole = 0
    alone: bool = False
    """Whether to make one sample at a time with no other work, so that a crash identifies exactly one sample."""
    time_limit: Whole = 0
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
    instance_id: Whole = 0
    """Copied from the `ProbeFiles` that `probes` answers; 0 in the first `Join`."""
    probes: list[str] = msgspec.field(default_factory=list)


class ProbeFiles(Message):
    instance_id: Whole
    files: list[FileList]


class Joined(Message):
    accepts_copies: bool
    """Whether the host may use copies of archives. False if one of the daemon's own has changed since indexing."""
    factories: list[Factory] = msgspec.field(default_factory=list)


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
    """How the worker ended, worded to follow its name, such as "was killed by SIGSEGV"."""
    samples: list[TaskRow]
    """The samples that the worker was working on."""


class CacheSize(Message):
    used: Whole
    budget: Whole
    host: str = OWN_HOST
    is_on_disk: bool = False
    ranks: Whole = 1
    """How many ranks, each with such a budget, share the cache."""


class CannotStart(Message):
    reason: str


# Between a client and a worker's pixel socket.


class Fetch(Message):
    request: Whole
    slot: str


class Pixels(Message):
    """A header that is followed by a raw frame with the batch's next bytes, or by no frame if the slot is gone.

    A message arrives whole or not at all, so sending one per frame lets a client tell a slow link from a dead one.
    """

    request: Whole
    start: Whole
