"""Checks of the profiler. Each returns what it measured, or raises Failed or Skipped."""

import json
import subprocess
import time
from typing import Any

from machine import TORCH_WORK, Failed, Machine, Rows

KNOWN_KERNELS = {"tick": 100, "graph_node": 30, "spin_500ms": 1, "spin_20ms": 5}
SMALL, LARGE = 4096, 32 << 20
# GPU times are interpolated onto the CPU's clock.
CLOCK_SLACK_US = 50


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failed(f"{what}: {found}, not {wanted}")


def expect_near(what: str, found: float, wanted: float, fraction: float) -> float:
    if abs(found - wanted) > wanted * fraction:
        raise Failed(f"{what}: {found:.0f} is not within {fraction:.0%} of {wanted:.0f}")
    return round(found / wanted, 4)


def column(rows: Rows, name: str) -> dict[str, Any]:
    return {row["name"]: row[name] for row in rows}


def record_known_work(machine: Machine) -> dict[str, float]:
    """Records into the folder `known`, once. Returns the program's CUDA event timings."""
    saved = machine.scratch / "known.json"
    if not saved.exists():
        saved.write_text(
            machine.output([machine.program("known_work")], **machine.preload("known"))
        )
    return dict(json.loads(saved.read_text()))


def counts_are_exact(machine: Machine) -> object:
    record_known_work(machine)
    expect("kernels", column(machine.report("known", "kernels"), "count"), KNOWN_KERNELS)
    rows = machine.report("known", "memcpy")
    copies = {f"{r['kind']} {r['host_memory']}": (r["count"], r["bytes"]) for r in rows}
    wanted = {
        "HtoD pageable": (4, 4 * SMALL),
        "HtoD pinned": (1, LARGE),
        "DtoH pageable": (1, SMALL),
        "DtoD none": (1, SMALL),
        "memset none": (1, LARGE),
    }
    expect("copies", copies, wanted)
    calls = column(machine.report("known", "api"), "count")
    launches = sum(count for name, count in calls.items() if "LaunchKernel" in name)
    expect("launch calls, 3 of them captured", launches, 109)
    expect("graph launches", calls.get("cudaGraphLaunch"), 10)
    expect("endings", [(r["ended"], r["dropped"]) for r in machine.info("known")], [("exit", 0)])
    return calls


def times_match_cuda_events(machine: Machine) -> object:
    events = record_known_work(machine)
    spin = column(machine.report("known", "kernels"), "total_ns")["spin_20ms"]
    (copy,) = (
        r["total_ns"] for r in machine.report("known", "memcpy") if r["host_memory"] == "pinned"
    )
    expect(
        "GPU time in the range", column(machine.report("known", "nvtx"), "gpu_ns"), {"timed": spin}
    )
    return {
        "kernels_over_events": expect_near("kernel time", spin, events["spin_ns"], 0.02),
        "copy_over_events": expect_near("copy time", copy, events["pinned_copy_ns"], 0.1),
    }


def kernels_follow_their_launches(machine: Machine) -> object:
    record_known_work(machine)
    machine.gpuprof("convert", "known", "-o", "exports")
    events = json.loads((machine.scratch / "exports/rank0_trace.json").read_text())["traceEvents"]
    calls = {e["args"]["correlation"]: e for e in events if e.get("cat") == "cuda_runtime"}
    kernels = [event for event in events if event.get("cat") == "kernel"]
    earliest = min(k["ts"] - calls[k["args"]["correlation"]]["ts"] for k in kernels)
    (sync,) = (call for call in calls.values() if call["name"] == "cudaDeviceSynchronize")
    latest = max(k["ts"] + k["dur"] for k in kernels) - sync["ts"] - sync["dur"]
    if earliest < -CLOCK_SLACK_US or latest > CLOCK_SLACK_US:
        raise Failed(f"first start is {earliest} µs after its launch; last end {latest} after sync")
    shapes = [(k["args"]["grid"], k["args"]["block"], k["args"]["shared memory"]) for k in kernels]
    expect("kernels with the odd shape", shapes.count(([2, 3, 4], [32, 2, 1], 256)), 30)
    sites = [row for row in machine.report("known", "launches") if row["name"] == "tick"]
    for function, count in (("LaunchThirty", 30), ("LaunchSeventy", 70)):
        expect(function, [row["count"] for row in sites if function in row["site"]], [count])
    return {
        "least_launch_to_start_us": round(earliest, 3),
        "last_end_after_sync_us": round(latest, 3),
    }


def cupti_is_found_unaided(machine: Machine) -> object:
    variables = machine.preload("unaided") | {"GPROF_CUPTI": None}
    machine.output([machine.program("known_work")], **variables)
    expect("kernels", column(machine.report("unaided", "kernels"), "count"), KNOWN_KERNELS)
    return None


def timed_stop_finishes_while_blocked(machine: Machine) -> object:
    command = [machine.program("blocked")]
    variables = machine.environment(**machine.preload("timed"), GPROF_DURATION=machine.window)
    with subprocess.Popen(
        command, env=variables, cwd=machine.scratch, stdout=subprocess.PIPE
    ) as job:
        time.sleep(machine.window + 1)
        still_running = job.poll() is None
        job.kill()
        expect("the program's state", (job.communicate()[0], still_running), (b"blocked\n", True))
    expect("ending", [row["ended"] for row in machine.info("timed")], ["timer"])
    expect("kernels", column(machine.report("timed", "kernels"), "count"), {"tick": 100})
    return None


def totals_match_torch_profiler(machine: Machine) -> object:
    machine.require_torch()
    theirs = json.loads(machine.output([*TORCH_WORK, "reference"]).splitlines()[-1])
    machine.output([*TORCH_WORK, "plain"], **(machine.preload("torch") | {"GPROF_CUPTI": None}))
    kernels = machine.report("torch", "kernels")
    wanted = {name: row["count"] for name, row in theirs["kernel"].items()}
    expect("kernels", column(kernels, "count"), wanted)
    copies = machine.report("torch", "memcpy")
    for kind in ("HtoD", "DtoH"):
        for measure in ("count", "bytes"):
            found = sum(row[measure] for row in copies if row["kind"] == kind)
            expect(f"{kind} {measure}", found, theirs["gpu_memcpy"][kind][measure])
    expect("ranges", column(machine.report("torch", "nvtx"), "count").get("products"), 5)
    ours = sum(row["total_ns"] for row in kernels)
    reference = sum(row["total_ns"] for row in theirs["kernel"].values())
    return {"kernel_time_over_torch": expect_near("kernel time", ours, reference, 0.2)}


def launch_overhead(machine: Machine) -> object:
    """Nanoseconds per launch. It fails only if a run did not record as it was meant to."""
    program = machine.program("launch_cost")
    stop: dict[str, object] = {"GPROF_DURATION": machine.window}
    modes: dict[str, dict[str, object]] = {
        "recording": {},
        "stopped": stop,
        "detached": stop | {"GPROF_DETACH": "on"},
    }
    costs = {"alone_ns": int(machine.output([program]))}
    for mode, variables in modes.items():
        command = [program, machine.window + 1 if variables else 0]
        costs[f"{mode}_ns"] = int(machine.output(command, **machine.preload(mode), **variables))
        expect(
            mode, [row["ended"] for row in machine.info(mode)], ["timer" if variables else "exit"]
        )
        expect(f"{mode} kernels", list(column(machine.report(mode, "kernels"), "count")), ["tick"])
    return costs


CHECKS = [
    counts_are_exact,
    times_match_cuda_events,
    kernels_follow_their_launches,
    cupti_is_found_unaided,
    timed_stop_finishes_while_blocked,
    totals_match_torch_profiler,
    launch_overhead,
]
