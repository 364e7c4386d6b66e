import pytest


def slow(*values):
    """A case that `make test` leaves to the long tests, because it runs another of the same test."""
    return pytest.param(*values, marks=pytest.mark.slow)
