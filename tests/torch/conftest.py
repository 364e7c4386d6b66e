import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith("tests/torch/"):
            item.add_marker(pytest.mark.extras)
            item.add_marker(pytest.mark.filterwarnings("ignore:This DataLoader will create"))
