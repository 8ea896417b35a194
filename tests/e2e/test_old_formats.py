"""Traces of each format version, which every later build must open. Never record them again.

They come from the programs in tests/programs, with the CUDA ones on the stand-ins. Those in
format-1 are packed, but for the one that was killed.
"""

import gzip
import shutil

import pytest
from support import ROOT, by, counts, info, report, timeline


@pytest.fixture
def version_1(out):
    shutil.copytree(ROOT / "tests/data/format-1", out)
    (packed,) = out.glob("*.spool.gz")
    packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    return out


def test_version_1_is_whole(version_1):
    rows = info(version_1)
    assert sorted(row["ended"] for row in rows) == ["exit"] * 5 + ["unclean"]
    assert {(row["host"], row["dropped"], row["damaged_bytes"]) for row in rows} == {
        ("node0", 0, 0)
    }


def test_version_1_gpu_work_and_stacks(version_1):
    # The stand-ins give a kernel 5 µs and 1 ns for each thread.
    total = 3 * (5000 + 256) + 5 * (5000 + 192) + 8 * (5000 + 32)
    assert by(report(version_1, "kernels"))["Scale(float*)"]["total_ns"] == total
    assert sum(row["bytes"] for row in report(version_1, "memcpy")) == 7800 + 4 * 64
    assert by(report(version_1, "launches")[:3], "site")["LaunchFive (cuda_scenarios.cu:32)"]
    assert by(report(version_1, "cpu"))["Burn"]["self_ns"] == pytest.approx(200e6, rel=0.1)


def test_version_1_ranges_including_those_in_the_spool(version_1):
    assert counts(version_1, "nvtx").items() >= {"parent": 1000, "open": 1, "step 🚀": 1}.items()
    payloads = {e["args"]["payload"] for e in timeline(version_1) if "payload" in e.get("args", {})}
    assert payloads == {1 << 40, -7, 1.5}


JOBS = ROOT / "tests/data/format-1-jobs"


def test_version_1_mpi_calls():
    assert {(row["ended"], row["damaged_bytes"]) for row in info(JOBS)} == {("exit", 0)}
    reductions = by(report(JOBS, "mpi", "--run", "late"))["MPI_Allreduce"]
    assert (reductions["count"], reductions["bytes"]) == (6, 24)
    late = report(JOBS, "ranks", "--run", "late")[0]
    assert (late["rank"], late["name"]) == (1, "usleep")
    assert late["caused_wait_ns"] == pytest.approx(3 * 150e6, rel=0.01)


def test_version_1_allocations_captures_and_flight_recordings():
    blocks = report(JOBS, "memory", "--run", "memory")
    assert sum(row["peak_bytes"] for row in blocks) == 136 * 1024
    assert sum(row["live_bytes"] for row in blocks) == 3 * 1024
    epoch = by(report(JOBS, "nvtx", "--run", "captures"))["epoch"]
    assert (epoch["count"], epoch["total_ns"]) == (3, pytest.approx(30e6, rel=0.02))
    assert counts(JOBS, "nvtx", "--run", "flight").keys() == {"outer", "tick", "late"}
