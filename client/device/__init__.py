"""Delivering batches on a torch device. These modules import torch, so only a stream with `device` imports them."""
