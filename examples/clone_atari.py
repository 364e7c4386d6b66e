"""Records Pong played by a script, clones that script from the pixels, and lets the clone play.

python examples/clone_atari.py pong.log [STEPS_PER_GAME] [EPOCHS]
"""

import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import feedline

log, steps, epochs = sys.argv[1], *map(int, [*sys.argv[2:], 1500, 8][:2])
STAY, UP, DOWN = 0, 2, 3


def pong() -> gym.Env:
    return gym.make("ale_py:ALE/Pong-v5", repeat_action_probability=0, max_episode_steps=steps)


def teacher(screen: np.ndarray) -> int:
    """Moves the right paddle towards the ball, or to the middle while there is none."""
    ball, paddle = (np.nonzero(screen[34:194, :, 0] == red)[0] for red in (236, 92))
    gap = (ball.mean() if len(ball) else 80) - (paddle.mean() if len(paddle) else 80)
    return STAY if abs(gap) < 5 else DOWN if gap > 0 else UP


def demonstrate(screens: np.ndarray) -> tuple[list[int], dict[str, list[int]]]:
    actions = list(map(teacher, screens))
    return actions, {"label": actions}  # Exploring shows the clone more situations, and the label stays the teacher's.


feedline.rl.collect([pong() for _ in range(4)], demonstrate, path=log, epsilon=0.3)

torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(2, 16, 4, 2), nn.ReLU(), nn.AdaptiveMaxPool2d((19, 1))),  # Only heights matter.
    *(nn.Flatten(), nn.Linear(16 * 19, 128), nn.ReLU(), nn.Linear(128, 6)),
)
optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
options = {"roi": (24, 34, 128, 160), "size": (40, 32), "color": "gray", "normalize": (0.34, 0.05), "stack": 2}
with feedline.load(log, batch_size=32, layout="CHW", to="torch", **options) as stream:
    for _ in range(epochs):
        for batch in stream:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
            optimizer.step()

# The spec gives the clone the very stacks that it was trained on, and the teacher then judges the raw screens.
model.eval()
[game] = feedline.rl.collect(pong(), lambda stacks: model(torch.from_numpy(stacks)), spec=stream.spec, epsilon=0.05)
wanted = np.array(list(map(teacher, game.observations[:-1])))
agreement, commonest = (game.actions == wanted).mean(), np.bincount(wanted).max() / len(wanted)
print(
    f"The clone agrees with its teacher in {agreement:.0%} of its steps, and the commonest action in {commonest:.0%}."
)
