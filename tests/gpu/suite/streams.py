"""Streams and threads: who launched what, and who waited for whom."""

import json

from recording import Recording, sums, total
from step import Step

ROUNDS = 5
# Each wait for a kernel, in the order of the calls that waited.
WAITS = """
    SELECT via, call_name.value AS call, edge.streamId AS stream, kernel_name.value AS kernel,
           awaitedCorrelationId AS awaited
    FROM GPUPROF_DEPENDENCIES edge
    JOIN CUPTI_ACTIVITY_KIND_RUNTIME call ON call.correlationId = edge.correlationId
    JOIN StringIds call_name ON call_name.id = call.nameId
    JOIN CUPTI_ACTIVITY_KIND_KERNEL kernel ON kernel.correlationId = awaitedCorrelationId
    JOIN StringIds kernel_name ON kernel_name.id = kernel.demangledName
    ORDER BY call.start
"""


def expect_waits(step: Step, scenario: str, via: str) -> None:
    recording = Recording(step)
    events = recording.record(step.program("stream_work", scenario)).answer
    kernels = {"spin_500ms": 1, "spin_20ms": 1 + ROUNDS, "consume": 1 + ROUNDS}
    step.expect("kernels", recording.counts(), kernels)
    idle = recording.report("idle", "--by", "stream")
    step.note("idle_ns", [[r["stream"], r["cause"], r["waited_for"], r["idle_ns"]] for r in idle])
    waits = [r for r in idle if r["cause"] == "stream_wait" and "spin_20ms" in r["waited_for"]]
    step.expect("gaps in which the consumer waited", total(waits, "count"), ROUNDS - 1)
    step.require("they are not inferred", "inferred" not in str([*map(dict.values, waits)]), waits)
    step.expect_near("waited_ns", total(waits, "idle_ns"), events["waited_ns"], 0.05)

    timeline = sorted(recording.timeline("kernel"), key=lambda kernel: kernel["ts"])
    produced = [k["args"]["correlation"] for k in timeline if k["name"] == "spin_20ms"][-ROUNDS:]
    consumer = timeline[-1]["args"]["stream"]
    edges = [
        (row["via"], row["awaited"]) for row in recording.query(WAITS) if row["stream"] == consumer
    ]
    step.expect("what the consumer waited for", edges, [(via, kernel) for kernel in produced])


def streams_wait_for_events(step: Step) -> None:
    expect_waits(step, "events", via="event")


def legacy_stream_waits_for_the_others(step: Step) -> None:
    expect_waits(step, "legacy", via="legacy_stream")


def the_path_follows_events(step: Step) -> None:
    """The producer's kernels hold all else up, so halving them saves half of their time."""
    recording = Recording(step)
    recording.record(step.program("stream_work", "events"))
    rows = [row for row in recording.report("kernels") if row["name"] == "spin_20ms"]
    path = [row for row in recording.report("path") if row["name"] == "spin_20ms"]
    # The first may run while the next kernel is being loaded.
    step.expect_near("on the path", total(path, "total_ns"), total(rows, "total_ns"), 0.2)
    whatif = recording.gpuprof("whatif", "--scale", "spin_20ms=0.5", "--format", "json")
    saving = json.loads(whatif.stdout)["saving_ns"]
    step.expect_near("saving_ns", saving, total(path, "total_ns") / 2, 0.2)


def polling_an_event_is_a_wait(step: Step) -> None:
    recording = Recording(step)
    answer = recording.record(step.program("stream_work", "polls")).answer
    step.expect("polls", recording.counts("api").get("cudaEventQuery"), answer["polls"])
    step.note("polls", answer["polls"])
    waits = [
        (row["via"], row["kernel"])
        for row in recording.query(WAITS)
        if row["call"] == "cudaEventQuery"
    ]
    step.expect("what the loop waited for", waits, [("event", "spin_500ms")])


def spinning_for_the_gpu_is_a_wait(step: Step) -> None:
    """The driver spins in a synchronise, and the program in a loop of queries."""
    for scenario in ("events", "polls"):
        recording = Recording(step, scenario)
        recording.record(step.program("stream_work", scenario))
        states = sums(recording.report("wall"), "total_ns", "state")
        step.note(f"states_in_{scenario}", states)
        # Each waits for a kernel of 500 ms. A thread without a core is not seen to poll.
        waited = states.get("gpu_wait", 0) + states.get("runnable", 0)
        step.require(f"the wait in {scenario}", waited > 400e6 and "gpu_wait" in states, states)


def threads_and_their_default_streams(step: Step) -> None:
    for program, streams in (("stream_work", [10]), ("per_thread_stream_work", [1, 2, 3, 4])):
        recording = Recording(step, program)
        recording.record(step.program(program, "threads"))
        rows = recording.report("kernels", "--by", "thread,stream")
        for key, thousands in (("thread", [1, 2, 3, 4]), ("stream", streams)):
            found = sorted(sums(rows, "count", key).values())
            step.expect(f"kernels of {program} by {key}", found, [1000 * n for n in thousands])
