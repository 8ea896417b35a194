"""Blocked threads, which are found by default, and the blocking calls of `osrt`."""

import pytest
from support import PROGRAMS, by, record, report, run, timeline

SCENARIOS = PROGRAMS / "wait_scenarios"
OSRT = {"GPROF_TRACE": "+osrt"}
MS = 1_000_000


@pytest.mark.alone
@pytest.mark.parametrize("build", ["wait_scenarios", "wait_scenarios_unoptimised"])
def test_a_thread_that_stays_blocked_gets_a_stack_and_no_signal(out, build):
    record(out, [PROGRAMS / build, "blocks"])
    rows = {row["site"].split(" ")[0]: row for row in report(out, "blocked")}
    assert rows["SleepsForLong"]["count"] == rows["NeverWakes"]["count"] == 1
    assert 400 * MS < rows["SleepsForLong"]["total_ns"] < 700 * MS
    assert rows["NeverWakes"]["total_ns"] > 700 * MS
    waits = {
        e["args"]["site"].split(" ")[0]: e["args"]
        for e in timeline(out)
        if e.get("cat") == "blocked"
    }
    frames = [frame.split("::")[-1] for frame in waits["SleepsForLong"]["stack"].split(";")]
    assert frames[frames.index("main") :][:5] == [
        "main",
        "RunScenario",
        "Blocks",
        "SleepsForLong",
        "usleep",
    ]
    assert waits["NeverWakes"]["open"] and "open" not in waits["SleepsForLong"]


def test_calls_over_the_threshold_with_their_sites(out):
    record(out, [SCENARIOS, "every-way"], GPROF_OSRT_THRESHOLD="20ms", **OSRT)
    rows = by([row for row in report(out, "osrt", "--by", "site") if "EveryWay" in row["site"]])
    locks = ["sem_wait", "pthread_mutex_lock", "pthread_cond_timedwait", "pthread_join"]
    assert sorted(rows) == sorted(["usleep", "poll", "read", "waitpid", *locks])
    for row in rows.values():
        assert row["count"] == 1 and 20 * MS < row["total_ns"] < 300 * MS
    assert rows["usleep"]["total_ns"] >= 50 * MS
    assert sum(event.get("cat") == "os_runtime" for event in timeline(out)) >= len(rows)


def test_osrt_is_off_by_default(out):
    record(out, [SCENARIOS, "blocks"])
    assert report(out, "osrt") == []


@pytest.mark.parametrize("sources", [{}, OSRT])
def test_cancellation_errno_and_symbol_versions_stay_as_they_were(out, sources):
    plain = run([SCENARIOS, "semantics"]).stdout
    assert plain.startswith("unwound\ncancelled: 1\n")
    assert record(out, [SCENARIOS, "semantics"], **sources).stdout == plain


def test_timing_every_call_disturbs_no_allocator_or_shell(out):
    settings = OSRT | {"GPROF_OSRT_THRESHOLD": "0"}
    assert record(out, [PROGRAMS / "own_allocator"], **settings).stdout == "child ran\n"
    assert (
        record(out, ["bash", "-c", "seq 99999 | sort -r | head -1"], **settings).stdout == "99999\n"
    )
    assert by(report(out, "osrt"))["read"]["count"] > 0
