"""Event logs: records of a 4-byte little-endian length and a protobuf `Episode`, plain or gzip."""
