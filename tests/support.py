"""Paths and process helpers shared by the end-to-end tests."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
LIBRARY = BUILD / "lib/libgprof.so"
GPUPROF = BUILD / "bin/gpuprof"
PROGRAMS = BUILD / "programs"
STANDIN = BUILD / "standin"
RECORDINGS = ROOT.parent / "shared/recordings"


def environment(**variables):
    """This process's environment without profiler settings, plus `variables`.

    The sampling rate is fixed, so that no test's accuracy depends on what a sample costs here.
    TEST_SAMPLE_HZ=auto runs the tests at the automatic rate, and a variable that is None is unset.
    """
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("GPROF_", "LD_PRELOAD"))}
    wanted = {"GPROF_SAMPLE_HZ": os.environ.get("TEST_SAMPLE_HZ", 1000)} | variables
    return {name: str(value) for name, value in (kept | wanted).items() if value is not None}


def run(command, *, status=0, cwd=None, timeout=120, **variables):
    """Runs a command to its end and checks its exit status, unless `status` is None."""
    result = subprocess.run(
        [str(word) for word in command],
        env=environment(**variables),
        cwd=cwd,
        timeout=timeout,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert status is None or result.returncode == status, (
        f"{command} ended with {result.returncode}\n{result.stdout[-2000:]}{result.stderr[-4000:]}"
    )
    return result


def record(folder, command, **options):
    """Runs a command under the preload, with its traces going to `folder`."""
    return run(command, **({"LD_PRELOAD": LIBRARY, "GPROF_OUTPUT": folder} | options))


def gpuprof(*arguments, **options):
    return run([GPUPROF, *arguments], **options)


def report(folder, name, *arguments):
    """The rows of one report."""
    result = gpuprof("summary", folder, "--report", name, "--format", "json", *arguments)
    return json.loads(result.stdout)


def info(folder, *arguments):
    return json.loads(gpuprof("info", folder, "--format", "json", *arguments).stdout)


def by(rows, key="name"):
    """Rows by the value of one column, which must tell them apart."""
    indexed = {row[key]: row for row in rows}
    assert len(indexed) == len(rows), f"{key} repeats in {rows}"
    return indexed


def counts(folder, name, *arguments):
    """The count for each name in a report."""
    return {row["name"]: row["count"] for row in report(folder, name, *arguments)}


def warnings(folder):
    """What a report says on stderr."""
    return gpuprof("summary", folder).stderr


def converted(folder, file):
    """The text of one of the files that `convert` writes."""
    exports = Path(f"{folder}-exports")
    gpuprof("convert", folder, "-o", exports)
    return (exports / file).read_text()


def timeline(folder):
    return json.loads(converted(folder, "rank0_trace.json"))["traceEvents"]


def stacks(folder, file="rank0_stacks.txt"):
    """A stack file as (frames from the root, weight) pairs."""
    lines = (line.rsplit(" ", 1) for line in converted(folder, file).splitlines())
    return [(stack.split(";"), int(weight)) for stack, weight in lines]


@contextlib.contextmanager
def recording(folder, command, **variables):
    """A command running under the preload, in a process group that is killed afterwards."""
    process = subprocess.Popen(
        [str(word) for word in command],
        env=environment(**({"LD_PRELOAD": LIBRARY, "GPROF_OUTPUT": folder} | variables)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition, seconds=30):
    """The first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.01)
    return result


def require_namespaces():
    if run(["unshare", "--map-root-user", "--mount", "true"], status=None).returncode != 0:
        pytest.skip("user namespaces are not allowed here")
