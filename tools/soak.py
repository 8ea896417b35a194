"""Kills recorded runs at random moments, and checks that nothing is lost or doubled.

Each run is tests/programs/soak_target.cc, with threads, forks and execs, and with or without
captures and the flight recorder. The program keeps a ledger of the ranges that have returned, which
owes nothing to the profiler. docs/reference/safety.md says which of those a trace must hold.
"""

import argparse
import csv
import math
import mmap
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"

# As in soak_target.cc.
THREAD_LANES, LANES, BATCHES, RANGES_IN_BATCH = 6, 12, 4095, 64
LANE_WORDS = 1 + BATCHES

KEEP_NS = 2_000_000
MOST_RANGES = 50_000
# Of a process that was killed, a report may say this and no more.
EXPECTED_WARNINGS = (
    "killed or crashed",
    "killed as it started",
    "still running",  # The kernel may take a moment to drop a dead process's lock.
    "no capture has opened",
    "no capture opened",
    "GPROF_KEEP_LAST kept",
    "keep within GPROF_MAX_SIZE",
    "only its end is kept",
)


class ViolationError(Exception):
    """A trace is not what the ledger says that it must be."""


@dataclass
class Lane:
    """One series of ranges, as the ledger has it and as the trace does."""

    number: int
    returned: int
    began_at: list[int]  # For each batch.
    found: dict[int, int]  # The closed ranges of each batch.

    def check(self, whole_from: float) -> None:
        """Ranges may be missing only at the start, and only in batches from before `whole_from`."""
        due = [batch for batch, began in enumerate(self.began_at) if began >= whole_from]
        first_found = min(self.found, default=BATCHES)
        first_whole = min([first_found + 1, *due])
        for batch in range(max([len(self.began_at) - 1, *self.found]) + 1):
            before = batch * RANGES_IN_BATCH
            least = min(max(self.returned - before, 0), RANGES_IN_BATCH)
            # One more may have been recorded just before its thread could count it.
            most = min(max(self.returned + 1 - before, 0), RANGES_IN_BATCH)
            found = self.found.get(batch, 0)
            if found > most or (found < least and batch >= first_whole):
                raise ViolationError(
                    f"lane {self.number}, batch {batch}: {least} ranges returned, {found} found"
                )


def choose_settings(choice: random.Random) -> dict[str, str]:
    settings = choice.choice(
        [{}, {"GPROF_KEEP_LAST": f"{KEEP_NS // 1000}us"}, {"GPROF_MAX_SIZE": "32k"}]
    )
    return settings | choice.choice([{}, {"GPROF_CAPTURE": "nvtx:step"}])


def run_and_kill(
    folder: Path, seed: int, choice: random.Random, settings: dict[str, str]
) -> list[Lane]:
    """Returns the ledger, once every process of the run is dead."""
    path = folder / "ledger"
    with path.open("w+b") as file:
        file.truncate(8 * LANES * LANE_WORDS)
        words = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
    variables = {"LD_PRELOAD": str(BUILD / "lib/libgprof.so"), "GPROF_OUTPUT": str(folder / "out")}
    with subprocess.Popen(
        [BUILD / "programs/soak_target", path, str(seed)],
        env=variables | settings | {"GPROF_LOG": "quiet"},
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            # Some runs are killed as they start, and some after their rings have wrapped.
            wanted = MOST_RANGES * max(choice.random() - 0.1, 0) ** 2
            deadline = time.monotonic() + 60
            while sum(words[::LANE_WORDS]) < wanted:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise ViolationError(f"the program hangs or has ended: {process.returncode}")
                time.sleep(0.001)
            time.sleep(choice.random() * 0.003)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        errors = process.communicate()[1]
    if errors or process.returncode != -signal.SIGKILL:
        raise ViolationError(f"the program ended with {process.returncode}: {errors!r}")
    lanes = []
    for number in range(LANES):
        returned, *times = words[number * LANE_WORDS : (number + 1) * LANE_WORDS]
        lanes.append(Lane(number, returned, [began for began in times if began], {}))
    return lanes


def gpuprof(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = [BUILD / "bin/gpuprof", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def read(out: Path) -> tuple[dict[int, dict[int, int]], str]:
    """The closed ranges by lane and batch, and the warnings."""
    result = gpuprof("summary", out, "--report", "nvtx", "--format", "csv")
    found: dict[int, dict[int, int]] = defaultdict(dict)
    for row in csv.DictReader(result.stdout.splitlines()):
        closed = int(row["count"]) - int(row["open"])
        if row["name"][0].isdigit() and closed:
            lane, batch = row["name"].split(" ")
            found[int(lane)][int(batch)] = closed
    return found, result.stderr


def check_process(lanes: list[Lane], settings: dict[str, str], dead_at: int) -> None:
    whole_from: float = 0
    if "GPROF_KEEP_LAST" in settings:
        whole_from = dead_at - KEEP_NS
    elif "GPROF_MAX_SIZE" in settings:
        # Half the limit holds the last two batches, and one in the midst of each other lane.
        times = sorted(began for lane in lanes for began in lane.began_at)
        whole_from = times[-2:][0] if times else math.inf
    # A flight recording begins at one moment for all threads.
    for lane in lanes:
        after_first = lane.began_at[min(lane.found, default=BATCHES) + 1 :]
        whole_from = min([whole_from, *after_first[:1]])
    for lane in lanes:
        lane.check(whole_from)


def soak_once(folder: Path, seed: int, tally: Counter[str]) -> None:
    choice = random.Random(seed)
    settings = choose_settings(choice)
    lanes = run_and_kill(folder, seed, choice, settings)
    dead_at = time.monotonic_ns()
    returned = sum(lane.returned for lane in lanes)
    found, warnings = read(folder / "out")
    for lane in lanes:
        lane.found = found[lane.number]
    for process in [lanes[:THREAD_LANES], *([lane] for lane in lanes[THREAD_LANES:])]:
        check_process(process, settings, dead_at)

    kept = sum(sum(lane.found.values()) for lane in lanes)
    has_discarded = "discarded" in warnings
    if kept < returned and not has_discarded:
        raise ViolationError(f"{returned - kept} ranges are missing without a word")
    for line in warnings.splitlines():
        if returned and not any(expected in line for expected in EXPECTED_WARNINGS):
            raise ViolationError(f"an unexpected warning: {line}")
    if returned and seed % 8 == 0:
        gpuprof("pack", folder / "out")
        packed, _ = read(folder / "out")
        if any(packed[lane.number] != lane.found for lane in lanes):
            raise ViolationError("packing changed the counts")
        tally["runs packed and read again"] += 1

    tally["ranges returned"] += returned
    tally["ranges kept"] += kept
    tally["runs with captures"] += "GPROF_CAPTURE" in settings
    tally["runs that discarded by time"] += has_discarded and "GPROF_KEEP_LAST" in settings
    tally["runs that discarded by size"] += has_discarded and "GPROF_MAX_SIZE" in settings
    tally["runs with ranges in a child"] += any(lane.returned for lane in lanes[THREAD_LANES:])
    tally["runs with ranges after an exec"] += any(
        lane.returned for lane in lanes[THREAD_LANES + 1 :: 2]
    )
    tally["runs killed before any range"] += returned == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, prog="tools/soak")
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first run; each next adds 1")
    options = parser.parse_args()
    tally: Counter[str] = Counter()
    failures = 0
    for seed in range(options.seed, options.seed + options.runs):
        folder = Path(tempfile.mkdtemp(prefix="gprof-soak-"))
        try:
            soak_once(folder, seed, tally)
            shutil.rmtree(folder)
        except ViolationError as violation:
            failures += 1
            settings = choose_settings(random.Random(seed))
            print(f"seed {seed} {settings}: {violation}; its files are in {folder}", flush=True)
    for name, count in tally.items():
        print(f"{name}: {count}")
    print(f"{failures} of {options.runs} runs failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
