import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests' kernels out of the user's own cache."""
    os.environ["S2SAD_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
