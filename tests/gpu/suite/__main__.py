"""Checks the profiler on a real GPU, and asks CUPTI what its documentation leaves open.

Writes report.json and fixtures.tar.gz. Exits with 0, 1 if something failed, or 77 without a GPU.
"""

import argparse
import json
import sys
import tarfile
import tempfile
import traceback
from pathlib import Path
from typing import Callable

from checks import CHECKS
from machine import Failed, Machine, Skipped, find_gpu
from questions import QUESTIONS

NO_GPU = 77
REHEARSAL = "REHEARSAL ON THE STAND-INS: simulated, and says nothing about any GPU"


def attempt(step: Callable[[Machine], object], machine: Machine) -> dict[str, object]:
    try:
        detail = step(machine)
        return {"outcome": "passed" if step in CHECKS else "observed", "detail": detail}
    except Skipped as reason:
        return {"outcome": "skipped", "detail": str(reason)}
    except Failed as reason:
        return {"outcome": "failed", "detail": str(reason)}
    except Exception:  # Time on a GPU is scarce, so the other steps still run.
        return {"outcome": "failed", "detail": traceback.format_exc()}


def main() -> int:
    steps = {step.__name__: step for step in CHECKS + QUESTIONS}
    parser = argparse.ArgumentParser(prog="suite", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-results"))
    parser.add_argument("--only", nargs="+", choices=steps, default=list(steps), metavar="STEP")
    parser.add_argument(
        "--rehearse", type=Path, metavar="STANDINS", help="use this folder, not a GPU"
    )
    options = parser.parse_args()
    standins = options.rehearse.resolve() if options.rehearse else None
    try:
        hardware = REHEARSAL if standins else find_gpu()
    except Skipped as reason:
        print(f"skipped: {reason}")
        return NO_GPU

    print(hardware, flush=True)
    options.output.mkdir(parents=True, exist_ok=True)
    results = {}
    with tempfile.TemporaryDirectory(prefix="gpu-suite-") as scratch:
        machine = Machine(Path(scratch), standins)
        for name in options.only:
            result = results[name] = attempt(steps[name], machine)
            print(f"{result['outcome']:8} {name}: {result['detail'] or ''}", flush=True)
            report = {"hardware": hardware, "simulated": bool(standins), "results": results}
            (options.output / "report.json").write_text(json.dumps(report, indent=2) + "\n")
        with tarfile.open(options.output / "fixtures.tar.gz", "w:gz") as archive:
            archive.add(machine.fixtures, "simulated-fixtures" if standins else "fixtures")
    print(hardware)
    return int(any(result["outcome"] == "failed" for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
