"""gpuprof-mpi against gpuprof, and what a job of many ranks needs."""

import gzip
import json
import os
import re
import shutil
import sys

import pytest
from e2e.test_ranks import RANGES, launcher
from support import BUILD, GPUPROF, LIBRARY, ROOT, gpuprof, info, record, report, run

GPUPROF_MPI = BUILD / "bin/gpuprof-mpi"
RANKS = 7
needs_mpi = pytest.mark.skipif(not GPUPROF_MPI.exists(), reason="gpuprof-mpi is not built")


def generate(folder, ranks, events, ranks_per_host):
    return run([BUILD / "benchmarks/generate-job", folder, ranks, events, ranks_per_host])


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Large enough that letters and the queue are sent in several rounds, and quantiles inexact."""
    folder = tmp_path_factory.mktemp("job")
    generate(folder, RANKS, 50_000, 2)
    return folder


@pytest.fixture(scope="module")
def small_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small_job")
    generate(folder, 4, 4000, 1)
    return folder


@pytest.fixture(scope="module")
def all_reports():
    error = gpuprof("summary", ".", "--report", "?", status=2).stderr
    return error.partition("choose from ")[2].strip().replace(" ", "")


def team(processes, *arguments, **variables):
    """Runs gpuprof-mpi, without the launcher's own comment on an exit status."""
    command = [*launcher("openmpi", processes, **variables), GPUPROF_MPI, *arguments]
    quiet = {"OMPI_MCA_orte_execute_quiet": 1, "OMPI_MCA_odls_base_sigkill_timeout": 0}
    return run(command, status=None, OMPI_MCA_pml="ob1", **quiet)


def assert_same(processes, *arguments, status=0):
    alone, shared = gpuprof(*arguments, status=status), team(processes, *arguments)
    assert (shared.returncode, shared.stderr) == (status, alone.stderr)
    assert shared.stdout.splitlines(keepends=True) == alone.stdout.splitlines(keepends=True)
    return alone


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@needs_mpi
def test_every_report_is_the_same(job, all_reports):
    result = assert_same(3, "summary", job, "--report", all_reports, "--format", "json")
    tables = json.loads(result.stdout)
    assert [name for name in all_reports.split(",") if not tables[name]] == ["tail"]
    assert {"straggler", "pageable-copies"} <= {row["rule"] for row in tables["advice"]}


@needs_mpi
def test_the_slow_requests_of_a_service_are_the_same(out):
    service = [sys.executable, "-B", ROOT / "tests/programs/service.py", "causes"]
    job = {"PYTHONPATH": ROOT / "tools/python", "WORLD_SIZE": 2, "GPROF_RUN": "job"}
    for rank in 0, 1:
        record(out, service, RANK=rank, **job)
    result = assert_same(2, "summary", out, "--report", "tail,advice", "--format", "json")
    assert [row["payload"] for row in json.loads(result.stdout)["tail"]].count(120) == 2


@needs_mpi
@pytest.mark.parametrize(
    ("processes", "options"),
    [
        (1, ""),
        (6, ""),
        (2, "--by rank,process,thread,device,stream,size,shape,site --stack-depth 2 --histogram"),
        (3, "--rank 1,2 --from 300ms --to 700ms --sort count --limit 3 --raw-names"),
    ],
)
def test_options_and_team_sizes(small_job, all_reports, processes, options):
    names = [name for name in all_reports.split(",") if name != "last" or "--to" not in options]
    reports = ["--report", ",".join(names)] if options else []
    assert "MPI_" in assert_same(processes, "summary", small_job, *reports, *options.split()).stdout


@needs_mpi
def test_ranks_of_several_processes_with_a_spool(out, all_reports):
    shutil.copytree(ROOT / "tests/data/format-1", out)
    for packed in out.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    for rank in (0, 1, 1, 2):
        record(out, RANGES, GPROF_RUN="mixed", RANK=rank, GPROF_RANK_FROM="RANK")
    newest = assert_same(3, "summary", out)
    assert "ranks 0-2, 4 processes" in newest.stdout and "reading the newest" in newest.stderr
    killed = next(row["run"] for row in info(out) if row["ended"] == "unclean")
    assert_same(3, "summary", out, "--run", killed, "--report", all_reports)


@needs_mpi
def test_warnings_of_missing_cut_and_foreign_files(small_job, out):
    shutil.copytree(small_job, out)
    next(out.glob("rank1-*")).unlink()
    cut = next(out.glob("rank3-*"))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    (out / "other.gprof").write_text("This is not a trace.")
    warnings = assert_same(3, "summary", out).stderr
    for words in ("no trace of rank 1", "rank3-", "skipped: ", "collectives are not in"):
        assert words in warnings


@needs_mpi
@pytest.mark.parametrize(("processes", "options"), [(6, []), (3, ["--merge"])])
def test_convert_writes_the_same_files(small_job, out, processes, options):
    command = ["convert", small_job, "-o", out, *options]
    alone = gpuprof(*command)
    expected = contents(out)
    shutil.rmtree(out)
    shared = team(processes, *command)
    assert (shared.returncode, shared.stderr) == (0, alone.stderr)
    assert len(expected) == (5 if options else 20)
    assert contents(out) == expected


@needs_mpi
def test_an_error_in_any_process_is_said_once(small_job, out):
    assert_same(3, "summary", small_job, "--limit", "many", status=2)  # In all.
    assert_same(3, "summary", out, status=1)  # In the first.
    (out / "rank3_stacks.txt").mkdir(parents=True)
    in_the_last = assert_same(3, "convert", small_job, "-o", out, status=1)
    assert "rank3_stacks.txt" in in_the_last.stderr


@needs_mpi
def test_other_commands_are_refused_and_the_preload_records_nothing(small_job, out):
    result = team(2, "info", small_job, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out)
    assert result.returncode == 2 and result.stderr.count("use `gpuprof info`") == 1
    assert not out.exists()


@needs_mpi
@pytest.mark.parametrize(
    ("library", "cause"),
    [("/nowhere/libmpi.so", "cannot load"), ("libm.so.6", "neither"), ("libmpich.so.12", "alone")],
)
def test_an_mpi_that_cannot_work_is_refused_with_the_remedy(small_job, library, cause):
    result = team(2, "summary", small_job, GPUPROF_MPI_LIBRARY=library, UCX_TLS="self")
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr and "GPUPROF_MPI_LIBRARY" in result.stderr


@needs_mpi
def test_neither_command_links_an_mpi():
    assert "libmpi" not in run(["ldd", GPUPROF, GPUPROF_MPI]).stdout


def test_advice_is_the_same_with_borrowed_tables(job):
    together = json.loads(gpuprof("summary", job, "--format", "json").stdout)["advice"]
    assert together == report(job, "advice")
    assert {"straggler", "gpu-gaps"} <= {row["rule"] for row in together}


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one core")
def test_the_cores_that_share_one_trace_give_what_one_core_does(job, all_reports, tmp_path):
    (trace,) = job.glob("rank1-*")
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    for options in [], ["--by", "thread,device,site,step"]:
        command = [GPUPROF, "summary", trace, "--report", all_reports, "--format", "json", *options]
        assert run(command).stdout == run([*one_core, *command]).stdout
    gpuprof("convert", trace, "-o", tmp_path / "shared")
    run([*one_core, GPUPROF, "convert", trace, "-o", tmp_path / "alone"])
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")


def test_the_benchmark_finds_what_it_planted():
    script = ROOT / "tools/benchmarks/scale.py"
    assert "Ten times" in run([sys.executable, script, "--ranks", 300, "--events", 400]).stdout


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
@pytest.mark.parametrize("ranges", [10, 1_000_000])
def test_recording_creates_two_files(out, tmp_path, ranges):
    log = tmp_path / "calls"
    preload = ["-E", f"LD_PRELOAD={LIBRARY}", "-E", f"GPROF_OUTPUT={out}"]
    run(["strace", "-f", "-o", log, "-e", "trace=%file", *preload, *RANGES[:2], ranges])
    created = re.findall(r'"([^"\n]*)", \S*O_(?:CREAT|TMPFILE)', log.read_text())
    assert sorted(name.rpartition(".")[2] for name in created) == ["gprof", "spool"]
