"""Private. The trainer's side: the stream, its cursor and its connection."""
