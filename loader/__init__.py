"""Private. The daemon: sample order, the scheduler and the socket loop around it."""
