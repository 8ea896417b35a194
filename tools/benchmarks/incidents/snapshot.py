"""Takes snapshots of a real server under load, with as long a turn without one after each.

A snapshot must have every request of the time that the flight recorder keeps, and no loss. The
p99 that the clients see in the turns with a snapshot may be at most 10% above that in the others.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from serving import load

BUILD = Path(__file__).resolve().parents[3] / "build"
GPUPROF = BUILD / "bin/gpuprof"
KEEP_SECONDS = 10
BATCH = 100  # Requests.
MOST_GROWTH = 1.1


def gpuprof(*arguments: str | Path) -> str:
    return subprocess.check_output([GPUPROF, *arguments], stderr=subprocess.DEVNULL, text=True)


def rows(*arguments: str | Path) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = json.loads(gpuprof(*arguments, "--format", "json"))
    return found


def take_snapshot(traces: Path, folder: Path) -> float:
    """Returns the seconds that it took."""
    start = time.monotonic()
    gpuprof("snapshot", traces, "-o", folder)
    return time.monotonic() - start


def count_lost(snapshot: Path, expected: set[int]) -> int:
    ranges = rows("summary", snapshot, "--report", "nvtx", "--by", "payload")
    missing = expected - {row["payload"] for row in ranges if row["count"] == 1}
    lost: int = sum(row["dropped"] + row["damaged_bytes"] for row in rows("info", snapshot))
    return len(missing) + lost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=BUILD / "deps/venv/bin/python", help="has FastAPI")
    parser.add_argument("--snapshots", type=int, default=20)
    options = parser.parse_args()
    latencies: dict[bool, list[float]] = {False: [], True: []}
    expected: dict[Path, set[int]] = {}
    began: list[float] = []  # For each batch.
    took = []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as pool:
        traces = Path(scratch) / "traces"
        record = ["record", "--log", "quiet", "--keep-last", f"{KEEP_SECONDS}s", "-o", str(traces)]
        with load.serving([GPUPROF, *record, options.python, load.SERVER]) as port:

            def send_batch() -> list[float]:
                began.append(time.monotonic())
                return load.send(port, BATCH, first=(len(began) - 1) * BATCH)

            for _ in range(5):
                send_batch()
            for number in range(options.snapshots):
                folder, first = Path(scratch) / str(number), len(began)
                taken = pool.submit(take_snapshot, traces, folder)
                while not taken.done():
                    latencies[True] += send_batch()
                took.append(taken.result())
                oldest = sum(start < began[first] + took[-1] - KEEP_SECONDS for start in began)
                expected[folder] = set(range(oldest * BATCH, first * BATCH))
                for _ in range(len(began) - first):
                    latencies[False] += send_batch()
        lost = sum(count_lost(folder, numbers) for folder, numbers in expected.items())

    checked = sum(map(len, expected.values()))
    print(f"{len(took)} snapshots, of {statistics.median(took):.2f} s each")
    print(f"{lost} events lost; {checked} requests looked for")
    p99 = {}
    for has_snapshot, seconds in latencies.items():
        p50, p99[has_snapshot] = statistics.quantiles(seconds, n=100)[49::49]
        name = "with" if has_snapshot else "without"
        print(f"{name:>7}: p50 {p50 * 1e3:.2f} ms, p99 {p99[has_snapshot] * 1e3:.2f} ms")
    return 0 if checked and not lost and p99[True] <= MOST_GROWTH * p99[False] else 1


if __name__ == "__main__":
    sys.exit(main())
