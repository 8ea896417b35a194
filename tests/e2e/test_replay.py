"""Recordings of real GPUs, replayed through the preloaded library, give their own numbers back."""

import csv
import functools
import gzip
import json
import re
import sqlite3
from collections import Counter
from decimal import Decimal

import pytest
from e2e import odd_recordings, recordings
from e2e.replays import REPLAY, REPORTS, Replay, recordings_in
from support import RECORDINGS, STANDIN, info, report, run

ALL_CALLS = {"GPROF_TRACE": "+cuda-all"}
RECORDED = recordings_in("kineto") + recordings_in("nsys") + recordings_in("jobs/*")
LAUNCHES_OF = """
    SELECT StringIds.value, work.start - launch.start, work.end - work.start
    FROM CUPTI_ACTIVITY_KIND_{} work JOIN CUPTI_ACTIVITY_KIND_RUNTIME launch USING (correlationId)
    JOIN StringIds ON id = nameId WHERE globalTid >> 24 = globalPid >> 24"""
NSIGHT_COPIES = {
    "[CUDA memcpy Host-to-Device]": "HtoD",
    "[CUDA memcpy Device-to-Host]": "DtoH",
    "[CUDA memcpy Device-to-Device]": "DtoD",
    "[CUDA memcpy Host-to-Host]": "HtoH",
    "[CUDA memcpy Peer-to-Peer]": "PtoP",
    "[CUDA memset]": "memset",
}


def combined(rows):
    """Count, total, minimum and maximum over rows of a report."""
    return (
        sum(row["count"] for row in rows),
        sum(row["total_ns"] for row in rows),
        min(row["min_ns"] for row in rows),
        max(row["max_ns"] for row in rows),
    )


def copied_bytes(replayed):
    return {
        kind: sum(r["bytes"] for r in rows) for kind, rows in replayed.reported("memcpy").items()
    }


def totals(replayed, name):
    """Those of the report, and those of the recording."""
    return (
        {key: combined(rows) for key, rows in replayed.reported(name).items()},
        {k: (len(v), sum(v), min(v), max(v)) for k, v in replayed.recorded(name).items()},
    )


def assert_exact(replayed, reports=REPORTS):
    assert any(replayed.rows.values())
    for name in reports:
        ours, theirs = totals(replayed, name)
        assert ours == theirs
    assert copied_bytes(replayed) == replayed.source.bytes
    assert {(row["ended"], row["dropped"]) for row in info(replayed.traces)} == {("exit", 0)}
    for warning in replayed.stderr.splitlines():
        assert replayed.source.is_cut_short() and "GPU records are missing" in warning


@pytest.fixture(scope="module")
def replay_all(tmp_path_factory):
    """As `replay`, but with every call subscribed to."""
    return functools.cache(lambda path: Replay(path, tmp_path_factory.mktemp("all"), **ALL_CALLS))


@pytest.mark.parametrize("path", RECORDED)
def test_a_recording_gives_exactly_its_own_totals(replay_all, path):
    assert_exact(replay_all(path))


@pytest.mark.parametrize("path", RECORDED)
def test_default_settings_lose_only_calls_that_ask_for_state(replay, path):
    replayed = replay(path)
    assert_exact(replayed, [name for name in REPORTS if name != "api"])
    ours, theirs = totals(replayed, "api")
    assert ours.items() <= theirs.items()
    asks = "Get|Query|IsCapturing|Occupancy|Attribute|Peek|SetDevice|CaptureMode|Elapsed|INVALID"
    assert [name for name in theirs.keys() - ours.keys() if not re.search(asks, name)] == []

    source = replayed.source
    launches = [(work, source.calls.get(work[:2])) for work in source.work]
    joins = replayed.select(*(LAUNCHES_OF.format(kind) for kind in ("KERNEL", "MEMCPY", "MEMSET")))
    assert Counter(
        (recordings.call_name(name), *times) for rows in joins for name, *times in rows
    ) == Counter((call[0], w.start - call[1], w.end - w.start) for w, call in launches if call)
    rows = report(replayed.traces, "launches")
    unjoined = sum(row["count"] for row in rows if row["site"] == "[no launch]")
    assert unjoined == sum(call is None for _, call in launches)


@pytest.mark.parametrize("path", recordings_in("nsys"))
def test_an_nsight_recording_matches_nsight_s_reports_row_by_row(replay_all, path):
    replayed = replay_all(path)
    folder = RECORDINGS / "expected" / path.name.split(".")[0]
    if not folder.is_dir():
        pytest.skip(f"no expected reports in {folder}")

    def table(name):  # Nsight writes no file for an empty report.
        file = folder / f"{name}.csv"
        return list(csv.DictReader(file.read_text().splitlines())) if file.exists() else []

    def kernel_keys(row):
        return {replayed.names[name] for name in replayed.source.replayed_names[row["Name"]]}

    comparisons = [
        ("kernels", "cuda_gpu_kern_sum", "Instances", kernel_keys),
        ("api", "cuda_api_sum", "Num Calls", lambda row: {recordings.call_name(row["Name"])}),
        ("memcpy", "cuda_gpu_mem_time_sum", "Count", lambda r: {NSIGHT_COPIES[r["Operation"]]}),
        ("nvtx", "nvtx_sum", "Instances", lambda row: {tuple(row["Range"].split(":", 1))}),
    ]
    for ours, theirs, count, keys in comparisons:
        unmatched = dict(replayed.reported(ours))
        for expected in table(theirs):
            rows = [row for key in keys(expected) for row in unmatched.pop(key)]
            exact = [count, "Total Time (ns)", "Min (ns)", "Max (ns)"]
            assert combined(rows) == tuple(int(expected[column]) for column in exact), expected
            if len(rows) == 1:  # Ours are whole nanoseconds, and theirs have a decimal.
                rounded = {"mean_ns": "Avg", "median_ns": "Med", "stddev_ns": "StdDev"}
                for column, label in rounded.items():
                    assert abs(rows[0][column] - float(expected[f"{label} (ns)"])) <= 1, expected
        assert not unmatched
    sizes = table("cuda_gpu_mem_size_sum_bytes")
    assert copied_bytes(replayed) == {
        NSIGHT_COPIES[r["Operation"]]: int(r["Total (B)"]) for r in sizes
    }


@pytest.mark.parametrize("write", [odd_recordings.write_kineto, odd_recordings.write_nsight])
@pytest.mark.parametrize("cupti", [f"{STANDIN}/libcupti.so.13", f"{STANDIN}12/libcupti.so.12"])
def test_odd_recordings_replay_exactly(tmp_path, write, cupti):
    replayed = Replay(write(tmp_path), tmp_path, GPROF_CUPTI=cupti, **ALL_CALLS)
    assert_exact(replayed)
    assert len(info(replayed.traces)) == 2


def test_times_keep_their_distances_across_threads_processes_and_the_gpu(tmp_path):
    replayed = Replay(odd_recordings.write_kineto(tmp_path), tmp_path, **ALL_CALLS)

    def starts(events):
        kept = [e for e in events if e["ph"] == "X" and e["cat"] != "gpu_user_annotation"]
        own = "sample|os_runtime|blocked"  # The replay's own work and waits.
        times = sorted(e["ts"] for e in kept if not re.search(own, e["cat"]))
        return [time - times[0] for time in times]

    source = json.loads(odd_recordings.KINETO, parse_float=Decimal)["traceEvents"]
    assert starts(replayed.events()) == starts(source)


def test_details_survive_the_replay(tmp_path):
    replayed = Replay(odd_recordings.write_nsight(tmp_path), tmp_path)
    assert {(row["kind"], row["host_memory"]) for row in replayed.rows["memcpy"]} == {
        ("DtoH", "pageable"),
        ("PtoP", "none"),
        ("HtoD", "managed"),
    }
    assert {r["name"] for r in replayed.rows["nvtx"] if r["open"]} == {
        "never closed",
        "never ended",
    }
    events = {event.get("name"): event for event in replayed.events()}
    assert "mark" in events
    assert {"2.5", "phases"} <= set(map(str, events["registered"]["args"].values()))


def test_a_replay_needs_no_profiler_and_keeps_each_operation_with_its_process(tmp_path):
    run([REPLAY, odd_recordings.write_kineto(tmp_path)], STANDIN_LOG=tmp_path / "log")
    events = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    by_name = {event.get("name") or event.get("direction"): event for event in events}
    assert by_name["HtoD"]["pid"] == by_name["cudaMemcpyAsync"]["pid"] != by_name["PtoP"]["pid"]
    assert by_name["cuLaunchKernel"]["tid"] != by_name["cudaLaunchKernel"]["tid"]
    assert (
        by_name["void scale<float>(float*)"]["start"] - by_name["cudaLaunchKernel"]["start"]
        == 10_001
    )
    assert by_name["node"]["graph_node"] != 0


def foreign_database(path):
    with sqlite3.connect(path) as database:
        database.execute("CREATE TABLE recipes(name)")


def cut_database(path):
    path.write_bytes(odd_recordings.write_nsight(path.parent).read_bytes()[:9000])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),
        (b"", "not a Kineto JSON trace or an Nsight"),
        (b"NVIDIA Tegra Profiler Report", "nsys export"),
        (b'{"hello": 1}', "no traceEvents"),
        (odd_recordings.KINETO.encode()[:900], "cut short at byte"),
        (gzip.compress(odd_recordings.KINETO.encode())[:200], "gzip data is damaged"),
        (b'[{"ph": "X", "cat": "kernel", "name": "k", "ts": "soon"}]', "no usable ts"),
        (b'[{"ph": "X", "cat": "kernel", "name": "k", "ts": 9e15}]', "years from zero"),
        (foreign_database, "none of Nsight Systems' tables"),
        (cut_database, "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_clear_message(tmp_path, content, complaint):
    path = tmp_path / "recording"
    content(path) if callable(content) else path.write_bytes(content)
    (message,) = run([REPLAY, path], status=1).stderr.splitlines()
    assert message.startswith(f"gpu-replay: {path}: ")
    assert complaint in message
