"""The measurements behind docs/benchmarks.md. Run `python -m benchmarks --help` in the repository's root.

They need Linux and psutil. They print figures and judge none: what must hold is checked in tests/.
"""
