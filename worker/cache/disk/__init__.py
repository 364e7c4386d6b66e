"""The cache in `cache_dir`, which any number of processes use at once, with no server.

    feedline-VERSION-uid-UID/     one user's `folder`, with mode 0700
        usage                     the bytes taken, and the lock for taking more
        KEY/                      a `segment`: one source, prepared in one way by one version of the code
            about.json            its description for `feedline cache`
            DATASET.lock          locked by every worker that uses the segment for that dataset
            index-0, index-1, …   a hash table from files to records (`index`)
            NUMBER.pack           raw pixels, which one worker has appended (`packs`)

Nothing is synced, and nothing is trusted: a checksum covers each index entry together with its pixels, and is verified
at every read. Files are read with `pread` and never mapped, so a truncated file or a failing disk raises no signal.
"""
