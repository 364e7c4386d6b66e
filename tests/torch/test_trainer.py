"""Transformers' `Trainer` on one process and on two ranks. The checks are in trainer_script.py."""

import pytest

pytest.importorskip("torch")

from tests.torch.launching import run_script


def test_sharding_and_resuming(tmp_path):
    pytest.importorskip("accelerate")
    pytest.importorskip("transformers")
    run_script("trainer_script", tmp_path)
