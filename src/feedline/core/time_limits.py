"""The seconds after which a process, a sample or a stream is given up. docs/faults.md explains them to users.

Read each as `time_limits.NAME` at the point of use, so that a test can replace it.
"""

SAMPLE = 8
"""For reading and decoding one sample, until its stream proves to need longer. A transform gets at least this."""
ABANDONED_CALL = 60
"""For a transform call whose stream has ended."""
STOPPED_PROCESS = 3
"""For a worker, or the daemon behind `load`, that a signal has stopped."""
STARTING_WORKER = 120
"""For a worker that is starting or compiling a kernel."""
SILENT_WORKER = 8
"""For a worker whose heartbeat has stopped."""
SILENT_HOST = 5
"""How long the loader waits to hear from another host's supervisor."""
SILENT_LOADER = 8
"""How long another host's supervisor waits to hear from the loader."""
SILENT_DAEMON = 20
"""How long a trainer waits to hear from the daemon behind `load`."""
STORAGE = 60
"""For an object store that fails, where no stream's timeout applies."""
UNSEEN_STORAGE = 6
"""The same, for one that has never answered, whose address is likely to be wrong."""
PROBED_STORAGE = 6
"""For an object store that fails while a fingerprint is taken, which can do without its probes."""
IDLE_STREAM = 120
"""For a trainer that asks for nothing. Its batches are then freed, and made again if it comes back."""
CLAIMED_GROUP = 2
"""How long a worker waits for a group of frames that another is decoding, plus 10 ms a frame, before it does so too."""
