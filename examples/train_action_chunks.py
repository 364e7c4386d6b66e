"""Trains a small policy that predicts the next 16 actions from a camera and the joints, on a LeRobot dataset.

python examples/train_action_chunks.py lerobot_folder/ checkpoint.pt [STEPS]

If the checkpoint exists, training resumes from it, exactly as if it had never stopped.
"""

import sys
from pathlib import Path

import torch
from torch import nn

import feedline

folder, checkpoint, steps = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 300
CHUNK = 16

table = feedline.index(folder)
camera = next(name for name in table.columns if name.startswith("observation.image"))
stats, joints, motors = table.stats, table["observation.state"].shape[1], table["action"].shape[1]


def normalized(batch: dict[str, torch.Tensor], key: str) -> torch.Tensor:
    mean, std = (torch.from_numpy(stats[key][name]) for name in ("mean", "std"))
    return (batch[key].float() - mean) / std.clamp(min=1e-3)  # Some joints never move.


torch.manual_seed(0)
vision = nn.Sequential(
    *(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 4), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(32 * 3 * 4, 64)),
)
head = nn.Sequential(nn.Linear(64 + joints, 256), nn.ReLU(), nn.Linear(256, CHUNK * motors))
policy = nn.ModuleList([vision, head])
optimizer = torch.optim.Adam(policy.parameters(), lr=2e-3)

options = {"batch_size": 32, "size": (48, 64), "normalize": "tf", "layout": "CHW", "to": "torch"}
with feedline.load(table, windows={"action": range(CHUNK)}, augment=[feedline.ColorJitter(0.2)], **options) as stream:
    parts, step = {"policy": policy, "optimizer": optimizer, "stream": stream}, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    while step < steps:
        for batch in stream:  # After resuming, the first pass is the rest of the interrupted epoch.
            features = torch.cat([vision(batch[camera]), normalized(batch, "observation.state")], dim=1)
            errors = (head(features).view(-1, CHUNK, motors) - normalized(batch, "action")).abs()
            loss = errors[~batch["action_is_pad"]].mean()  # A chunk that runs past its episode's end is padded.
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step == 1 or step % 10 == 0 or step == steps:
                print(f"step {step}: loss {loss.item():.8f}")
                unfinished = checkpoint.with_suffix(".partial")  # A kill while saving leaves the last checkpoint whole.
                torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, unfinished)
                unfinished.replace(checkpoint)
            if step == steps:
                break
