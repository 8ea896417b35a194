"""GPROF_CAPTURE, GPROF_KEEP_LAST and GPROF_DETACH, on real processes and the CUDA stand-ins."""

import json
import signal
import sys
import time

import pytest
from e2e.standin_runs import truth
from support import (
    LIBRARY,
    PROGRAMS,
    ROOT,
    STANDIN,
    by,
    counts,
    gpuprof,
    info,
    record,
    recording,
    report,
    timeline,
    wait_for,
    warnings,
)

MS = 1_000_000
API = {"GPROF_CAPTURE": "profiler-api"}
MANUAL = {"GPROF_CAPTURE": "manual"}
FAULTS = {"LD_PRELOAD": f"{LIBRARY}:{PROGRAMS / 'libstorage_faults.so'}"}
SOURCE = (ROOT / "tests/programs/capture_script.cu").read_text().splitlines()
ADDING_LINE = 1 + next(n for n, line in enumerate(SOURCE) if line.endswith("// captured"))
SERVER = """\
import subprocess, sys
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
workers = [subprocess.Popen(command.split(), **pipes) for command in sys.argv[1:]]
for worker in workers:
    worker.stdout.readline()
for order in sys.stdin:
    worker = workers[int(order.split()[-1])]
    if order.startswith("kill"):
        worker.kill()
        worker.wait()
    else:
        worker.stdin.write(b"\\n")
        worker.stdout.readline()
    print("done", flush=True)
for worker in workers:
    worker.communicate(b"\\n" * 10)
"""


def command(script):
    return [PROGRAMS / "capture_script", *script.split()]


def on_standins(out, variables):
    return {"LD_LIBRARY_PATH": STANDIN, "STANDIN_LOG": f"{out}.log"} | variables


def play(out, script, **variables):
    return record(out, command(script), **on_standins(out, variables))


def playing(out, script, **variables):
    return recording(out, command(script), **on_standins(out, variables))


def await_wait(process):
    assert process.stdout.readline() == "waiting\n"


def go_on(process):
    process.stdin.write("\n")
    process.stdin.flush()


def times_inside(result):
    """The sum of the stretches between each pair of times that the program printed."""
    times = [int(line) for line in result.stdout.split()]
    return sum(times[1::2]) - sum(times[::2])


def test_profiler_api_holds_exactly_what_is_between_the_calls(out):
    step = "start range=in inside stop range=out after sync"
    result = play(out, f"repeat=300 {step} }}", STANDIN_KERNEL_NS="Inside=200000", **API)
    assert counts(out, "nvtx") == {"in": 300}
    assert counts(out, "api") == {"cudaLaunchKernel": 300}
    assert counts(out, "kernels") == {"Inside()": 300}
    assert result.stderr == warnings(out) == ""


def test_earlier_work_is_kept_only_if_it_runs_during_a_capture(out):
    script = "after sync before sleep=20 start inside stop sync"
    play(out, script, STANDIN_KERNEL_NS=f"Before={500 * MS}", **API)
    assert counts(out, "kernels") == {"Before()": 1, "Inside()": 1}


@pytest.mark.alone
def test_time_between_captures_is_in_no_figure(out):
    step = "time start mark=m inside sync burn-inside=30 inside sync stop time burn-outside=100"
    inside = times_inside(play(out, f"sync push=outer repeat=3 {step} }} pop", **API))
    outer = by(report(out, "nvtx"))["outer"]
    assert (outer["count"], outer["open"]) == (3, 0)
    assert 90 * MS <= outer["total_ns"] == outer["self_ns"] <= inside
    (gpu,) = report(out, "gpu")
    assert 90 * MS <= gpu["idle_ns"] <= gpu["span_ns"] <= inside
    assert gpu["idle_ns"] == sum(row["idle_ns"] for row in report(out, "idle"))
    assert outer["idle_ns"] == pytest.approx(gpu["idle_ns"], rel=0.2)
    assert max(row["total_ns"] for row in report(out, "tree")) <= inside
    cpu = report(out, "cpu")
    assert 90 * MS <= sum(row["self_ns"] for row in cpu) <= 130 * MS
    assert not [row for row in cpu if "BurnOutside" in row["name"]]
    assert warnings(out) == ""


def test_a_range_opens_a_capture_each_time_and_may_nest(out):
    step = "range=steps push=step range=a push=step pop range=b pop range=out"
    others = "begin=step range=c end=step domain-push=step range=d domain-pop range=out"
    play(out, f"push=epoch repeat=2000 {step} }} {others} pop", GPROF_CAPTURE=" NVTX:step ")
    found = {(row["domain"], row["name"]): row["count"] for row in report(out, "nvtx")}
    expected = {"epoch": 2002, "step": 4001, "a": 2000, "b": 2000, "c": 1, "d": 1}
    assert found == {("", name): n for name, n in expected.items()} | {("other", "step"): 1}
    assert warnings(out) == ""


def test_a_capture_that_opens_during_another_threads_call_leaves_its_ranges_paired(out):
    busy = "thread repeat=1000000000 measure=push } }"
    play(out, f"{busy} repeat=300000 range=step }}", GPROF_CAPTURE="nvtx:step", GPROF_TRACE="nvtx")
    assert warnings(out) == ""
    rows = by(report(out, "nvtx"))
    assert rows["step"]["count"] == 300_000
    assert rows["forward_pass"]["open"] <= 1


@pytest.mark.parametrize("killed", [False, True])
def test_open_ranges_of_a_thread_that_never_runs_again_are_kept(out, killed):
    asleep = "thread name=loader push=a domain-push=b begin=c wait hang }"
    with playing(out, f"{asleep} sleep=300 start stop start wait", **API) as process:
        await_wait(process)
        await_wait(process)
        wait_for(lambda: "c" in counts(out, "nvtx"))
        if not killed:
            go_on(process)
            go_on(process)
            assert process.wait() == 0
    rows = by(report(out, "nvtx"))
    assert {name: (row["count"], row["open"]) for name, row in rows.items()} == dict.fromkeys(
        "abc", (2, 1)
    )
    assert (rows["a"]["self_ns"], rows["b"]["domain"]) == (0, "other")
    assert "loader" in json.dumps(timeline(out))


def test_ranges_that_cannot_be_held_appear_all_the_same(out):
    long_name = "x" * 1000
    script = f"range={long_name}y repeat=100 push=deep }} push={long_name} begin=s start stop"
    play(out, f"{script} end=s repeat=101 pop }} start range=last stop", **API)
    assert counts(out, "nvtx") == {"deep": 100, long_name: 1, "s": 1, "last": 1}
    assert warnings(out) == ""


def test_a_call_is_cut_at_its_capture_and_not_given_a_later_end(out):
    waiter = "thread inside sync stream-sync }"
    script = f"sync time start {waiter} sleep=150 stop time sleep=100 start sleep=500 stop"
    result = play(out, script, STANDIN_KERNEL_NS=f"Inside={500 * MS}", **API)
    calls = by(report(out, "api"))
    assert calls["cudaDeviceSynchronize"]["open"] == 1
    assert calls["cudaDeviceSynchronize"]["total_ns"] <= times_inside(result)
    assert warnings(out) == ""


def test_operators_are_cut_to_captures(out):
    program = """if True:
        import nvtx, time, torch
        x, epoch = torch.ones(3), torch.profiler.record_function("epoch")
        with torch.profiler.record_function("begun outside"), nvtx.annotate("step"):
            epoch.__enter__()
        x.abs()
        time.sleep(0.2)
        with nvtx.annotate("step"):
            x.neg()
        epoch.__exit__(None, None, None)"""
    record(
        out, [sys.executable, "-c", program], GPROF_CAPTURE="nvtx:step", GPROF_TRACE="nvtx,torch"
    )
    rows = by(report(out, "ops"))
    assert (rows["epoch"]["count"], rows["aten::neg"]["count"]) == (2, 1)
    assert "aten::abs" not in rows and "begun outside" not in rows
    epoch = rows["epoch"]
    assert epoch["self_ns"] == epoch["total_ns"] - rows["aten::neg"]["total_ns"]
    assert warnings(out) == ""


def test_memory_is_followed_only_as_far_as_its_capture(out):
    play(out, "repeat=3 start malloc=1000 stop }", **API)
    (row,) = report(out, "memory")
    assert (row["allocated_bytes"], row["peak_bytes"], row["live_bytes"]) == (3000, 1000, 1000)


def test_delay_keeps_open_ranges_and_ignores_earlier_triggers(out):
    script = "push=outer range=step sleep=700 range=step pop"
    play(out, script, GPROF_DELAY="400ms", GPROF_CAPTURE="nvtx:step")
    assert counts(out, "nvtx") == {"outer": 1, "step": 1}
    result = play(out / "plain", f"time {script} time", GPROF_DELAY="400ms")
    outer = by(report(out / "plain", "nvtx"))["outer"]
    assert 0 < outer["total_ns"] < times_inside(result) - 200 * MS
    assert warnings(out / "plain") == ""


def test_a_child_that_is_forked_in_a_capture_is_in_it(out):
    play(out, "push=outer push=step fork range=in", GPROF_CAPTURE="nvtx:step")
    assert counts(out, "nvtx") == {"outer": 1, "step": 1, "in": 1}


def serve(out, tmp_path, scripts, parent="server", **variables):
    """Starts a worker for each script, under one parent. It lets worker N pass its next `wait`, and
    come to the one after, for each line "N" that it reads. For "kill N" it kills that worker."""
    (program := tmp_path / parent).write_text(SERVER)
    workers = [" ".join(map(str, command(f"wait {script} wait"))) for script in scripts]
    return recording(out, [sys.executable, program, *workers], **on_standins(out, variables))


def tell(server, *orders):
    for order in orders:
        print(order, file=server.stdin, flush=True)
        assert server.stdout.readline() == "done\n"


def finish(server):
    server.stdin.close()
    assert server.wait() == 0


@pytest.mark.parametrize(
    ("mode", "begin", "end", "parent"),
    [("profiler-api", "start", "stop", "server"), ("nvtx:t", "push=t", "pop", "torchrun")],
)
def test_relatives_record_while_any_of_them_wants_it(out, tmp_path, mode, begin, end, parent):
    trigger = f"{begin} wait {end}"
    outside, inside = "range=out after sync wait", "range=in inside sync wait"
    follower = f"{outside} {inside} {inside} {inside} {outside}"
    with serve(out, tmp_path, [trigger, trigger, follower], parent, GPROF_CAPTURE=mode) as server:
        tell(server, 2, 0, 2, 1, 2, 0, 2, 1, 2)
        finish(server)
    found = counts(out, "nvtx")
    assert (found["in"], "out" in found) == (3, False)
    assert counts(out, "kernels") == {"Inside()": 3}
    assert "no capture opened" not in warnings(out)


def test_a_relative_that_makes_no_traced_call_is_sampled(out, tmp_path):
    scripts = ["start wait stop", "burn-outside=150 wait burn-inside=400"]
    with serve(out, tmp_path, scripts, **API) as server:
        tell(server, 1, 0, 1, 0)
        finish(server)
    functions = " ".join(row["name"] for row in report(out, "cpu"))
    assert "BurnInside" in functions and "BurnOutside" not in functions


def test_a_killed_relative_does_not_hold_the_capture_open(out, tmp_path):
    probes = "repeat=1000000 stamp wait }"
    with serve(out, tmp_path, ["start wait", f"range=in wait {probes}"], **API) as server:
        tell(server, 0, 1, "kill 0")

        def misses_a_probe():
            before = time.monotonic_ns()
            tell(server, 1)
            return all(stamp < before for stamp in stamps(out))

        wait_for(misses_a_probe)
    assert counts(out, "nvtx")["in"] == 1


@pytest.mark.parametrize(
    ("mode", "cause"),
    [("profiler-api", "cudaProfilerStart"), ("nvtx:Step", "named Step"), ("manual", "start")],
)
def test_no_capture_is_explained(out, mode, cause):
    result = play(out, "range=step", GPROF_CAPTURE=mode)
    for text in (result.stderr, warnings(out)):
        assert "no capture opened" in text and cause in text
    assert report(out, "nvtx") == []


def test_start_and_stop_reach_every_rank_but_not_a_later_job(out):
    script = "push=outer repeat=2 wait range=in wait range=out } wait range=in"
    variables = MANUAL | FAULTS | {"FAULT_NETWORK": 1, "WORLD_SIZE": 2, "GPROF_RUN": "first"}
    with (
        playing(out, script, RANK=0, **variables) as first,
        playing(out, script, RANK=1, **variables) as second,
    ):
        for request in ("start", "stop", "start", "stop", "start"):
            await_wait(first)
            await_wait(second)
            gpuprof(request, out)
            go_on(first)
            go_on(second)
        assert (first.wait(), second.wait()) == (0, 0)
    assert counts(out, "nvtx") == {"outer": 6, "in": 6}
    play(out, "range=in", **MANUAL)
    assert report(out, "nvtx") == []
    assert "from before this rank began" in warnings(out)


def test_a_process_that_starts_in_a_manual_capture_is_in_it(out):
    script = f"echo waiting; read line; {command('')[0]} range=first"
    with recording(out, ["sh", "-c", script], **on_standins(out, MANUAL)) as process:
        await_wait(process)
        wait_for(out.exists)
        gpuprof("start", out)
        go_on(process)
        assert process.wait() == 0
    assert counts(out, "nvtx") == {"first": 1}
    assert warnings(out) == ""


def test_a_stalled_folder_does_not_delay_the_stop_timer(out, tmp_path):
    flag = tmp_path / "stalled"
    flag.touch()
    stop = {"GPROF_DURATION": "100ms", "GPROF_ON_STOP": "exit", "FAULT_STALL": flag}
    stop["FAULT_STALL_FOLDERS"] = 1
    play(out, "hang", status=-signal.SIGTERM, timeout=30, **MANUAL, **FAULTS, **stop)


def test_requests_and_modes_that_cannot_work_are_refused(out):
    assert "--capture manual" in gpuprof("start", out, status=1).stderr
    for flags, cause in [
        (["--capture", "nvtx:"], "nvtx:NAME"),
        (["--capture", "nvtx:a", "--trace", "cpu"], "needs nvtx"),
        (["--keep-last", "0"], "above zero"),
        (["--detach", "maybe"], "on or off"),
    ]:
        assert cause in gpuprof("record", *flags, "true", status=2).stderr


def stamps(out):
    return sorted(
        int(name[3:]) for name in counts(out, "nvtx", "--raw-names") if name.startswith("at ")
    )


def test_flight_recorder_keeps_the_end_with_names_and_open_ranges(out):
    start = "name=solver stream=halo push=outer begin=job range=early before sync"
    script = f"{start} repeat=200 push=step stamp inside sync sleep=10 pop }} end=job pop"
    play(out, script, GPROF_KEEP_LAST="400ms")
    kept = stamps(out)
    assert kept[-1] - kept[0] > 300 * MS and len(kept) < 150
    rows = by(report(out, "nvtx"))
    assert "early" not in rows and list(counts(out, "kernels")) == ["Inside()"]
    assert [(rows[name]["count"], rows[name]["open"]) for name in ("outer", "job")] == [(1, 0)] * 2
    assert rows["outer"]["self_ns"] < rows["outer"]["total_ns"] / 4
    names = json.dumps(timeline(out))
    assert "solver" in names and "halo" in names
    (warning,) = warnings(out).splitlines()
    assert "last 0.4 s" in warning
    assert (info(out)[0]["damaged_bytes"], len(list(out.iterdir()))) == (0, 1)


@pytest.mark.parametrize("capture", ["all", "nvtx:step"])
def test_flight_recording_reads_whole_while_running_and_after_a_kill(out, capture):
    script = "push=outer wait repeat=100000000 push=step repeat=50 range=a range=b } pop sleep=1 }"
    with playing(out, script, GPROF_KEEP_LAST="1ms", GPROF_CAPTURE=capture) as process:
        await_wait(process)
        go_on(process)
        wait_for(lambda: "discarded" in warnings(out))
        for _ in range(5):
            assert len(warnings(out).splitlines()) == 2
    found = counts(out, "nvtx")
    assert found["outer"] >= 1 and abs(found["a"] - found["b"]) <= 1
    assert len(warnings(out).splitlines()) == 2 and "killed" in warnings(out)
    gpuprof("pack", out)
    assert counts(out, "nvtx") == found
    assert [path.suffix for path in out.iterdir()] == [".gprof"]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_as_the_trace_is_replaced_loses_and_doubles_nothing(out, when):
    script = "push=outer repeat=100000000 stamp sleep=1 }"
    variables = FAULTS | {"FAULT_KILL_AT_RENAME": when, "GPROF_KEEP_LAST": "1ms"}
    play(out, script, status=-signal.SIGKILL, **variables)
    found = counts(out, "nvtx", "--raw-names")
    assert "outer" in found and len(found) > 1 and set(found.values()) == {1}
    assert ("discarded" in warnings(out), "damaged" in warnings(out)) == (when == "after", False)
    gpuprof("pack", out)
    assert (counts(out, "nvtx", "--raw-names"), len(list(out.iterdir()))) == (found, 1)


def test_a_hang_longer_than_the_flight_recording_still_shows_each_thread(out):
    script = "range=early thread push=loading wait } push=step inside sync"
    variables = {"GPROF_KEEP_LAST": "100ms", "STANDIN_KERNEL_NS": "Inside=never"}
    with playing(out, script, **variables) as process:
        await_wait(process)
        wait_for(lambda: "early" not in counts(out, "nvtx"))
        time.sleep(0.7)
    assert {row["name"]: row["open"] for row in report(out, "nvtx")} == {"loading": 1, "step": 1}
    assert by(report(out, "api"))["cudaDeviceSynchronize"]["open"] == 1
    assert "AwaitLine" in json.dumps(timeline(out))


@pytest.mark.parametrize("killed", [False, True])
def test_a_graph_keeps_its_origin_long_after_its_capture_is_discarded(out, killed):
    ranges = "push=outer push=warm-up begin=request domain-push=layer"
    capture = f"stream=s graph-begin {ranges} graph-inside domain-pop end=request pop graph-end"
    # The loop outlasts the 2 s for which even a graph that nothing needs is kept.
    script = f"{capture} instantiate repeat=400 replay sync sleep=10 }} wait"
    with playing(out, script, GPROF_KEEP_LAST="500ms") as process:
        await_wait(process)
        if not killed:
            go_on(process)
            assert process.wait() == 0
    (kernel,) = report(out, "kernels", "--by", "site")
    assert kernel["site"] == f"AddInsideToGraph (capture_script.cu:{ADDING_LINE})"
    assert "cudaGraphInstantiate" not in " ".join(counts(out, "api"))
    rows = by(report(out, "nvtx"))
    found = {name: (row["count"], row["gpu_ns"]) for name, row in rows.items()}
    closed = dict.fromkeys(("warm-up", "request", "layer"), (0, kernel["total_ns"]))
    assert found.pop("outer")[0] == 1 and found == closed
    assert "left out" not in warnings(out) and "damaged" not in warnings(out)
    assert report(out, "last")[0]["range"] == "outer"


def test_the_nodes_of_a_large_graph_are_all_kept(out):
    # They fill several frames.
    nodes = "repeat=20000 push=a graph-inside pop push=b graph-inside pop }"
    script = f"stream=s graph-begin {nodes} graph-end instantiate range=built"
    script += " repeat=10 sleep=250 mark=tick } wait replay sync"
    with recording(
        out, command(script), LD_LIBRARY_PATH=STANDIN, GPROF_KEEP_LAST="500ms"
    ) as process:
        await_wait(process)
        wait_for(lambda: "built" not in counts(out, "nvtx"))
        go_on(process)
        assert process.wait() == 0
    rows = by(report(out, "nvtx"))
    # A slow machine may discard the start of the replay too, but every kernel left has its node.
    (kernel,) = report(out, "kernels", "--by", "site")
    assert kernel["site"] == f"AddInsideToGraph (capture_script.cu:{ADDING_LINE})"
    assert rows["a"]["count"] == rows["b"]["count"] == 0
    assert rows["a"]["gpu_ns"] + rows["b"]["gpu_ns"] == kernel["total_ns"]
    assert abs(rows["a"]["gpu_ns"] - rows["b"]["gpu_ns"]) <= kernel["max_ns"]
    assert len(warnings(out).splitlines()) == 1


def test_size_limit_and_ranks_hold_with_captures_and_the_flight_recorder(out):
    variables = {"GPROF_CAPTURE": "nvtx:step", "GPROF_KEEP_LAST": "1h", "GPROF_RANKS": "1"}
    variables |= {"GPROF_MAX_SIZE": "100k", "WORLD_SIZE": 2}
    script = "push=step repeat=100000 stamp } pop"
    assert play(out, script, RANK=0, **variables).stderr == ""
    assert not out.exists()
    assert play(out, script, RANK=1, **variables).stderr.count("GPROF_MAX_SIZE") == 1
    assert [(row["rank"], row["ended"]) for row in info(out)] == [(1, "exit")]
    assert sum(path.stat().st_size for path in out.iterdir()) <= 100 * 1024


@pytest.mark.parametrize(
    ("before_stop", "after_stop", "finalised"),
    [
        ("inside", "inside sync inside sync", 1),
        ("inside", "stream-sync", 1),
        ("inside", "inside", 0),
        ("after", "stream=b stream-sync", 0),
        ("inside", "after stream=b stream-sync", 0),
        ("stream=a inside", "graph-begin inside thread sync } sleep=50 graph-end", 0),
    ],
)
def test_detach_finalises_only_when_that_cannot_wait(out, before_stop, after_stop, finalised):
    variables = {"GPROF_DURATION": "300ms", "STANDIN_KERNEL_NS": "After=never"}
    with playing(
        out, f"{before_stop} wait {after_stop}", GPROF_DETACH="on", **variables
    ) as process:
        await_wait(process)
        wait_for(lambda: not list(out.glob("*.spool")))
        go_on(process)
        assert process.wait(timeout=20) == 0
    assert (len(truth(out, "finalize")), truth(out, "violation")) == (finalised, [])
