"""Bytes and listings from disks, archives and object stores."""
