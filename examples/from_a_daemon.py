"""Trains a linear classifier with NumPy alone on what a daemon serves: python from_a_daemon.py [ADDRESS]

A daemon with keys needs FEEDLINE_KEY in the environment. The script is the same however many hosts work for it.
"""

import sys

import numpy as np

import feedline

address = sys.argv[1] if len(sys.argv) > 1 else None
with feedline.connect(address, batch_size=64, size=(16, 16), normalize="tf", timeout=120) as stream:
    weights = np.zeros((16 * 16 * 3, len(stream.classes)), np.float32)
    for epoch in range(5):
        right = seen = 0
        for batch in stream:
            x, labels = batch["image"].reshape(len(batch["image"]), -1), batch["label"]
            scores = x @ weights
            right, seen = right + (scores.argmax(1) == labels).sum(), seen + len(labels)
            chances = np.exp(scores - scores.max(1, keepdims=True))
            chances /= chances.sum(1, keepdims=True)
            chances[np.arange(len(labels)), labels] -= 1
            weights -= 0.1 * x.T @ chances / len(labels)
        print(f"epoch {epoch}: {seen:,} images, accuracy {right / seen:.2f}", flush=True)
