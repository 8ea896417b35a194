"""Times `gpuprof summary` on a generated job, and on one with a tenth of its ranks.

Exits with 1 if an answer is wrong, or if a job of the default size misses a target.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
RANKS, EVENTS, CORES, DESCRIPTORS = 1024, 100_000, 2, 256
MOST_SECONDS, MOST_BYTES = 60, 150 * 10**6
MOST_GROWTH = 1.25  # Of the CPU time for each rank, from the small job to the large one.


@dataclass
class Figures:
    ranks: int
    trace_bytes: int
    seconds: float
    cpu_seconds: float
    peak_bytes: int  # Of the largest process.

    def __str__(self) -> str:
        return (
            f"{self.ranks:>6} {self.trace_bytes / 1e6:>7.0f} MB {self.seconds:>7.1f} s"
            f" {self.cpu_seconds:>7.1f} s {self.cpu_seconds / self.ranks * 1e3:>9.1f} ms"
            f" {self.peak_bytes / 1e6:>8.0f} MB"
        )


def confine(cores: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))


def check(summary: str, planted: dict[str, int], ranks: int) -> None:
    """All other ranks wait out the straggler's delay, which only aligned clocks can show."""
    tables = json.loads(summary)
    worst = tables["ranks"][0]
    expected = planted["delay_ns"] * (ranks - 1)
    waited = sum(row["wait_ns"] for row in tables["ranks"])
    problems = {
        f"{len(tables['ranks'])} ranks were reported": len(tables["ranks"]) != ranks,
        f"rank {worst['rank']} was blamed": worst["rank"] != planted["straggler"],
        f"{worst['site']} was blamed": not str(worst["site"]).startswith("Refine"),
        f"ranks waited {waited} ns, not {expected}": abs(waited - expected) > expected / 10,
    }
    for problem, holds in problems.items():
        if holds:
            sys.exit(f"wrong answer: {problem}")


def measure(ranks: int, options: argparse.Namespace) -> Figures:
    with tempfile.TemporaryDirectory(prefix="gpuprof-bench-") as folder:
        generate = [str(BUILD / "benchmarks/generate-job"), folder, str(ranks), str(options.events)]
        planted = json.loads(subprocess.check_output(generate))
        reader = [str(BUILD / "bin/gpuprof")]
        if options.launcher:
            reader = [*options.launcher.split(), str(BUILD / "bin/gpuprof-mpi")]
        start = time.monotonic()
        process = subprocess.Popen(
            [*reader, "summary", folder, "--format", "json"],
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: confine(options.cores),
        )
        assert process.stdout
        summary = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        if status != 0:
            sys.exit("the summary failed")
        check(summary, planted, ranks)
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
    return Figures(ranks, size, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench scale", description=__doc__)
    parser.add_argument("--ranks", type=int, default=RANKS, help="of the large job; 40 or more")
    parser.add_argument("--events", type=int, default=EVENTS, help="of each rank")
    parser.add_argument("--cores", type=int, default=CORES)
    parser.add_argument("--launcher", help="time gpuprof-mpi under this, such as 'mpirun -n 2'")
    options = parser.parse_args()
    if options.ranks < 40 or options.events < 1 or options.cores < 1:
        parser.error("it takes 40 ranks, one event and one core at least")

    print(" ranks     traces      time       CPU   CPU a rank peak memory", flush=True)
    print(small := measure(options.ranks // 10, options), flush=True)
    print(large := measure(options.ranks, options))
    growth = (large.cpu_seconds / large.ranks) / (small.cpu_seconds / small.ranks)
    print(f"Ten times the ranks took {10 * growth:.1f} times the CPU time.")
    if (options.ranks, options.events, options.cores) != (RANKS, EVENTS, CORES):
        return 0
    targets = {
        f"under {MOST_SECONDS} s": large.seconds < MOST_SECONDS,
        f"under {MOST_BYTES / 1e6:.0f} MB": large.peak_bytes < MOST_BYTES,
        f"under {10 * MOST_GROWTH} times": growth < MOST_GROWTH,
    }
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
