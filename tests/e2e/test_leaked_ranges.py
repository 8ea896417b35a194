"""Ranges that are never ended lie in every later capture, yet cost only linear time."""

import pytest
from support import PROGRAMS, by, info, record, report, warnings


def leak(out, steps, kind):
    command = [PROGRAMS / "storage_scenarios", "leaks", steps, kind]
    record(out, command, GPROF_CAPTURE="nvtx:step", GPROF_TRACE="nvtx")
    return by(report(out, "nvtx"))


@pytest.mark.parametrize("kind", ["pushed", "started"])
def test_a_few_count_once_for_each_capture(out, kind):
    rows = leak(out, 100, kind)
    assert (rows["first leak"]["count"], rows["leak"]["count"]) == (100, 99 * 100 // 2)
    assert warnings(out) == ""


@pytest.mark.parametrize("kind", ["pushed", "started"])
def test_many_are_left_whole_with_their_true_time(out, kind):
    steps = 4000
    rows = leak(out, steps, kind)
    assert "counted once rather than once for each capture" in warnings(out)
    assert info(out)[0]["events"] < (1 << 19) + 130 * steps < steps * steps // 2
    assert rows["step"]["count"] == steps

    # The first leak is open throughout, so it has the time of the captures.
    captured = rows["first leak"]["total_ns"]
    assert rows["step"]["total_ns"] < captured
    assert rows["leak"]["max_ns"] <= captured
    if kind == "pushed":
        assert sum(row["self_ns"] for row in rows.values()) == captured
