"""A job that outgrows GPROF_MAX_SIZE keeps its end, and says how much it lost."""

import json
import signal

import pytest
from e2e.html_pages import data_in, write_page
from support import LIBRARY, PROGRAMS, by, gpuprof, info, record, report, timeline, warnings

STEPS = 100_000
LIMIT = 40 << 10


def long_job(out, steps, ending, **variables):
    return record(
        out,
        [PROGRAMS / "storage_scenarios", "long-job", steps, ending],
        status=-signal.SIGKILL if ending == "kill" else 0,
        **({"GPROF_MAX_SIZE": LIMIT} | variables),
    )


@pytest.mark.parametrize("keep_last", ["", "1h"])
@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_the_end_is_kept_with_what_was_open_from_the_start(out, ending, keep_last):
    result = long_job(out, STEPS, ending, GPROF_KEEP_LAST=keep_last)
    assert result.stderr.count("GPROF_MAX_SIZE") == 1
    (trace,) = out.glob("*.gprof")
    assert LIMIT / 3 < trace.stat().st_size <= LIMIT
    assert ending == "kill" or list(out.iterdir()) == [trace]

    rows = by(report(out, "nvtx", "--raw-names"))
    assert [rows.pop(name)["open"] for name in ("job", "request", "hang")] == [1, 1, 1]
    first = STEPS - len(rows)
    assert {name: row["count"] for name, row in rows.items()} == {
        f"step {number}": 1 for number in range(first, STEPS)
    }
    assert "solver" in json.dumps(timeline(out))

    # Each step is two events. The others are a few samples, names and open ranges.
    (process,) = info(out)
    assert first > 0 and process["dropped"] == pytest.approx(2 * first, abs=2000)
    assert f"GPROF_MAX_SIZE: {process['dropped']}" in warnings(out)
    assert "GPROF_KEEP_LAST" not in warnings(out)


@pytest.mark.parametrize("spared", [0, 2])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_as_the_start_is_discarded_counts_only_what_is_gone(out, when, spared):
    faults = f"{LIBRARY}:{PROGRAMS / 'libstorage_faults.so'}"
    variables = {"FAULT_KILL_AT_RENAME": when, "FAULT_SPARED_RENAMES": spared}
    long_job(out, 100 * STEPS, "kill", LD_PRELOAD=faults, GPROF_TRACE="nvtx", **variables)
    steps = [
        int(name[5:]) for name in by(report(out, "nvtx", "--raw-names")) if name.startswith("step ")
    ]
    assert (min(steps) == 0) == (when == "before" and spared == 0)
    assert info(out)[0]["dropped"] == pytest.approx(2 * min(steps), abs=20)


def test_the_loss_shows_in_a_diff_and_on_the_page(out, tmp_path):
    long_job(out, STEPS, "exit")
    long_job(tmp_path / "whole", 100, "exit")
    loss = f"GPROF_MAX_SIZE: {info(out)[0]['dropped']}"
    assert loss in gpuprof("info", out).stderr
    assert loss in gpuprof("diff", tmp_path / "whole", out).stderr
    assert loss in json.dumps(data_in(write_page(out)))


def test_a_job_that_just_fits_loses_nothing(out, tmp_path):
    long_job(tmp_path / "trial", 20_000, "exit", GPROF_MAX_SIZE="300k", GPROF_TRACE="nvtx")
    size = next((tmp_path / "trial").iterdir()).stat().st_size
    result = long_job(out, 20_000, "exit", GPROF_MAX_SIZE=size * 3 // 2, GPROF_TRACE="nvtx")
    assert result.stderr == warnings(out) == ""
    assert len(report(out, "nvtx", "--raw-names")) == 20_003
    assert len(list(out.iterdir())) == 1
