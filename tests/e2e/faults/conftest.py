import shutil

import pytest

from tests.support.commands import Command, record, training
from tests.support.toy import STEPS, toy_project


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return toy_project(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def undisturbed(toy, tmp_path_factory):
    """The record of all the toy's steps in one process."""
    return record(_trained(toy, tmp_path_factory.mktemp("undisturbed"), STEPS))


@pytest.fixture(scope="session")
def _halfway(toy, tmp_path_factory):
    return _trained(toy, tmp_path_factory.mktemp("halfway"), STEPS // 2)


@pytest.fixture
def halfway(_halfway, tmp_path):
    """A run that stopped at step 5, with the checkpoints of steps 2, 4 and 5."""
    return shutil.copytree(_halfway, tmp_path / "run")


def _trained(toy, folder, steps):
    ended = Command(folder, *training(toy, "run", f"training.total_steps={steps}")).end()
    assert ended.status == 0, ended.output
    return folder / "run"
