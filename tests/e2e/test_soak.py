"""A short part of tools/soak."""

import sys

from support import ROOT, run


def test_random_kills_lose_and_double_nothing(tmp_path):
    result = run([sys.executable, ROOT / "tools/soak.py", "--runs", 60], TMPDIR=tmp_path)
    *lines, verdict = result.stdout.splitlines()
    assert verdict == "0 of 60 runs failed"
    tally = dict(line.split(": ") for line in lines)
    for what in (
        "ranges kept",
        "runs with captures",
        "runs with ranges in a child",
        "runs that discarded by size",
    ):
        assert int(tally[what]) > 0
