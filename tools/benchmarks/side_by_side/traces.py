"""The size of traces, and the time from a trace to an answer."""

import subprocess
from pathlib import Path
from typing import Optional

from side_by_side import lab
from side_by_side.hooks import NO_SAMPLES
from side_by_side.lab import BUILD, GPUPROF, PROGRAMS, Contender, medians, nsys, ours, peer
from side_by_side.sheet import Sheet, readable

RECORDINGS = BUILD.parents[1] / "shared/recordings"
LEAST_EVENTS = 10_000


def size(sheet: Sheet) -> None:
    sheet.title("Trace for each event of real recordings, replayed at their own pace")
    paths = sorted([*RECORDINGS.glob("nsys/*"), *RECORDINGS.glob("kineto/*")])
    if not paths:
        print(f"  there are none in {RECORDINGS}")
    sizes = []
    for path in paths:
        command = [BUILD / "bin/gpu-replay", "--paced", path]
        # Samples would be of the replay itself.
        figures = lab.run(ours(command, {}, GPROF_CLOCK="system", GPROF_TRACE="-cpu"))
        if (events := figures.get("events", 0)) < LEAST_EVENTS:
            continue
        sizes.append(figures["trace_bytes"] / events)
        stacks = figures["stack_bytes"] / events
        note = f"of which the replay's stacks {stacks:.2f}; {events:,.0f} events"
        sheet.row(path.name.split(".")[0], sizes[-1], "bytes", note)
    sheet.target("6 bytes", max(sizes, default=0), 6 if sizes else None)


def print_race(sheet: Sheet, contenders: dict[str, Optional[Contender]], times: int) -> None:
    results = medians(contenders, sheet.runs)
    own = results["gpuprof"]["seconds"] * 1e9
    theirs = results["nsys"]["seconds"] * 1e9 if "nsys" in results else None
    sheet.row("gpuprof", own, "ns")
    sheet.peer_row("nsys", theirs, own, "ns")
    sheet.target_against("nsys", theirs, own, times)


def table(sheet: Sheet) -> None:
    count = sheet.events // 5
    sheet.title(f"Record {count:,} ranges and print their table")
    command = [PROGRAMS / "ranges", count]
    script = '"$0" record -- "$@" && "$0" summary gprof-out'
    recorded = Contender(["sh", "-c", script, GPUPROF, *command])
    recorded.inspect = ours(command, {"nvtx": count + 1}).inspect
    traced = nsys(f"--stats=true -t nvtx {NO_SAMPLES}", command)
    print_race(sheet, {"gpuprof": recorded, "nsys": traced}, 40)


def export(sheet: Sheet) -> None:
    count = sheet.events // 5
    sheet.title(f"Convert {count:,} ranges to JSON")
    command = [PROGRAMS / "ranges", count]
    with lab.scratch() as name:
        folder = Path(name)
        lab.run_in(folder, ours(command, {"nvtx": count + 1}))
        convert = [GPUPROF, "convert", folder / "gprof-out", "--format", "chrome", "-o", "."]
        contenders: dict[str, Optional[Contender]] = {"gpuprof": Contender(convert)}
        if traced := nsys(f"-t nvtx {NO_SAMPLES}", command):
            lab.run_in(folder, traced)
            options = ["export", "-t", "json", "-o", "report.json", folder / "report.nsys-rep"]
            contenders["nsys"] = Contender([peer("nsys"), *options])
        print_race(sheet, contenders, 25)


def growth(sheet: Sheet) -> None:
    def record_ranges(folder: Path, events: int) -> None:
        lab.run_in(folder, ours([PROGRAMS / "ranges", events], {"nvtx": events + 1}))

    def generate_job(folder: Path, events: int) -> None:
        command = [PROGRAMS / "generate-job", folder / "gprof-out", 2, events // 2]
        (folder / "gprof-out").mkdir()
        subprocess.run([str(word) for word in command], check=True, capture_output=True)

    for work, make in (("ranges", record_ranges), ("a job of two ranks", generate_job)):
        sheet.title(f"Ten times the events, of {work}")
        results = []
        for events in (sheet.events, 10 * sheet.events):
            with lab.scratch() as folder:
                make(Path(folder), events)
                traces = Path(folder) / "gprof-out"
                commands: dict[str, Optional[Contender]] = {
                    "summary": Contender([GPUPROF, "summary", traces]),
                    "convert": Contender([GPUPROF, "convert", traces, "-o", "."]),
                }
                results.append(medians(commands, sheet.runs if events == sheet.events else 1))
            for name, figures in results[-1].items():
                peak = readable(figures["peak_bytes"], "bytes")
                note = f"{readable(figures['cpu_seconds'] * 1e9, 'ns')} of CPU time; {peak}"
                sheet.row(f"{name} of {events:,}", figures["seconds"] * 1e9, "ns", note)
        small, large = results
        # The small output fits in the page cache, and the large one waits for the disk.
        times = max(large[name]["cpu_seconds"] / small[name]["cpu_seconds"] for name in small)
        sheet.target("linear CPU time, to within a quarter", times, 12.5)
        peaks = [figures["peak_bytes"] for result in results for figures in result.values()]
        sheet.target("150 MB", max(peaks), 150e6)
