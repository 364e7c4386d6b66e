"""Accelerate on one process and on two ranks. The checks are in accelerate_script.py."""

import pytest

pytest.importorskip("torch")

from tests.torch.launching import run_script


def test_sharding_and_resuming(tmp_path):

    pytest.importorskip("accelerate")
    run_script("accelerate_script", tmp_path)
