"""The capture protocol, with one thread held at each point of it while another goes through it.

tests/programs/capture_interleavings.cc forces the schedules. INTERLEAVING_STRIDE=1 holds the thread
after every instruction, which takes minutes.
"""

import os
from collections import defaultdict
from dataclasses import dataclass

from support import PROGRAMS, record, report, warnings

STRIDE = int(os.environ.get("INTERLEAVING_STRIDE", "47"))
CALLS = 8


@dataclass
class Schedule:
    pid: int
    instructions: int
    held_at: int  # The calls that had returned on the stepped thread when it was held.
    other_ended_first: int
    stepped: int  # The calls that had returned on each thread at the kill.
    other: int


def times_closed(returned, closing_call):
    """How often a range may be closed in the trace. Its end is recorded during its closing call."""
    if returned == closing_call - 1:
        return {0, 1}
    return {1} if returned >= closing_call else {0}


def check(schedule, rows):
    count = defaultdict(int, {row["name"]: row["count"] for row in rows})
    closed = defaultdict(int, {row["name"]: row["count"] - row["open"] for row in rows})

    # Each of these is inside a "step" of its own thread's, and so inside a capture.
    assert closed["inner"] in times_closed(schedule.stepped, 5)
    assert closed["work"] in times_closed(schedule.other, 3)
    assert closed["job"] in times_closed(schedule.other, 5)
    steps = {
        1 + first + second
        for first in times_closed(schedule.stepped, 6)
        for second in times_closed(schedule.other, 6)
    }
    assert closed["step"] in steps

    # These two begin between captures, and count once for each that they last into.
    assert (schedule.stepped >= 3) <= count["outer"] <= 2
    assert (schedule.stepped >= 7) <= count["around"] <= 2
    if schedule.other_ended_first and schedule.stepped == CALLS:
        if schedule.held_at in (1, 6):
            assert count["outer"] == 2
        if schedule.held_at in (3, 4):
            assert (count["outer"], count["around"]) == (1, 1)

    # This is in a capture only if the stepped thread keeps one open.
    if schedule.other_ended_first and schedule.held_at not in (2, 5):
        assert closed["between"] == (schedule.held_at in (3, 4))


def test_every_interleaving_keeps_what_had_returned(out):
    result = record(
        out,
        [PROGRAMS / "capture_interleavings", 0, STRIDE],
        GPROF_CAPTURE="nvtx:step",
        GPROF_TRACE="nvtx",
        timeout=None,
    )
    schedules = [Schedule(*map(int, line.split())) for line in result.stdout.splitlines()]
    assert {schedule.held_at for schedule in schedules} == set(range(CALLS + 1))

    rows = defaultdict(list)
    for row in report(out, "nvtx", "--by", "process"):
        rows[row["process"]].append(row)
    for schedule in schedules:
        try:
            check(schedule, rows[schedule.pid])
        except AssertionError as error:
            raise AssertionError(schedule) from error
    assert "left out" not in warnings(out) and "dropped" not in warnings(out)
