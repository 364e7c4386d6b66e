"""What rules out forking. Each case runs in an interpreter of its own."""

import importlib.util
import os

import pytest

from tests.processes import linux_only, output_of, python

pytestmark = linux_only

CHECK = """
    import json, mmap, multiprocessing, os, socket, subprocess, sys, threading
    from feedline.system import fork_safety
    before = fork_safety.open_descriptors()
    exec(sys.argv[1])
    print(json.dumps(next(fork_safety.obstacles(fork_safety.open_descriptors() - before), "")), flush=True)
    os._exit(0)
"""


def obstacle(code, folder):
    return output_of(python(CHECK, code), cwd=folder, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("threading.Thread(target=threading.Event().wait).start()", "thread"),
        ("import zmq; kept = zmq.Context().socket(zmq.PAIR)", "thread"),
        ("kept = socket.socketpair()", "socket"),
        ("os.pipe()", "pipe"),
        ("kept = open('log', 'a')", "log open"),
        ("kept = open('/dev/zero', 'rb')", "/dev/zero open"),
        ("kept = mmap.mmap(-1, 10)", "shared memory"),
        ("kept = multiprocessing.get_context('fork').Lock()", "shared memory"),
        ("kept = subprocess.Popen(['true'])", "child process"),
    ],
)
def test_what_a_fork_would_lose_or_share_is_found(tmp_path, code, words):
    assert words in obstacle(code, tmp_path)


def test_files_that_are_only_read_are_no_obstacle(tmp_path):
    code = "import numpy as np; np.save('a', [1]); kept = np.load('a.npy', 'r'), open('a.npy'), open('/dev/urandom')"
    assert obstacle(code, tmp_path) == ""


@pytest.mark.extras
@pytest.mark.parametrize("library", ["cv2", "torchvision", "datasets"])
def test_common_libraries_are_no_obstacle(tmp_path, library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    assert obstacle(f"import {library}", tmp_path) == ""
