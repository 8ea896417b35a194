"""Predicts changes with `gpuprof whatif`, then makes them and runs the programs again."""

import argparse
import math
import shlex
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from answers.catalogue import DDP, GPU_TRAINING, STAGES, STENCIL, TRAINING, gpu_training, lammps
from answers.runs import Program, ask_gpuprof, record

TOLERANCE = 0.03
FEWEST_PAIRS = 6


@dataclass(frozen=True)
class Change:
    title: str
    before: Program
    after: Program
    options: str


REAL = [
    Change("MPI: a rank's extra work goes", STENCIL.given("refine"), STENCIL, "--scale Refine=0"),
    Change(
        "MPI: the early rank gets faster",
        STENCIL.given("refine"),
        STENCIL.given("refine", "quick-first-rank"),
        "--scale Relax=0.5 --on-rank 0",
    ),
    Change(
        "MPI: rotating work is shared", STENCIL.given("rotate"), STENCIL.given("share"), "--balance"
    ),
    Change(
        "threads: the slow stage gets faster than the other",
        STAGES.given(4, 2),
        STAGES.given(1, 2),
        "--scale Produce=0.25",
    ),
    Change(
        "threads: the fast stage gets faster",
        STAGES.given(4, 2),
        STAGES.given(4, 1),
        "--scale Consume=0.5",
    ),
    Change(
        "gloo: a rank's slow read goes",
        DDP.given("late-rank"),
        DDP,
        "--scale sleep@read_shard=0 --on-rank 1",
    ),
    Change(
        "loader: a worker's slow read goes",
        TRAINING.given("slow-read"),
        TRAINING,
        "--scale sleep@__getitem__=0",
    ),
    Change("LAMMPS: no dumps", lammps(2, dump=1), lammps(2), "--scale Dump::write=0"),
    Change(
        "LAMMPS: neighbours every 10 steps",
        lammps(2, every=1),
        lammps(2, every=10),
        # Atoms are wrapped into the box and change their rank only when the lists are built.
        "--scale Neighbor::build=0.1 --scale CommBrick::borders=0.1"
        " --scale CommBrick::exchange=0.1 --scale Domain::pbc=0.1",
    ),
    Change(
        "LAMMPS: no distribution function",
        lammps(2, rdf=1),
        lammps(2),
        "--scale FixAveTime::invoke_vector=0",
    ),
    Change(
        "LAMMPS: a slab is cut evenly",
        lammps(2, slab=1),
        lammps(2, slab=1, balance=1),
        "--balance",
    ),
    Change(
        "LAMMPS on one rank: dumps a quarter as often",
        lammps(1, dump=1),
        lammps(1, dump=4),
        "--scale Dump::write=0.25",
    ),
]

SIMULATED = [
    Change(
        ".item() goes", GPU_TRAINING.given("item"), GPU_TRAINING, "--no-sync cuStreamSynchronize"
    ),
    Change("augmentation goes", GPU_TRAINING.given("augment"), GPU_TRAINING, "--scale augment=0"),
    Change("kernels take half", GPU_TRAINING, gpu_training(250_000), "--scale layer=0.5"),
    Change("kernels take a tenth", GPU_TRAINING, gpu_training(50_000), "--scale layer=0.1"),
    Change(
        "hidden host work goes",
        GPU_TRAINING,
        GPU_TRAINING.given("no-dispatch"),
        "--scale dispatch=0",
    ),
]


def mean_and_margin(ratios: list[float]) -> tuple[float, float]:
    """Their geometric mean, and the relative margin of its 95% interval.

    A tenth at each end is left out, in which the machine stalled. The interval is Tukey and
    McLaughlin's for a trimmed mean.
    """
    logs, cut = sorted(map(math.log, ratios)), len(ratios) // 10
    kept = logs[cut : len(logs) - cut]
    spread = statistics.stdev([kept[0]] * cut + kept + [kept[-1]] * cut)
    z, freedom = 1.96, len(kept) - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return math.exp(statistics.fmean(kept)), t * spread * math.sqrt(len(logs)) / len(kept)


def measure(change: Change, seconds: float) -> bool:
    """Both sides are recorded, so that both have the same extent and the profiler's own cost.

    A prediction varies with its recording as much as a rerun does. So pairs of runs are made until
    the interval of their ratio is half the tolerance, whatever lies in it.
    """
    predicted: list[float] = []
    measured: list[float] = []
    errors: list[float] = []
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory(prefix="gpuprof-bench-") as name:
        sides = [(change.before, Path(name, "before")), (change.after, Path(name, "after"))]
        while len(measured) < FEWEST_PAIRS or (
            time.monotonic() < deadline and mean_and_margin(errors)[1] > TOLERANCE / 2
        ):
            for program, folder in sides[:: (-1) ** len(measured)]:
                folder.mkdir(exist_ok=True)
                record(program, folder)
            whatif = ask_gpuprof("whatif", f"{name}/before/traces", *shlex.split(change.options))
            rerun = ask_gpuprof("whatif", f"{name}/after/traces")
            predicted.append(whatif["predicted_ns"] / whatif["recorded_ns"])
            measured.append(rerun["recorded_ns"] / whatif["recorded_ns"])
            errors.append(predicted[-1] / measured[-1])
    guess, truth = mean_and_margin(predicted)[0], mean_and_margin(measured)[0]
    error, margin = guess / truth - 1, mean_and_margin(errors)[1]
    figures = f"predicted {guess:.3f}, measured {truth:.3f}: {error:+.1%} ± {margin:.1%}"
    print(f"  {change.title:52} {figures}, in {len(measured)} pairs", flush=True)
    return abs(error) <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the changes whose titles have these")
    parser.add_argument("--seconds", type=float, default=240, help="for a change, at most")
    options = parser.parse_args()
    for heading, changes in (("Real reruns", REAL), ("Reruns on the stand-ins", SIMULATED)):
        print(heading)
        results = []
        for change in changes:
            if not change.before.is_installed():
                print(
                    f"  {change.before.name} is not installed, so this is left out: {change.title}"
                )
            elif all(word in f"{heading}: {change.title}" for word in options.words):
                results.append(measure(change, options.seconds))
        print(f"  {sum(results)} of {len(results)} within {TOLERANCE:.0%}\n")


if __name__ == "__main__":
    main()
