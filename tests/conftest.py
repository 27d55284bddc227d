"""Settings for all tests."""

import pytest


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Keeps tests, and the processes that they start, away from the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
