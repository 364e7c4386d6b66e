"""Trains a variational autoencoder on a Donkey Car tub, and then encodes a live frame as the car would.

python examples/vae_on_a_tub.py data/tub [EPOCHS]
"""

import sys

import cv2
import torch
from torch import nn

import feedline

tub, epochs = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 20
torch.manual_seed(0)
encoder = nn.Sequential(
    *(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(32 * 8 * 16, 2 * 16)),  # A mean and a log-variance for each of 16 dimensions.
)
decoder = nn.Sequential(
    *(nn.Linear(16, 32 * 8 * 16), nn.ReLU(), nn.Unflatten(1, (32, 8, 16))),
    *(nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(16, 3, 4, 2, 1), nn.Sigmoid()),
)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=2e-3)

flip = feedline.HorizontalFlip(negate=["user/angle"])
with feedline.load(tub, batch_size=16, size=(32, 64), augment=[flip], layout="CHW", to="torch") as stream:
    for epoch in range(epochs):
        total = 0.0
        for batch in stream:
            mean, log_variance = encoder(batch["image"]).chunk(2, dim=1)
            decoded = decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
            divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2
            loss = ((decoded - batch["image"]).square().sum() + divergence) / len(decoded)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(stream):.2f}")
    saved_spec = stream.spec.to_json()
    camera_frame = cv2.cvtColor(cv2.imread(stream.table["image"][0]), cv2.COLOR_BGR2RGB)

# On the car there is no daemon. The spec gives a camera's frame the very pixels that training had.
image = feedline.preprocess(camera_frame, feedline.Spec.from_json(saved_spec))[None]
with torch.no_grad():
    code = encoder(image).chunk(2, dim=1)[0]
    print(f"live frame: {code.shape[1]} numbers, squared error {(decoder(code) - image).square().sum():.2f}")
