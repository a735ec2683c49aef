import functools

import checkpoints
import pytest
from loaders import LOADERS


def cache_checkpoints(tmp_path_factory, merge_count):
    @functools.cache
    def get_directory(family):
        return checkpoints.save_checkpoint(tmp_path_factory.mktemp("model"), family, merge_count)

    return get_directory


@pytest.fixture(scope="session")
def get_checkpoint(tmp_path_factory):
    """Returns a function from a family to the directory of its tiny checkpoint."""
    return cache_checkpoints(tmp_path_factory, None)


@pytest.fixture(scope="session")
def get_small_checkpoint(tmp_path_factory):
    """Like `get_checkpoint`, with a small vocabulary for tests that load their own processors."""
    return cache_checkpoints(tmp_path_factory, 500)


@pytest.fixture(scope="session")
def load_processor(get_checkpoint):
    """Returns a function from a key of `LOADERS` and a family to a shared processor."""
    return functools.cache(lambda loader, family: LOADERS[loader](get_checkpoint(family)))


@pytest.fixture(scope="session")
def reference(load_processor):
    return load_processor("reference", "qwen3-vl")


@pytest.fixture(scope="session")
def native(load_processor):
    return load_processor("native", "qwen3-vl")
