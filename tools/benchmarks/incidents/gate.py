"""Checks `diff --fail-above request:p99=10%` on a real server, started anew for each run.

Of 20 comparisons of unchanged code under different loads, at most one may fail. Every run whose
p99 is doubled, by a sleep in one request of 50, must fail.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from serving import load

BUILD = Path(__file__).resolve().parents[3] / "build"
GPUPROF = BUILD / "bin/gpuprof"
LOADS = [(600, 2), (1000, 3), (1600, 4)]  # Requests and clients.
PAUSE = 0.02
COMPARISONS = 20
WITH_DELAY = "import sys; sys.path.append({folder!r}); import server as s; s.DELAY = {}; s.main()"


def record(folder: Path, python: Path, number: int, delay: float = 0) -> Path:
    if not folder.exists():
        script = WITH_DELAY.format(delay, folder=str(load.SERVER.parent))
        server: list[str | Path] = [python, "-Bc", script, "--cause", "sleep" if delay else "none"]
        with load.serving([GPUPROF, "record", "--log", "quiet", "-o", folder, *server]) as port:
            load.send(port, *LOADS[number % len(LOADS)], PAUSE)
    return folder


def compare(before: Path, after: Path) -> tuple[int, dict[str, Any]]:
    """The gate's exit status, and the rows of `latency` by percentile."""
    options = ["--fail-above", "request:p99=10%", "--report", "latency", "--format", "json"]
    command: list[str | Path] = [GPUPROF, "diff", before, after, *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if not result.stdout:
        sys.exit(result.stderr)
    return result.returncode, {row["percentile"]: row for row in json.loads(result.stdout)}


def fails(before: Path, after: Path) -> int:
    status, rows = compare(before, after)
    p99 = rows["p99"]
    times = [p99[column] / 1e6 for column in ("before_ns", "after_ns", "noise_ns")]
    print(
        f"{before.name:>8} {after.name:>9}  {p99['before_count']:5} {p99['after_count']:5} requests"
        "  p99 {:6.2f} {:6.2f} ms  noise {:6.2f} ms".format(*times),
        f" status {status}",
        flush=True,
    )
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=BUILD / "deps/venv/bin/python", help="has FastAPI")
    parser.add_argument("--runs", type=int, default=21, help="from 6; below 20, pairs share more")
    parser.add_argument("--doubled", type=int, default=6, help="runs with a doubled p99")
    parser.add_argument("--keep", type=Path, help="a folder for the traces; reads those it has")
    options = parser.parse_args()
    count = options.runs
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        runs = [record(folder / f"same{i}", options.python, i) for i in range(count)]
        pairs = [(i, (i + step) % count) for step in range(1, count) for i in range(count)]
        unlike = [(a, b) for a, b in pairs if (a - b) % len(LOADS)][:COMPARISONS]
        alarms = sum(fails(runs[a], runs[b]) != 0 for a, b in unlike)
        caught = 0
        for i in range(options.doubled):
            base = runs[i % count]
            rows = compare(base, base)[1]
            delay = (2 * rows["p99"]["before_ns"] - rows["p50"]["before_ns"]) / 1e9
            caught += fails(base, record(folder / f"doubled{i}", options.python, i, delay)) == 3
    print(f"unchanged code: {alarms} of {len(unlike)} comparisons failed")
    print(f"doubled p99: {caught} of {options.doubled} caught")
    return 0 if len(unlike) == COMPARISONS and alarms <= 1 and caught == options.doubled else 1


if __name__ == "__main__":
    sys.exit(main())
