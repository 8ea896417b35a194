"""Questions that CUPTI's documentation leaves open. Each returns the answer that it observed.

A crash or a hang is an answer too. The probe's logs and raw buffers stay behind as fixtures.
"""

import json
import subprocess
from dataclasses import dataclass
from typing import Any, Optional

from machine import PROBE, TORCH_WORK, Failed, Machine, Rows

NOT_INITIALIZED = 3
RUNTIME_DOMAIN = 2


@dataclass
class Observation:
    events: Rows
    ending: str

    def note(self, name: str) -> Optional[int]:
        return next((e["value"] for e in self.of("note") if e["name"] == name), None)

    def of(self, kind: str) -> Rows:
        return [event for event in self.events if event["event"] == kind]

    def between(self, first: str, last: str) -> "Observation":
        """From one note to another, or to the end if that was never reached."""
        notes = {e["name"]: i for i, e in enumerate(self.events) if e["event"] == "note"}
        end = len(self.events)
        return Observation(self.events[notes.get(first, end) : notes.get(last, end)], self.ending)

    def timed_kernels(self) -> Rows:
        return [kernel for kernel in self.of("kernel") if 0 < kernel["start"] <= kernel["end"]]

    def answer(self, **facts: object) -> dict[str, object]:
        return facts if self.ending == "normally" else {"ended": self.ending}


def observe(machine: Machine, label: str, command: list[Any], **variables: Any) -> Observation:
    output = machine.fixtures / label
    variables = {"PROBE_CUPTI": machine.cupti(), "PROBE_OUTPUT": output} | variables
    try:
        result = machine.run(command, timeout=60, **variables)
        ending = f"status {result.returncode}: {result.stderr[-300:].strip()}"
        ending = "normally" if result.returncode == 0 else ending
    except subprocess.TimeoutExpired:
        ending = "hung"
    log = output.with_suffix(".jsonl")
    if not log.exists():
        raise Failed(f"the probe never ran, and the program ended {ending}")
    lines = log.read_text().splitlines()
    return Observation([json.loads(line) for line in lines if line.endswith("}")], ending)


def experiment(machine: Machine, name: str, label: str = "", **variables: Any) -> Observation:
    return observe(machine, label or name, [machine.program("experiments"), name], **variables)


def does_setenv_in_the_process_inject(machine: Machine) -> object:
    seen = experiment(machine, "launch")
    answer = seen.answer(
        cudart="shared" if machine.standins else "static",
        subscriptions=[(event["version"], event["result"]) for event in seen.of("subscribe")],
        kernels_of_2=len(seen.timed_kernels()),
    )
    if answer.get("kernels_of_2") != 2:
        raise Failed(f"injection does not work, so the other answers mean little: {answer}")
    return answer


def which_callbacks_does_a_chevron_launch_fire(machine: Machine) -> object:
    seen = experiment(machine, "launch")
    entries = seen.between("launching", "launched").of("enter")
    return seen.answer(
        callbacks=[f"{event['id']} {event['name']}" for event in entries],
        launch_correlations=len({e["correlation"] for e in entries if "Launch" in e["name"]}),
        kernel_joins_a_launch=any(
            kernel["correlation"] == event["correlation"]
            for kernel in seen.of("kernel")
            for event in entries
        ),
    )


def does_subscribing_start_the_driver(machine: Machine) -> object:
    seen = experiment(machine, "subscribe_first")
    return seen.answer(
        subscribe_result=[event["result"] for event in seen.of("subscribe")],
        started=seen.note("count_result") != NOT_INITIALIZED,
    )


def do_cupti_12_and_13_work_side_by_side(machine: Machine) -> object:
    both = f"{machine.cupti(13)}:{machine.cupti(12)}"
    seen = experiment(machine, "launch", "two_libraries", PROBE_CUPTI=both)
    libraries = [kernel["library"] for kernel in seen.timed_kernels()]
    return seen.answer(
        subscribe_results=[event["result"] for event in seen.of("subscribe")],
        kernels_of_2={"13": libraries.count(0), "12": libraries.count(1)},
    )


def does_torch_profiler_take_the_buffers_and_clock(machine: Machine) -> object:
    machine.require_torch()
    # By soname, so that the probe shares the copy that PyTorch has loaded.
    variables = {"PROBE_CUPTI": machine.cupti().name, "CUDA_INJECTION64_PATH": PROBE}
    seen = observe(machine, "beside_torch", [*TORCH_WORK, "beside", PROBE], **variables)
    phases = {}
    for previous, name in (("warm", "before"), ("before", "during"), ("during", "after")):
        kernels = seen.between(previous, name).of("kernel")
        on_realtime = sum(abs(k["start"] - k["time"]) < 60 * 10**9 for k in kernels)
        phases[name] = {"kernels_of_10": len(kernels), "on_realtime_clock": on_realtime}
    return seen.answer(**phases)


def does_a_running_kernel_withhold_its_buffer(machine: Machine) -> object:
    answers = {}
    for cap in (0, 16):
        seen = experiment(machine, "running_kernel", f"running_kernel_{cap}", PROBE_MAX_RECORDS=cap)
        delivered = len(seen.between("began", "flushed").timed_kernels())
        answers[f"max_records_{cap}"] = seen.answer(delivered_of_100=delivered)
    return answers


def do_records_outlive_their_context_without_a_flush(machine: Machine) -> object:
    answers = {}
    for name in ("reset_primary_context", "release_primary_context", "destroy_context"):
        seen = experiment(machine, name)
        answers[name] = seen.answer(
            result=seen.note("result"), timed_of_10=len(seen.timed_kernels())
        )
    return answers


def does_finalize_break_a_capture(machine: Machine) -> object:
    seen = experiment(machine, "finalize_in_capture")
    return seen.answer(
        finalize_result=seen.note("finalize_result"),
        end_capture_result=seen.note("end_capture_result"),
    )


def does_finalize_wait_for_a_running_kernel(machine: Machine) -> object:
    seen = experiment(machine, "finalize_behind_kernel")
    return seen.answer(kernel_ns=500_000_000, finalize_ns=seen.note("finalize_ns"))


def do_captured_launches_fire_callbacks_without_running(machine: Machine) -> object:
    seen = experiment(machine, "capture")
    entries = seen.between("capturing", "end_capture_result").of("enter")
    captured = {
        e["correlation"] for e in entries if e["domain"] == RUNTIME_DOMAIN and "Launch" in e["name"]
    }
    return seen.answer(
        callbacks_of_3=len(captured),
        records_with_their_ids=sum(k["correlation"] in captured for k in seen.of("kernel")),
        graph_nodes_of_3=len({k["graph_node"] for k in seen.of("kernel")} - {0}),
    )


def do_stream_handles_map_to_record_ids(machine: Machine) -> object:
    seen = experiment(machine, "stream_id")
    return seen.answer(
        in_record=[kernel["stream"] for kernel in seen.of("kernel")],
        with_context=seen.note("with_context"),
        without_context=seen.note("without_context"),
    )


QUESTIONS = [
    does_setenv_in_the_process_inject,
    which_callbacks_does_a_chevron_launch_fire,
    does_subscribing_start_the_driver,
    do_cupti_12_and_13_work_side_by_side,
    does_torch_profiler_take_the_buffers_and_clock,
    does_a_running_kernel_withhold_its_buffer,
    do_records_outlive_their_context_without_a_flush,
    does_finalize_break_a_capture,
    does_finalize_wait_for_a_running_kernel,
    do_captured_launches_fire_callbacks_without_running,
    do_stream_handles_map_to_record_ids,
]
