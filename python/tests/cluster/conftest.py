import os

import pytest

# Ray reads these when it is imported. The first keeps it on the loopback interface.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
os.environ.pop("RAY_ADDRESS", None)


@pytest.fixture(scope="session", autouse=True)
def home_directory(tmp_path_factory):
    """Without this file, Ray queries cloud metadata services even if usage statistics are off."""
    directory = tmp_path_factory.mktemp("home")
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(directory))
        yield
