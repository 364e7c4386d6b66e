"""What the processes say to each other, and the sockets, addresses and keys that carry it."""
