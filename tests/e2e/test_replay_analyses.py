"""On recordings of real GPUs, our analyses agree with those of HTA and of Nsight Systems."""

import csv
import gzip
import json
import re
from collections import defaultdict
from decimal import Decimal

import pytest
from e2e.replays import recordings_in
from support import RECORDINGS, report

HTA_COMMUNICATION = re.compile("nccl|hip|hccl|.*ncclKernel")
HTA_NOT_COMPUTE = re.compile("nccl|.*(Memcpy|Memset|dma|Sync)|Stream Wait Event|cuda.*LaunchKernel")
# HTA takes vLLM's own all-reduce for computation.
NOT_COMPUTE = re.compile("nccl|void nccl|Memcpy|Memset|.*multimem_all_reduce_kernel")
HTA_LAUNCHES = {"cudaLaunchKernel", "cudaLaunchKernelExC", "cuLaunchKernel", "cuLaunchKernelEx"}
HTA_LAUNCHES |= {"cudaMemcpyAsync", "cudaMemsetAsync"}


def rows_of(file):
    """Neither tool writes a file where it has nothing to say."""
    return list(csv.DictReader(file.read_text().splitlines())) if file.exists() else []


def hta(path, name):
    job, _, rank = path.name.split(".")[0].partition("_rank")
    rows = rows_of(RECORDINGS / "expected" / job / f"hta_whole/{name}.csv")
    return [row for row in rows if row["rank"] == (rank or "0")]


def nsight(path, name):
    return rows_of(RECORDINGS / "expected" / path.name.split(".")[0] / f"{name}.csv")


def stream_events(path):
    """The (start, end, name, is work) of all that HTA takes for the GPU's."""
    events = json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)["traceEvents"]
    for event in events:
        stream = event.get("args", {}).get("stream")
        if "dur" in event and isinstance(stream, int) and stream != -1:
            start = round(event["ts"] * 1000)
            is_work = event["cat"].lower().removeprefix("gpu_") in ("kernel", "memcpy", "memset")
            yield start, start + round(event["dur"] * 1000), event["name"], is_work


def covered(events):
    total, until = 0, 0
    for start, end, *_ in sorted(events):
        total += max(0, end - max(start, until))
        until = max(until, end)
    return total


def span(events):
    return max(event[1] for event in events) - min(event[0] for event in events)


@pytest.mark.parametrize("path", recordings_in("kineto"))
def test_gpu_time_matches_hta_s_but_for_its_sync_records_and_name_patterns(replay, path):
    rows, expected = report(replay(path).traces, "gpu"), hta(path, "temporal_breakdown")
    assert len(rows) == len(expected)
    if not rows:
        assert report(replay(path).traces, "idle") == []
        return
    (ours,), (theirs,) = rows, expected

    everything = list(stream_events(path))
    work = [event for event in everything if event[3]]
    span_of_syncs = span(everything) - span(work)
    busy_with_syncs = covered(everything) - covered(work)
    compute = [e for e in work if not NOT_COMPUTE.match(e[2])]
    their_compute = [
        e for e in everything if not (HTA_NOT_COMPUTE.match(e[2]) or HTA_COMMUNICATION.match(e[2]))
    ]
    misnamed = covered(compute) - covered(their_compute)

    def agrees(nanoseconds, column):  # HTA adds up microseconds in floating point.
        return nanoseconds == pytest.approx(float(theirs[f"{column}(us)"]) * 1000, abs=100)

    not_busy = ours["idle_ns"] + ours["unreported_ns"]
    assert agrees(ours["span_ns"] + span_of_syncs, "kernel_time")
    assert agrees(not_busy + span_of_syncs - busy_with_syncs, "idle_time")
    assert agrees(ours["compute_ns"] - misnamed, "compute_time")
    overlaps = [row["comp_comm_overlap_pctg"] for row in hta(path, "comm_comp_overlap")]
    assert [float(percent) for percent in overlaps if percent] == (
        [round(100 * ours["overlap_ns"] / ours["comm_ns"], 2)] if ours["comm_ns"] else []
    )


@pytest.mark.parametrize("path", recordings_in("kineto") + recordings_in("nsys"))
@pytest.mark.parametrize("lane", ["device", "stream"])
def test_every_idle_nanosecond_has_one_cause(replay, path, lane):
    def totals(name):
        sums = defaultdict(int)
        for row in report(replay(path).traces, name, "--by", lane):
            sums[row[lane]] += row["idle_ns"]
        return {key: time for key, time in sums.items() if time}

    assert totals("idle") == totals("gpu")


def depths_as_hta_sees_them(replayed):
    """Each stream's reported depths, less the operations of launch calls that HTA does not know."""
    source, rows = replayed.source, report(replayed.traces, "queue")
    changes, unknown = [], defaultdict(int)
    for process, correlation, _, stream, start, _ in source.work:
        if (process, correlation) in source.calls:
            call, called = source.calls[process, correlation]
            for change in (min(called, start), stream, 1), (start, stream, -1):
                changes.append(change)
                unknown[change] += call not in HTA_LAUNCHES

    reported, depths, kept = [], defaultdict(int), defaultdict(list)
    hidden = defaultdict(int)
    offset = min(changes)[0] - rows[0]["time_ns"] if rows else 0
    for row in rows:
        stream = row["stream"]
        step, depths[stream] = row["depth"] - depths[stream], row["depth"]
        reported.append(change := (row["time_ns"] + offset, stream, step))
        if unknown[change]:
            unknown[change] -= 1
            hidden[stream] += step
        else:
            kept[stream].append(row["depth"] - hidden[stream])
    assert sorted(reported) == sorted(changes)
    return kept


@pytest.mark.parametrize("path", recordings_in("kineto"))
def test_the_queue_matches_hta_s_but_for_the_launches_that_it_ignores(replay, path):
    expected = {int(row["stream"]): row for row in hta(path, "queue_length_summary")}
    ours = depths_as_hta_sees_them(replay(path))
    assert ours.keys() == expected.keys()
    for stream, depths in ours.items():
        theirs = {column: float(value) for column, value in expected[stream].items()}
        assert [len(depths), min(depths), max(depths)] == [
            theirs[c] for c in ("count", "min", "max")
        ]
        # HTA takes changes at equal times in no defined order.
        assert sum(depths) / len(depths) == pytest.approx(theirs["mean"], abs=0.02)


@pytest.mark.parametrize("path", recordings_in("nsys"))
def test_launch_latency_matches_nsight_s_queue_time(replay, path):
    replayed = replay(path)
    expected = defaultdict(list)
    for row in nsight(path, "cuda_kern_exec_sum"):
        (name, *others) = replayed.source.replayed_names[row["Kernel Name"]]
        if not others:  # Nsight's names of some kernels are the same.
            expected[replayed.names[name]].append(row)
    ours = {
        row["name"]: row
        for row in report(replayed.traces, "launches")
        if row["site"] != "[no launch]"
    }
    assert expected
    for name, rows in expected.items():
        count = sum(int(row["QCount"]) for row in rows)
        total = sum(int(row["QCount"]) * float(row["QAvg (ns)"] or 0) for row in rows)
        assert ours[name]["count"] == sum(int(row["Count"]) for row in rows)
        assert ours[name]["latency_max_ns"] == max(int(row["QMax (ns)"] or 0) for row in rows)
        assert ours[name]["latency_mean_ns"] == pytest.approx(total / max(count, 1), abs=0.55)


@pytest.mark.parametrize("path", recordings_in("nsys"))
def test_the_gpu_time_of_ranges_matches_nsight_s(replay, path):
    ours = {f"{row['domain']}:{row['name']}": row for row in replay(path).rows["nvtx"]}
    projected, kernels = defaultdict(int), defaultdict(int)
    for row in nsight(path, "nvtx_gpu_proj_sum"):
        projected[row["Range"]] += int(row["Total Proj Time (ns)"])
    assert {name: r["gpu_span_ns"] for name, r in ours.items() if r["gpu_span_ns"]} == projected

    # Nsight adds up kernels alone.
    for row in nsight(path, "nvtx_kern_sum"):
        if row["NVTX Range"]:
            kernels[row["NVTX Range"]] += int(row["Total Time (ns)"])
    copies = replay(path).source.copy_time_in_ranges
    without_copies = {name: row["gpu_ns"] - copies[name] for name, row in ours.items()}
    assert {name: time for name, time in without_copies.items() if time} == kernels
