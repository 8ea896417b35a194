"""The automatic rate, in real processes. pace_test.cc has its exact rules."""

import json
import os
import sys

import pytest
from e2e.test_cpu import MS, SCENARIOS, perf_is_allowed
from support import PROGRAMS, by, record, report

pytestmark = pytest.mark.skipif(
    not perf_is_allowed(), reason="perf_event_open may be denied here, which caps the rate"
)


def rate_of(row):
    return 1e9 * row["total_samples"] / row["total_ns"]


@pytest.mark.alone
def test_a_short_program_has_the_full_rate(out):
    record(out, [SCENARIOS, "burn", 900], GPROF_SAMPLE_HZ=None)
    assert rate_of(by(report(out, "cpu"))["main"]) > 500


@pytest.mark.alone
@pytest.mark.parametrize(("setting", "lowest", "highest"), [(None, 60, 250), (1000, 500, 1100)])
def test_expensive_samples_lower_only_the_automatic_rate(out, setting, lowest, highest):
    record(out, [PROGRAMS / "slow_clock"], GPROF_SAMPLE_HZ=setting)
    rows = {row["name"].split("::")[-1]: row for row in report(out, "cpu")}
    assert lowest < rate_of(rows["Late"]) < highest
    # At the automatic rate, one has about five times the other's samples.
    for function in ("Early", "Late"):
        assert rows[function]["total_ns"] == pytest.approx(1500 * MS, rel=0.25)


SWITCHING = """\
import json, os, time
def has_perf_event():
    with open("/proc/self/maps") as maps: return "perf_event" in maps.read()
def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(1000))
def talk(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: os.write(there[1], b"x"); os.read(back[0], 1)
there, back = os.pipe(), os.pipe()
if os.fork() == 0:
    os.close(there[1])
    while os.read(there[0], 1): os.write(back[1], b"x")
    os._exit(0)
seen = []
for work, seconds in ((compute, 0.4), (talk, 1), (compute, 3)):
    work(seconds)
    seen.append(has_perf_event())
print(json.dumps(seen))
"""


@pytest.mark.alone
@pytest.mark.parametrize(("setting", "while_talking"), [(None, False), (1000, True)])
def test_a_thread_that_blocks_often_does_without_its_perf_event(out, setting, while_talking):
    if tuple(map(int, os.uname().release.split(".")[:2])) < (5, 16):
        pytest.skip("this kernel's CPU timers may interrupt system calls")
    result = record(out, [sys.executable, "-c", SWITCHING], GPROF_SAMPLE_HZ=setting)
    assert json.loads(result.stdout) == [True, while_talking, True]
    times = {row["name"].split()[0]: row["total_ns"] for row in report(out, "cpu")}
    assert times["talk"] == pytest.approx(1000 * MS, rel=0.25)
    assert times["compute"] == pytest.approx(3400 * MS, rel=0.1)
