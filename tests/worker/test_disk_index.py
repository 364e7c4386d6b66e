"""The hash table of the cache on disk."""

import threading
from concurrent.futures import ThreadPoolExecutor

from feedline.worker.cache.disk.index import Entry, Index, bytes_for

NAMES = range(1, 2001)


def test_two_columns_of_one_worker_lose_no_entry_in_a_shared_bucket(tmp_path):
    (tmp_path / "index-0").write_bytes(bytes(bytes_for(20 * len(NAMES))))
    together = threading.Barrier(2)

    def store(column):
        index = Index(tmp_path, lambda path, size: False)
        for name in NAMES:
            together.wait(60)
            assert index.store(name, Entry(2 * name + column, 1, 2 * name + column, 1, 0, 1, 1, 3, 0))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(store, (0, 1)))
    index = Index(tmp_path, lambda path, size: False)
    assert [name for name in NAMES for column in (0, 1) if not index.at_place(name, 2 * name + column)] == []
