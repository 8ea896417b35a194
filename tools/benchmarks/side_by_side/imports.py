"""The time and memory that it takes to read torch.profiler's files."""

import gzip
import json
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Optional

from side_by_side import lab
from side_by_side.lab import BUILD, GPUPROF, PYTHON, Contender, medians
from side_by_side.sheet import Sheet, readable
from side_by_side.traces import RECORDINGS

RECORDING = RECORDINGS / "kineto/graphs_triton_nccl.json.gz"
HTA = BUILD / "deps/hta"
# It prints its own time, so that starting Python and importing pandas do not count against it.
HTA_SCRIPT = """
import json, sys, time
from hta.trace_analysis import TraceAnalysis
start, cpu = time.monotonic(), time.process_time()
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
seconds, cpu_seconds = time.monotonic() - start, time.process_time() - cpu
print(json.dumps({"ns": seconds * 1e9, "cpu_ns": cpu_seconds * 1e9}))
"""
RISING = re.compile(rb'("(?:ts|correlation|External id|id|Sequence number)": )(\d+)')


def has_recording() -> bool:
    if not RECORDING.exists():
        print(f"  there is no {RECORDING}")
    return RECORDING.exists()


def hta(sheet: Sheet) -> None:
    sheet.title("From 26 MB of torch.profiler's JSON, gzipped, to the default summary")
    if not has_recording() or not HTA.is_dir():
        sheet.target_against("HTA", None, 0, 10)
        return
    with lab.scratch() as folder:
        (Path(folder) / RECORDING.name).symlink_to(RECORDING)
        contenders: dict[str, Optional[Contender]] = {
            "gpuprof": Contender([GPUPROF, "summary", folder]),
            "HTA": Contender([PYTHON, "-c", HTA_SCRIPT, folder], {"PYTHONPATH": HTA}),
        }
        results = medians(contenders, sheet.runs)
    own, theirs = results["gpuprof"], results["HTA"]
    sheet.row(
        "gpuprof",
        own["seconds"] * 1e9,
        "ns",
        f"{readable(own['cpu_seconds'] * 1e9, 'ns')} of CPU time",
    )
    sheet.peer_row("HTA's load and temporal breakdown", theirs["ns"], own["seconds"] * 1e9, "ns")
    sheet.peer_row("the same in CPU time", theirs["cpu_ns"], own["cpu_seconds"] * 1e9, "ns")
    sheet.target_against("HTA", theirs["ns"], own["seconds"] * 1e9, 10)


def write_repeated(path: Path, size: int) -> int:
    """The recording again and again, with later times and ids. Returns its number of kernels."""
    head, _, rest = gzip.decompress(RECORDING.read_bytes()).partition(b'"traceEvents": [')
    events, _, tail = rest.rpartition(b"]")
    # A copy's numbers differ from the first's only in the digits above the last seven.
    events = RISING.sub(
        lambda m: m[1] + b"%d@%07d" % (int(m[2]) // 10**9 + 1, int(m[2]) % 10**7), events
    )
    copies = round(size / len(events))
    with open(path, "wb") as file:
        file.write(head + b'"traceEvents": [')
        for copy in range(copies):
            file.write((b"," if copy else b"") + events.replace(b"@", b"%02d" % copy))
        file.write(b"]" + tail)
    return copies * events.count(b'"cat": "kernel"')


def large(sheet: Sheet) -> None:
    sheet.title("The summary of ten times the JSON")
    if not has_recording():
        sheet.target("linear CPU time, to within a quarter", 0, None)
        return
    results = []
    for size in (200_000_000, 2_000_000_000):
        with lab.scratch() as folder:
            path = Path(folder) / "trace.json"
            # In a process of its own, since a child's peak is no less than its parent's.
            with ProcessPoolExecutor(1) as writer:
                kernels = writer.submit(write_repeated, path, size).result()
            script = '"$0" summary "$1" --format json >summary.json'

            def inspect(place: Path, expected: int = kernels) -> lab.Figures:
                rows = json.loads((place / "summary.json").read_text())["kernels"]
                if (found := sum(row["count"] for row in rows)) != expected:
                    sys.exit(f"the kernels report counts {found}, and the file has {expected}")
                return {}

            figures = lab.run(Contender(["sh", "-c", script, GPUPROF, path], inspect=inspect))
            figures["bytes"] = path.stat().st_size
        peak = readable(figures["peak_bytes"], "bytes")
        note = f"{readable(figures['cpu_seconds'] * 1e9, 'ns')} of CPU time; {peak}"
        sheet.row(readable(figures["bytes"], "bytes"), figures["seconds"] * 1e9, "ns", note)
        results.append(figures)
    small, big = (figures["cpu_seconds"] / figures["bytes"] for figures in results)
    sheet.target("linear CPU time, to within a quarter", big / small, 1.25)
    sheet.target("300 MB", max(figures["peak_bytes"] for figures in results), 300e6)
