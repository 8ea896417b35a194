"""Runs gpuprof, other profilers and the floor on the same work, and prints medians and ratios.

Exits with 1 if gpuprof lost an event, or a target was missed or could not be measured.
"""

import argparse
import os
import platform
import re
import sys
from pathlib import Path

from side_by_side import cuda_mix, hooks, imports, programs, traces
from side_by_side.sheet import Sheet

PARTS = {
    part.__name__: part
    for part in (
        *(hooks.nvtx, hooks.launch, cuda_mix.mix, cuda_mix.graph, hooks.mpi),
        *(programs.samples, programs.torch, hooks.idle),
        *(programs.start, programs.memory, traces.size, traces.table, traces.export, traces.growth),
        *(imports.hta, imports.large),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tools/bench", description=__doc__, epilog="`tools/bench --list` has the rest."
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)}")
    parser.add_argument("--runs", type=int, default=5, help="of each contender (default 5)")
    parser.add_argument("--events", type=int, default=5_000_000, help="of a run (default 5000000)")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    if options.runs < 1 or options.events < 1000:
        parser.error("it takes one run and 1000 events at least")

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = min(len(os.sched_getaffinity(0)), 2)
    print(f"{cores} cores of {model[1] if model else platform.machine()}, ", end="")
    print(f"Linux {platform.release()}; medians of {options.runs}")
    sheet = Sheet(options.runs, options.events)
    for name in options.parts or PARTS:
        PARTS[name](sheet)
    print("\n" + "\n  ".join(["Not met:", *sheet.missed] if sheet.missed else ["All met."]))
    return 1 if sheet.missed else 0


if __name__ == "__main__":
    sys.exit(main())
