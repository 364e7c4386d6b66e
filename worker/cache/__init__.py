"""The host's cache of decoded pixels, in memory or, with `cache_dir`, on a disk.

In memory, it has a segment for each dataset and each way of preparing it. A segment consists of memfds: an index with
one word for each row, and stripes of records that are written once and never moved. The supervisor's `allocator` owns
the segments and the budget, and grants regions of them to workers, so that readers and writers need no lock. The
allocators of one job's ranks hand each other their segments (`sharing`).

On a disk, the workers of any number of runs share one folder directly (`disk`).

With `shuffle_window`, frames that the cache has no room for go to a `ring`, which keeps only the latest.
"""
