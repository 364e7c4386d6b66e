"""Each example runs on a small dataset, and learns."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.pictures import picture, write
from tests.recordings import write_tub, write_udacity

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.extras, pytest.mark.timeout(400)]
EXAMPLES = Path(__file__).parents[1] / "examples"


def figures(name, *arguments, launcher=()):
    """The numbers on each line that it prints."""
    command = [sys.executable, *launcher, EXAMPLES / name, *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [list(map(float, re.findall(r"\d+\.?\d*", line))) for line in done.stdout.splitlines()]


def test_the_vae_reconstructs_a_live_frame(tmp_path):
    (_, first), *_, (_, last), (numbers, error) = figures("vae_on_a_tub.py", write_tub(tmp_path, range(160)), 15)
    assert last < first / 4 and numbers == 16 and error < first / 4


def test_steering_beats_driving_straight_on_frames_that_it_has_not_seen(tmp_path):
    *_, (_, error, straight) = figures("steering.py", write_udacity(tmp_path, range(0, 35_000, 70)), 3)
    assert error < straight / 10


def test_classification_under_torchrun(tmp_path):
    for i in range(240):
        stripes = np.indices((40, 40))[i % 2] // 4 % 2 if i % 3 else np.zeros((40, 40))
        write(
            tmp_path / f"{i % 2 if i % 3 else 'plain'}/{i}.jpg",
            picture(i, 40, 40) // 2 + 120 * np.uint8(stripes[..., None]),
        )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    *_, (_, right, samples) = figures("classify.py", tmp_path, 8, launcher=torchrun)
    assert right > 0.9 * samples > 25


def test_a_timm_model_learns_through_the_full_recipe(tmp_path):
    pytest.importorskip("timm")
    for i in range(240):
        stripes = np.indices((48, 48))[i % 2] // 4 % 2
        write(tmp_path / f"{i % 2}/{i}.jpg", picture(i, 48, 48) // 2 + 120 * np.uint8(stripes[..., None]))
    options = "--from-scratch", "--model=test_resnet", "--size=32", "--epochs=10"
    (_, first, _, _), *_, (_, last, right, samples) = figures("finetune_timm.py", tmp_path, *options)
    assert last < first and right > 0.9 * samples > 25


def test_a_detector_learns_on_a_real_yolo_folder(real_data):
    pytest.importorskip("torchvision")
    options = "--from-scratch", "--size=96", "--epochs=2"
    (_, first), (_, last) = figures("finetune_detector.py", real_data / "detection/yolo", *options)
    assert last < 0.9 * first


def test_the_clone_agrees_with_its_teacher_far_more_than_the_commonest_action_does(tmp_path):
    [(agreement, commonest)] = figures("clone_atari.py", tmp_path / "pong.log", 600, 8)
    assert agreement > commonest + 25


def test_action_chunks_are_learned_from_a_real_robot_and_training_resumes_exactly(real_data, tmp_path):
    pytest.importorskip("av")
    example = "train_action_chunks.py", real_data / "robots/lerobot_v30_av1"
    whole, resumed = tmp_path / "whole.pt", tmp_path / "resumed.pt"
    losses = figures(*example, whole, 30)  # An epoch has 23 steps.
    assert losses[-1][1] < losses[0][1] / 2
    figures(*example, resumed, 7)
    assert figures(*example, resumed, 30) == losses[1:]
    expected, weights = (torch.load(file)["policy"] for file in (whole, resumed))
    torch.testing.assert_close(weights, expected, rtol=0, atol=0)
