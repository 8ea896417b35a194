"""Paths and process helpers shared by the end-to-end tests."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
LIBRARY = BUILD / "lib/libgprof.so"
GPUPROF = BUILD / "bin/gpuprof"
PROGRAMS = BUILD / "programs"
STANDIN = BUILD / "standin"
RECORDINGS = ROOT.parent / "shared/recordings"


def environment(**variables):
    """This process's environment without profiler settings, plus `variables`."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("GPROF_", "LD_PRELOAD"))}
    return kept | {name: str(value) for name, value in variables.items()}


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
