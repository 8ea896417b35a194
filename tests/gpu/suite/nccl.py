"""NCCL with one rank."""

import sys
from pathlib import Path

from recording import Recording, Rows, sums, total
from scripts import training
from step import Step

# Keeps NCCL's sockets on this machine.
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
WORLD_BYTES, SPLIT_BYTES, GRAPH_BYTES = 1 << 20, 4096, 1 << 16


def library(step: Step) -> object:
    if step.machine.standins:
        return step.machine.standins.parent / "gpu/librehearsal_nccl.so"
    copies = (Path(folder, "nvidia/nccl/lib/libnccl.so.2") for folder in sys.path)
    return next((path for path in copies if path.exists()), "libnccl.so.2")


def calls_of(recording: Recording, name: str) -> Rows:
    ranges = recording.timeline("user_annotation")
    return [{"count": 1} | event.get("args", {}) for event in ranges if event["name"] == name]


def expect_calls(step: Step, calls: Rows, counts_by_bytes: dict[int, int]) -> None:
    known = [{"bytes": None} | call for call in calls]
    step.expect("calls by bytes", sums(known, "count", "bytes"), counts_by_bytes)
    step.expect("communicator sizes", {call.get("communicator_size") for call in calls}, {1})
    step.expect("communicators", len({call.get("communicator") for call in calls}), 2)


def nccl_sends_to_itself(step: Step) -> None:
    recording = Recording(step)
    command = step.program("nccl_work", "exchanges", library(step)).given(**LOOPBACK)
    step.note("version", recording.record(command).answer["version"])
    expect_calls(
        step, calls_of(recording, "ncclSend"), {WORLD_BYTES: 5, SPLIT_BYTES: 3, GRAPH_BYTES: 1}
    )
    kernels = [row for row in recording.report("launches") if row["name"].startswith("nccl")]
    step.expect("kernels", total(kernels, "count"), 5 + 3 + 4)
    transfers = recording.report("mpi")
    sent = 5 * WORLD_BYTES + 3 * SPLIT_BYTES + 4 * GRAPH_BYTES
    step.expect("bytes sent and received", total(transfers, "bytes"), 2 * sent)
    step.expect("their time", total(transfers, "total_ns"), total(kernels, "total_ns"))
    rows = recording.report("mpi", "--stack-depth", 20)
    captured = [row for row in rows if "ExchangeInGraph" in row["stack"]]
    step.expect("replayed calls under the function that captured them", total(captured, "count"), 4)
    ranges = sums(recording.report("nvtx"), "gpu_ns")
    step.expect("GPU time of their range", ranges.get("captured"), total(captured, "total_ns"))


def torch_distributed_has_sizes(step: Step) -> None:
    recording = Recording(step)
    recording.record(training(step, "distributed").given(GPROF_TRACE="+torch", **LOOPBACK))
    step.expect("operators", recording.counts("ops").get("c10d::allreduce_"), 8)
    with step.only_on_a_gpu():
        expect_calls(step, calls_of(recording, "ncclAllReduce"), {4000: 5, 40: 3})


def ddp_counts_each_collective_once(step: Step) -> None:
    recording = Recording(step)
    theirs = recording.record(training(step, "data_parallel").given(**LOOPBACK)).answer
    over_nccl = calls_of(recording, "ncclAllReduce")
    over_gloo = [row for row in recording.report("mpi") if row["name"] == "gloo:all_reduce"]
    step.expect("all-reduces", {"nccl": len(over_nccl), "gloo": total(over_gloo, "count")}, theirs)
    step.expect("their bytes", total(over_nccl + over_gloo, "bytes"), 3 * 4040 + 2 * 40)
