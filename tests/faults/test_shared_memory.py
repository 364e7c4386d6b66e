"""Where shared memory is small, absent or out of reach."""

import hashlib

import pytest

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
    "fault",
    [
        "import os; del os.memfd_create",
        "import os\ndef full(*_): raise OSError(28, 'No space left on device')\nos.posix_fallocate = full",
    ],
    ids=["absent", "full"],
)
@pytest.mark.slow
def test_with_no_shared_memory_frames_are_used_and_it_is_said_once(pets, expected, in_children, fault):
    in_children(fault)
    digests, transport, [warning] = output_of(python(TRAINER, pets.folder))
    assert (digests, transport) == (expected, "frames") and "slower than shared memory" in warning


def test_a_trainer_in_another_container_gets_frames_and_it_is_said_once(served, expected):
    command = [*isolated("--pid", "--fork", "--mount-proc"), *python(TRAINER, served.address)]
    digests, transport, [warning] = output_of(command)
    assert (digests, transport) == (expected, "frames") and "slower than shared memory" in warning
