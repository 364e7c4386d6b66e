"""Learns to steer from a Udacity simulator log, with three cameras, flips and balancing.

python examples/steering.py recording/ [EPOCHS]
"""

import sys

import numpy as np
import torch
from torch import nn

import feedline

log, epochs = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 10
table = feedline.index(log)
# A side camera sees what the car would if it had drifted that way, so its target steers back.
table["targets"] = table["steering"][:, None] + np.float32([0, 0.2, -0.2])
# Most of a lap is straight. Drawing each range of angles equally often keeps the model from learning only that.
ranges = np.digitize(np.abs(table["steering"]), [0.05, 0.2, 0.5])
table["weight"] = 1 / np.bincount(ranges)[ranges]

torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(3, 16, 5, 2), nn.ELU(), nn.Conv2d(16, 32, 5, 2), nn.ELU()),
    *(nn.Flatten(), nn.Linear(32 * 5 * 13, 64), nn.ELU(), nn.Linear(64, 1), nn.Flatten(0)),
)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

cameras = ["center", "left", "right"]
flip = feedline.HorizontalFlip(negate=["steering", "targets"])
options = {"batch_size": 16, "size": (32, 64), "normalize": "tf", "layout": "CHW", "to": "torch"}
with (
    feedline.load(table, subset=(0.0, 0.6), images=cameras, weights="weight", augment=[flip], **options) as train,
    feedline.load(table, subset=(0.6, 1.0), **options) as validation,
):
    for epoch in range(epochs):
        for batch in train:
            steering = torch.stack([model(batch[camera]) for camera in cameras], dim=1)
            optimizer.zero_grad()
            nn.functional.mse_loss(steering, batch["targets"]).backward()
            optimizer.step()
        with torch.no_grad():
            pairs = torch.cat([torch.stack([model(each["image"]), each["steering"]], 1) for each in validation])
        error, straight = (pairs[:, 0] - pairs[:, 1]).square().mean(), pairs[:, 1].square().mean()
        print(f"epoch {epoch}: validation error {error:.4f}, against {straight:.4f} for driving straight")
