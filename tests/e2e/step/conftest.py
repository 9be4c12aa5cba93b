import pytest

from tests.support.steps import Steps
from tests.support.tiny import tiny_model


@pytest.fixture(scope="session")
def steps(tmp_path_factory):
    return Steps(tiny_model(tmp_path_factory.mktemp("model")))
