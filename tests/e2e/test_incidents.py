"""Snapshots of running processes, GPROF_KEEP_WHEN, and choosing among captures."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from support import (
    LIBRARY,
    PROGRAMS,
    counts,
    gpuprof,
    info,
    record,
    recording,
    report,
    timeline,
    wait_for,
    warnings,
)

MS = 1_000_000
NETWORK = {"LD_PRELOAD": f"{LIBRARY}:{PROGRAMS / 'libstorage_faults.so'}", "FAULT_NETWORK": 1}

# Runs each line of its input, and answers with the number of ticks so far.
OBEDIENT = """\
import asyncio, sys, threading, time, nvtx
ticks = 0
def tick_for_ever():
    global ticks
    while True:
        with nvtx.annotate("tick", payload=ticks): time.sleep(0.0005)
        ticks += 1
def hold(name, seconds=0):
    with nvtx.annotate(name): time.sleep(seconds)
async def task(name, delay, seconds):
    await asyncio.sleep(delay)
    with nvtx.annotate(name): await asyncio.sleep(seconds)
async def together(*tasks): await asyncio.gather(*tasks)
for line in sys.stdin:
    exec(line)
    print(ticks, flush=True)
"""
PYTHON = [sys.executable, "-c", OBEDIENT]
TICK = "threading.Thread(target=tick_for_ever, daemon=True).start(); hold('first', 0.05)"


def tell(process, line):
    print(line, file=process.stdin, flush=True)
    return int(process.stdout.readline())


def finish(process):
    process.stdin.close()
    assert process.wait() == 0
    return process.stderr.read()


def incidents(out):
    return sorted({trace.parent for trace in out.glob("incidents/*/*.gprof")})


@pytest.mark.parametrize("variables", [{}, NETWORK], ids=["local", "network"])
def test_a_snapshot_is_whole_and_the_ranks_record_on(out, tmp_path, variables):
    job = variables | {"WORLD_SIZE": 2, "GPROF_RUN": "job", "GPROF_SPOOL": tmp_path / "spools"}
    saved = tmp_path / "saved"
    with ExitStack() as stack:
        ranks = [stack.enter_context(recording(out, PYTHON, RANK=r, **job)) for r in (0, 1)]
        ticks = [tell(rank, TICK) for rank in ranks]
        said = gpuprof("snapshot", out, "-o", saved).stderr
        assert "saved 2 traces" in said and "records on" in said and "warning" not in said
        assert "has traces already" in gpuprof("snapshot", out, "-o", saved, status=1).stderr
        for rank in ranks:
            tell(rank, "hold('later')")
            rank.kill()
            rank.wait()

    assert [(row["rank"], row["ended"]) for row in info(saved)] == [
        (0, "snapshot"),
        (1, "snapshot"),
    ]
    assert warnings(saved) == ""
    for rank, before in enumerate(ticks):
        found = counts(saved, "nvtx", "--rank", rank)
        assert found["tick"] >= before and found["first"] == 1 and "later" not in found
    # It is packed already, and leaves the spools of the killed ranks to their own traces.
    contents = [file.read_bytes() for file in sorted(saved.iterdir())]
    gpuprof("pack", saved)
    assert [file.read_bytes() for file in sorted(saved.iterdir())] == contents
    assert counts(out, "nvtx")["later"] == 2


def test_a_snapshot_of_a_flight_recording_has_no_hole(out):
    with recording(out, PYTHON, GPROF_KEEP_LAST="1s") as process:
        tell(process, f"nvtx.push_range('serve'); {TICK}")
        wait_for(lambda: tell(process, "time.sleep(0.5)") and "discarded" in warnings(out))
        before = tell(process, "")
        gpuprof("snapshot", out)
    [saved] = out.glob("snapshot-*")
    ticks = [event for event in timeline(saved) if event.get("name") == "tick"]
    numbers = sorted(int(tick["args"]["payload"]) for tick in ticks)
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert numbers[0] > 0 and numbers[-1] >= before - 1
    assert [row["open"] for row in report(saved, "nvtx") if row["name"] == "serve"] == [1]


def test_a_snapshot_of_a_job_that_has_ended_says_so(out, tmp_path):
    record(out, [sys.executable, "-c", "import nvtx; nvtx.mark('only')"])
    assert "already ended" in gpuprof("snapshot", out, "-o", tmp_path / "saved").stderr
    assert [row["ended"] for row in info(tmp_path / "saved")] == ["exit"]
    assert "has traces already" in gpuprof("snapshot", out, "-o", out, status=1).stderr
    assert "no traces" in gpuprof("snapshot", tmp_path, status=1).stderr


def test_a_slow_request_is_kept_after_the_trace_has_discarded_it(out):
    settings = {"GPROF_KEEP_WHEN": "request > 500 ms", "GPROF_KEEP_LAST": "2s"}
    with recording(out, PYTHON, **settings) as process:
        tell(process, TICK)
        # Paired by thread, the first request would be the slow one, and the second would not.
        tell(process, "asyncio.run(together(task('request', 0, 0.02), task('poll', 0.01, 0.6)))")
        assert incidents(out) == []
        tell(process, "asyncio.run(together(task('poll', 0, 0.02), task('request', 0.01, 0.6)))")
        wait_for(lambda: incidents(out))
        wait_for(lambda: tell(process, "time.sleep(0.5)") and "request" not in counts(out, "nvtx"))
        assert "'request' took" in finish(process)

    [saved] = incidents(out)
    assert [row["ended"] for row in info(saved)] == ["snapshot"]
    [request] = [row for row in report(saved, "nvtx") if row["name"] == "request"]
    [stated] = re.findall(r"^\d{8}T\d{6}\.\d{3}Z-(\d+)ms-rank0-", saved.name)
    assert request["max_ns"] // MS == int(stated) >= 600
    assert "GPROF_KEEP_WHEN saved this snapshot" in warnings(saved)


def test_a_range_that_hangs_is_kept_while_it_is_open_with_the_other_ranks(out):
    job = {"GPROF_KEEP_WHEN": "request>10ms", "WORLD_SIZE": 2, "GPROF_RUN": "job"}
    with ExitStack() as stack:
        server, worker = (
            stack.enter_context(recording(out, PYTHON, RANK=r, **job)) for r in (0, 1)
        )
        tell(worker, "hold('work')")
        tell(server, "nvtx.start_range('request')")
        wait_for(lambda: len(list(out.glob("incidents/*/*.gprof"))) == 2)
    [saved] = incidents(out)
    assert "-open-rank0-" in saved.name
    rows = report(saved, "nvtx", "--by", "rank")
    assert {(r["rank"], r["name"], r["open"]) for r in rows} == {(0, "request", 1), (1, "work", 0)}
    assert f"such as {saved}" in gpuprof("summary", out / "incidents", status=1).stderr


def test_only_the_latest_and_the_longest_incidents_stay(out):
    settings = {"GPROF_KEEP_WHEN": "request>1ms", "GPROF_KEEP_COUNT": 2, "GPROF_KEEP_LAST": "4s"}
    with recording(out, PYTHON, **settings) as process:
        tell(process, "hold('request', 0.5)")
        [longest] = wait_for(lambda: incidents(out))
        tell(process, "hold('request', 0.002)")
        [mildest] = wait_for(lambda: set(incidents(out)) - {longest})
        tell(process, "hold('request', 0.002)")  # The exit saves this one.
        assert "GPROF_KEEP_COUNT" in finish(process)
    kept = sorted(out.glob("incidents/[!.]*"))
    assert len(kept) == 2 and kept[0] == longest and kept[1] > mildest


@pytest.mark.parametrize(
    ("rule", "obstacle", "said"),
    [
        ("Request>1ms", "other", "no range named 'Request'"),
        ("request>1ms", "incidents", "could not"),
    ],
)
def test_an_incident_that_is_not_kept_is_explained(out, rule, obstacle, said):
    out.mkdir()
    (out / obstacle).touch()
    with recording(out, PYTHON, GPROF_KEEP_WHEN=rule) as process:
        tell(process, "hold('request', 0.01)")
        assert said in finish(process)
    assert counts(out, "nvtx") == {"request": 1}


def captures(out, *arguments):
    result = gpuprof("info", out, "--report", "captures", "--format", "json", *arguments)
    return json.loads(result.stdout)


def test_start_and_stop_count_the_processes_and_a_capture_can_be_chosen(out):
    job = {"GPROF_CAPTURE": "manual", "WORLD_SIZE": 2, "GPROF_RUN": "job"}
    with ExitStack() as stack:
        ranks = [stack.enter_context(recording(out, PYTHON, RANK=r, **job)) for r in (0, 1)]

        def all_hold(name):
            for rank in ranks:
                tell(rank, f"hold('{name}')")

        all_hold("outside")
        assert "0 processes stopped a capture; 2 processes had none" in gpuprof("stop", out).stderr
        assert "2 processes started a capture\n" in gpuprof("start", out).stderr
        all_hold("first")
        assert "2 processes stopped a capture\n" in gpuprof("stop", out).stderr
        with ThreadPoolExecutor() as pool:
            timed = pool.submit(gpuprof, "start", out, "--for", "1s")
            while not timed.done():
                all_hold("second")
                tell(ranks[0], "time.sleep(0.02)")
        assert "2 processes started a capture of 1.00 s" in timed.result().stderr
        all_hold("outside")
        for rank in ranks:
            finish(rank)

    listed = captures(out)
    assert [(row["capture"], row["ranks"]) for row in listed] == [(0, 2), (1, 2)]
    assert listed[1]["duration_ns"] >= 1000 * MS
    assert set(counts(out, "nvtx")) == {"first", "second"}
    assert counts(out, "nvtx", "--capture", 0) == {"first": 2}
    assert set(counts(out, "nvtx", "--capture", 1)) == {"second"}
    assert captures(out, "--capture", 1) == listed[1:]
    assert "(captures)" in gpuprof("info", out).stdout
    assert "captures 0 to 1" in gpuprof("summary", out, "--capture", 2, status=1).stderr
    assert not list(out.glob("capture-answers*"))


def test_a_request_that_reaches_no_process_says_so(tmp_path):
    assert "0 processes acted" in gpuprof("start", tmp_path, "--for", "1h").stderr
    assert "such as 500ms" in gpuprof("start", tmp_path, "--for", "0", status=2).stderr
