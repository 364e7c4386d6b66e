"""The processes that make batches, with their slots, cache and supervisor. It imports neither client nor loader."""
