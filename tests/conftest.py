import functools

import pytest
from e2e.replays import Replay

pytest.register_assert_rewrite("support")


@pytest.fixture
def out(tmp_path):
    """A folder for traces, which does not exist yet."""
    return tmp_path / "traces"


@pytest.fixture(scope="session")
def replay(tmp_path_factory):
    """Gives the Replay of a recording, which is made only once."""
    return functools.cache(lambda path: Replay(path, tmp_path_factory.mktemp("replay")))
