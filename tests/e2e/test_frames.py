"""Frames that cached rules cannot step: for libunwind, without tables, and from a JIT compiler."""

import os
import re
from pathlib import Path

import pytest
from support import PROGRAMS, gpuprof, record, report, warnings

SCENARIOS = PROGRAMS / "frame_scenarios"
MS = 1_000_000
STEP = "[inferred step]"


def folded(out, *options):
    """CPU time by stack, from `main` inwards. A stack without `main` stays whole."""
    gpuprof("convert", out, "--format", "stacks", "-o", f"{out}-folded", *options)
    result = {}
    for line in Path(f"{out}-folded", "rank0_stacks.txt").read_text().splitlines():
        stack, ns = line.rsplit(" ", 1)
        stack = re.sub(r".*;main;(RunScenario;)?", "", stack)
        result[stack] = result.get(stack, 0) + int(ns)
    return result


def ending_in(stacks, function):
    return {stack: ns for stack, ns in stacks.items() if stack.endswith(function)}


def test_a_frame_that_only_libunwind_can_step(out):
    result = record(out, [SCENARIOS, "only-libunwind"], GPROF_TRACE="+osrt")
    assert result.stdout == "caught\n"
    whole = "OnlyLibunwind;ScrambledFrame;Middle;RegisterBasedFrame;Innermost;Burn"
    stacks = ending_in(folded(out, "--inferred-steps"), "Burn")
    assert list(stacks) == [whole] and stacks[whole] > 100 * MS
    (sleep,) = (row for row in report(out, "osrt", "--stack-depth", 9) if row["name"] == "usleep")
    assert "OnlyLibunwind" in str(sleep)


def test_a_kernel_without_tables_gets_its_caller_and_not_a_stale_one(out):
    record(out, [SCENARIOS, "without-tables"])
    whole = f"WithoutTables;ScrambledFrame;{STEP};FrameWithoutTable;Driver;{STEP};BlasKernel"
    stacks = ending_in(folded(out, "--inferred-steps"), "BlasKernel")
    assert list(stacks) == [whole] and stacks[whole] > 100 * MS
    assert ending_in(folded(out), "BlasKernel") == {whole.replace(f"{STEP};", ""): stacks[whole]}
    assert not any("unwound" in warning for warning in warnings(out))


def test_generated_code_is_named_by_its_caller_and_may_be_replaced(out):
    record(out, [SCENARIOS, "replaced-code"])
    rows = {row["name"]: row["self_ns"] for row in report(out, "cpu")}
    assert "[unwind failed]" not in rows and "[unknown code]" not in rows
    for caller in ("FirstCompiler", "SecondCompiler"):
        assert rows[f"[JIT code under {caller}]"] > 80 * MS


def test_names_from_a_perf_map_outlast_it(out):
    pid = int(record(out, [SCENARIOS, "perf-map"]).stdout)
    os.remove(f"/tmp/perf-{pid}.map")
    rows = {row["name"]: row["self_ns"] for row in report(out, "cpu")}
    for name in ("listed before it ran", "late::name", "[JIT code under WithPerfMap]"):
        assert rows[name] == pytest.approx(150 * MS, rel=0.3)


def test_stacks_that_fail_are_a_loss_with_their_share(out):
    record(out, [SCENARIOS, "broken"])
    stacks = {stack: ns for stack, ns in folded(out).items() if "unsampled" not in stack}
    assert 0.3 < stacks["[unwind failed];[unknown code]"] / sum(stacks.values()) < 0.7
    # Under an emulator, a sample in a library's start-up can fail too.
    failed = sum(ns for stack, ns in stacks.items() if stack.startswith("[unwind failed]"))
    share = failed / sum(stacks.values())
    said = re.search(r"could not be unwound.*: ([\d.]+)%", gpuprof("summary", out).stderr)
    assert float(said[1]) == pytest.approx(100 * share, abs=1)
