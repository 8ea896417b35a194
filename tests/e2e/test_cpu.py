"""CPU samples of programs whose use of time is known."""

import pytest
from support import LIBRARY, PROGRAMS, by, record, report, run, stacks, warnings

SCENARIOS = PROGRAMS / "cpu_scenarios"
UNSAMPLED = "[kernel or unsampled]"
MS = 1_000_000


def weight(folded, function):
    return sum(ns for frames, ns in folded if any(f.startswith(function) for f in frames))


def record_without(calls, out, *arguments):
    preload = ["env", f"LD_PRELOAD={LIBRARY}", f"GPROF_OUTPUT={out}"]
    return run([PROGRAMS / "restrict", calls, *preload, SCENARIOS, *arguments])


def perf_is_allowed():
    with open("/proc/sys/kernel/perf_event_paranoid") as level, open("/proc/self/status") as status:
        return int(level.read()) <= 2 and "Seccomp:\t0" in status.read()


@pytest.mark.parametrize("denied", [None, "perf_event_open,ptrace,process_vm_readv"])
def test_split_is_within_five_points_and_stacks_reach_main(out, denied):
    if denied:
        record_without(denied, out, "split")
    else:
        record(out, [SCENARIOS, "split"])
    folded = stacks(out)
    total = sum(ns for _, ns in folded)
    assert total == pytest.approx(1000 * MS, rel=0.05)
    assert weight(folded, "ThreeQuarters") / total == pytest.approx(0.75, abs=0.05)
    assert weight(folded, "OneQuarter") / total == pytest.approx(0.25, abs=0.05)
    assert weight(folded, "main") / (total - weight(folded, UNSAMPLED)) > 0.99


def test_inlined_frames_are_shown(out):
    record(out, [SCENARIOS, "split"])
    frames, _ = max(stacks(out), key=lambda line: line[1])
    assert frames[-2].startswith("ThreeQuarters") and frames[-1].startswith("Burn")


@pytest.mark.parametrize("rate", [100, 1000, 4000])
def test_rate_is_achieved(out, rate):
    if not perf_is_allowed():
        pytest.skip("perf_event_open may be denied here, which caps the rate at the kernel's tick")
    record(out, [SCENARIOS, "burn", 1000], GPROF_SAMPLE_HZ=rate)
    main = by(report(out, "cpu"))["main"]
    assert main["total_samples"] == pytest.approx(rate, rel=0.2)
    assert main["total_ns"] == pytest.approx(1000 * MS, rel=0.1)


def test_every_thread_is_sampled(out):
    record(out, [SCENARIOS, "threads"])
    folded = stacks(out)
    for function in ("InPlainThread", "InMaskedThread", "InC11Thread"):
        assert weight(folded, function) == pytest.approx(300 * MS, rel=0.1)


def test_stacks_lead_out_of_a_signal_handler(out):
    record(out, [SCENARIOS, "in-handler"])
    known = ["main", "AwaitAlarm", "InterruptedLeaf", "InHandler"]
    whole = [ns for frames, ns in stacks(out) if [f for f in frames if f in known] == known]
    assert sum(whole) == pytest.approx(300 * MS, rel=0.15)


@pytest.mark.alone
def test_time_in_system_calls_is_kept_and_not_charged_to_the_next_stack(out):
    in_kernel = int(record(out, [SCENARIOS, "system-calls"]).stdout)
    folded = stacks(out)
    # While a virtual machine stalls, the thread's clock runs on, and no sample can place that time.
    computing, unsampled = weight(folded, "Computing"), weight(folded, "[kernel or unsampled]")
    assert 270 * MS - min(unsampled, 60 * MS) < computing < 330 * MS
    assert weight(folded, "OneQuarter") < 40 * MS
    assert sum(ns for _, ns in folded) == pytest.approx(325 * MS + in_kernel, rel=0.1)


def test_threads_too_brief_to_sample_are_accounted_for(out):
    used = int(record(out, [SCENARIOS, "brief-threads"]).stdout)
    assert sum(ns for _, ns in stacks(out)) >= used


@pytest.mark.alone
def test_samples_from_before_the_trace_existed_are_kept(out):
    record(out, [SCENARIOS, "burn", 130])
    assert weight(stacks(out), "main") == pytest.approx(130 * MS, rel=0.1)


def test_refused_timers_are_reported(out):
    record_without("timer_create,perf_event_open", out, "burn", 150)
    assert "not sampled" in warnings(out)
    assert weight(stacks(out), UNSAMPLED) == pytest.approx(150 * MS, rel=0.1)
