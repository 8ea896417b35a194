"""The automatic rate, in real processes. pace_test.cc has its exact rules."""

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
