#!/usr/bin/env python3
"""Runs clang-tidy on those of the given files that have not passed as they are now.

Usage: tidy.py FILE..., from the repository's root, after tools/build. A pass is remembered by the
text of the file and of the project's headers that it reaches, its flags, and clang-tidy's settings.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"
BUILD = Path("build")
PASSED = Path(os.environ.get("GPUPROF_TIDY_CACHE", BUILD / "cache/tidy"))
DATABASE = BUILD / "tidy"
GCC_PCH = re.compile(r" -Winvalid-pch -include \S+/cmake_pch\.hxx")
INCLUDE_FOLDERS = (Path(), BUILD, BUILD / "tools/generated")
INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
PROGRESS = re.compile(r"^(\d+ warnings? generated|\[1/1\] .* Processing file).*\n", re.MULTILINE)


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def own_flags(file: Path) -> list[str]:
    """For what nvcc, mpicc and the user's machine compile, which the build does not list."""
    cuda = BUILD / "deps/cuda"
    common = ["-I.", f"-isystem{cuda}/include", f"-isystem{cuda}/extras/CUPTI/include"]
    if file.suffix == ".cu":
        host_only = "-std=c++20 -x cuda --cuda-host-only -nocudainc -nocudalib"
        stubs = ["--cuda-path=/nonexistent", "-include", "tools/setup/cuda_for_clang_tidy.h"]
        return [*common, *host_only.split(), *stubs]
    if file.match("inject/torch/shim/*"):
        headers = BUILD.glob("deps/venv/lib/python3*/site-packages/torch/include")
        return ["-std=c++17", '-DGPROF_SHIM_MARK=""', *(f"-isystem{path}" for path in headers)]
    if file.match("mpi_*.c"):
        mpi = output_of("pkg-config", "--cflags", "mpich").split()
        return [*common, *(re.sub("^-I", "-isystem", flag) for flag in mpi)]
    return []


@functools.cache
def includes_of(file: Path) -> list[Path]:
    names = [name.decode() for name in INCLUDE.findall(file.read_bytes())]
    places = [folder / name for name in names for folder in (file.parent, *INCLUDE_FOLDERS)]
    return [Path(os.path.normpath(place)) for place in places if place.is_file()]


def digest(files: list[Path], settings: str) -> str:
    reached = set(files)
    pending = list(files)
    while pending:
        found = set(includes_of(pending.pop())) - reached
        reached |= found
        pending += found
    parts = [settings.encode(), *(bytes(file) + file.read_bytes() for file in sorted(reached))]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def check(file: Path, settings: str) -> bool:
    flags = own_flags(file)
    forced = [Path(flag) for flag in flags if flag.endswith(".h")]
    stamp = PASSED / digest([file, *forced], settings + " ".join(flags))
    if stamp.exists():
        return True
    how = ["--", *flags] if flags else ["-p", str(DATABASE), "--extra-arg=-Wno-unknown-warning-option"]
    result = subprocess.run([TIDY, "--quiet", file, *how], capture_output=True, text=True)
    print(result.stdout + PROGRESS.sub("", result.stderr), end="", flush=True)
    if result.returncode == 0:
        stamp.touch()
    return result.returncode == 0


def main(files: list[Path]) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    shared = output_of(TIDY, "--version") + Path(".clang-tidy").read_text()
    listed = GCC_PCH.sub("", (BUILD / "compile_commands.json").read_text())
    DATABASE.mkdir(exist_ok=True)
    (DATABASE / "compile_commands.json").write_text(listed)
    listed = listed.replace(f"{Path.cwd()}", ".")
    commands = {Path(entry["file"]): entry["command"] for entry in json.loads(listed)}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda file: check(file, shared + commands.get(file, "")), files))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
