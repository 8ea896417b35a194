import fcntl
import functools
import os
import re
import shutil

import pytest

pytest.register_assert_rewrite("support")

# Packages are installed without bytecode. If none is saved, each import compiles PyTorch anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# What tools/test cannot install. Any other skip means that a check has silently stopped running.
EXPECTED_SKIPS = re.compile(
    "no GPU|no recordings in|no expected reports in|needs root|not root,"
    "|user namespaces are not allowed|perf_event_open may be denied|has no unnamed files"
    "|the loader chose another address|has no IPv6|this machine's kernel module"
    "|the toolkit has no NCCL|NCCL does not look in its network plugin"
)


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help="fail on an unexpected skip")
    parser.addoption("--turn", choices=["together", "alone"], help="tests without or with `alone`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--strict-skips"):
        reason = report.longrepr[2]
        if not EXPECTED_SKIPS.search(reason):
            report.outcome, report.longrepr = "failed", f"unexpected under --strict-skips: {reason}"
    return report


def pytest_collection_modifyitems(config, items):
    """Keeps the tests of this turn. Orders whole files, since a worker takes a file at a time."""
    if turn := config.getoption("--turn"):
        items[:] = [i for i in items if bool(i.get_closest_marker("alone")) == (turn == "alone")]

    def files_marked(name):
        return {item.path for item in items if item.get_closest_marker(name)}

    first, last = files_marked("long"), files_marked("variants")
    items.sort(key=lambda item: (item.path in last, item.path not in first))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Waits, outside the test's time limit, while tools/test is still building what it needs."""
    lock = item.config.rootpath / "build/variants.lock"
    if item.get_closest_marker("variants") and lock.exists():
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)
    return (yield)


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
