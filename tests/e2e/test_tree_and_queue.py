"""`tree`, `queue` and histograms, of real MPI ranks and of CUDA programs on the stand-ins."""

import collections
import csv
import itertools
import shutil
import sys

import pytest
from e2e.test_cuda import duration, trace, truth
from e2e.test_ranks import launcher
from support import LIBRARY, ROOT, by, gpuprof, report, run

RELAX = "solve > relax"
PHASES = ["[start] -> smooth", "smooth -> residual", "residual -> reduce", "reduce -> [end]"]


@pytest.fixture(scope="module")
def solver(tmp_path_factory):
    if not shutil.which("mpirun.openmpi"):
        pytest.skip("mpirun.openmpi is not installed")
    out = tmp_path_factory.mktemp("solver")
    start = launcher("openmpi", 2, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out)
    run([*start, sys.executable, ROOT / "tools/example/solver_phases.py", "--steps", 5])
    return out


def test_the_solver_s_tree_has_its_functions_and_phases_in_order(solver):
    rows = report(solver, "tree")
    assert [(row["path"], row["count"], row["ranks"]) for row in rows] == [
        ("solve", 2, 2),
        (RELAX, 10, 2),
        (f"{RELAX} > {PHASES[0]}", 10, 2),
        (f"{RELAX} > exchange_edges", 10, 2),
        *[(f"{RELAX} > {phase}", 10, 2) for phase in PHASES[1:]],
        ("solve > report", 1, 1),
    ]
    named = by(rows)
    for column in ("total_ns", "self_ns"):
        assert sum(named[phase][column] for phase in PHASES) == named["relax"][column]
        for flat in report(solver, "nvtx"):
            assert named[flat["name"]][column] == flat[column]


def test_the_spread_is_that_of_the_ranks_read_alone(solver):
    alone = [by(report(solver, "tree", "--rank", rank), "path") for rank in (0, 1)]
    for row in report(solver, "tree"):
        totals = [rows[row["path"]]["total_ns"] for rows in alone if row["path"] in rows]
        assert (row["rank_min_ns"], row["rank_max_ns"]) == (min(totals), max(totals))
        assert abs(row["rank_mean_ns"] - sum(totals) / len(totals)) <= 0.5
        assert row["max_rank"] == totals.index(max(totals))


def test_a_table_indents_the_tree_within_80_columns(solver):
    lines = gpuprof("summary", solver, "--report", "tree", COLUMNS=80).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert {"rank_min", "rank_mean", "rank_max", "ranks"} <= set(lines[1].split())
    for line, start in zip(lines[3:], ["solve ", "  relax ", f"    {PHASES[0]} "]):
        assert line.startswith(start)
    assert len(lines) == 3 + 8


def test_sorting_and_limiting_keep_the_tree_whole(solver):
    def paths(*options):
        return [row["path"] for row in report(solver, "tree", *options)]

    phases = [row for row in report(solver, "tree") if row["level"] == 2]
    phases.sort(key=lambda row: -row["self_ns"])
    nested = [path for path in paths("--sort", "self") if path.startswith(f"{RELAX} > ")]
    assert nested == [row["path"] for row in phases]
    assert paths("--sort", "count", "--limit", 2) == ["solve", RELAX]
    longer = max(
        (r for r in report(solver, "tree") if r["level"] == 1), key=lambda r: r["total_ns"]
    )
    assert paths("--limit", 2) == ["solve", longer["path"]]


def test_a_run_without_a_gpu_has_an_empty_queue(solver):
    assert report(solver, "queue") == []


def test_an_interval_has_the_gpu_time_launched_in_it_whenever_that_runs(out):
    trace(out, "phases", STANDIN_KERNEL_NS=5_000_000)
    kernels = sorted(truth(out, "kernel"), key=lambda kernel: kernel["start"])
    assert len(kernels) == 9
    assert {row["path"]: row["gpu_ns"] for row in report(out, "tree")} == {
        "step": duration(kernels[:8]),
        "step > [start] -> three": 0,
        "step > three -> five": duration(kernels[:3]),
        "step > five -> [end]": duration(kernels[3:8]),
    }


@pytest.fixture(scope="module")
def many_kernels(tmp_path_factory):
    """More than a table holds in memory, and than statistics keep one by one."""
    out = tmp_path_factory.mktemp("many") / "traces"
    trace(out, "many", 12_000)
    return out


def test_a_long_queue_is_whole_in_every_format(many_kernels):
    def lines(*options):
        return gpuprof("summary", many_kernels, "--report", "queue", *options).stdout.splitlines()

    rows = report(many_kernels, "queue")
    times, depths = ([row[column] for row in rows] for column in ("time_ns", "depth"))
    assert times == sorted(times)
    steps = collections.Counter(after - before for before, after in zip([0, *depths], depths))
    assert steps == {1: 12_000, -1: 12_000}
    assert [int(row["depth"]) for row in csv.DictReader(lines("--format", "csv"))] == depths
    assert len(lines("--limit", 0)) == 3 + 24_000
    assert lines()[-1] == "... 23960 more; see --limit"
    deepest = sorted(rows, key=lambda row: -row["depth"])[:5]
    assert report(many_kernels, "queue", "--sort", "depth", "--limit", 5) == deepest


def test_a_histogram_has_the_same_counts_in_every_format(many_kernels):
    def text(*options):
        return gpuprof("summary", many_kernels, "--histogram", *options, COLUMNS=80).stdout

    rows = report(many_kernels, "api", "--histogram")
    bins = by(rows)["cudaLaunchKernel"]["histogram"]
    assert sum(b["count"] for b in bins) == 12_000
    in_csv = by(list(csv.DictReader(text("--report", "api", "--format", "csv").splitlines())))
    assert in_csv["cudaLaunchKernel"]["histogram"].split() == [
        f"{b['from_ns']}-{b['to_ns']}:{b['count']}" for b in bins
    ]
    bars = [line for line in text("--report", "api").splitlines() if line.endswith("#")]
    every_bin = itertools.chain.from_iterable(row["histogram"] for row in rows)
    assert [int(bar.split()[-2]) for bar in bars] == [b["count"] for b in every_bin]
    assert max(map(len, bars)) <= 80
    assert all("histogram" in row for row in report(many_kernels, "kernels", "--histogram"))


def test_a_histogram_needs_statistics(tmp_path):
    refusal = gpuprof("summary", tmp_path, "--report", "tree", "--histogram", status=2).stderr
    assert "--histogram needs" in refusal and "kernels, memcpy" in refusal


def test_copies_by_size_and_line_have_their_bandwidth(out):
    trace(out, "copies")
    rows = by(report(out, "memcpy", "--by", "size,site"), "size")
    assert len({row["site"] for row in rows.values()}) == 6
    copies = truth(out, "memcpy")
    assert len(copies) == 5
    for copy in copies:
        row = rows[copy["bytes"]]
        assert row["site"].startswith("Copies (cuda_scenarios.cu:")
        assert row["mean_ns"] == row["min_ns"] == row["max_ns"] == duration([copy])
        assert row["gb_per_s"] == pytest.approx(copy["bytes"] / duration([copy]), abs=1e-6)
