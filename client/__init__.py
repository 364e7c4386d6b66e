"""The trainer's side: the stream, its cursor, prefetching and the transport. It imports neither loader nor worker."""
