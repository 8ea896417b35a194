"""Checks the `wall` report against programs' own clocks, at the automatic sampling rate.

The runs are long enough for the rate to fall. Exits with 1 if a state is more than 5% off, or over
2% of the time is unknown. It needs a quiet machine.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from side_by_side import lab

SCENARIOS = lab.BUILD / "programs/wall_scenarios"
MOST_ERROR, MOST_UNKNOWN = 0.05, 0.02


class Planted(NamedTuple):
    title: str
    function: str
    states: str
    clock: str  # Which of the function's own times they must add up to: wall, cpu or off-cpu.


def runs(seconds: int) -> Iterator[tuple[lab.Command, list[Planted]]]:
    # A program's clocks cannot tell a wait from the wait for a core that follows it.
    yield (
        [SCENARIOS, "interleaved", 300 * seconds],
        [
            Planted("computing", "Computes", "running kernel", "cpu"),
            Planted("3 ms sleeps", "Sleeps", "sleep", "wall"),
            Planted("socket reads", "ReadsSocket", "io", "wall"),
            Planted("page faults", "TouchesPages", "running kernel", "cpu"),
            Planted("a raw futex", "AwaitsFutex", "lock", "wall"),
        ],
    )
    yield (
        [SCENARIOS, "short-calls", 120 * seconds],
        [
            Planted("0.1 ms sleeps", "Naps", "sleep kernel running", "wall"),
            Planted("reads that never block", "ReadsZeros", "running kernel", "cpu"),
        ],
    )
    yield (
        [SCENARIOS, "openmp", 0, 25 * seconds],
        [Planted("a barrier", "Unbalanced", "barrier", "wall")],
    )
    for scenario, planted in (
        ("lock", Planted("a lock", "awaits_lock", "lock", "off-cpu")),
        ("gil", Planted("the GIL", "awaits_gil", "gil", "off-cpu")),
        ("collection", Planted("collection", "collects", "gc", "cpu")),
        ("shared_core", Planted("a shared core", "computes", "runnable", "off-cpu")),
    ):
        yield [lab.PYTHON, lab.WORK / "states.py", scenario, seconds], [planted]


def time_in(rows: Any, planted: Planted) -> int:
    return sum(
        row["total_ns"]
        for row in rows
        if row["state"] in planted.states.split()
        and re.sub(r".*(::|<locals>\.)| \(.*", "", row["site"] or "") == planted.function
    )


def check(command: lab.Command, states: list[Planted], folder: Path) -> bool:
    variables: dict[str, object] = {"LD_PRELOAD": lab.LIBRARY, "GPROF_OUTPUT": folder}
    lines = lab.output_of(command, variables | {"OMP_WAIT_POLICY": "active"}).splitlines()
    own = {name: (int(wall), int(cpu)) for name, wall, cpu in map(str.split, lines)}
    rows = lab.ask_gpuprof("summary", folder, "--report", "wall", "--limit", 0)
    unknown = sum(row["total_ns"] for row in rows if row["state"] == "unknown")
    unknown /= sum(row["total_ns"] for row in rows)
    samples, sampled_ns = lab.samples_in(folder)
    is_right = bool(unknown < MOST_UNKNOWN)
    for planted in states:
        wall, cpu = own[planted.function]
        true = {"wall": wall, "cpu": cpu, "off-cpu": wall - cpu}[planted.clock]
        error = time_in(rows, planted) / true - 1
        is_right &= abs(error) <= MOST_ERROR
        print(f"{planted.title:<24}{true / 1e9:6.1f} s  {error:+7.1%}", end="  ")
        print(f"at {1e9 * samples / max(sampled_ns, 1):4.0f} Hz, {unknown:.1%} unknown", flush=True)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench states", description=__doc__)
    parser.add_argument("--seconds", type=int, default=15, help="of most runs (default 15)")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("a run takes 1 second at least")
    is_right = True
    for command, states in runs(options.seconds):
        with lab.scratch() as folder:
            is_right &= check(command, states, Path(folder))
    print("All right." if is_right else "Some are off.")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
