"""Feedline and its peers, side by side. Run `python -m benchmarks.compare` from the repository's root."""
