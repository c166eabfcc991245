import os
import signal

import pytest

from s2sad.support import background

os.environ["S2SAD_RAISE_INTERNAL"] = (
    "1"  # a fault of the compiler must not hide behind a slower route
)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests' kernels out of the user's own cache."""
    os.environ["S2SAD_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A shell's background job ignores SIGINT, and the tests that send it would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_compilation_outlasts_its_test():
    yield
    background.wait()
