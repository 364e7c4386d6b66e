"""Parquet and Arrow files, and Arrow tables in memory. Each embedded image is read in place, as an archive's member.

`source.py`, `layout.py` and `in_memory.py` are asked about every source, so they import PyArrow only on use.
"""
