"""What must be the same of data at a URL and of its copy on a disk."""

import feedline
from feedline.core.table import catalog_of
from feedline.sampling.selection import split_positions
from feedline.storage.fingerprint import Fingerprint
from tests.pictures import encoded, frozen, picture
from tests.recordings import write_tar


def facts(source, **keywords):
    """All but the bytes, of which the fingerprint has a sample."""
    catalog = catalog_of(feedline.index(source, **keywords))
    fingerprint = Fingerprint.of(catalog)
    assert any(fingerprint.probes)
    numbers = {name: column.tolist() for name, column in catalog.numbers.items()}
    return list(catalog.columns), catalog.classes, numbers, split_positions(catalog).tolist(), fingerprint


def epoch(source, **options):
    with feedline.load(source, **{"batch_size": 8, "normalize": None, "workers": 1} | options) as stream:
        return frozen(stream)


def shard(path, numbers, padding=0, **keywords):
    """`padding` is the size of a further member in each sample, which is no image."""
    members = []
    for i in numbers:
        members += [
            (f"{i:03}.jpg", encoded(picture(i))),
            (f"{i:03}.bin", bytes(padding)),
            (f"{i:03}.cls", b"%d" % (i % 3)),
        ]
    return write_tar(path, members, **keywords)
