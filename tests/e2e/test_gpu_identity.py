"""Processes that number the same GPUs differently, and ranks that share one, on the stand-ins."""

import json
import re
import shutil
import sqlite3
import sys
from contextlib import ExitStack, closing

import pytest
from e2e.test_scale import assert_same, contents, needs_mpi, team
from support import ROOT, STANDIN, by, gpuprof, recording, report, timeline

TURNS = 6
WORKER = """\
import sys
from driver import *
cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, int(sys.argv[1])))
made(cuda.cuMemAlloc_v2, ctypes.c_size_t(int(sys.argv[2])))
stage = kernel("stage")
print(flush=True)
for _ in sys.stdin:
    stage()
    cuda.cuCtxSynchronize()
    print(flush=True)
"""


def uuid(gpu):
    """The stand-in repeats one more than the GPU's number in the node."""
    return "GPU-" + "-".join(f"{gpu + 1:02x}" * size for size in (4, 2, 2, 2, 6))


def take_turns(out, workers, **variables):
    """Runs a process for each (rank, visible devices, device). Returns the kernels of each."""
    script = out.parent / "worker.py"
    script.write_text(WORKER)
    logs = [out.parent / f"{i}.log" for i in range(len(workers))]
    with ExitStack() as stack:
        processes = []
        for i, (rank, visible, device) in enumerate(workers):
            settings = variables | {
                "LD_LIBRARY_PATH": STANDIN,
                "PYTHONPATH": ROOT / "tests/programs",
                "PYTHONDONTWRITEBYTECODE": 1,
                "STANDIN_KERNEL_NS": 20_000_000,
                "STANDIN_LOG": logs[i],
                "CUDA_VISIBLE_DEVICES": visible,
                "GPROF_RUN": "turns",
                "GPROF_RANK_FROM": "RANK",
                "RANK": rank,
            }
            command = [sys.executable, script, device, 1024 << i]
            processes.append(stack.enter_context(recording(out, command, **settings)))
        for process in processes:
            assert process.stdout.readline(), process.stderr.read()
        for process in processes * TURNS:
            print(file=process.stdin, flush=True)
            assert process.stdout.readline(), process.stderr.read()
        for process in processes:
            process.communicate(timeout=60)
    entries = [map(json.loads, log.read_text().splitlines()) for log in logs]
    return [[entry for entry in log if entry["event"] == "kernel"] for log in entries]


def busy(kernels):
    return sum(kernel["end"] - kernel["start"] for kernel in kernels)


def test_one_number_for_two_gpus_and_two_numbers_for_one(out):
    first, second, third = take_turns(out, [(0, "0", 0), (0, "1", 0), (0, "1,0", 1)])
    expected = {uuid(0): (0, busy(first + third)), uuid(1): (0, busy(second))}
    for name, column in [("gpu", "busy_ns"), ("kernels", "total_ns")]:
        rows = by(report(out, name, "--by", "device"), "uuid")
        assert {key: (row["device"], row[column]) for key, row in rows.items()} == expected
    peaks = {
        row["uuid"]: row["total_peak_bytes"] for row in report(out, "memory", "--by", "device")
    }
    assert peaks == {uuid(0): 1024 + 4096, uuid(1): 2048}

    text = gpuprof("summary", out, "--all").stdout
    assert " on 2 devices " in text and "shared" not in text
    assert len(re.findall(r":GPU-0[12]0[12]0[12]0[12]$", text, re.MULTILINE)) == 2
    groups = [e["args"]["name"] for e in timeline(out) if e.get("name") == "process_name"]
    named = re.findall(r"GPU (\d) \(.*, (GPU-\w+)\)", "\n".join(groups))
    assert sorted(named) == [("0", uuid(0)[:12]), ("0", uuid(1)[:12]), ("1", uuid(0)[:12])]

    gpuprof("convert", out, "--format", "sqlite")
    with closing(sqlite3.connect(out / "rank0_trace.sqlite")) as database:
        used = database.execute("""
            SELECT uuid, sum(end - start) FROM CUPTI_ACTIVITY_KIND_KERNEL
            JOIN TARGET_INFO_CUDA_DEVICE ON cudaId = deviceId AND pid = globalPid >> 24 & 0xFFFFFF
            GROUP BY uuid""")
        assert dict(used) == {key: time for key, (_, time) in expected.items()}
        agreed = database.execute("SELECT id, uuid FROM TARGET_INFO_GPU")
        assert dict(agreed) == {0: None, 1: uuid(0)}


def test_mig_instances_of_one_gpu_are_apart(out):
    take_turns(out, [(0, "MIG-80", 0), (1, "MIG-81", 0)], STANDIN_MIG=2)
    rows = [(r["gpu_id"].partition(":")[2], r["others_ns"]) for r in report(out, "gpu")]
    assert rows == [(f"{uuid(0)}/1/0", 0), (f"{uuid(0)}/2/0", 0)]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Ranks 0 and 2 take turns on one GPU. Rank 1 sees that too, but works on another."""
    out = tmp_path_factory.mktemp("shared") / "traces"
    return out, take_turns(out, [(0, "0", 0), (2, "1,0", 1), (1, "0,1", 1)])


def test_another_ranks_work_is_not_idle_time(shared):
    out, (first, second, _) = shared
    rows = by(report(out, "gpu"), "rank")
    assert [rows[rank]["gpu_ranks"] for rank in range(3)] == [2, 1, 2]
    assert [rows[rank]["others_ns"] for rank in range(3)] == [busy(second[:-1]), 0, busy(first[1:])]
    span, all_busy = rows[0]["gpu_span_ns"], busy(first + second)
    assert span == pytest.approx(second[-1]["end"] - first[0]["start"], abs=100_000)
    assert rows[0]["gpu_busy_ns"] == rows[2]["gpu_busy_ns"] == all_busy
    idle = report(out, "idle", "--by", "device")
    assert sum(row["idle_ns"] for row in idle if row["uuid"] == uuid(0)) == span - all_busy

    assert report(out, "gpu", "--rank", 2) == [rows[2]]
    verdict = gpuprof("summary", out, "--rank", "0,2").stdout.splitlines()[2]
    assert re.fullmatch(
        rf"GPU busy {100 * all_busy / span:.1f}% of .*s, shared by 2 ranks", verdict
    )
    whatif = gpuprof("whatif", out, "--rank", "0,2", "--ideal", "host", "--format", "json")
    # Rank 0 need not wait for the other's last kernel, and may then be the last to exit.
    most = span - all_busy + busy(second[-1:])
    assert json.loads(whatif.stdout)["saving_ns"] <= most + 1_000_000


@needs_mpi
@pytest.mark.parametrize(("processes", "options"), [(3, ""), (2, "--rank 1,2 --by device")])
def test_gpuprof_mpi_gives_the_same_tables(shared, processes, options):
    assert "shared by" in assert_same(processes, "summary", shared[0], *options.split()).stdout


@needs_mpi
@pytest.mark.parametrize("options", [[], ["--merge"]])
def test_gpuprof_mpi_writes_the_same_files(shared, out, options):
    command = ["convert", shared[0], "-o", out, "--format", "summary,html", *options]
    gpuprof(*command)
    expected = contents(out)
    assert any(b"shared by" in text for text in expected.values())
    shutil.rmtree(out)
    assert team(3, *command).returncode == 0
    assert contents(out) == expected
