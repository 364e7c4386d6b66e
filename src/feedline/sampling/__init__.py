"""Which rows a batch has: shuffles, splits, weights and episodes."""
