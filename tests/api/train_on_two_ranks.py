"""A trainer for torchrun that saves every third step, resumes if it can, and has rank 1 die at a given step."""

import os
import signal
import sys

import torch

import feedline

folder, checkpoint, die_at = sys.argv[1], sys.argv[2], int(sys.argv[3])
torch.distributed.init_process_group("gloo")
rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8 * 8 * 3, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
step = 0

with feedline.load(folder, batch_size=4, size=(8, 8), to="torch", rank=rank, world_size=world_size) as stream:
    if os.path.exists(checkpoint):
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        stream.load_state_dict(saved["stream"])
        step = saved["step"]
    for epoch in range(stream.epoch, 3):
        stream.set_epoch(epoch)
        for batch in stream:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["image"].flatten(1)), batch["label"]).backward()
            optimizer.step()
            step += 1
            if step % 3 == 0 and rank == 0:
                torch.save({"model": model.state_dict(), "stream": stream.state_dict(), "step": step}, checkpoint)
            if step == die_at and rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
