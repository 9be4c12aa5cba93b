import os


def pytest_configure(config):
    """Without a GPU, Triton's interpreter runs the kernels. Triton reads the switch when it is first imported."""
    if "not gpu" in config.option.markexpr:
        os.environ["TRITON_INTERPRET"] = "1"
