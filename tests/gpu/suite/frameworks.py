"""Triton, asyncio, JAX and CuPy under the profiler."""

import math

from machine import Skipped
from recording import GAVE_UP_CUPTI, Recording, line_of, place, sums, total, under_bare_client
from scripts import device, script
from step import Command, Step


def triton_autotuning(step: Step) -> None:
    recording = Recording(step)
    command = script(step, "triton_work.py", ["torch", "triton"], device(step))
    answer = recording.record(command).answer
    # For each of 3 sizes, 10 trials of 4 configurations and then the chosen one.
    step.expect("the program's result", answer, {"launches": 3 * (4 * 10 + 1), "correct": True})
    kernels = [kernel for kernel in recording.timeline("kernel") if kernel["name"] == "twice"]
    sites = {place(row["site"]) for row in recording.report("launches") if row["name"] == "twice"}
    with step.only_on_a_gpu():
        step.expect("kernels", len(kernels), answer["launches"])
        step.expect("block sizes", {k["args"]["block"][0] for k in kernels}, {32, 64, 128, 256})
        lines = {line_of("triton_work.py", text) for text in ("        launch()", "twice[lambda")}
        step.expect("sites", sites, lines)


def kernels_belong_to_the_ranges_of_their_tasks(step: Step) -> None:
    recording = Recording(step)
    answer = recording.record(script(step, "serving_work.py", ["torch"], device(step))).answer
    step.expect("the program's result", answer, {"additions": 150})
    step.expect("ranges", recording.counts("nvtx"), {"light": 30, "heavy": 30})
    kernels = sums(recording.report("kernels", "--by", "range"), "count", "range")
    with step.only_on_a_gpu():
        step.expect("kernels", [kernels.get("light"), kernels.get("heavy")], [60, 90])


def jax_command(step: Step, *arguments: object) -> Command:
    command = script(step, "jax_work.py", ["jax"], device(step), *arguments)
    # Autotuning could choose other kernels in each run.
    return command.given(
        XLA_FLAGS="--xla_gpu_autotune_level=0", XLA_PYTHON_CLIENT_PREALLOCATE="false"
    )


def expect_jax_value(step: Step, value: float) -> None:
    """Repeating the function in jax_work.py leads to its fixed point."""
    is_fixed = math.isclose(value, math.tanh(value**2 + 1), rel_tol=1e-3)
    step.require("the program's result", is_fixed, value)


def jax_matches_a_bare_client(step: Step) -> None:
    recording = Recording(step)
    expect_jax_value(step, recording.record(jax_command(step)).answer["value"])
    recording.expect_ending("exit")
    kernels = recording.report("kernels", "--by", "site")
    step.note("kernels_by_site", sums(kernels, "count", "site"))
    _, reference = under_bare_client(step, jax_command(step))
    with step.only_on_a_gpu():
        step.require("a kernel in each call", reference["kernels"] >= 50, reference)
        step.expect("kernels", total(kernels, "count"), reference["kernels"])
        step.expect_near("kernel_ns", total(kernels, "total_ns"), reference["kernel_ns"], 0.05)


def jax_profiler_keeps_working(step: Step) -> None:
    step.allow_warnings(GAVE_UP_CUPTI)
    recording = Recording(step)
    job = recording.record(jax_command(step, step.scratch / "profile"))
    expect_jax_value(step, job.answer["value"])
    step.require("jax.profiler sees its 50 calls", job.answer["operations"] >= 50, job.answer)
    kernels = total(recording.report("kernels"), "count")
    with step.only_on_a_gpu():
        step.require("the earlier 50 calls are kept", kernels >= 50, kernels)
        step.expect("lines from the profiler", job.stderr.count("gprof: "), 1)


def cupy_matches_cuda_events(step: Step) -> None:
    command = script(step, "cupy_work.py", ["cupy"])
    if step.rehearsed:
        raise Skipped("CuPy runs neither on the stand-ins nor on the CPU")
    recording = Recording(step)
    answer = recording.record(command).answer
    step.expect("the program's result", answer["sum"], 30 * 1000)
    rows = [row | {"line": place(row["site"])} for row in recording.report("launches")]
    counts = sums(rows, "count", "line")
    wanted = {"kernel((1,), (1,)": 21, "numbers += 1": 30}
    found = {text: counts.get(line_of("cupy_work.py", text)) for text in wanted}
    step.expect("kernels by line", found, wanted)
    timed = sums(recording.report("nvtx"), "gpu_ns").get("timed", 0)
    step.expect_near("spin_ns", timed, answer["spin_ns"], 0.02)
