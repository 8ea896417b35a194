import functools
import shutil

import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture
def out(tmp_path):
    """A folder for traces, which does not exist yet."""
    return tmp_path / "traces"


@pytest.fixture(scope="session")
def replay(tmp_path_factory):
    """Gives the Replay of a recording, which is made only once."""
    from e2e.replays import Replay  # It imports `support`, which must be registered first.

    return functools.cache(lambda path: Replay(path, tmp_path_factory.mktemp("replay")))


@pytest.fixture(params=["openmpi", "mpich"])
def mpi(request, monkeypatch):
    if not shutil.which(f"mpirun.{request.param}"):
        pytest.skip(f"mpirun.{request.param} is not installed")
    monkeypatch.setenv("OMPI_MCA_pml", "ob1")  # Looking for others takes most of a short run.
    return request.param
