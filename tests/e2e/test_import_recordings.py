"""Files that torch.profiler and Nsight Systems wrote, read directly, give their own numbers."""

import csv
import gzip
import json
import os
import shutil
import sqlite3
import sys
from collections import defaultdict
from contextlib import closing
from decimal import Decimal

import pytest
from e2e import odd_recordings, recordings
from e2e.foreign_files import totals
from e2e.replays import recordings_in
from e2e.test_ranks import launcher
from e2e.test_sqlite import NSYS, needs_nsys
from support import BUILD, RECORDINGS, by, gpuprof, info, report, run

KINETO = recordings_in("kineto") + recordings_in("rocm")
needs_recordings = pytest.mark.skipif(not RECORDINGS.is_dir(), reason=f"there is no {RECORDINGS}")


def all_reports(path, *names):
    words = ["--report", ",".join(names), "--format", "json", "--raw-names"]
    return json.loads(gpuprof("summary", path, *words).stdout)


def summed(rows, key):
    sums = defaultdict(lambda: [0, 0])
    for row in rows:
        sums[key(row)][0] += row["count"]
        sums[key(row)][1] += row["total_ns"]
    return dict(sums)


def assert_exact(path, scratch):
    source, ours = (
        recordings.read(path, scratch),
        all_reports(path, "kernels", "memcpy", "api", "nvtx"),
    )
    names = recordings.demangled(source.kernels)
    keys = {"memcpy": lambda row: row["kind"], "nvtx": lambda row: (row["domain"], row["name"])}
    for name, rows in ours.items():
        expected = defaultdict(lambda: [0, 0])
        for key, durations in getattr(source, name).items():
            total = expected[names[key] if name == "kernels" else key]
            total[:] = total[0] + len(durations), total[1] + sum(durations)
        assert summed(rows, keys.get(name, lambda row: row["name"])) == expected, name
    assert sum(row["bytes"] for row in ours["memcpy"]) == sum(source.bytes.values())
    assert any(ours.values())


@pytest.mark.parametrize("path", KINETO + recordings_in("nsys"))
def test_a_recording_gives_exactly_its_own_totals(path, tmp_path):
    assert_exact(path, tmp_path)


@pytest.mark.parametrize("write", [odd_recordings.write_kineto, odd_recordings.write_nsight])
def test_the_awkward_cases_of_each_format_are_exact(write, tmp_path):
    path = write(tmp_path)
    assert_exact(path, tmp_path)
    assert sorted(row["rank"] for row in info(path)) == [0, 1]


@pytest.mark.parametrize("path", [p for p in KINETO if p.id and p.id.startswith(("b200", "vllm"))])
def test_operators_have_their_own_totals_and_shapes(path):
    expected = defaultdict(lambda: [0, 0])
    for event in json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)["traceEvents"]:
        if event.get("cat") == "cpu_op":
            shape = json.dumps(event["args"]["Input Dims"]) if "Input Dims" in event["args"] else ""
            total = expected[event["name"], shape]
            total[:] = total[0] + 1, total[1] + round(event["dur"] * 1000)
    rows = report(path, "ops", "--by", "shape")
    assert summed(rows, lambda row: (row["name"], row["shape"] or "")) == expected


@pytest.mark.parametrize("path", recordings_in("nsys"))
def test_the_gpu_time_of_ranges_is_nsight_s(path):
    file = RECORDINGS / "expected" / path.name.split(".")[0] / "nvtx_gpu_proj_sum.csv"
    expected = defaultdict(int)
    for row in csv.DictReader(file.read_text().splitlines() if file.exists() else []):
        expected[row["Range"]] += int(row["Total Proj Time (ns)"])
    rows = report(path, "nvtx", "--raw-names")
    assert {
        f"{r['domain']}:{r['name']}": r["gpu_span_ns"] for r in rows if r["gpu_span_ns"]
    } == expected


@needs_recordings
def test_the_late_rank_of_a_real_job_is_found():
    rows = by(report(RECORDINGS / "jobs/dlrm8", "ranks"), "rank")
    assert sorted(rows) == list(range(8))
    assert sum(row["comm_ns"] for row in rows.values()) == 48_542_000
    assert rows[7]["caused_wait_ns"] == pytest.approx(35_552_000, rel=0.02)
    assert all(row["inferred_wait_ns"] == row["wait_ns"] for row in rows.values())


@needs_recordings
@pytest.mark.parametrize("kind", ["chrome", "sqlite"])
def test_the_exports_of_a_real_job_read_back_with_its_totals(tmp_path, kind):
    job = RECORDINGS / "jobs/dlrm8"
    gpuprof("convert", job, "--format", kind, "-o", tmp_path)
    for name in ("kernels", "memcpy", "api", "nvtx", "ops", "mpi"):
        assert totals(tmp_path, name) == totals(job, name)


TRAIN = """
import json, sys, torch
from torch.profiler import profile, record_function
torch.set_num_threads(1)
layer = torch.nn.Linear(8, 8)
def forward():
    return layer(torch.ones(4, 8)).tanh().sum()
with profile(record_shapes=True, with_stack=True, profile_memory=True) as profiler:
    for _ in range(3):
        with record_function('say "hi" \\\\ there'):
            forward().backward()
    kept = torch.empty(1000)
profiler.export_chrome_trace(sys.argv[1])
rows = profiler.key_averages()
print(json.dumps({r.key: [r.count, r.cpu_time_total, r.self_cpu_time_total] for r in rows}))
"""


def test_a_trace_of_torch_profiler_agrees_with_its_own_table(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    path = tmp_path / "trace.json"
    theirs = json.loads(run([sys.executable, tmp_path / "train.py", path]).stdout)
    ours = by(report(path, "ops"))
    # Its table merges an operator with an only child of the same name, as sum has.
    names = [
        name for name in theirs if name.startswith(("aten::", "autograd::")) and name != "aten::sum"
    ]
    assert len(names) > 10
    for name in names:
        count, total, own = theirs[name]
        assert ours[name]["count"] == count, name
        assert ours[name]["total_ns"] == pytest.approx(total * 1000, abs=count), name
        assert ours[name]["self_ns"] == pytest.approx(own * 1000, abs=10 * count), name
    ((name, (count, _)),) = totals(path, "nvtx").items()
    assert (name[:3], name[-5:], count) == ("say", "there", 3)
    # A backward operator has the place of its forward one.
    sites = {(row["name"], row["site"]) for row in report(path, "ops", "--by", "site")}
    assert {("aten::addmm", "forward (train.py:6)"), ("aten::mm", "forward (train.py:6)")} <= sites
    assert max(row["live_bytes"] for row in report(path, "memory")) >= 4000


MPI_JOB = r"""
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <time.h>
#include <unistd.h>
volatile long sum;
__attribute__((noinline)) void burn(void) {
  for (clock_t end = clock() + CLOCKS_PER_SEC / 20; clock() < end;)
    for (int i = 0; i < 100000; ++i) sum += i;
}
int main(int argc, char** argv) {
  int rank;
  float in[100] = {0}, out[100];
  MPI_Request requests[2];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  nvtxRangeStartA("never ended");
  nvtxRangePushA("never popped");
  nvtxRangePushA("step");
  burn();
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) usleep(300000);
  MPI_Allreduce(in, out, 100, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  nvtxRangePop();
  MPI_Irecv(out, 100, MPI_FLOAT, 1 - rank, 5, MPI_COMM_WORLD, &requests[0]);
  MPI_Isend(in, 10, MPI_FLOAT, 1 - rank, 5, MPI_COMM_WORLD, &requests[1]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  MPI_Finalize();
}
"""


@pytest.fixture(scope="module")
def nsight_job(tmp_path_factory):
    """A folder with the report of each of two ranks, named so that only their content has that."""
    folder, scratch = tmp_path_factory.mktemp("reports"), tmp_path_factory.mktemp("nsys")
    (scratch / "job.c").write_text(MPI_JOB)
    include = f"-I{BUILD / 'deps/cuda/include'}"
    run(["mpicc.openmpi", "-O1", include, scratch / "job.c", "-o", scratch / "job", "-ldl"])
    options = ["-t", "nvtx,mpi,osrt", "-o", folder / "job-%p"]
    command = [*launcher("openmpi", 2), NSYS, "profile", *options, scratch / "job"]
    # Now and then the agent of nsys 2026.1 crashes as it starts: its sampler's thread reads its own
    # handle before the creator has stored it. Nothing of ours runs here, so we record again.
    for _ in range(3):
        result = run(command, status=None, HOME=scratch, TMPDIR=scratch)
        if "Connection to Agent lost" not in result.stdout + result.stderr:
            break
        for report_of_one in folder.iterdir():
            report_of_one.unlink()
    assert result.returncode == 0, result.stdout + result.stderr
    return folder


def with_nsys(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nsys").symlink_to(NSYS.resolve())
    return {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "HOME": tmp_path}


def nsight_table(database, name, scratch):
    options = ["-r", name, "-f", "csv", "-o", scratch / "stats", "--force-overwrite=true"]
    run([NSYS, "stats", *options, database], HOME=scratch)
    return list(csv.DictReader((scratch / f"stats_{name}.csv").read_text().splitlines()))


@needs_nsys
@pytest.mark.skipif(not shutil.which("mpicc.openmpi"), reason="Open MPI is not installed")
def test_reports_of_nsys_agree_with_its_own_tables(nsight_job, tmp_path):
    refusal = gpuprof("summary", nsight_job, status=1, PATH="/nowhere").stderr
    assert "nsys export --type=sqlite" in refusal

    (tmp_path / "scratch").mkdir()
    variables = with_nsys(tmp_path) | {"TMPDIR": tmp_path / "scratch"}
    before = sorted(nsight_job.iterdir())
    gpuprof("import", nsight_job, "-o", tmp_path / "job", **variables)
    assert sorted(nsight_job.iterdir()) == before
    assert not list((tmp_path / "scratch").glob("gpuprof*"))
    ranks = by(report(tmp_path / "job", "ranks"), "rank")
    assert ranks[1]["caused_wait_ns"] > 0
    calls = by(report(tmp_path / "job", "mpi"))
    assert (calls["MPI_Allreduce"]["bytes"], calls["MPI_Isend"]["bytes"]) == (800, 80)
    assert all(row["unexplained_ns"] == row["inferred_wait_ns"] == 0 for row in calls.values())

    # With the report beside it, and with its times counted from 1970.
    shutil.copy(before[0], tmp_path / "one.nsys-rep")
    database = tmp_path / "one.sqlite"
    run(
        [NSYS, "export", "-t", "sqlite", "--ts-normalize=true", "-o", database, before[0]],
        HOME=tmp_path,
    )
    assert len(info(tmp_path)) == 1
    for ours, theirs, count in [
        ("mpi", "mpi_event_sum", "Instances"),
        ("osrt", "osrt_sum", "Num Calls"),
    ]:
        assert totals(database, ours) == {
            row.get("Name") or row["Event"]: (int(row[count]), int(row["Total Time (ns)"]))
            for row in nsight_table(database, theirs, tmp_path)
        }
    ranges = totals(database, "nvtx")
    (theirs,) = [r for r in nsight_table(database, "nvtx_sum", tmp_path) if r["Range"] == ":step"]
    assert ranges["step"] == (1, int(theirs["Total Time (ns)"]))
    with closing(sqlite3.connect(database)) as tables:
        ((duration,),) = tables.execute("SELECT duration FROM ANALYSIS_DETAILS")
        names = {name for (name,) in tables.execute("SELECT name FROM sqlite_master")}
        query = "SELECT count(*) FROM SAMPLING_CALLCHAINS c JOIN StringIds s ON s.id = symbol"
        # Without the right to use perf events, nsys takes no samples.
        ((burning,),) = (
            tables.execute(query + " WHERE value = 'burn' AND stackDepth = 0")
            if "SAMPLING_CALLCHAINS" in names
            else [(0,)]
        )
    assert ranges["step"][1] < ranges["never popped"][1] <= ranges["never ended"][1] < duration
    sampled = {row["name"]: row["self_ns"] for row in report(database, "cpu")}
    assert bool(sampled.get("burn")) == bool(burning)
