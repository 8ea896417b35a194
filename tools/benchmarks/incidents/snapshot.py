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
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE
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


@contextmanager
def operator(traces: Path) -> Iterator[Callable[[Path], float]]:
    """Gives a function that takes a snapshot, and returns the seconds that it took.

    A shell starts the command, since starting it from here would hold up the clients' threads.
    """
    loop = 'while read -r folder; do "$0" snapshot "$1" -o "$folder" 2>/dev/null; echo $?; done'
    command: list[str | Path] = ["sh", "-c", loop, GPUPROF, traces]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as shell:

        def take_snapshot(folder: Path) -> float:
            assert shell.stdin and shell.stdout
            start = time.monotonic()
            print(folder, file=shell.stdin, flush=True)
            if shell.stdout.readline() != "0\n":
                sys.exit("a snapshot failed")
            return time.monotonic() - start

        yield take_snapshot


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
        server = load.serving([GPUPROF, *record, options.python, load.SERVER])
        with server as port, operator(traces) as take_snapshot:

            def send_batch() -> list[float]:
                began.append(time.monotonic())
                return load.send(port, BATCH, first=(len(began) - 1) * BATCH)

            for _ in range(5):
                send_batch()
            for number in range(options.snapshots):
                folder, first = Path(scratch) / str(number), len(began)
                taken = pool.submit(take_snapshot, folder)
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
