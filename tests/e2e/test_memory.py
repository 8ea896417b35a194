"""The `memory` report and counter, for CUDA on the stand-ins and for real PyTorch on the CPU."""

import sys
from pathlib import Path

import pytest
from support import BUILD, PROGRAMS, ROOT, STANDIN, gpuprof, record, report, timeline, warnings

SOURCE = (ROOT / "tests/programs/memory_scenarios.cc").read_text()
SCENARIOS = PROGRAMS / "memory_scenarios"
KIB = 1024


def by_comment(rows: list[dict], source: str, *columns: str, key: str = "site") -> dict[str, tuple]:
    """Some columns of each row, by the comment on the first line that its `key` names."""
    lines = source.splitlines()
    found = {}
    for row in rows:
        line = int(row[key].split(" > ")[0].rsplit(":", 1)[1].rstrip(")"))
        comment = lines[line - 1].replace("//", "#").split("# ")[1]
        assert comment not in found
        found[comment] = tuple(row[column] for column in columns)
    return found


def counter(out: Path, name: str) -> list[int]:
    return [e["args"]["bytes"] for e in timeline(out) if e["ph"] == "C" and e["name"] == name]


def test_peak_holders_and_leaks_of_a_cuda_program(out: Path) -> None:
    record(out, [SCENARIOS, "peak-and-leaks"], LD_LIBRARY_PATH=STANDIN)
    columns = ("count", "allocated_bytes", "peak_bytes", "live_bytes", "total_peak_bytes")
    assert by_comment(report(out, "memory"), SOURCE, *columns) == {
        "weights": (1, 100 * KIB, 100 * KIB, 0, 136 * KIB),
        "buffer": (6, 75 * KIB, 35 * KIB, 0, 136 * KIB),
        "lost": (3, 3 * KIB, KIB, 3 * KIB, 136 * KIB),
    }
    assert warnings(out) == ""

    rows = [r for r in report(out, "memory", "--stack-depth", "2") if "Buffer" in r["site"]]
    callers = by_comment(rows, SOURCE, "peak_bytes", key="stack")
    assert callers == {"input": (30 * KIB,), "output": (5 * KIB,)}

    held = [100, 110, 115, 105, 100, 101, 131, 136, 106, 101, 102, 122, 127, 107, 102, 103, 3, 3]
    assert counter(out, "memory: GPU 0") == [size * KIB for size in held]


@pytest.mark.parametrize("frees", [0, 1])
@pytest.mark.parametrize(("variant", "cupti"), [("", "standin"), ("_per_thread", "standin12")])
def test_every_call_has_its_size_and_location(
    out: Path, variant: str, cupti: str, frees: int
) -> None:
    command = [f"{SCENARIOS}{variant}", "every-call", frees]
    pitch, volume_pitch = map(
        int, record(out, command, LD_LIBRARY_PATH=BUILD / cupti).stdout.split()
    )
    rows = report(out, "memory")
    assert by_comment(rows, SOURCE, "location", "allocated_bytes") == {
        "pitched": ("GPU 1", pitch * 3),
        "volume": ("GPU 1", volume_pitch * 10),
        "managed": ("managed", 200),
        "async": ("GPU 1", 300),
        "pooled": ("GPU 1", 400),
        "host": ("host pinned", 500),
        "mapped": ("host pinned", 600),
        "registered": ("host pinned", 700),
        "driver": ("GPU 1", 800),
        "driver async": ("GPU 1", 900),
        "driver host": ("host pinned", 1000),
        "physical": ("GPU 0", 2048),
    }
    assert [r["live_bytes"] for r in rows] == [0 if frees else r["allocated_bytes"] for r in rows]
    assert warnings(out) == ""


def test_a_reset_frees_what_its_context_owns(out: Path) -> None:
    record(out, [SCENARIOS, "reset"], LD_LIBRARY_PATH=STANDIN)
    assert by_comment(report(out, "memory"), SOURCE, "peak_bytes", "live_bytes") == {
        "on the other device": (1, 1),
        "before the reset": (20, 0),
        "pinned before the reset": (300, 0),
        "from a pool": (400, 400),
        "after the reset": (0, 5),
    }
    assert warnings(out) == ""


def test_processes_that_run_in_turn_do_not_add_up_but_ranks_do(out: Path) -> None:
    twice = ["sh", "-c", f"{SCENARIOS} peak-and-leaks; {SCENARIOS} peak-and-leaks"]
    for rank in (0, 1):
        record(out, twice, LD_LIBRARY_PATH=STANDIN, PMI_RANK=rank, GPROF_RUN="job")
    rows = report(out, "memory")
    assert sum(row["peak_bytes"] for row in rows) == 2 * 136 * KIB
    assert sum(row["live_bytes"] for row in rows) == 4 * 3 * KIB

    # An export reads the ranks one after another, where a summary merges them.
    gpuprof("convert", out, "--merge", "--format", "summary", "--report", "memory")
    table = gpuprof("summary", out, "--report", "memory", COLUMNS=120).stdout
    assert table.strip() in (out / "all_summary.txt").read_text()


TORCH_SCRIPT = """\
import os, threading, torch
def make(size):
    return torch.empty(size, dtype=torch.uint8)  # activations
weights = torch.empty(1_000_000, dtype=torch.uint8)  # weights
history = []
for size in (200_000, 500_000, 300_000):
    held = [make(size)]
    history.append(torch.empty(1000, dtype=torch.uint8))  # history
    other = threading.Thread(target=held.clear)
    other.start()
    other.join()
del weights
os.kill(os.getpid(), 9)
"""


def test_tensors_of_a_killed_pytorch_process(out: Path, tmp_path: Path) -> None:
    script = tmp_path / "script.py"
    script.write_text(TORCH_SCRIPT)
    record(out, [sys.executable, script], status=-9, GPROF_TRACE="python,memory")
    # Importing PyTorch makes a few tensors too.
    rows = [r for r in report(out, "memory") if "script.py:1)" not in r["site"]]
    columns = ("location", "allocated_bytes", "peak_bytes", "live_bytes")
    assert by_comment(rows, TORCH_SCRIPT, *columns) == {
        "weights": ("host tensors", 1_000_000, 1_000_000, 0),
        "activations": ("host tensors", 1_000_000, 500_000, 0),
        "history": ("host tensors", 3000, 2000, 3000),
    }
    assert max(counter(out, "memory: host tensors")) == rows[0]["total_peak_bytes"]
    assert "frees left out" not in warnings(out)
