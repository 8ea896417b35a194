"""For tools/test-mpi-applications. Prints programs' own figures beside ours, and judges them.

Their timers also hold some packing, so each input is uneven enough for waiting to outweigh that.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parents[2] / "build"
GPUPROF = str(BUILD / "bin/gpuprof")
DEBIANS_PYTHON = "/usr/bin/python3"
LAUNCHERS = {
    "openmpi": ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
    "mpich": ["mpirun.mpich", "-launcher", "fork"],
}
MOST_DIFFERENCE = 0.05

Figures = Iterator[tuple[str, float, float]]  # What is compared, the program's figure, and ours.

LAMMPS = """\
units lj
processors 2 1 1
boundary f p p
lattice fcc 0.8442
region box block 0 40 0 10 0 10
region filled block 1 22 0 10 0 10
create_box 1 box
create_atoms 1 region filled
mass 1 1.0
velocity all create 0.5 1
pair_style lj/cut 3.5
pair_coeff 1 1 1.0 1.0
neigh_modify every 20 delay 0 check no
fix move all nve
run 200
"""

GROMACS_TOPOLOGY = """\
#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spce.itp"
[ system ]
water
[ molecules ]
"""
# The grid is fine, so that the wait is long: GROMACS prints it in whole milliseconds.
GROMACS_SETTINGS = "nsteps=600\ndt=0.001\ncoulombtype=PME\nfourierspacing=0.03\n"

PETSC = """\
from petsc4py import PETSc
PETSc.Log.begin()
rank = PETSc.COMM_WORLD.rank
rows = 200_000 if rank else 1000
matrix = PETSc.Mat().createAIJ([(rows, None)] * 2, nnz=(2, 1))
for row in range(*matrix.getOwnershipRange()):
    matrix.setValues(row, [row, (row + 1) % matrix.size[0]], [2, -1])
matrix.assemble()
x, y = matrix.createVecs()
for _ in range(1000):
    matrix.mult(x, y)
PETSc.Log.view()
"""

HDF5 = """\
import contextlib, sys, h5py, numpy
from mpi4py import MPI
rank = MPI.COMM_WORLD.rank
with h5py.File("data.h5", "w", driver="mpio", comm=MPI.COMM_WORLD) as file:
    data = file.create_dataset("data", (1024, 2048), "f8")
    with data.collective if sys.argv[1] == "collective" else contextlib.nullcontext():
        data[512 * rank : 512 * (rank + 1)] = numpy.ones((512, 2048))
"""


def output_of(*command: str) -> str:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout


def record(traces: str, *command: str, mpi: str = "openmpi") -> str:
    return output_of(*LAUNCHERS[mpi], "-n", "2", GPUPROF, "record", "-o", traces, "--", *command)


def calls(traces: str, *options: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = json.loads(
        output_of(GPUPROF, "summary", traces, "--report", "mpi", "--format", "json", *options)
    )
    return rows


def seconds(rows: list[dict[str, Any]], names: str) -> float:
    return float(sum(row["total_ns"] for row in rows if re.fullmatch(names, row["name"])) / 1e9)


def number_after(pattern: str, text: str) -> float:
    (found,) = re.findall(rf"^ ?{pattern} +([\d.e+-]+)", text, re.MULTILINE)
    return float(found)


def lammps() -> Figures:
    Path("in.lammps").write_text(LAMMPS)
    log = record("traces", "lmp", "-in", "in.lammps")
    own = 2 * number_after(r"Comm +\| \S+ +\|", log)
    yield "Comm, s", own, seconds(calls("traces"), "MPI_(Send|Sendrecv|Irecv|Wait)")


def gromacs() -> Figures:
    Path("topol.top").write_text(GROMACS_TOPOLOGY)
    Path("grompp.mdp").write_text(GROMACS_SETTINGS)
    output_of("gmx", "solvate", "-cs", "-box", "2.8", "-p", "topol.top", "-o", "conf.gro")
    output_of("gmx", "grompp", "-maxwarn", "2")
    record("traces", "gmx_mpi", "mdrun", "-npme", "1", "-ntomp", "1", "-notunepme")
    own = number_after(r"Wait \+ Recv\. PME F +\d+ +\d+ +\d+", Path("md.log").read_text())
    yield "Wait + Recv. PME F, s", own, seconds(calls("traces", "--rank", "0"), "MPI_Recv")


def petsc() -> Figures:
    packages = max(Path("/usr/lib/petscdir").glob("*/*-real/lib/python3/dist-packages"))
    log = record("traces", "env", f"PYTHONPATH={packages}", DEBIANS_PYTHON, "-c", PETSC)
    own = number_after(r"VecScatterEnd +\S+ +\S+", log)  # That of the rank that took longest.
    yield "VecScatterEnd, s", own, seconds(calls("traces", "--rank", "0"), "MPI_Waitall")


def hdf5() -> Figures:
    for way in ("collective", "independent"):
        record(way, DEBIANS_PYTHON, "-c", HDF5, way)
        written = sum(row["bytes"] for row in calls(way) if "File_write" in row["name"])
        yield f"{way} write, bytes", Path("data.h5").stat().st_size, written


def planted() -> Figures:
    ways = {"fence": "Win_fence", "epoch": "Win_wait", "lock": "Win_lock|Win_flush"}
    ways |= {"spin": "Test", "sleep": "Iprobe"}
    for mpi in LAUNCHERS:
        record(mpi, str(BUILD / f"programs/mpi_operations_{mpi}"), "waits", f"{mpi}.log", mpi=mpi)
        times: Counter[tuple[str, str]] = Counter()
        for way, moment, time in map(str.split, Path(f"{mpi}.log").read_text().splitlines()):
            times[way, moment] += int(time)
        rows = calls(mpi, "--rank", "0", "--by", "site")
        for way, names in ways.items():
            wait = max(row["wait_ns"] for row in rows if re.fullmatch(names, row["name"][4:]))
            yield f"{way}, {mpi}, s", (times[way, "to"] - times[way, "from"]) / 1e9, wait / 1e9


def main() -> None:
    programs: list[Callable[[], Figures]] = [lammps, gromacs, petsc, hdf5, planted]
    by_name = {program.__name__: program for program in programs}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"unknown program {unknown.pop()}; choose from {', '.join(by_name)}")
    print("| program | figure | its own | ours | difference |\n|---|---|---|---|---|")
    worst = 0.0
    for name in sys.argv[1:] or by_name:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            for what, own, ours in by_name[name]():
                print(f"| {name} | {what} | {own:.8g} | {ours:.8g} | {ours / own - 1:+.1%} |")
                worst = max(worst, abs(ours / own - 1))
    if worst > MOST_DIFFERENCE:
        sys.exit(f"a figure is off by more than {MOST_DIFFERENCE:.0%}")


if __name__ == "__main__":
    main()
