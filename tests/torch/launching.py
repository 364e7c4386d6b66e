"""Runs a framework's checks in a script that imports the framework once, and forks new ranks for each training run."""

import gc
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import tempfile
import warnings
from multiprocessing.connection import wait
from pathlib import Path

import numpy as np
import torch
import torch._dynamo  # An optimizer would import this in each rank, which takes seconds.

import feedline

SAMPLES = 61
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
ENVIRONMENT |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "TOKENIZERS_PARALLELISM": "false"}


class Noisy:
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return {"x": torch.rand(3) + random.random() + np.random.rand(), "labels": index}


def run_script(name, folder):
    command = [sys.executable, "-m", f"tests.torch.{name}", folder]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=os.environ | ENVIRONMENT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def on_ranks(world_size, function, *arguments):
    """Returns what `function` returns in each of this many new processes, where Feedline's warnings are errors."""

    def main(rank):
        warnings.simplefilter("error", feedline.FeedlineWarning)
        if world_size > 1:
            os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
            os.environ.update(WORLD_SIZE=str(world_size), LOCAL_WORLD_SIZE=str(world_size))
            # The ranks meet through a file, so the port is not used.
            torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=world_size)
        Path(folder, str(rank)).write_bytes(pickle.dumps(function(*arguments)))
        if world_size > 1:
            torch.distributed.barrier()

    gc.freeze()  # Else each rank's collector copies and scans all the imported modules.
    with tempfile.TemporaryDirectory() as folder:
        context = multiprocessing.get_context("fork")
        running = [context.Process(target=main, args=[rank]) for rank in range(world_size)]
        try:
            for process in running:
                process.start()
            while running:
                ended = wait([process.sentinel for process in running])[0]
                [process] = [each for each in running if each.sentinel == ended]
                process.join()
                running.remove(process)
                assert process.exitcode == 0
        finally:
            for process in running:
                process.kill()
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(world_size)]


def rank_and_world_size():
    distributed = torch.distributed
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def assert_whole_epochs(ranks, epochs, padded_to):
    """Each of `ranks` is a list of batches of indices. Each epoch must have all samples, in an order of its own."""
    steps, orders = len(ranks[0]) // epochs, set()
    for epoch in range(epochs):
        indices = [index for rank in ranks for batch in rank[epoch * steps : (epoch + 1) * steps] for index in batch]
        assert set(indices) == set(range(SAMPLES)) and len(indices) == padded_to
        orders.add(tuple(indices))
    assert len(orders) == epochs


def assert_resumed(resumed, whole, step, case):
    """Both runs are a list of batches of indices and the final weights."""
    assert resumed[0] == whole[0][step:], (case, step, resumed[0], whole[0][step:])
    assert resumed[1] == whole[1], (case, step)
