"""The seconds after which a process, a sample or a stream is given up. docs/faults.md explains them to users.

Read each as `time_limits.NAME` at the moment that it applies, so that a test can replace it.
"""

SAMPLE = 8
"""Reading and decoding one sample, until its stream has shown that it needs longer. A transform gets at least this."""
ABANDONED_CALL = 60
"""A call of a transform whose stream has ended."""
STOPPED_PROCESS = 3
"""A worker, or the daemon behind `load`, that a signal has stopped."""
STARTING_WORKER = 120
"""A worker that is starting or compiling a kernel."""
SILENT_WORKER = 8
SILENT_HOST = 5
"""The supervisor of another host, as the loader sees it."""
SILENT_LOADER = 8
"""The loader, as the supervisor of another host sees it."""
SILENT_DAEMON = 20
"""The daemon behind `load`, as its trainer sees it."""
IDLE_STREAM = 120
"""A trainer that asks for nothing. Its batches are then freed, and made again if it comes back."""
