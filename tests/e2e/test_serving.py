"""Ranges in asyncio tasks and greenlets, and the slow requests of a real process.

PYTHONS, a list of interpreters separated by colons, replaces the one that is tested by default.
Eager tasks need one from 3.12.
"""

import json
import os
import sys

import pytest
from e2e.standin_runs import script_on_standins
from support import ROOT, by, counts, gpuprof, record, report, run, stacks, timeline

SERVICE = ROOT / "tests/programs/service.py"
PYTHONS = os.environ.get("PYTHONS", sys.executable).split(":")
NEEDS = {
    "tasks": "import asyncio",
    "eager": "from asyncio import eager_task_factory",
    "greenlets": "import greenlet",
}
SCENARIOS = [
    (python, scenario)
    for python in PYTHONS
    for scenario, need in NEEDS.items()
    if run([python, "-c", need], status=None).returncode == 0
]


def serve(python, out, scenario, **settings):
    command = [python, "-B", SERVICE, scenario]
    result = record(out, command, PYTHONPATH=ROOT / "tools/python", **settings)
    return {int(number): times for number, times in json.loads(result.stdout).items()}


def line_of(name):
    lines = SERVICE.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {name}"))
    return f"(service.py:{number})"


@pytest.mark.parametrize(("python", "scenario"), SCENARIOS)
def test_each_range_has_the_duration_and_the_children_of_its_own_task(python, out, scenario):
    clocks = serve(python, out, scenario)
    rows = [row for row in report(out, "nvtx", "--by", "payload") if row["name"] == "request"]
    assert len(rows) == len(clocks) == 20
    slack = 5000  # Ticks are converted to the clock's time.
    for row in rows:
        inside, outside = clocks[row["payload"]]
        assert inside - slack <= row["total_ns"] <= outside + slack
    totals = by(report(out, "nvtx"))
    assert totals["part"]["count"] == 60
    inner = totals["request"]["total_ns"] - totals["request"]["self_ns"]
    assert inner == totals["part"]["total_ns"]
    tree = [(row["path"], row["count"]) for row in report(out, "tree")]
    assert sorted(count for _, count in tree) == [1, 20, 60], tree
    slices = [event for event in timeline(out) if event.get("name") == "request"]
    assert len(slices) == 20
    for one in slices:
        lane = [other for other in slices if other["tid"] == one["tid"] and other is not one]
        assert not any(one["ts"] < other["ts"] < one["ts"] + one["dur"] for other in lane)


def test_kernels_belong_to_the_ranges_of_their_tasks(out):
    text = """
        import asyncio, nvtx
        add = kernel("add")
        async def serve(name, kernels):
            for _ in range(10):
                with nvtx.annotate(name):
                    for _ in range(kernels):
                        await asyncio.sleep(0)
                        add()
        async def main(): await asyncio.gather(serve("light", 2), serve("heavy", 3))
        asyncio.run(main())
        cuda.cuCtxSynchronize()
    """
    script_on_standins(out, text)
    rows = report(out, "kernels", "--by", "range")
    assert {row["range"]: row["count"] for row in rows} == {"light": 20, "heavy": 30}
    assert "--range haevy" in gpuprof("summary", out, "--range", "haevy", status=1).stderr


def test_ranges_of_tasks_between_captures_are_not_kept(out):
    sizes = []
    for scenario in "tasks", "crowd":
        serve(sys.executable, out / scenario, scenario, GPROF_CAPTURE="nvtx:never")
        assert counts(out / scenario, "nvtx") == {}
        sizes.append(sum(trace.stat().st_size for trace in (out / scenario).glob("*.gprof")))
    assert sizes[1] < sizes[0] + 8000  # The crowd's ranges would take some 40 kB.


def test_a_capture_lasts_until_the_task_that_opened_it_ends_its_range(out):
    serve(sys.executable, out, "staggered", GPROF_CAPTURE="nvtx:request")
    assert counts(out, "nvtx")["late"] == 1


@pytest.mark.alone
@pytest.mark.parametrize("python", PYTHONS)
def test_culprits_and_victims_have_their_lines(python, out):
    serve(python, out, "causes")
    rows = by(report(out, "tail"), "payload")
    sleep = rows[100]["state"]
    assert sleep in ("sleep", "io")  # Before 3.11, time.sleep calls select.
    expected = {
        100: (sleep, "loop", None),
        101: ("event_loop", "loop", 100),
        110: (sleep, "loop", None),
        111: ("event_loop", "loop", 110),
        120: (sleep, "pool", None),
        130: (sleep, "lock", None),
        131: ("lock", "lock", 130),
    }
    for payload, (state, line, culprit) in expected.items():
        row = rows[payload]
        assert (row["state"], row["caused_by"]) == (state, culprit), row
        assert row["site"].endswith(line_of(line)), row
    parts = ["work", "gpu_wait", "queue", "event_loop", "lock", "gil", "await"]
    for row in rows.values():
        assert sum(row[f"{part}_ns"] for part in parts) == row["duration_ns"]
    wall = report(out, "wall", "--by", "payload", "--limit", 0)
    holding = [row for row in wall if row["site"].endswith(line_of("lock"))]
    assert max(holding, key=lambda row: row["total_ns"])["payload"] == 130


@pytest.mark.alone
@pytest.mark.parametrize("python", PYTHONS)
def test_a_slow_await_has_its_line_and_the_time_in_which_the_loop_served_others(python, out):
    serve(python, out, "awaits")
    rows = by(report(out, "tail"), "payload")
    for payload, line in {100: "own", 101: "child", 102: "timeout"}.items():
        row = rows[payload]
        assert (row["state"], row["caused_by"]) == ("await", None), row
        assert row["site"].endswith(line_of(line)), row
        assert row["await_ns"] > 0.75 * row["duration_ns"], row


@pytest.mark.alone
def test_a_greenlet_has_the_line_of_its_switch_and_a_stack_that_ends_with_it(out):
    serve(sys.executable, out, "gevent_awaits")
    row = by(report(out, "tail"), "payload")[30]
    assert row["state"] == "await" and row["site"].endswith(line_of("switch")), row
    # In the midst of a switch, the stack is being overwritten.
    spins = [stack for stack, _ in stacks(out) if any(line_of("spin") in frame for frame in stack)]
    assert {stack[0] for stack in spins} == {"greenlet::UserGreenlet::inner_bootstrap"}
