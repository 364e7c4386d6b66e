"""LeRobot datasets of the versions 2.0, 2.1 and 3.0. The files are believed wherever the metadata contradicts them.

`source.py` and `finding.py` are asked about every source, so they import neither PyArrow nor PyAV.
"""
