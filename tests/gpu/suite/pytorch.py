"""PyTorch under the profiler. A rehearsal runs on the CPU, with operators in place of kernels."""

import math
import re
import shutil
from typing import Any

from recording import GAVE_UP_CUPTI, UNREPORTED, Recording, Rows, line_of, place, sums, total
from scripts import training
from step import Command, Step, takes_long


def with_defaults(step: Step, command: Command) -> Command:
    return command.given(GPROF_TRACE="+torch") if step.rehearsed else command


def work_in(recording: Recording, *options: str) -> Rows:
    if not recording.step.rehearsed:
        return recording.report("kernels", *options)
    return [row for row in recording.report("ops", *options) if row["name"].startswith("aten::")]


def work_seen_by_torch(step: Step, totals: dict[str, Any]) -> Rows:
    if not step.rehearsed:
        return [{"name": name} | row for name, row in totals["kernel"].items()]
    return [{"name": n} | row for n, row in totals["cpu_op"].items() if n.startswith("aten::")]


def counts_by_function(rows: Rows) -> dict[str, list[int]]:
    """Demanglers spell template arguments and lambdas differently, so a function's instances are
    told apart by their counts and not by their names."""
    counts: dict[str, list[int]] = {}
    for name, count in sums(rows, "count").items():
        plain = name.removeprefix("void ").replace("(anonymous namespace)::", "")
        counts.setdefault(re.split("[<(]", plain)[0], []).append(count)
    return {function: sorted(each) for function, each in counts.items()}


@takes_long
def training_with_a_timed_stop(step: Step) -> None:
    """The main job: the preload, a timed stop, `summary` and `convert`."""
    step.allow_warnings(UNREPORTED)  # The stop comes in the middle of a step.
    recording = Recording(step)
    for window in step.windows(7 if step.rehearsed else 12):
        shutil.rmtree(recording.folder, ignore_errors=True)
        command = training(step, "across_a_stop", window).given(GPROF_DURATION=window)
        job = step.run(recording.preloaded(with_defaults(step, command)))
        if len(job.answer["ends"]) > 1:
            break
    first_loss, last_loss = job.answer["losses"]
    step.require("the loss falls", last_loss < first_loss, job.answer["losses"])

    summary = recording.gpuprof("summary", "--all").stdout
    (step.folder / "summary.txt").write_text(summary)
    recording.gpuprof("convert", "-o", recording.exports)
    recording.pack()
    recording.expect_ending("timer")

    # The window began between the command's start and its script's.
    ends = job.answer["ends"]
    fewest = sum(end < job.started + window for end in ends)
    most = 1 + sum(end < job.answer["started"] + window + 1 for end in ends)
    recorded = recording.counts("nvtx").get("step", 0)
    step.note("steps", {"recorded": recorded, "before_the_stop": fewest, "run": len(ends)})
    step.require("recorded steps", fewest <= recorded <= most, f"{recorded}, not {fewest}-{most}")

    work = work_in(recording, "--by", "site")
    step.note("kernels", total(work, "count"))
    step.require("kernels in each step", total(work, "count") > 50 * recorded, total(work, "count"))
    events = recording.timeline("cpu_op" if step.rehearsed else "kernel")
    exported = sum(not step.rehearsed or event["name"].startswith("aten::") for event in events)
    step.expect("kernels in the timeline", exported, total(work, "count"))
    lines = {place(row["site"]) for row in work}
    for text in ("scores = self.model(", "loss.backward()", "self.optimizer.step()"):
        wanted = line_of("training.py", text)
        step.require(f"work at `{text}`", wanted in lines, sorted(lines))
    with step.only_on_a_gpu():
        step.require("the verdict", "GPU busy" in summary, summary[:300])
        stacks = recording.exports / "rank0_gpu_stacks.txt"
        has_python = stacks.exists() and "training.py" in stacks.read_text()
        step.require("Python frames in the launch stacks", has_python, stacks.name)


def training_matches_torch_profiler(step: Step) -> None:
    steps = 5 if step.rehearsed else 40
    recording = Recording(step)
    ours = recording.record(with_defaults(step, training(step, "steps", steps))).answer
    theirs = step.run(training(step, "profiled_steps", steps)).answer
    recording.expect_ending("exit")
    pairs = list(zip(ours["losses"], theirs["losses"]))[:5]  # Rounding differences grow later.
    step.require("the same losses", all(math.isclose(*p, rel_tol=1e-3) for p in pairs), pairs)

    work, reference = work_in(recording), work_seen_by_torch(step, theirs)
    step.note("kernels", {"found": total(work, "count"), "wanted": total(reference, "count")})
    step.note("names_spelt_otherwise", len(sums(work, "count").keys() - sums(reference, "count")))
    step.expect("kernel counts", counts_by_function(work), counts_by_function(reference))
    step.expect_near("kernel_ns", total(work, "total_ns"), total(reference, "total_ns"), 0.05)
    step.expect("steps", recording.counts("nvtx").get("step"), steps)
    step.expect("rows of steps", len(recording.report("steps")), steps)
    with step.only_on_a_gpu():
        # The backward pass is two thirds of it, and another thread launches that.
        in_steps = total(recording.report("steps"), "gpu_ns")
        step.expect(
            "GPU time in the range", sums(recording.report("nvtx"), "gpu_ns")["step"], in_steps
        )
    copies = recording.report("memcpy")
    their_copies = [{"kind": name.split()[1]} | row for name, row in theirs["gpu_memcpy"].items()]
    for measure in ("count", "bytes"):
        found = sums([row for row in copies if row["kind"] != "memset"], measure, "kind")
        step.expect(f"the copies' {measure}", found, sums(their_copies, measure, "kind"))


def pytorch_graph_keeps_its_capture(step: Step) -> None:
    recording = Recording(step)
    events = recording.record(training(step, "replays", 20).given(GPROF_TRACE="+torch")).answer
    rows = recording.report("launches", "--by", "launch-site")
    replay = line_of("training.py", "        replay()")
    # Some versions of PyTorch fill in the state of the random numbers before each replay.
    rows = [row for row in rows if "FillFunctor" not in row["name"]]
    replayed = [row for row in rows if place(row["launch_site"] or "") == replay]
    operators = sums(recording.report("ops"), "gpu_ns")
    ranges = sums(recording.report("nvtx"), "gpu_ns")
    lines = {name: line_of("training.py", f"torch.{name}(") for name in ("mm", "tanh")}
    at_line = {name: [row for row in rows if place(row["site"]) == lines[name]] for name in lines}
    step.require("both operators", {"aten::mm", "aten::tanh"} <= operators.keys(), list(operators))
    with step.only_on_a_gpu():
        step.expect("capturing lines", {place(r["site"]) for r in replayed}, set(lines.values()))
        step.expect("runs of tanh, 3 of them eager", total(at_line["tanh"], "count"), 23)
        step.expect_near("replays_ns", total(replayed, "total_ns"), events["replays_ns"], 0.05)
        times = {f"aten::{name}": total(at_line[name], "total_ns") for name in lines}
        step.expect("the operators' GPU time", {name: operators.get(name) for name in times}, times)
        step.expect("the range's GPU time", ranges.get("captured"), sum(times.values()))


def operators_and_tensors(step: Step) -> None:
    """The PyTorch sources, against the allocator's own peak."""
    recording = Recording(step)
    command = training(step, "steps", 3).given(GPROF_TRACE="+torch,+memory")
    answer = recording.record(command).answer
    operators = recording.report("ops")
    step.expect("optimizer steps", sums(operators, "count").get("Optimizer.step#AdamW.step"), 3)
    peaks = sums(recording.report("memory"), "peak_bytes", "location")
    tensors = peaks.get("host tensors" if step.rehearsed else "GPU 0 tensors", 0)
    # Weights, gradients and AdamW's two moments.
    step.require("tensor memory", tensors >= 4 * answer["weight_bytes"], peaks)
    with step.only_on_a_gpu():
        step.expect_near("peak_tensor_bytes", tensors, answer["peak_bytes"], 0.01)
        step.require("CUDA's memory holds the tensors", peaks.get("GPU 0", 0) >= tensors, peaks)
        gpu_ns = sums(operators, "gpu_ns")
        for name in ("aten::linear", "AddmmBackward0", "Optimizer.step#AdamW.step"):
            step.require(f"GPU time in {name}", gpu_ns.get(name), gpu_ns.get(name))


def torch_profiler_keeps_working(step: Step) -> None:
    step.allow_warnings(GAVE_UP_CUPTI)
    recording = Recording(step)
    job = recording.record(with_defaults(step, training(step, "steps_then_profiler", 3)))
    theirs = total(work_seen_by_torch(step, job.answer), "count")
    ours = total(work_in(recording), "count")
    step.note("kernels", {"in_torch_profilers_step": theirs, "in_the_three_before": ours})
    step.require("torch.profiler sees its step", theirs > 50, theirs)
    step.require("the earlier steps are kept", ours >= 3 * theirs, ours)
    step.expect("steps", recording.counts("nvtx").get("step"), 5)
    with step.only_on_a_gpu():
        step.expect("lines from the profiler", job.stderr.count("gprof: "), 1)


def data_loader_forks(step: Step) -> None:
    recording = Recording(step)
    answer = recording.record(training(step, "loader")).answer
    step.expect("the sum of all rows", answer["total"], 2 * 1024 * sum(range(40)))
    step.expect("loads", recording.counts("nvtx").get("load"), 80)
    workers = sorted(row["name"] for row in recording.processes() if row["name"])
    step.expect("workers", workers, [f"DataLoader worker {number // 2}" for number in range(4)])
    recording.expect_ending("exit")
    with step.only_on_a_gpu():
        copies = sums(recording.report("memcpy"), "bytes", "kind", "host_memory")
        step.expect("bytes of the batches", copies.get(("HtoD", "pinned")), 80 * 4096)


@takes_long
def torch_compile(step: Step) -> None:
    recording = Recording(step)
    command = training(step, "compiled", 50).given(TORCHINDUCTOR_COMPILE_THREADS=1)
    error = recording.record(command).answer["error"]
    step.require("the compiled function's result", error < 1e-4, error)
    step.expect("ranges", recording.counts("nvtx").get("steady"), 1)
    ranges = [event for event in recording.timeline("user_annotation") if event["name"] == "steady"]
    calls = recording.timeline("cuda_runtime", "cuda_driver")
    steady = [c for c in calls for r in ranges if r["ts"] <= c["ts"] <= r["ts"] + r["dur"]]
    launches = {call["args"]["correlation"] for call in steady if "GraphLaunch" in call["name"]}
    kernels = [k for k in recording.timeline("kernel") if k["args"]["correlation"] in launches]
    with step.only_on_a_gpu():
        step.expect("graph launches", len(launches), 50)
        step.expect("fused kernels", sum(k["name"].startswith("triton_") for k in kernels), 50)
