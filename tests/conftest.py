import os


def pytest_configure(config):
    """Without a GPU, Triton's interpreter runs the kernels. Triton reads the switch when it is first imported."""
    if "not gpu" in config.option.markexpr:
        os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no worker is left to run one alone at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith("tests/e2e/faults"))
