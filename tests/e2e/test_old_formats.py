"""Traces of each format version, which every later build must open. Never record them again.

They come from the programs in tests/programs, with the CUDA ones on the stand-ins. All but the one
that was killed are packed.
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
