"""C++ programs whose work is known, and the commands around a recording."""

import os
import re
import shutil
import sys
from pathlib import Path

from machine import Skipped
from questions import observe
from recording import GAVE_UP_CUPTI, Recording, gpuprof, sums, total
from step import Command, Step

KERNELS = {"tick": 100, "graph_node": 30, "spin_500ms": 1, "spin_20ms": 6}
SMALL, LARGE, MEBIBYTE = 4096, 32 << 20, 1 << 20
COPIES = {
    ("HtoD", "pageable"): (4, 4 * SMALL),
    ("HtoD", "pinned"): (1, LARGE),
    ("DtoH", "pageable"): (1, SMALL),
    ("DtoD", "none"): (1, SMALL),
    ("memset", "none"): (1, LARGE),
}
# GPU times are interpolated onto the CPU's clock.
CLOCK_SLACK_US = 50


def everything(step: Step) -> Command:
    return step.program("known_work", "everything")


def expect_counts(recording: Recording) -> None:
    step = recording.step
    step.expect("kernels", recording.counts(), KERNELS)
    rows = recording.report("memcpy")
    copies = {(row["kind"], row["host_memory"]): (row["count"], row["bytes"]) for row in rows}
    step.expect("copies", copies, COPIES)
    recording.expect_ending("exit")


def expect_order(recording: Recording) -> None:
    step = recording.step
    calls = {call["args"]["correlation"]: call for call in recording.timeline("cuda_runtime")}
    kernels = recording.timeline("kernel")
    earliest = min(k["ts"] - calls[k["args"]["correlation"]]["ts"] for k in kernels)
    (sync,) = (call for call in calls.values() if call["name"] == "cudaDeviceSynchronize")
    latest = max(k["ts"] + k["dur"] for k in kernels) - sync["ts"] - sync["dur"]
    step.note("least_launch_to_start_us", round(earliest, 3))
    step.note("last_end_after_sync_us", round(latest, 3))
    step.require("kernels start after their launch", earliest >= -CLOCK_SLACK_US, f"{earliest} µs")
    step.require("kernels end before the wait for them", latest <= CLOCK_SLACK_US, f"{latest} µs")
    shapes = [(k["args"]["grid"], k["args"]["block"], k["args"]["shared memory"]) for k in kernels]
    step.expect("kernels with the odd shape", shapes.count(([2, 3, 4], [32, 2, 1], 256)), 30)


def counts_and_times_of_known_work(step: Step) -> None:
    recording = Recording(step)
    events = recording.record(everything(step)).answer
    expect_counts(recording)
    calls = recording.counts("api")
    step.note("calls", calls)
    launches = sum(count for name, count in calls.items() if "LaunchKernel" in name)
    step.expect("launch calls, 3 of them captured", launches, 110)
    step.expect("graph launches", calls.get("cudaGraphLaunch"), 10)
    sites = [row for row in recording.report("launches") if row["name"] == "tick"]
    for function, count in (("LaunchThirty", 30), ("LaunchSeventy", 70)):
        step.expect(function, [row["count"] for row in sites if function in row["site"]], [count])

    timed = sums(recording.report("nvtx"), "gpu_ns").get("timed", 0)
    step.expect_near("spin_ns", timed, events["spin_ns"], 0.02)
    pinned = sums(recording.report("memcpy"), "total_ns", "host_memory").get("pinned", 0)
    step.expect_near("pinned_copy_ns", pinned, events["pinned_copy_ns"], 0.1)
    expect_order(recording)


def context_creation_is_a_call(step: Step) -> None:
    recording = Recording(step)
    recording.record(step.program("known_work", "return"))
    calls = sums(recording.report("api"), "total_ns")
    step.note("calls_ns", calls)
    step.require("a call that makes the context", any("Ctx" in name for name in calls), calls)


def gpu_has_its_uuid(step: Step) -> None:
    uuids = [gpu["uuid"] for gpu in step.machine.driver["gpus"]]
    with step.only_on_a_gpu():
        listed = (
            step.run(Command(["nvidia-smi", "-L"])).stdout if shutil.which("nvidia-smi") else ""
        )
        step.require("nvidia-smi lists the driver's UUIDs", all(u in listed for u in uuids), listed)
    command = step.program("known_work", "return")
    for name, uuid, variables in (
        ("first", uuids[0], {}),
        ("last", uuids[-1], {"CUDA_VISIBLE_DEVICES": uuids[-1]}),
    ):
        recording = Recording(step, name)
        recording.record(command.given(**variables))
        step.expect(f"the {name} GPU", [row["uuid"] for row in recording.report("gpu")], [uuid])


def a_programs_own_client_gets_cupti(step: Step) -> None:
    step.allow_warnings(GAVE_UP_CUPTI)
    recording = Recording(step)
    seen = observe(
        step, "client", recording.preloaded(step.program("experiments", "subscribe_late"))
    )
    step.expect("the program's ending", seen.ending, "normally")
    step.expect("the client's kernels", len(seen.timed_kernels()), 7)
    step.expect("lines from the profiler", step.log_file.read_text().count("gprof: "), 1)
    recording.pack()
    step.expect("the profiler's kernels", recording.counts(), {"tick": 100})


def record_and_doctor(step: Step) -> None:
    recording = Recording(step)
    cupti = step.machine.cupti()
    words = ["record", "-o", recording.folder, "--cupti", cupti, "--", *everything(step).words]
    step.run(gpuprof(step, *words))
    expect_counts(recording)
    doctor = step.start(gpuprof(step, "doctor", "--python", sys.executable))
    status = doctor.wait()
    lines = re.findall(r"^(ok|note|problem) +(\w+) +(.*)", doctor.stdout, re.MULTILINE)
    step.note("doctor", [" ".join(line) for line in lines])
    step.expect("doctor's status", status, 0)
    states = {subject: state for state, subject, _ in lines}
    for subject in ("library", "driver", "CUPTI", "Python"):
        step.expect(f"doctor's {subject}", states.get(subject), "ok")


def cupti_is_found_unaided(step: Step) -> None:
    """If no copy is where a C++ program looks for one, the message must name the remedy."""
    roots = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    folders = [
        Path(root, part)
        for root in filter(None, [*roots, "/usr/local/cuda"])
        for part in ("extras/CUPTI/lib64", "lib64", "lib")
    ]
    folders += map(Path, step.machine.environment().get("LD_LIBRARY_PATH", "").split(":"))
    copies = [str(path) for folder in folders for path in folder.glob("libcupti.so.1[23]")]
    step.note("copies", copies)
    if not copies:
        step.allow_warnings("CUDA is not traced: no usable libcupti")
    recording = Recording(step)
    job = recording.record(step.program("known_work", "return").given(GPROF_CUPTI=None))
    if copies or "gprof: " not in job.stderr:
        step.expect("kernels", recording.counts(), {"tick": 1000})
    else:
        step.require("the remedy", "pip install nvidia-cuda-cupti" in job.stderr, job.stderr)


def known_work_through_cupti_12(step: Step) -> None:
    if step.machine.cupti() == step.machine.cupti(12):
        raise Skipped("every step uses CUPTI 12 with this driver")
    recording = Recording(step)
    recording.record(everything(step).given(GPROF_CUPTI=step.machine.cupti(12)))
    expect_counts(recording)


def memory_of_known_allocations(step: Step) -> None:
    recording = Recording(step)
    recording.record(step.program("known_work", "memory"))
    rows = recording.report("memory")
    for measure, mebibytes in (
        ("peak_bytes", {"GPU 0": 3 + 16 + 8, "host pinned": 2, "managed": 1}),
        ("live_bytes", {"GPU 0": 3, "host pinned": 0, "managed": 1}),
    ):
        wanted = {location: size * MEBIBYTE for location, size in mebibytes.items()}
        step.expect(measure, sums(rows, measure, "location"), wanted)


def captures_hold_only_their_work(step: Step) -> None:
    for name, capture, ticks in (("api", "profiler-api", 2 * 7), ("range", "nvtx:wanted", 2 * 11)):
        recording = Recording(step, name)
        recording.record(step.program("known_work", "captures").given(GPROF_CAPTURE=capture))
        step.expect(capture, recording.counts(), {"tick": ticks})
    recording = Recording(step, "relatives")
    recording.record(step.program("known_work", "relatives").given(GPROF_CAPTURE="profiler-api"))
    step.expect("a child's work in its parent's capture", recording.counts(), {"tick": 7})


def batch_copies(step: Step) -> None:
    recording = Recording(step)
    recording.record(step.program("known_work", "batch_copies"))
    rows = recording.report("memcpy", "--by", "site")
    step.note("records", total(rows, "count"))
    step.expect("copies", total(rows, "count") + total(rows, "batched"), 8)
    step.expect("bytes", sums(rows, "bytes", "kind"), {"HtoD": 8 * SMALL})
    step.require("their site", all("BatchCopies" in row["site"] for row in rows), rows)


def names_survive_module_reloads(step: Step) -> None:
    """CUPTI before 13.4 is known to give the name of an unloaded kernel."""
    recording = Recording(step)
    recording.record(step.program("known_work", "reloads"))
    wanted = {f"reloaded_{number:02}": number for number in range(1, 21)}
    step.expect("kernels", recording.counts(), wanted | {"tick": 1})
