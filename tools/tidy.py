#!/usr/bin/env python3
"""Runs clang-tidy on those of the given files that have not passed as they are now.

Usage: tidy.py FILE..., from the repository's root, after tools/build. A pass is remembered by the
text of the file and of the project's headers that it reaches, its flags, and clang-tidy's settings.

Files with the same flags are joined end to end, in the groups that unity.py finds, so that their
headers are parsed once. If a group fails, its files are checked one by one, and only that counts.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import unity

TIDY = "clang-tidy-22"
BUILD = Path("build")
PASSED = Path(os.environ.get("GPUPROF_TIDY_CACHE", BUILD / "cache/tidy"))
ONLY_FOR_GCC = re.compile(r" -Winvalid-pch -include \S+/cmake_pch\.hxx| -o \S+ -c \S+$")
PROGRESS = re.compile(r"^(\d+ warnings? generated|\[1/1\] .* Processing file).*\n", re.MULTILINE)
# After a macro has changed, readability-duplicate-include allows a header to be included again.
SEPARATOR = "\n#define NEXT_FILE\n#undef NEXT_FILE\n"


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
    if file.match("mpi_*.c") or file.match("answers/programs/*.c"):
        mpi = output_of("pkg-config", "--cflags", "mpich").split()
        return [*common, *(re.sub("^-I", "-isystem", flag) for flag in mpi)]
    return []


def listed_flags() -> dict[Path, list[str]]:
    """The flags of each file that the build compiles, alone or as part of a group."""
    flags = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        command = ONLY_FOR_GCC.sub("", entry["command"]).replace(str(Path.cwd()), ".")
        source = Path(entry["file"])
        for file in unity.includes_of(source) if source.parent.name == "Unity" else [source]:
            flags[Path(os.path.relpath(file))] = shlex.split(command)[1:]
    return flags


def flags_of(file: Path, listed: dict[Path, list[str]]) -> list[str]:
    """A file that the build leaves out takes the flags of its nearest neighbour."""
    if flags := own_flags(file) or listed.get(file):
        return flags
    alike = (other for other in sorted(listed) if other.suffix == file.suffix)
    return listed[max(alike, key=lambda other: len(os.path.commonpath([file, other])))]


def stamp_of(file: Path, flags: list[str], settings: str) -> Path:
    forced = [Path(flag) for flag in flags if flag.endswith(".h")]
    parts = [
        bytes(part) + part.read_bytes() for part in sorted(unity.reached_from([file, *forced]))
    ]
    return PASSED / hashlib.sha256(b"\0".join([f"{settings}{flags}".encode(), *parts])).hexdigest()


def may_have_unused_alias(file: Path) -> bool:
    """In a group, a later file's use of the same name would hide that finding."""
    code = unity.NOT_CODE.sub(" ", file.read_text())
    aliases = (
        found.name for found in unity.declarations(file) if unity.ALIAS.fullmatch(found.head)
    )
    return not all(re.search(rf"(?<![\w:.]){name}\b(?! = )", code) for name in aliases)


def groups_of(files: list[Path], flags: dict[Path, list[str]]) -> list[list[Path]]:
    """The largest come first, so that no core is left with one of them at the end."""
    groups = []
    by_flags = defaultdict(list)
    for file in files:
        if may_have_unused_alias(file):
            groups.append([file])
        else:
            by_flags[tuple(flags[file])].append(file)
    groups += [group for alike in by_flags.values() for group in unity.groups_of(alike)]
    return sorted(groups, key=lambda group: -sum(file.stat().st_size for file in group))


def tidy(file: Path, flags: list[str]) -> subprocess.CompletedProcess[str]:
    command = [TIDY, "--quiet", "--config-file=.clang-tidy", str(file), "--", *flags]
    return subprocess.run([*command, "-Wno-unknown-warning-option"], capture_output=True, text=True)


def pass_together(files: list[Path], flags: list[str]) -> bool:
    # Some checks look only at the main file, so the files are copied into it and not included.
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as joined:
        joined.write(SEPARATOR.join(file.read_text() for file in files))
        joined.flush()
        return tidy(Path(joined.name), flags).returncode == 0


def passes_alone(file: Path, flags: list[str]) -> bool:
    result = tidy(file, flags)
    print(result.stdout + PROGRESS.sub("", result.stderr), end="", flush=True)
    return result.returncode == 0


def main(files: list[Path]) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    settings = output_of(TIDY, "--version") + Path(".clang-tidy").read_text()
    listed = listed_flags()
    flags = {file: flags_of(file, listed) for file in files}
    stamps = {file: stamp_of(file, flags[file], settings) for file in files}

    def check(group: list[Path]) -> None:
        together = len(group) > 1 and pass_together(group, flags[group[0]])
        for file in group:
            if together or passes_alone(file, flags[file]):
                stamps[file].touch()

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(check, groups_of([f for f in files if not stamps[f].exists()], flags)))
    return 0 if all(stamp.exists() for stamp in stamps.values()) else 1


if __name__ == "__main__":
    sys.exit(main([Path(os.path.relpath(argument)) for argument in sys.argv[1:]]))
