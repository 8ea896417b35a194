"""Steps: exact values from built files, the real recordings, and real programs."""

import json
import random
import sys

import pytest
from e2e.foreign_files import launch, span, write
from e2e.test_ranks import launcher
from support import LIBRARY, RECORDINGS, by, counts, gpuprof, record, report, run

US = 1000
DURATIONS = [5000, 2000, 1000, 1000, 1000, 1700, 1000, 1000, 1000, 1000]


def training(durations=DURATIONS, name="step {}", kernel=100, pid=7):
    """Each step loads for all but 400 us, and then launches two kernels. The last starts 50 us into
    the next step."""
    events, now = [span("user_annotation", "setup", 0, 300, pid)], 300
    for number, duration in enumerate(durations):
        end = now + duration
        events += [
            span("user_annotation", name.format(number), now, duration, pid),
            span("user_annotation", "load", now, duration - 400, pid),
            *launch("forward", end - 390, end - 380, kernel, 2 * number + 1, pid),
            *launch("update", end - 20, end + 50, 10, 2 * number + 2, pid),
        ]
        now = end
    return [*events, span("user_annotation", "save", now, 9000, pid)]


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return write(tmp_path_factory.mktemp("steps") / "t.json", training())


def column(rows, name):
    return [row[name] for row in rows]


def test_warm_up_and_slow_steps_are_told_apart_and_explained(trace):
    rows = report(trace, "steps")
    assert column(rows, "step") == list(range(10))
    assert column(rows, "duration_ns") == [US * duration for duration in DURATIONS]
    assert column(rows, "start_ns")[:2] == [300 * US, 5300 * US]
    assert column(rows, "phase")[:6] == ["warm-up", "warm-up", "steady", "steady", "steady", "slow"]
    assert column(rows, "slow") == [number == 5 for number in range(10)]
    assert set(column(rows, "gpu_ns")) == {110 * US}
    assert column(rows, "idle_ns")[4:6] == [890 * US, 1590 * US]
    assert (rows[5]["rank"], rows[5]["name"], rows[5]["extra_ns"]) == (0, "load", 700 * US)
    assert rows[6]["extra_ns"] is None
    assert column(report(trace, "steps", "--limit", 4), "step") == [0, 1, 2, 5]
    assert (
        "10 steps ('step N'), median 1.00 ms; 2 warm-up steps took 7.00 ms; 1 slow step lost 700 us"
        in gpuprof("summary", trace, COLUMNS=120).stdout
    )


@pytest.mark.parametrize(
    ("steps", "count", "load"),
    [("steady", 8, 5500), ("5", 1, 1300), ("1-3", 3, 2800), ("8-99", 2, 1200)],
)
def test_chosen_steps_hold_the_work_that_they_launched(trace, steps, count, load):
    assert counts(trace, "kernels", "--steps", steps) == {"forward": count, "update": count}
    ranges = by(report(trace, "nvtx", "--steps", steps))
    assert (ranges["load"]["count"], ranges["load"]["total_ns"]) == (count, load * US)
    assert not {"setup", "save"} & ranges.keys()
    assert len(report(trace, "steps", "--steps", steps)) == count


def test_rows_are_split_by_step(trace):
    kernels = report(trace, "kernels", "--by", "step")
    assert sorted((row["step"], row["name"], row["count"]) for row in kernels) == [
        (step, name, 1) for step in range(10) for name in ("forward", "update")
    ]
    for name in ("nvtx", "tree"):
        rows = report(trace, name, "--by", "step")
        loads = {row["step"]: row["total_ns"] for row in rows if row["name"] == "load"}
        assert loads == {step: US * (time - 400) for step, time in enumerate(DURATIONS)}
        assert {row["name"] for row in rows if row["step"] is None} == {"setup", "save"}
    wanted = {row["step"]: row["idle_ns"] for row in report(trace, "steps")} | {None: 50 * US}
    for name in ("gpu", "idle"):
        idle = dict.fromkeys(wanted, 0)
        for row in report(trace, name, "--by", "step"):
            idle[row["step"]] += row["idle_ns"]
        assert idle == wanted


@pytest.mark.parametrize(("name", "first"), [("load", 5000), ("step", 5000), ("step N", 5000)])
def test_the_user_names_the_step(trace, name, first):
    rows = report(trace, "steps", "--step", name)
    assert (len(rows), rows[0]["duration_ns"]) == (10, first * US)
    assert rows[-1]["duration_ns"] == (600 if name == "load" else 1000) * US


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--steps", "10"], 1, "there is no step 10; the run has 10 steps"),
        (["--steps", "5-2"], 2, "such as 7, 5-20 or 5-, or steady"),
        (["--steps", "-3"], 2, "--steps"),
        (["--step", "lod"], 1, "--step lod: no whole range has that name"),
        (["--steps", "1", "--report", "last"], 2, "no --steps"),
    ],
)
def test_mistakes_are_named(trace, arguments, status, message):
    assert message in gpuprof("summary", trace, *arguments, status=status).stderr


def test_a_run_that_repeats_nothing_says_so(tmp_path):
    once = write(tmp_path / "t.json", launch("k", 0, 5, 10, 1))
    assert "steps has no rows" in gpuprof("summary", once, "--report", "steps").stderr
    assert "found no steps" in gpuprof("summary", once, "--steps", "steady", status=1).stderr


def test_a_range_named_as_the_training_step_need_not_fill_the_loop(tmp_path):
    events = []
    for number in range(8):
        events += [span("user_annotation", "fetch", 1000 * number, 700, 7)]
        events += [span("user_annotation", "train_step", 1000 * number + 700, 200, 7)]
    assert "8 steps ('train_step')" in gpuprof("summary", write(tmp_path / "t.json", events)).stdout


def test_the_step_is_neither_the_epoch_nor_a_layer_nor_a_phase(tmp_path):
    events = []
    for epoch in range(3):
        events.append(span("user_annotation", "epoch", 1000 * epoch, 1000))
        for start in range(1000 * epoch, 1000 * epoch + 1000, 200):
            events += [span("user_annotation", "there", start, 100)]
            events += [span("user_annotation", f"layer {n}", start + 20 * n, 20) for n in range(5)]
            events += [span("user_annotation", "back", start + 100, 80)]
            events += [span("user_annotation", "optimizer_step", start + 180, 20)]
    rows = report(write(tmp_path / "t.json", events), "steps")
    assert [(row["start_ns"], row["duration_ns"]) for row in rows] == [
        (200 * US * number, 200 * US) for number in range(15)
    ]


def test_a_pattern_has_its_steps_whatever_repeats_inside_and_around_them(tmp_path):
    """Each of 40 steps has 6 layers, and every eighth ends with a checkpoint."""
    events, now = launch("fill", 0, 5, 5, 1), 5000
    for number in range(40):
        now += 300 if number == 17 else 0
        names = ["gemm", "gelu"] * 6 + ["loss", "adam"] + ["pack"] * (number % 8 == 7)
        for name in names:
            now += 10
            events += launch(name, now, now + 3, 5, len(events))
        events.append(
            span("cuda_runtime", "cudaDeviceSynchronize", now + 2, 8, correlation=10**6 + now)
        )
        now += 10
    path = write(tmp_path / "t.json", events)
    rows = report(path, "steps")
    assert [row["step"] for row in rows if row["slow"]] == [17]
    assert column(rows, "duration_ns") == [
        US * (150 + 300 * (number == 17) + 10 * (number % 8 == 7)) for number in range(40)
    ]
    assert counts(path, "kernels", "--steps", "0-6") == {
        "gemm": 42,
        "gelu": 42,
        "loss": 7,
        "adam": 7,
    }


@pytest.mark.parametrize("seed", range(3))
def test_a_kernel_that_comes_by_chance_marks_no_step(tmp_path, seed):
    events, now, chance = [], 0, random.Random(seed)
    for _ in range(200):
        for name in ["gemm"] * 4 + ["clip"] * chance.randrange(2):
            now += 10
            events += launch(name, now, now + 3, 5, len(events) + 1)
        events.append(
            span("cuda_runtime", "cudaDeviceSynchronize", now + 2, 8, correlation=10**6 + now)
        )
    assert len(report(write(tmp_path / "t.json", events), "steps")) == 200


def test_a_slow_kernel_is_blamed_and_not_the_wait_for_it(tmp_path):
    events, now = [], 0
    for number in range(8):
        time = 900 if number == 4 else 100
        events += [
            span("user_annotation", "step", now, time + 20),
            *launch("solve", now + 5, now + 10, time, 2 * number + 1),
            span(
                "cuda_runtime",
                "cudaDeviceSynchronize",
                now + 10,
                time + 5,
                correlation=2 * number + 2,
            ),
        ]
        now += time + 20
    [slow] = [row for row in report(write(tmp_path / "t.json", events), "steps") if row["slow"]]
    assert (slow["step"], slow["name"], slow["extra_ns"]) == (4, "solve", 800 * US)


def running_ahead(waits_every, kernels, delays):
    """The host needs 10 us for a step, but for its delays, and seldom waits for the GPU."""
    events, now, free = [], 0, 0
    for number, time in enumerate(kernels):
        start = now
        if delay := delays.get(number):
            events.append(span("user_annotation", "save", now, delay))
            now += delay
        free = max(free, now + 10) + time
        events += launch("solve", now + 2, free - time, time, 2 * number + 1)
        now += 10
        if number % waits_every == waits_every - 1:
            wait = ("cuda_runtime", "cudaDeviceSynchronize", now, free - now)
            events.append(span(*wait, correlation=2 * number + 2))
            now = free
        events.append(span("user_annotation", "step", start, now - start))
    return events


@pytest.mark.parametrize("waits_every", [2, 10, 100])
def test_the_steps_of_a_host_that_runs_ahead_last_as_long_as_their_gpu_work(tmp_path, waits_every):
    trace = write(tmp_path / "t.json", running_ahead(waits_every, [1000] * 40, {}))
    rows = report(trace, "steps")
    assert column(rows, "phase") == ["steady"] * 40
    assert set(column(rows, "duration_ns")) == {1000 * US, 1010 * US}
    busy = {row["step"]: row["busy_ns"] for row in report(trace, "gpu", "--by", "step")}
    assert busy == dict.fromkeys(range(40), 1000 * US)


def test_a_host_that_runs_ahead_is_blamed_only_for_what_the_queue_does_not_hide(tmp_path):
    kernels = [3000 if number in (14, 29) else 1000 for number in range(40)]
    # The GPU has 2 ms of work when step 22 begins, and 7 ms when step 37 does.
    trace = write(tmp_path / "t.json", running_ahead(10, kernels, {22: 6000, 37: 6000}))
    slow = [row for row in report(trace, "steps") if row["slow"]]
    assert [(row["step"], row["name"]) for row in slow] == [
        (14, "solve"),
        (22, "save"),
        (29, "solve"),
    ]
    assert column(slow, "extra_ns") == pytest.approx([2000 * US, 4000 * US, 2000 * US], rel=0.02)


@pytest.mark.parametrize(
    ("part", "time"),
    [(["--steps", "22-31"], 10_000), (["--from", "12010us", "--to", "28010us"], 16_000)],
)
def test_a_part_of_a_run_in_which_the_host_is_ahead_is_the_gpus(tmp_path, part, time):
    trace = write(tmp_path / "t.json", running_ahead(20, [1000] * 60, {}))
    answer = gpuprof("whatif", trace, *part, "--scale", "solve=0.5", "--format", "json")
    whatif = json.loads(answer.stdout)
    assert whatif["recorded_ns"] == pytest.approx(time * US, rel=0.01)
    assert whatif["saving_ns"] == pytest.approx(time * US / 2, rel=0.01)


def test_the_gpu_is_not_idle_while_it_runs_the_steps_before_the_chosen_ones(tmp_path):
    call, kernel = launch("prefetch", 205, 210, 100, 1000)  # In step 20, on a stream of its own.
    kernel["tid"] = kernel["args"]["stream"] = 99
    trace = write(tmp_path / "t.json", [*running_ahead(100, [1000] * 40, {}), call, kernel])
    [gpu] = report(trace, "gpu", "--steps", "20-24")
    assert (gpu["busy_ns"], gpu["idle_ns"]) == (5100 * US, 0)
    assert report(trace, "idle", "--steps", "20-24") == []


def test_earlier_work_on_one_gpu_hides_no_idle_time_of_another(tmp_path):
    events = running_ahead(100, [1000] * 40, {})
    for number, start in enumerate([210, 5210]):
        call, kernel = launch("small", 205 + 10 * number, start, 100, 1000 + number, device=1)
        kernel["pid"], kernel["tid"], kernel["args"]["stream"] = 1, 99, 99
        events += [call, kernel]
    rows = report(write(tmp_path / "t.json", events), "gpu", "--steps", "20-24")
    assert sorted(column(rows, "idle_ns")) == [0, 4900 * US]


def test_a_window_has_the_steps_that_the_gpu_did_in_it(tmp_path):
    trace = write(tmp_path / "t.json", running_ahead(100, [1000] * 40, {}))
    rows = report(trace, "steps", "--from", "9500us", "--to", "14500us")
    assert column(rows, "step") == [10, 11, 12, 13, 14]


def test_idle_time_is_in_the_step_that_the_gpu_had_reached(tmp_path):
    events = running_ahead(100, [1000] * 40, {})
    [event for event in events if event["cat"] == "kernel"][19]["dur"] = 400
    trace = write(tmp_path / "t.json", events)
    longest = max(report(trace, "idle", "--by", "step"), key=lambda row: row["idle_ns"])
    assert (longest["step"], longest["idle_ns"]) == (20, 600 * US)
    assert by(report(trace, "steps"), "step")[20]["idle_ns"] == 600 * US


def test_steps_whose_work_the_recording_cuts_off_are_left_out(tmp_path):
    events = running_ahead(100, [1000] * 40, {})
    lost = [event for event in events if event["cat"] == "kernel"][30:]
    kept = [event for event in events if event not in lost]
    rows = report(write(tmp_path / "t.json", kept), "steps")
    assert column(rows, "gpu_ns") == [1000 * US] * 30


@pytest.mark.parametrize("is_reported", [True, False])
def test_work_that_outlasts_later_steps_does_not_time_its_own(tmp_path, is_reported):
    call, kernel = launch("persistent", 85, 100, 30_000, 1000)
    kernel["tid"] = kernel["args"]["stream"] = 99
    events = [*running_ahead(100, [1000] * 40, {}), call, *[kernel] * is_reported]
    assert column(report(write(tmp_path / "t.json", events), "steps"), "phase") == ["steady"] * 40


def test_a_window_that_ends_in_a_wait_keeps_the_hosts_time_before_it(tmp_path):
    events = [
        *launch("solve", 0, 10, 100, 1),
        span("user_annotation", "load", 200, 50_000),
        *launch("solve", 50_200, 52_000, 100, 2),
        span("cuda_runtime", "cudaDeviceSynchronize", 50_300, 2000, correlation=3),
    ]
    [first, *_] = report(write(tmp_path / "t.json", events), "path", "--to", "51ms")
    assert (first["name"], first["total_ns"]) == ("load", 50_000 * US)


def test_a_delay_after_the_collective_slows_one_step_of_the_job(tmp_path):
    """Rank 1 saves at the end of step 3, for which rank 0 waits only in step 4."""
    for rank in (0, 1):
        events, now, done = [], 0, 0
        for number in range(8):
            done += 100 + 500 * (number == 4)
            saves = 500 * (rank == 1 and number == 3)
            events += [
                span("user_annotation", "step", now, done + saves - now),
                span("user_annotation", "gloo:all_reduce", now + 90, done - now - 90),
                span("user_annotation", "save", done, saves),
            ]
            now = done + saves
        write(
            tmp_path / f"rank{rank}.json", events, distributedInfo={"rank": rank, "world_size": 2}
        )
    [slow] = [row for row in report(tmp_path, "steps") if row["slow"]]
    assert (slow["step"], slow["rank"], slow["name"], slow["extra_ns"]) == (3, 1, "save", 500 * US)
    own = {(row["step"], row["rank"]): row for row in report(tmp_path, "steps", "--by", "rank")}
    assert [own[key]["duration_ns"] // US for key in [(3, 0), (3, 1), (4, 0), (4, 1)]] == [
        100,
        600,
        600,
        100,
    ]
    assert own[4, 0]["wait_ns"] == 500 * US
    assert counts(tmp_path, "mpi", "--steps", "4") == {"gloo:all_reduce": 2}


def diff(*arguments, status=0):
    result = gpuprof("diff", *arguments, "--format", "json", status=status)
    return json.loads(result.stdout), result.stderr


def test_runs_of_different_lengths_compare_by_step(tmp_path):
    short = write(tmp_path / "a/t.json", training([5000] + [1000] * 10))
    long = write(tmp_path / "b/t.json", training([9000] + [1000] * 40))
    slower = write(tmp_path / "c/t.json", training([1000] * 5, kernel=200))
    tables, said = diff(short, long, "--fail-above", "5%")
    assert "A has 11 steps ('step N') and B has 41" in said
    totals = by(tables["totals"])
    assert (totals["elapsed"]["before_ns"], totals["elapsed"]["after_ns"]) == (1000 * US, 1000 * US)
    assert (totals["kernels"]["after_ns"], totals["kernels"]["after_steps"]) == (110 * US, 40)
    assert {row["verdict"] for row in tables["kernels"] + tables["nvtx"]} == {"same"}
    diff(short, long, "--fail-above", "5%", "--by", "run", status=3)
    tables, said = diff(long, slower, "--fail-above", "5%", "--report", "kernels,totals", status=3)
    first = tables["kernels"][0]
    assert (first["name"], first["change_ns"], first["after_count"]) == ("forward", 100 * US, 1)


@pytest.mark.skipif(not RECORDINGS.exists(), reason="the shared recordings are not here")
@pytest.mark.parametrize(
    ("file", "once_a_step"),
    [
        ("nsys/cloverleaf.sqlite.gz", ("kernels", "calc_dt_kernel")),
        ("nsys/cupy_power_iteration.sqlite.gz", ("nvtx", "IO N")),
        ("nsys/mpi_saxpy_rank1.sqlite.gz", ("nvtx", "saxpy")),
        ("kineto/recsys_rank0.json.gz", ("nvtx", "## backward ##")),
    ],
)
def test_real_recordings_have_a_step_for_each_turn_of_their_loops(file, once_a_step):
    path, (name, part) = RECORDINGS / file, once_a_step
    rows = [row for row in report(path, name, "--by", "step") if part in row["name"]]
    steps = column(report(path, "steps"), "step")
    assert len(steps) > 1
    assert sorted((row["step"], row["count"]) for row in rows) == [(step, 1) for step in steps]


LATE_RANK = """\
import time
from mpi4py import MPI
world = MPI.COMM_WORLD
world.Barrier()
for step in range(20):
    time.sleep(0.002)
    if step == 11 and world.rank == 1:
        start = time.monotonic_ns()
        time.sleep(1)
        print(time.monotonic_ns() - start)
    world.Allreduce(MPI.IN_PLACE, [bytearray(4), MPI.INT])
"""


def test_a_real_job_without_ranges_has_its_late_rank_and_line_named(tmp_path, out):
    (tmp_path / "job.py").write_text(LATE_RANK)
    start = launcher("openmpi", 2, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out, OMPI_MCA_pml="ob1")
    delay = int(run([*start, sys.executable, tmp_path / "job.py"]).stdout)
    rows = report(out, "steps")
    assert len(rows) == 20
    late = rows[11]
    assert (late["rank"], late["site"]) == (1, "<module> (job.py:9)")
    assert delay / 2 < late["extra_ns"] < 2 * delay
    assert counts(out, "mpi", "--steps", "5-14") == {"MPI_Allreduce": 20}
    sleeps = [row for row in report(out, "wall", "--by", "step") if row["site"] == late["site"]]
    # A sample on that line may stand for a little CPU time in other steps.
    in_step = sum(row["total_ns"] for row in sleeps if row["step"] == 11)
    assert in_step > 0.9 * sum(row["total_ns"] for row in sleeps)


BLOCKS = """\
import torch
from torch.profiler import record_function
weights = torch.ones(8, 8, requires_grad=True)
optimizer = torch.optim.SGD([weights], lr=0.01)
for number in range(6):
    with record_function("outer"):
        with record_function("inner"):
            loss = (weights @ weights).sum()
        loss.backward()
    optimizer.step()
"""


def test_record_function_blocks_are_ranges_steps_and_triggers(out):
    record(out, [sys.executable, "-c", BLOCKS], GPROF_TRACE="+torch", GPROF_CAPTURE="nvtx:outer")
    ranges = by(report(out, "nvtx"))
    assert {name: row["count"] for name, row in ranges.items()} == {"outer": 6, "inner": 6}
    outer, inner = ranges["outer"], ranges["inner"]
    assert inner["self_ns"] == inner["total_ns"] == outer["total_ns"] - outer["self_ns"]
    assert column(report(out, "tree"), "path") == ["outer", "outer > inner"]
    operators = counts(out, "ops", "--steps", "2-3")
    assert (operators["inner"], operators["MmBackward0"]) == (2, 2)
