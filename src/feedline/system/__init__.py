"""The operating system: shared memory, child processes, limits on CPUs and memory, and launchers."""
