"""Why the GPU is idle, for real programs on the stand-ins, and the verdict that says so."""

import json
import re
import sys

import pytest
from support import PROGRAMS, ROOT, STANDIN, gpuprof, record, report

MS = 1_000_000
SOURCE = (ROOT / "tests/programs/cuda_scenarios.cu").read_text().splitlines()
NAP = f"NapsAndSpins (cuda_scenarios.cu:{SOURCE.index('  usleep(nap_us);') + 1})"


def starved(out, nap_ms):
    command = [PROGRAMS / "cuda_scenarios", "starved", nap_ms * 1000]
    record(out, command, LD_LIBRARY_PATH=STANDIN, STANDIN_LOG=f"{out}.log")


def host_idle(out):
    return [row for row in report(out, "idle") if row["cause"] == "host"]


@pytest.mark.parametrize("nap_ms", [2, 80])
def test_a_sleep_with_no_range_around_it_is_charged_to_its_line(out, nap_ms):
    starved(out, nap_ms)
    rows = host_idle(out)
    (nap,) = [row for row in rows if row["name"] == "usleep"]
    assert (nap["site"], nap["count"]) == (NAP, 5)
    assert nap["idle_ns"] >= 5 * nap_ms * MS
    spin = sum(row["idle_ns"] for row in rows if re.match(r"Burn \(scenario.h", row["site"]))
    assert spin > 5 * 20 * MS * 0.7
    assert ("gpu-gaps", NAP) in [(row["rule"], row["site"]) for row in report(out, "advice")]

    with open(f"{out}.log") as log:
        kernels = [entry for entry in map(json.loads, log) if entry["event"] == "kernel"]
    (gpu,) = report(out, "gpu")
    assert gpu["busy_ns"] == sum(kernel["end"] - kernel["start"] for kernel in kernels)


def test_python_waiting_for_its_input_is_charged_to_its_line(out, tmp_path):
    script = tmp_path / "feed.py"
    script.write_text("""\
import ctypes, queue, threading, time
cuda, batches, buffer = ctypes.CDLL("libcudart.so.13"), queue.Queue(), ctypes.c_void_p()
cuda.cudaMalloc(ctypes.byref(buffer), 64)
for _ in range(4):
    cuda.cudaMemset(buffer, 0, 64)
    time.sleep(0.01)
    threading.Timer(0.04, batches.put, [1]).start()
    batches.get()
""")
    record(out, [sys.executable, script], LD_LIBRARY_PATH=STANDIN)
    at = {
        line: sum(r["idle_ns"] for r in host_idle(out) if r["site"] == f"<module> (feed.py:{line})")
        for line in (6, 7, 8)
    }
    assert at[6] > 3 * 9 * MS
    assert at[8] > 0 and at[7] + at[8] > 3 * 38 * MS


@pytest.mark.parametrize("width", [80, 120])
def test_the_summary_opens_with_the_verdict_and_fits_the_terminal(out, width):
    starved(out, 100)
    lines = gpuprof("summary", out, "--limit", 1, COLUMNS=width).stdout.splitlines()
    (gpu,) = report(out, "gpu")
    assert lines[2].startswith(f"GPU busy {gpu['percent']:.1f}% of ")
    assert lines[3].endswith(f"idle, host in {NAP}")
    assert "idle, host in " in lines[4]  # --limit is for the tables.
    assert max(map(len, lines[1:])) <= width
