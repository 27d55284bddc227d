"""Settings for all tests."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--all-node-tests", action="store_true", help="run all of ONNX's node tests, not a share")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Keeps tests, and the processes that they start, away from the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
