"""What recording costs a whole program, in time and memory."""

import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import Optional

from side_by_side import hooks, lab
from side_by_side.lab import PROGRAMS, PYTHON, WORK, Contender, medians, nsys, ours, under
from side_by_side.sheet import Sheet, readable

MEGABYTE = 10**6
EVENTS_A_STEP = 200  # Of train.py, rounded down.
# Has nsys do the same work as gpuprof.
NSYS_SAMPLES = (
    "-b dwarf --sampling-period=1000000 --samples-per-backtrace=1 --cpuctxsw=none "
    "--python-sampling=true --python-sampling-frequency=1000"
)


def samples(sheet: Sheet) -> None:
    sheet.title("Samples at 1 kHz, of Python and native work")
    rounds = 2000
    command = [PYTHON, WORK / "compute.py", rounds]
    perf_options = "record -q -N -e cpu-clock -F 1000 --call-graph dwarf --"
    spy_options = "record --native -r 100 -f raw -o stacks --"
    results = medians(
        {
            "alone": Contender(command),
            "gpuprof": ours(command, {}, GPROF_SAMPLE_HZ=1000),
            "nsys, with Python": nsys(f"-t nvtx {NSYS_SAMPLES}", command),
            "perf, without Python": under("perf", perf_options, command),
            "py-spy --native, at 100 Hz": under("py-spy", spy_options, command),
        },
        hooks.SHORT_RUNS_A_RUN * sheet.runs,
    )
    own = results["gpuprof"]
    seconds = own["cpu_ns"] * rounds / 1e9
    if own["events"] < 900 * seconds:
        raise SystemExit(f"{own['events']} samples in {seconds:.1f} s are not 1 kHz")
    sheet.row("alone", results["alone"]["ns"] * rounds, "ns")
    writer = f"its own threads use {own['other_threads_ns'] / own['ns']:.2%} of a core"
    for name in list(results)[1:]:
        note = (
            f"{results[name]['fastest_ns'] / results['alone']['fastest_ns']:.3f}x at their fastest"
        )
        sheet.row(name, results[name]["slowdown"], "x", note + f"; {writer}" * (name == "gpuprof"))
    hooks.print_size(sheet, own)
    sheet.target("1.03x", results["gpuprof"]["slowdown"], 1.03)
    theirs = results.get("nsys, with Python")
    sheet.target("no slower than nsys", own["slowdown"], theirs["slowdown"] if theirs else None)


def torch(sheet: Sheet) -> None:
    sheet.title("A step of PyTorch's small operators, with shapes, memory and stacks")
    cache = lab.BUILD / "cache/shims"
    prepare = [lab.GPUPROF, "prepare", "--python", PYTHON, "--cache", cache]
    subprocess.run([str(word) for word in prepare], check=True, capture_output=True)
    steps = max(sheet.events // EVENTS_A_STEP, 1000)
    command = [PYTHON, WORK / "train.py", steps]
    sources: dict[str, object] = {"GPROF_TRACE": "+torch,+shapes,+memory", "GPROF_CACHE": cache}
    results = medians(
        {
            "alone": Contender(command),
            "the floor: observers that do nothing": lab.waiting(command, **sources),
            "gpuprof": ours(command, {"ops": 90 * steps}, "train ", **sources),
            # It keeps everything in memory, about a megabyte a step.
            "torch.profiler, for 1,000 steps": Contender([*command[:2], 1000, "torch.profiler"]),
        },
        sheet.runs,
    )
    sheet.row("alone", results["alone"]["ns"], "ns")
    for name in list(results)[1:]:
        note = f"memory {hooks.added(results, name, 'peak_bytes') / MEGABYTE:+.0f} MB"
        if name == "gpuprof":
            note += f"; its own threads use {readable(results[name]['other_threads_ns'], 'ns')}"
        sheet.row(name, results[name]["slowdown"], "x", note)
    hooks.print_size(sheet, results["gpuprof"])
    sheet.target("1.5x", results["gpuprof"]["slowdown"], 1.5)


def lifetime_ns(command: list[str], variables: dict[str, str]) -> int:
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.monotonic_ns()
    _, status = os.waitpid(os.posix_spawn(command[0], command, variables, file_actions=quiet), 0)
    if status != 0:
        raise SystemExit(f"{command[0]} failed")
    return time.monotonic_ns() - start


def start(sheet: Sheet) -> None:
    for name, command, ranges, most_ms in (
        ("/bin/true", ["/bin/true"], 0, 2),
        ("a process that records two ranges", [str(PROGRAMS / "ranges")], 2, 20),
    ):
        sheet.title(f"Start and exit of {name}")
        repeats = 20 * sheet.runs
        with lab.scratch() as folder:
            output = Path(folder) / "traces"
            preloaded = {"LD_PRELOAD": lab.LIBRARY, "GPROF_OUTPUT": output, "GPROF_RUN": "bench"}
            both = lab.environment({}), lab.environment(preloaded)
            times = [
                [lifetime_ns(command, variables) for variables in both] for _ in range(repeats)
            ]
            if ranges:
                lab.check_traces(output, {"nvtx": ranges * repeats})
        alone, recorded = (statistics.median(column) for column in zip(*times))
        sheet.row("alone", alone, "ns")
        sheet.row("gpuprof adds", recorded - alone, "ns")
        traced = medians({"nsys": nsys("-t nvtx", command)}, sheet.runs).get("nsys")
        theirs = traced["seconds"] * 1e9 - alone if traced else None
        sheet.peer_row("nsys adds", theirs, recorded - alone, "ns")
        sheet.target(f"{most_ms} ms", recorded - alone, most_ms * 1e6)


def memory(sheet: Sheet) -> None:
    def ranges(events: int, threads: int) -> list[object]:
        return [PROGRAMS / "ranges", events // threads, threads, 0, "distinct"]

    def launches(events: int, _threads: int) -> list[object]:
        return hooks.launches(events // 2, 30)

    for name, command, threads in (
        ("ranges with distinct names, on 1 thread", ranges, 1),
        ("ranges with distinct names, on 64 threads", ranges, 64),
        ("launches with Python stacks", launches, 1),
    ):
        sheet.title(f"Memory added to the program, for {name}")
        peaks = []
        for events in (sheet.events, 4 * sheet.events):
            words = command(events, threads)
            on_gpu = command is launches
            # A table of so many distinct names would take minutes.
            counts = {"kernels": events // 2} if on_gpu else {"info": events // threads * threads}
            contenders: dict[str, Optional[Contender]] = {
                "alone": hooks.with_empty_callbacks(words) if on_gpu else Contender(words),
                "gpuprof": ours(words, counts, **hooks.STANDINS),
            }
            peaks.append(hooks.added(medians(contenders, 1), "gpuprof", "peak_bytes"))
            sheet.row(f"{events:,} events", peaks[-1], "bytes")
        sheet.target("32 MB and 1 MB a thread", max(peaks), (32 + threads) * MEGABYTE)
        sheet.target("flat, to a tenth", peaks[1], 1.1 * peaks[0])
