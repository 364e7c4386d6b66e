"""Lightning on one process and on two ranks. The checks are in lightning_script.py."""

import pytest

pytest.importorskip("torch")

from tests.torch.launching import run_script


def test_sharding_and_resuming(tmp_path):

    pytest.importorskip("lightning")
    run_script("lightning_script", tmp_path)
