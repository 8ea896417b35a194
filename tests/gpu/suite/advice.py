"""Advice on PyTorch's training step, against a rerun that follows it."""

import json
import shlex
import statistics

from recording import Recording, line_of, place
from scripts import training
from step import Step


def steps_of_a_host_that_runs_ahead(step: Step) -> None:
    count = 4 if step.rehearsed else 60
    recording = Recording(step, "ahead")
    loop = recording.record(training(step, "unwatched_steps", count)).answer["loop_ns"]
    rows = recording.report("steps", "--step", "step")
    step.expect("steps", len(rows), count)
    step.note("findings", [[row["rule"], row["site"]] for row in recording.report("advice")])
    with step.only_on_a_gpu():
        median = statistics.median(row["duration_ns"] for row in rows)
        step.expect_near("median_ns", median, loop / count, 0.05)


def advice_predicts_a_rerun(step: Step) -> None:
    count = 4 if step.rehearsed else 60
    before, after = Recording(step, "before"), Recording(step, "after")
    with_reads = before.record(training(step, "loaded_steps", count, "item")).answer["loop_ns"]
    without = after.record(training(step, "loaded_steps", count, "none")).answer["loop_ns"]
    findings = before.report("advice", "--step", "step", "--steps", f"1-{count - 1}")
    step.note("findings", [[row["rule"], row["site"], row["saving_ns"]] for row in findings])
    syncs = [row for row in findings if row["rule"] == "scalar-sync"]
    with step.only_on_a_gpu():
        line = line_of("training.py", "loss.item()")
        step.expect("lines that read a scalar", [place(row["site"]) for row in syncs], [line])
        for row in syncs[:1]:
            options = shlex.split(row["whatif"])[3:]
            whatif = json.loads(before.gpuprof("whatif", *options, "--format", "json").stdout)
            predicted = with_reads * whatif["predicted_ns"] / whatif["recorded_ns"]
            step.expect_near("predicted_ns", predicted, without, 0.05)
