"""The programs, and the tools that they run under."""

import shlex
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Optional

from serving import load
from side_by_side import lab
from side_by_side.lab import BUILD, PYTHON, WORK, Command, Contender
from side_by_side.programs import NSYS_SAMPLES

from whole_programs.runs import BatchRun, LammpsRun, Run, ServerRun


@dataclass
class Program:
    title: str
    command: Command
    first_turn: int  # In steps. It warms the program up, and is not measured.
    ranks: int = 1
    spare_cores: int = 1
    variables: dict[str, object] = field(default_factory=dict)
    run: type[Run] = BatchRun
    is_python: bool = True
    nsys_traces: str = "nvtx"


def two_gloo_ranks(*rank: object) -> Command:
    words = shlex.join(str(word) for word in rank)
    return ["sh", "-c", f"export WORLD_SIZE=2; RANK=1 {words} & RANK=0 {words}; wait"]


MPIRUN = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n", "2"]
PROGRAMS = {
    "transformer": Program("A transformer's training step", [PYTHON, WORK / "transformer.py"], 20),
    "one-core": Program(
        "A transformer's training step", [PYTHON, WORK / "transformer.py"], 20, spare_cores=0
    ),
    "generate": Program(
        "A token of distilgpt2's generate()",
        [PYTHON, WORK / "generate.py", BUILD / "deps/distilgpt2"],
        4,
        variables={"PYTHONPATH": BUILD / "deps/transformers"},
    ),
    "ddp": Program(
        "The transformer's step, as DDP over gloo",
        two_gloo_ranks(PYTHON, WORK / "transformer.py"),
        20,
        ranks=2,
        variables={"GLOO_SOCKET_IFNAME": "lo"},
    ),
    "lammps": Program(
        "A step of LAMMPS, with 4,000 atoms",
        [*MPIRUN, "lmp", "-in", WORK / "melt.lammps", "-log", "none", "-screen", "none"],
        1500,
        ranks=2,
        variables={"OMPI_MCA_pml": "ob1", "OMP_NUM_THREADS": 1},
        run=LammpsRun,
        is_python=False,
        nsys_traces="mpi",
    ),
    "server": Program(
        "A request to an inference server",
        [PYTHON, load.SERVER],
        40,
        variables={"PYTHONPATH": BUILD / "deps/serving"},
        run=ServerRun,
    ),
}


def recorded(program: Program, **variables: object) -> Contender:
    settings = {"LD_PRELOAD": lab.LIBRARY, **variables}
    return Contender(program.command, program.variables | settings)


def with_operators(program: Program) -> Optional[Contender]:
    if not program.is_python:
        return None
    cache = BUILD / "cache/shims"
    prepare = [lab.GPUPROF, "prepare", "--python", PYTHON, "--cache", cache]
    subprocess.run([str(word) for word in prepare], check=True, capture_output=True)
    return recorded(program, GPROF_TRACE="+torch,+shapes,+memory", GPROF_CACHE=cache)


def under(peer: str, options: str, program: Program) -> Optional[Contender]:
    contender = lab.under(peer, options, program.command)
    return contender and Contender(contender.command, program.variables)


def alone(program: Program) -> Contender:
    return Contender(program.command, program.variables)


def beside_a_thread(program: Program) -> Contender:
    preload = f"LD_PRELOAD={lab.PROGRAMS / 'libidle_thread.so'}"
    return Contender(["env", preload, *program.command], program.variables)


def nsys(program: Program) -> Optional[Contender]:
    return under("nsys", f"profile -o report -t {program.nsys_traces} {NSYS_SAMPLES}", program)


def perf(program: Program) -> Optional[Contender]:
    return under("perf", "record -q -N -B -e cpu-clock -F 1000 --call-graph dwarf --", program)


# Each gives None if it is not installed, or does not apply to the program. py-spy is left to
# `tools/bench samples`: after a pause it would make up for the samples that it had missed.
TOOLS: dict[str, tuple[str, Callable[[Program], Optional[Contender]]]] = {
    "gpuprof": ("gpuprof", recorded),
    "1000": ("gpuprof at 1,000 Hz", lambda program: recorded(program, GPROF_SAMPLE_HZ=1000)),
    "torch": ("gpuprof +torch,+shapes,+memory", with_operators),
    "nsys": ("nsys at 1,000 Hz", nsys),
    "perf": ("perf at 1,000 Hz, without Python", perf),
    "thread": ("beside a thread that sleeps", beside_a_thread),
    "control": ("alone again", alone),
}
