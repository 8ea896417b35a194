"""Software that others wrote prints the same and ends the same with and without the preload.

tools/test-hosts runs this file. Its name keeps it out of tools/test. To add a program, give it a
folder here with a run.sh. A run without the preload is remembered until its case changes, or
build/cache/pytest is removed.
"""

import difflib
import hashlib
import shutil
from pathlib import Path

import pytest
from support import BUILD, LIBRARY, gpuprof, require_namespaces, run

pytestmark = pytest.mark.timeout(3600)

HERE = Path(__file__).parent
INSTALLED = (BUILD / "deps/hosts").resolve()
SCRIPTS = sorted(HERE.glob("*/run.sh"))
PYTHONS = ["3.11", "3.13"]
SUITES = {
    "signals": "signal threadsignals eintr faulthandler",
    "threads": "thread threading threading_local",
    "processes": "fork1 wait3 wait4 subprocess os posix multiprocessing_fork",
    "sockets": "socket select poll epoll selectors",
}

# A run has only a loopback of its own, is not root, and takes its processes along when it ends.
NAMESPACES = "unshare --map-root-user --net --uts --pid --fork --kill-child --mount-proc"
AS_USER = 'ip link set lo up && unshare --map-user=1000 --map-group=1000 env "$@"; exit'


def outcome(command, folder, *settings):
    """What a command prints and how it ends, when it starts in an empty `folder`."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    isolated = [*NAMESPACES.split(), "sh", "-c", AS_USER, "sh", *settings, *command]
    result = run(isolated, status=None, cwd=folder, timeout=1700, HOME=folder, LC_ALL="C.UTF-8")
    return {"status": result.returncode, "stdout": result.stdout, "stderr": result.stderr}


def lines_of(outcome):
    return "".join(f"{part}:\n{text}\n" for part, text in outcome.items()).splitlines(True)


@pytest.fixture
def compare(cache, tmp_path, out):
    """Checks a command, whose run alone is remembered until one of `inputs` changes."""
    require_namespaces()

    def check(command, inputs):
        parts = [str(command).encode(), *(file.read_bytes() for file in [Path(__file__), *inputs])]
        key = "alone/" + hashlib.sha256(b"\0".join(parts)).hexdigest()
        alone = cache.get(key, None) or outcome(command, tmp_path / "work")
        assert alone["status"] == 0 and alone["stdout"], f"it fails alone:\n{alone['stderr']}"
        cache.set(key, alone)

        settings = f"LD_PRELOAD={LIBRARY}", f"GPROF_OUTPUT={out}"
        profiled = outcome(command, tmp_path / "work", *settings)
        if profiled != alone:
            changes = difflib.unified_diff(lines_of(alone), lines_of(profiled), "alone", "profiled")
            pytest.fail(f"{''.join(changes)}The run's files are in {tmp_path}", pytrace=False)
        gpuprof("info", out)  # It fails if nothing was recorded.

    return check


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.parent.name)
def test_script(compare, script):
    command = ["bash", "-euo", "pipefail", script, script.parent, INSTALLED]
    compare(command, [Path("/var/lib/dpkg/status"), *sorted(script.parent.iterdir())])


@pytest.mark.parametrize("version", PYTHONS)
@pytest.mark.parametrize(
    ("name", "warnings"), [("forks", "always"), ("forks_with_threads", "ignore")]
)
def test_python(compare, version, name, warnings):
    """From 3.12, a fork warns if the process has other threads."""
    script = HERE / f"{name}.py"
    compare([INSTALLED / f"python{version}/bin/python", "-W", warnings, script], [script])


@pytest.mark.parametrize(
    ("version", "module"),
    [
        pytest.param(version, module, id=f"{version}-{suite}-{module}")
        for version in PYTHONS
        for suite, modules in SUITES.items()
        for module in modules.split()
    ],
)
def test_cpython(compare, version, module):
    script = HERE / "cpython_results.py"
    compare([INSTALLED / f"python{version}/bin/python", script, f"test_{module}"], [script])
