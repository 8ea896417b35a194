"""Real MPI jobs in which one rank is late, or the hosts' clocks disagree."""

import json
import re
import sys
import time
from decimal import Decimal

import pytest
from e2e.test_ranks import launcher
from support import LIBRARY, PROGRAMS, by, gpuprof, report, require_namespaces, run

LATE_PYTHON = """\
import sys, time
from mpi4py import MPI

def common_work():
    end = time.monotonic() + 0.2
    while time.monotonic() < end: sum(range(1000))

def SlowSpin():
    end = time.monotonic() + 0.15
    while time.monotonic() < end: sum(range(1000))

def SlowSleep():
    time.sleep(0.15)

world, delay = MPI.COMM_WORLD, 0
world.Barrier()
for _ in range(3):
    common_work()
    start = time.monotonic_ns()
    if world.rank == 1:
        SlowSpin() if sys.argv[1] == "spin" else SlowSleep()
    delay += time.monotonic_ns() - start
    world.Allreduce(MPI.IN_PLACE, [bytearray(4), MPI.INT])
if world.rank == 1:
    print(delay)
"""


def was_kept_from_its_core(out, delay):
    """Whether the late rank spent longer waiting for a core than it ran in its slow function."""
    rows = report(out, "cpu", "--rank", 1)
    common, slow = (
        sum(row["total_ns"] for row in rows if re.match(name, row["name"]))
        for name in ("CommonWork|common_work", "SlowSpin")
    )
    return 3 * 200e6 + delay - common - slow > slow > 0


def assert_rank_1_is_blamed(out, how, delay):
    late, early = report(out, "ranks")
    assert (late["rank"], early["rank"]) == (1, 0)
    # No sample tells where a thread is while it waits for a core, so that time has no function.
    if not (late["site"].endswith(" [before]") and was_kept_from_its_core(out, delay)):
        assert late["site"].startswith(f"Slow{how.title()} (")
    assert late["caused_wait_ns"] == early["wait_ns"]
    assert by(report(out, "mpi", "--rank", 0))["MPI_Allreduce"]["wait_ns"] == pytest.approx(
        delay, rel=0.1
    )
    # A busy machine also gets advice about its cores.
    (finding,) = (row for row in report(out, "advice") if row["rule"] == "straggler")
    assert finding["site"] == late["site"]
    assert "for rank 1 " in finding["message"]


@pytest.mark.alone
@pytest.mark.parametrize("how", ["spin", "sleep"])
def test_the_late_rank_and_its_function_are_named(mpi, out, how):
    start = launcher(mpi, 2, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out)
    assert_rank_1_is_blamed(out, how, int(run([*start, PROGRAMS / f"mpi_late_{mpi}", how]).stdout))


@pytest.mark.alone
@pytest.mark.parametrize("how", ["spin", "sleep"])
def test_the_same_in_python(out, tmp_path, how):
    (script := tmp_path / "late.py").write_text(LATE_PYTHON)
    start = launcher("openmpi", 2, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out)
    assert_rank_1_is_blamed(out, how, int(run([*start, sys.executable, script, how]).stdout))


@pytest.mark.alone
def test_the_efficiency_of_an_imbalance_agrees_with_the_programs_timers(out):
    start = launcher("openmpi", 3, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out)
    result = run([*start, PROGRAMS / "mpi_late_openmpi", "uneven"], OMPI_MCA_pml="ob1")
    timers = sorted(tuple(map(int, line.split())) for line in result.stdout.splitlines())
    useful, elapsed = [row[1] for row in timers], max(row[2] for row in timers)
    mean = sum(useful) / 3
    (job,) = report(out, "efficiency")
    assert job["load_balance"] == pytest.approx(mean / max(useful), abs=0.02)
    assert job["communication_efficiency"] == pytest.approx(max(useful) / elapsed, abs=0.02)
    assert job["parallel_efficiency"] == pytest.approx(mean / elapsed, abs=0.02)
    ranks = by(report(out, "ranks"), "rank")
    assert [ranks[n]["useful_ns"] for n in range(3)] == pytest.approx(useful, abs=0.02 * elapsed)


def test_a_missing_or_cut_trace_gives_a_warning_and_the_rest(out):
    start = launcher("openmpi", 3, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out)
    run([*start, PROGRAMS / "mpi_late_openmpi", "sleep"])
    next(out.glob("rank0-*")).unlink()
    cut = next(out.glob("rank1-*"))
    cut.write_bytes(cut.read_bytes()[:-40])
    warnings = gpuprof("summary", out).stderr
    assert "no trace of rank 0" in warnings and "cut short" in warnings
    assert "not in the traces of all their members" in warnings
    assert [row["rank"] for row in report(out, "ranks")] == [2, 1]


def clock_errors(events, pid):
    """The range in which the timeline's time less the true time lay, at each pair of marks."""
    marks = [e for e in events if e["pid"] == pid and e["ph"] == "i" and e["name"].isdigit()]
    return [
        (first["ts"] * 1000 - int(second["name"]), first["ts"] * 1000 - int(first["name"]))
        for first, second in zip(marks[::2], marks[1::2])
    ]


@pytest.mark.alone
def test_a_host_that_is_seconds_ahead_and_drifts_is_aligned_within_the_bound(out, tmp_path):
    require_namespaces()
    (boot_id := tmp_path / "boot_id").write_text("another host\n")
    as_rank = f"""
        if [ $OMPI_COMM_WORLD_RANK = 1 ]; then
            mount --bind {boot_id} /proc/sys/kernel/random/boot_id
            export SKEW="7 {time.monotonic()} 100e-6"
        fi
        LD_PRELOAD={LIBRARY} exec {PROGRAMS}/mpi_late_openmpi barriers"""
    start = launcher("openmpi", 2, GPROF_OUTPUT=out, GPROF_CLOCK="system")
    run(["unshare", "--map-root-user", *start, "unshare", "--mount", "sh", "-ec", as_rank])

    skewed = by(report(out, "ranks"), "rank")[1]
    assert skewed["clock_offset_ns"] == pytest.approx(7e9, abs=5e6)
    bound = skewed["clock_error_ns"]
    assert 0 < bound < 100_000

    gpuprof("convert", out, "--merge", "--format", "chrome", "-o", tmp_path)
    text = (tmp_path / "all_trace.json").read_text()
    events = json.loads(text, parse_float=Decimal)["traceEvents"]
    reference, other = (
        clock_errors(events, int(next(out.glob(f"rank{n}-*")).stem.split("-")[-1])) for n in (0, 1)
    )
    low, high = max(pair[0] for pair in reference), min(pair[1] for pair in reference)
    assert len(other) == 500
    assert all(least - high <= bound and low - most <= bound for least, most in other)
