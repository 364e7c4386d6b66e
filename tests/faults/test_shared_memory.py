"""Where shared memory is small, absent or out of reach, and on Pythons that do not know of it."""

import hashlib
import os

import pytest

from feedline.system import shm
from tests.marks import slow
from tests.processes import isolated, linux_only, output_of, python

pytestmark = linux_only
OPTIONS = {"batch_size": 25, "size": (400, 600)}  # 72 MB a batch
TRAINER = f"""
    import hashlib, json, sys, warnings, feedline
    where = sys.argv[1]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with (feedline.connect if "://" in where else feedline.load)(where, **{OPTIONS}) as stream:
            digests = [hashlib.sha1(batch["image"]).hexdigest() for _ in range(2) for batch in stream]
    print(json.dumps([digests, stream.stats()["transport"], [str(warning.message) for warning in caught]]))
"""
OLD_GLIBC = """
    import ctypes
    real = ctypes.CDLL.__getitem__
    ctypes.CDLL.__getitem__ = lambda library, name: real(library, name.replace("memfd_create", "no_such_function"))
"""
FORBIDDEN = """
    import ctypes, errno
    ctypes.CDLL.memfd_create = lambda *_: ctypes.set_errno(errno.EPERM) * 0 - 1
"""


@pytest.fixture(scope="module")
def expected(served):
    with served.connect(**OPTIONS) as stream:
        return [hashlib.sha1(batch["image"]).hexdigest() for _ in range(2) for batch in stream]


@pytest.mark.slow
def test_a_dev_shm_of_64_mb_changes_nothing(pets, expected):
    shrink = ["sh", "-c", 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"', "sh"]
    command = [*isolated("--mount"), *shrink, *python(TRAINER, pets.folder)]
    assert output_of(command) == [expected, "shared memory", []]


@pytest.mark.parametrize(
    "lack",
    [
        "import fcntl, os; del os.memfd_create, os.MFD_CLOEXEC, os.MFD_ALLOW_SEALING, fcntl.F_ADD_SEALS",
        slow("import fcntl; del fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK"),
        slow(OLD_GLIBC),
    ],
    ids=["conda", "uv", "old glibc"],
)
def test_a_python_built_without_memfd_or_seals_has_shared_memory_and_a_cache(pets, in_children, lack):
    in_children(lack)
    code = """
        import json, sys, feedline
        with feedline.load(sys.argv[1], batch_size=10, prefetch=1, workers=1) as stream:
            list(stream), list(stream)
        print(json.dumps([stream.stats()["transport"], stream.stats()["cache_hits"]]))
    """
    assert output_of(python(code, pets.folder), env=os.environ | {"PYTHONWARNINGS": "error"}) == ["shared memory", 50]


def test_a_slot_cannot_be_shrunk_under_its_reader():
    fd, _ = shm.create("test", 4096)
    with open(fd, "wb") as file, pytest.raises(PermissionError):
        file.truncate(0)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (FORBIDDEN, "memfd_create failed: Operation not permitted; have the sandbox"),
        (
            "import os\ndef full(*_): raise OSError(28, 'No space left')\nos.posix_fallocate = full",
            "No space left; free",
        ),
        (
            "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30 << 20,) * 2)",
            "File too large; raise ulimit -f",
        ),
    ],
    ids=["forbidden", "full", "ulimit"],
)
@pytest.mark.slow
def test_with_no_shared_memory_frames_are_used_and_the_cause_is_said_once(pets, expected, in_children, fault, cause):
    in_children(fault)
    digests, transport, [warning] = output_of(python(TRAINER, pets.folder))
    assert (digests, transport) == (expected, "frames") and warning.count(cause) == 1
    assert "slower than shared memory" in warning and "no cache" in warning and "container" not in warning


@pytest.mark.slow
def test_with_only_the_cache_out_of_reach_that_is_said_once(pets, expected, in_children):
    in_children("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100 << 20,) * 2)")
    digests, transport, [warning] = output_of(python(TRAINER, pets.folder))
    assert (digests, transport) == (expected, "shared memory")
    assert "no cache" in warning and "raise ulimit -f" in warning and "frames" not in warning


def test_a_trainer_in_another_container_gets_frames_and_it_is_said_once(served, expected):
    command = [*isolated("--pid", "--fork", "--mount-proc"), *python(TRAINER, served.address)]
    digests, transport, [warning] = output_of(command)
    assert (digests, transport) == (expected, "frames") and "slower than shared memory" in warning
    assert "another container" in warning
