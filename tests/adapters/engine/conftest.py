from functools import cache

import pytest

from tests.support.tiny import tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny model, written once for each set of arguments."""

    @cache
    def folder(family="qwen3", **config):
        return tiny_model(tmp_path_factory.mktemp(family), family, **config)

    return folder
