"""Private. The processes that make batches, and the supervisor that keeps them running."""
