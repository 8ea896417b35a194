"""Runs the contenders in turns, and checks that gpuprof recorded all that they did."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

BUILD = Path(__file__).resolve().parents[3] / "build"
PROGRAMS = BUILD / "benchmarks"
WORK = Path(__file__).resolve().parents[1] / "work"
GPUPROF, LIBRARY = BUILD / "bin/gpuprof", BUILD / "lib/libgprof.so"
PYTHON = BUILD / "deps/venv/bin/python"
PEERS = {"nsys": BUILD / "deps/nsys/nsys", "py-spy": BUILD / "deps/peers/bin/py-spy"}

Command = Sequence[object]
Figures = dict[str, float]


@dataclass
class Contender:
    """A command. It runs in an empty folder, where gpuprof's traces go to gprof-out."""

    command: Command
    variables: dict[str, object] = field(default_factory=dict)
    one_core: bool = False
    # Checks what the run left in the folder, and may give further figures.
    inspect: Optional[Callable[[Path], Figures]] = None


def peer(name: str) -> Optional[Path]:
    """None, having said so, if it is not installed."""
    if found := shutil.which(PEERS.get(name, name)):
        return Path(found)
    print(f"  {name} is not installed, and is left out")
    return None


def under(name: str, options: str, command: Command) -> Optional[Contender]:
    program = peer(name)
    return Contender([program, *options.split(), *command]) if program else None


def nsys(options: str, command: Command) -> Optional[Contender]:
    return under("nsys", f"profile -o report {options}", command)


def ours(
    command: Command, events: dict[str, int], frame: str = "", /, **variables: object
) -> Contender:
    """`events` gives, for some reports or "info", the least that their counts must add up to.

    With a `frame`, only events count that have it in their stack.
    """

    def inspect(folder: Path) -> Figures:
        return check_traces(folder / "gprof-out", events, frame)

    return Contender(command, {"LD_PRELOAD": LIBRARY, **variables}, inspect=inspect)


def waiting(command: Command, **variables: object) -> Contender:
    """For a run whose capture never begins, which may leave no trace."""

    def inspect(folder: Path) -> Figures:
        if any(row["events"] for row in processes_in(folder / "gprof-out")):
            sys.exit("gpuprof recorded events outside a capture")
        return {}

    settings = {"LD_PRELOAD": LIBRARY, "GPROF_CAPTURE": "profiler-api", **variables}
    return Contender(command, settings, inspect=inspect)


def ask_gpuprof(*words: object) -> Any:
    command = [str(word) for word in (GPUPROF, *words, "--format", "json")]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def output_of(command: Command, variables: dict[str, object]) -> str:
    words = [str(word) for word in command]
    return subprocess.check_output(words, env=environment(variables), text=True)


def samples_in(folder: Path, *selection: str) -> tuple[int, int]:
    """How many there are, and the CPU time that they stand for."""
    rows = ask_gpuprof("summary", folder, "--report", "cpu", "--limit", 0, *selection)
    sampled = [row for row in rows if row["self_samples"]]
    return sum(row["self_samples"] for row in sampled), sum(row["self_ns"] for row in sampled)


def processes_in(folder: Path) -> Any:
    return ask_gpuprof("info", folder) if any(folder.glob("*.gprof")) else []


def check_traces(folder: Path, events: dict[str, int], frame: str = "") -> Figures:
    if not (processes := processes_in(folder)):
        sys.exit("gpuprof left no trace")
    if lost := sum(row["dropped"] + row["damaged_bytes"] for row in processes):
        sys.exit(f"gpuprof lost {lost} events or bytes, so its figures do not count")
    by_stack = ["--stack-depth", 100] if frame else []
    for report, expected in events.items():
        rows = (
            [{"count": row["events"]} for row in processes]
            if report == "info"
            else ask_gpuprof("summary", folder, "--report", report, "--limit", 0, *by_stack)
        )
        found = sum(row["count"] for row in rows if frame in (row.get("stack") or ""))
        if found < expected:
            under_frame = f" under {frame}" if frame else ""
            sys.exit(f"the {report} report counts {found}{under_frame}, and {expected} happened")
    traces = list(folder.glob("*.gprof"))
    return {
        "events": sum(row["events"] for row in processes),
        "trace_bytes": sum(trace.stat().st_size for trace in traces),
        "stack_bytes": int(subprocess.check_output([PROGRAMS / "stack-bytes", *traces])),
    }


def environment(variables: dict[str, object]) -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("GPROF_", "LD_PRELOAD"))}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each run would compile PyTorch again.
    return kept | {name: str(value) for name, value in variables.items()}


def run_in(folder: Path, contender: Contender) -> Figures:
    """What the program printed as JSON, with the `seconds`, `cpu_seconds` and `peak_bytes` of all.

    Unless the program prints its own, the peak is no less than that of this process.
    """
    command = [str(word) for word in contender.command]
    cores = sorted(os.sched_getaffinity(0))[: 1 if contender.one_core else 2]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.monotonic()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment(contender.variables),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        _, status, usage = os.wait4(process.pid, 0)
        figures = {"seconds": time.monotonic() - start, "peak_bytes": usage.ru_maxrss * 1024.0}
        figures["cpu_seconds"] = usage.ru_utime + usage.ru_stime
        log.seek(0)
        output = log.read()
    _, found, printed = output.partition('{"ns"')
    # py-spy often fails to reap a program that has finished.
    if status != 0 and not (found and command[0] == str(PEERS["py-spy"])):
        sys.exit(f"{' '.join(command)} failed:\n{output[-2000:]}")
    if found:
        figures |= json.JSONDecoder().raw_decode(found + printed)[0]
    return figures | (contender.inspect(folder) if contender.inspect else {})


def run(contender: Contender) -> Figures:
    with scratch() as folder:
        return run_in(Path(folder), contender)


def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gpuprof-bench-")


def compared(figures: Figures, alone: Figures) -> Figures:
    differences = {f"added_{key}": figures[key] - alone[key] for key in alone if key in figures}
    return figures | differences | {"slowdown": figures["ns"] / alone["ns"]}


def medians(contenders: dict[str, Optional[Contender]], runs: int) -> dict[str, Figures]:
    """They take turns, and each is compared with "alone" of the same turn, if there is one.

    The speed of a shared machine changes from second to second, by more than most costs.
    """
    present = {name: contender for name, contender in contenders.items() if contender}
    turns = [{name: run(contender) for name, contender in present.items()} for _ in range(runs)]
    if "alone" in present:
        turns = [{name: compared(turn[name], turn["alone"]) for name in turn} for turn in turns]
    results = {
        name: {key: statistics.median(turn[name][key] for turn in turns) for key in turns[0][name]}
        for name in present
    }
    for name in present if "alone" in present else ():
        results[name]["fastest_ns"] = min(turn[name]["ns"] for turn in turns)
    return results
