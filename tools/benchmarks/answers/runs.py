"""Builds and records the programs of this folder."""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parents[3] / "build"
PROGRAMS = Path(__file__).resolve().parent / "programs"
GPUPROF, LIBRARY = BUILD / "bin/gpuprof", BUILD / "lib/libgprof.so"
PYTHON = BUILD / "deps/venv/bin/python"


@dataclass(frozen=True)
class Program:
    """A file of `programs`, or else a command on the path."""

    name: str
    arguments: Sequence[object] = ()
    ranks: int = 0  # Under mpirun, if it has any.
    variables: dict[str, object] = field(default_factory=dict)

    def given(self, *arguments: object) -> "Program":
        return Program(self.name, [*self.arguments, *arguments], self.ranks, self.variables)

    def is_installed(self) -> bool:
        return (PROGRAMS / self.name).exists() or shutil.which(self.name) is not None


@functools.cache
def compiled(source: Path) -> Path:
    binary = BUILD / "benchmarks/answers" / source.stem
    binary.parent.mkdir(parents=True, exist_ok=True)
    compiler = "mpicc.openmpi" if "<mpi.h>" in source.read_text() else "cc"
    flags = ["-O2", "-g", "-fno-inline", "-pthread", "-fopenmp"]
    subprocess.run([compiler, *flags, source, "-o", binary, "-lm"], check=True)
    return binary


def command_of(program: Program, traces: Path) -> list[str]:
    source = PROGRAMS / program.name
    start: list[object] = [program.name]
    if source.exists():
        start = [PYTHON, source] if source.suffix == ".py" else [compiled(source)]
    start = ["env", f"LD_PRELOAD={LIBRARY}", f"GPROF_OUTPUT={traces}", *start]
    if program.ranks:
        local = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        local += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
        start = ["mpirun.openmpi", *local, "-n", program.ranks, *start]
    return [str(word) for word in [*start, *program.arguments]]


def record(program: Program, folder: Path) -> Path:
    """Runs it in `folder`, and returns the folder of its traces."""
    traces = folder / "traces"
    shutil.rmtree(traces, ignore_errors=True)
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("GPROF_", "LD_PRELOAD"))}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each run would compile PyTorch again.
    variables |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    variables |= {"PYTHONPYCACHEPREFIX": str(BUILD / "cache/bytecode")}
    variables |= {name: str(value) for name, value in program.variables.items()}
    command = command_of(program, traces)
    result = subprocess.run(
        command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True
    )
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr[-2000:].decode(errors='replace')}")
    return traces


def ask_gpuprof(*words: object) -> Any:
    command = [str(word) for word in (GPUPROF, *words, "--format", "json")]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return json.loads(result.stdout)
