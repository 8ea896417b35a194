"""GPROF_DELAY, GPROF_DURATION and GPROF_ON_STOP."""

import signal
import time

import pytest
from support import PROGRAMS, by, info, record, recording, report, wait_for, warnings

SCENARIOS = PROGRAMS / "timed_scenarios"


def tick_times(folder, who):
    """When each of the recorded ticks began, by the program's own clock, in seconds."""
    names = (row["name"].split() for row in report(folder, "nvtx", "--raw-names"))
    return sorted(int(ns) / 1e9 for name, ns in names if name == who)


@pytest.mark.alone
def test_only_the_window_is_recorded(out):
    launched = time.monotonic()
    record(out, [SCENARIOS, "tick", 1500], GPROF_DELAY="400ms", GPROF_DURATION="0.5")
    ticks = tick_times(out, "tick")
    assert ticks[0] >= launched + 0.4
    assert ticks[-1] - ticks[0] == pytest.approx(0.5, abs=0.15)
    assert info(out)[0]["ended"] == "timer"


@pytest.mark.alone
@pytest.mark.parametrize("how", ["poll", "read", "deadlock", "masked", "spin"])
def test_trace_is_complete_within_a_second_whatever_the_program_is_in(out, how):
    with recording(out, [SCENARIOS, "blocked", how], GPROF_DURATION="300ms") as process:
        assert process.stdout.readline() == "blocking\n"
        wait_for(lambda: not list(out.glob("*.spool")), seconds=1.3)
        assert info(out)[0]["ended"] == "timer"
        rows = by(report(out, "nvtx"))
        assert rows["before"]["count"] == 100
        assert rows["blocked"]["open"] == 1
        assert rows["blocked"]["total_ns"] == pytest.approx(300e6, abs=150e6)
        assert process.poll() is None


@pytest.mark.alone
def test_children_share_the_window(out):
    record(out, [SCENARIOS, "family"], GPROF_DURATION="700ms")
    ends = [tick_times(out, who)[-1] for who in ("parent", "forked", "tick")]
    assert max(ends) - min(ends) < 0.15
    assert [row["ended"] for row in info(out)] == ["timer"] * 3


def test_exit_on_stop_sends_sigterm_two_seconds_after_the_deadline(out):
    launched = time.monotonic()
    settings = {"GPROF_DURATION": "200ms", "GPROF_ON_STOP": " Exit "}
    record(out, [SCENARIOS, "blocked", "poll"], status=-signal.SIGTERM, **settings)
    assert time.monotonic() - launched >= 2.2
    assert info(out)[0]["ended"] == "timer"


def test_what_starts_after_the_sigterm_is_left_alone(out):
    result = record(out, [SCENARIOS, "cleans-up"], GPROF_DURATION="100ms", GPROF_ON_STOP="exit")
    assert result.stdout == "cleanup: 0\n"


def test_a_script_can_give_one_command_its_own_window(out):
    script = f"sleep 0.5; GPROF_DURATION=300ms {SCENARIOS} tick 600"
    record(out, ["sh", "-c", script], GPROF_DURATION="100ms")
    assert len(tick_times(out, "tick")) > 5


def test_ending_before_the_delay_says_so(out):
    result = record(out, [PROGRAMS / "nvtx_from_c"], GPROF_DELAY="1h")
    assert "before GPROF_DELAY" in result.stderr
    assert "before GPROF_DELAY" in warnings(out)
    assert report(out, "nvtx") == []
