"""CUDA tracing of nvcc-built programs on the stand-ins, whose log says what really happened."""

import shutil
import signal
import sys
from collections import Counter

import pytest
from e2e.standin_runs import truth
from support import (
    BUILD,
    PROGRAMS,
    STANDIN,
    by,
    counts,
    gpuprof,
    info,
    record,
    recording,
    report,
    run,
    stacks,
    timeline,
    wait_for,
    warnings,
)

SCENARIOS = PROGRAMS / "cuda_scenarios"
SCALE = "Scale(float*)"
NO_LAUNCH = "[no launch]"
NEVER_ENDS = {"STANDIN_KERNEL_NS": "Stuck=never"}


def trace(out, *arguments, **variables):
    defaults = {"LD_LIBRARY_PATH": STANDIN, "STANDIN_LOG": f"{out}.log"}
    return record(out, [SCENARIOS, *arguments], **(defaults | variables))


def duration(entries):
    return sum(entry["end"] - entry["start"] for entry in entries)


def gpu_time_under(out, function):
    folded = stacks(out, "rank0_gpu_stacks.txt")
    return sum(ns for frames, ns in folded if any(f.startswith(function) for f in frames))


def assert_other_sources_recorded(out):
    assert counts(out, "nvtx") == {"before": 1, "after": 1}


@pytest.mark.parametrize("callbacks", ["211", "505", "both"])
@pytest.mark.parametrize("cupti", ["standin", "standin12"])
def test_each_function_has_its_own_launches(out, cupti, callbacks):
    result = trace(
        out, "two-functions", LD_LIBRARY_PATH=BUILD / cupti, STANDIN_LAUNCH_CALLBACKS=callbacks
    )
    assert (result.stdout, result.stderr) == ("0\n", "")
    kernels = truth(out, "kernel")
    assert gpu_time_under(out, "LaunchThree") == duration(kernels[:3])
    assert gpu_time_under(out, "LaunchFive") == duration(kernels[3:])
    assert all(
        "main" in frames and frames[-1] == SCALE
        for frames, _ in stacks(out, "rank0_gpu_stacks.txt")
    )
    sites = {row["site"].split("(")[0].strip(): row["count"] for row in report(out, "launches")}
    assert sites == {"LaunchThree": 3, "LaunchFive": 5}
    assert by(report(out, "nvtx"))["launching"]["gpu_ns"] == duration(kernels[:3])
    assert sum(n for name, n in counts(out, "api").items() if "Launch" in name) == 8
    assert warnings(out) == ""


def test_kernels_keep_their_configuration(out):
    trace(out, "two-functions")
    keys = ("stream", "correlation", "grid", "block")
    kernels = [event["args"] for event in timeline(out) if event.get("cat") == "kernel"]
    found = [[k[key] for key in (*keys, "registers per thread", "shared memory")] for k in kernels]
    real = [[k[key] for key in (*keys, "registers", "shared")] for k in truth(out, "kernel")]
    assert sorted(found) == sorted(real) and len(real) == 8


def test_calls_are_those_of_the_program_without_chatty_getters_or_nested_driver_calls(out):
    trace(out, "copies")
    found = counts(out, "api")
    assert {name: count for name, count in found.items() if not name.startswith("__")} == {
        "cuDevicePrimaryCtxRetain": 2,
        "cudaMalloc": 2,
        "cudaStreamCreate": 1,
        "cudaMemcpy": 3,
        "cudaMemcpyAsync": 1,
        "cudaDeviceEnablePeerAccess": 1,
        "cudaMemcpyPeer": 1,
        "cudaMemset": 1,
        "cudaDeviceSynchronize": 1,
        "cudaFree": 1,
        "cudaHostAlloc": 1,
    }


@pytest.mark.parametrize("cupti", ["standin", "standin12"])
def test_copies_devices_and_stream_names(out, cupti):
    trace(out, "copies", LD_LIBRARY_PATH=BUILD / cupti)
    rows = report(out, "memcpy")
    assert {(row["kind"], row["host_memory"]): row["bytes"] for row in rows} == {
        ("HtoD", "pageable"): 1000,
        ("HtoD", "pinned"): 2000,
        ("DtoH", "pinned"): 3000,
        ("DtoD", "none"): 500,
        ("PtoP", "none"): 600,
        ("memset", "none"): 700,
    }
    real = truth(out, "memcpy") + truth(out, "memset")
    assert sum(row["total_ns"] for row in rows) == duration(real)
    names = " ".join(str(event["args"]) for event in timeline(out) if event["ph"] == "M")
    assert "uploads" in names and "stand-in" in names.lower()


def test_a_graphs_operations_have_their_capture_and_their_launch(out):
    trace(out, "graph")
    assert counts(out, "kernels") == {SCALE: 8}
    real = truth(out, "kernel") + truth(out, "memset")
    assert len(real) == 12 and gpu_time_under(out, "Graph") == duration(real)
    rows = report(out, "launches", "--by", "launch-site")
    assert {row["launch_site"].split(" (")[0] for row in rows} == {"ReplayGraph"}
    assert warnings(out) == ""


@pytest.mark.parametrize(
    "fault", [{}, {"STANDIN_REORDER": 1}, {"STANDIN_FIRST_CORRELATION": 2**32 - 9000}]
)
def test_every_kernel_of_many_threads_finds_its_launch(out, fault):
    trace(out, "threads", 5000, **fault)
    rows = report(out, "launches", "--by", "stream")
    kernels = truth(out, "kernel")
    assert list(Counter(kernel["stream"] for kernel in kernels).values()) == [5000] * 4
    # Which call gets the id zero, and so owns nothing, depends on how the threads take turns.
    expected = Counter((kernel["stream"], kernel["correlation"] == 0) for kernel in kernels)
    assert len(rows) == len(expected)
    assert {(int(r["stream"]), r["site"] == NO_LAUNCH): r["count"] for r in rows} == expected
    assert sum(row["total_ns"] for row in rows) == duration(kernels)


def test_a_kernel_whose_id_wraps_to_zero_is_kept_without_a_launch(out, tmp_path):
    """To CUPTI, zero means that a record belongs to no call, so a match would be a guess."""
    trace(tmp_path / "probe", "two-functions")
    second = truth(tmp_path / "probe", "kernel")[1]["correlation"]
    trace(out, "two-functions", STANDIN_FIRST_CORRELATION=2**32 + 1 - second)
    rows = report(out, "launches")
    assert sorted((row["site"].split(" (")[0], row["count"]) for row in rows) == [
        ("LaunchFive", 5),
        ("LaunchThree", 2),
        (NO_LAUNCH, 1),
    ]


@pytest.mark.parametrize(
    ("steps", "at_delivery"),
    [((0, 0), 0), ((3_600_000, -7_200_000), 0), ((-1500, 2000), 0), ((-60_000, 5000), 1)],
)
def test_launches_and_kernels_stay_aligned_when_the_realtime_clock_steps(out, steps, at_delivery):
    trace(out, "paced", 300, *steps, STANDIN_CONVERT_AT_DELIVERY=at_delivery)
    events = timeline(out)
    calls = {e["args"]["correlation"]: e for e in events if e.get("cat") == "cuda_runtime"}
    kernels = {e["args"]["correlation"]: e for e in events if e.get("cat") == "kernel"}
    real = by(truth(out, "kernel"), "correlation")
    assert len(kernels) == 300
    errors = [kernels[id]["ts"] - real[id]["start"] / 1000 for id in real]
    assert max(errors) - min(errors) < 5
    for id, call in ((id, calls[id]) for id in kernels):
        # The stand-in starts a kernel 2 µs after a moment inside its launch call.
        assert call["ts"] <= kernels[id]["ts"] <= call["ts"] + call["dur"] + 10


def test_timed_window(out):
    trace(out, "paced", 300, 0, 0, GPROF_DELAY="400ms", GPROF_DURATION="400ms")
    launches = counts(out, "api")["cudaLaunchKernel"]
    assert 20 < launches <= 81
    assert counts(out, "kernels")[SCALE] == pytest.approx(launches, abs=1)
    assert (info(out)[0]["ended"], info(out)[0]["dropped"]) == ("timer", 0)


@pytest.mark.alone
@pytest.mark.parametrize("fault", [{}, {"STANDIN_HANG_FROM_FLUSH": 3}])
def test_timed_stop_while_blocked_on_a_kernel_that_never_ends(out, fault):
    settings = {"LD_LIBRARY_PATH": STANDIN, "GPROF_DURATION": "500ms"} | NEVER_ENDS | fault
    with recording(out, [SCENARIOS, "ending", "wait"], **settings) as process:
        assert process.stdout.readline() == "ready\n"
        wait_for(lambda: not list(out.glob("*.spool")), seconds=1.5)
        assert info(out)[0]["ended"] == "timer"
    assert by(report(out, "api"))["cudaStreamSynchronize"]["open"] == 1
    assert "not reported" in warnings(out)
    if fault:
        assert "did not answer" in warnings(out)
    else:
        assert counts(out, "kernels") == {SCALE: 1000}


@pytest.mark.parametrize(
    ("how", "status"),
    [
        ("return", 0),
        ("_exit", 0),
        ("exec", 0),
        ("kill", -signal.SIGKILL),
        ("kill-group", -signal.SIGKILL),
        ("raise", -signal.SIGTERM),
        ("abort", -signal.SIGABRT),
        ("assert", -signal.SIGABRT),
        ("sigqueue", -signal.SIGKILL),
    ],
)
def test_a_program_that_ends_itself_after_a_sync_loses_no_finished_kernel(out, how, status):
    with recording(
        out, [SCENARIOS, "ending", how], LD_LIBRARY_PATH=STANDIN, **NEVER_ENDS
    ) as process:
        assert process.wait() == status
    assert counts(out, "kernels") == {SCALE: 1000}
    assert counts(out, "api")["cudaLaunchKernel"] == 1001


@pytest.mark.alone
def test_records_keep_arriving_on_a_stream_that_never_empties(out):
    settings = {"LD_LIBRARY_PATH": STANDIN, "STANDIN_KERNEL_NS": 1_000_000}
    with recording(out, [SCENARIOS, "backlog"], **settings) as process:
        assert process.stdout.readline() == "ready\n"
        wait_for(lambda: list(out.glob("*.gprof")) and counts(out, "kernels").get(SCALE, 0) > 600)


def test_a_kill_from_outside_keeps_every_launch_with_its_stack(out):
    settings = {"LD_LIBRARY_PATH": STANDIN} | NEVER_ENDS
    with recording(out, [SCENARIOS, "ending", "wait"], **settings) as process:
        assert process.stdout.readline() == "ready\n"
    assert "not reported" in warnings(out)
    rows = report(out, "api", "--stack-depth", 1)
    launches = [row for row in rows if row["name"] == "cudaLaunchKernel"]
    assert sum(row["count"] for row in launches if "cuda_scenarios.cu" in row["stack"]) == 1001


def test_an_exec_that_fails_loses_no_running_kernel(out):
    trace(out, "failed-execs", STANDIN_KERNEL_NS=20_000_000)
    assert counts(out, "kernels") == {SCALE: 10}


def test_a_device_reset_loses_nothing(out):
    trace(out, "reset", STANDIN_RESET_LOSES_TIMES=1)
    assert counts(out, "kernels") == {SCALE: 15}


def test_a_forked_child_leaves_cupti_alone(out):
    trace(out, "fork")
    assert counts(out, "kernels") == {SCALE: 20}
    assert counts(out, "nvtx") == {"child": 5}


@pytest.mark.parametrize("fault", ["STANDIN_DROP_EVERY", "STANDIN_ZERO_TIMES_EVERY"])
def test_lost_records_are_counted(out, fault):
    trace(out, "many", 1000, **{fault: 10})
    assert counts(out, "kernels") == {SCALE: 900}
    assert info(out)[0]["dropped"] == len(truth(out, "fault")) == 100
    assert "100" in warnings(out)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"STANDIN_UNKNOWN_KIND_EVERY": 400}, "buffer"),
        ({"STANDIN_FOREIGN_BUFFER_AFTER": 100}, "buffer"),
        ({"STANDIN_STEAL_BUFFERS_AFTER": 300}, "Another of its clients"),
        ({"STANDIN_FATAL_AFTER": 300}, "fatal error"),
        ({"STANDIN_HANG_FROM_FLUSH": 1}, "did not answer"),
    ],
)
def test_cupti_trouble_is_reported_and_the_rest_recorded(out, fault, message):
    trace(out, "many", 1000, **fault)
    assert message in warnings(out)
    assert set(counts(out, "kernels")) <= {SCALE}
    assert_other_sources_recorded(out)


@pytest.mark.parametrize(
    "fault",
    [
        {"STANDIN_HANG_IN_DISABLE": 1},
        {"STANDIN_DISABLE_DROPS": 1},
        {"STANDIN_LATE_DELIVERY_MS": 20},
    ],
)
@pytest.mark.parametrize("how", ["return", "_exit", "wait"])
def test_the_last_flush_saves_all_that_is_finished(out, how, fault):
    """The last finished kernels share a buffer with one that never ends."""
    settings = {"LD_LIBRARY_PATH": STANDIN, "STANDIN_LOG": f"{out}.log"} | NEVER_ENDS | fault
    if how == "wait":
        settings["GPROF_DURATION"] = "1s"
    with recording(out, [SCENARIOS, "ending", how], **settings) as process:
        if how == "wait":
            assert process.stdout.readline() == "ready\n"
            wait_for(lambda: not list(out.glob("*.spool")))
        else:
            assert process.wait() == 0
            assert truth(out, "disable") == []
    assert counts(out, "kernels") == {SCALE: 1000}
    assert "CUPTI did not" not in warnings(out)


@pytest.mark.alone
def test_full_buffers_are_kept_while_a_flush_hangs(out):
    settings = {"LD_LIBRARY_PATH": STANDIN, "STANDIN_HANG_FROM_FLUSH": 1}
    with recording(out, [SCENARIOS, "backlog"], **settings) as process:
        assert process.stdout.readline() == "ready\n"
        wait_for(lambda: list(out.glob("*.gprof")) and counts(out, "kernels").get(SCALE, 0) > 1000)


def test_a_record_that_a_forced_flush_leaves_incomplete_is_unfinished_work(out):
    trace(out, "ending", "return", STANDIN_UNFINISHED_STOPS_WALK=1, **NEVER_ENDS)
    assert counts(out, "kernels") == {SCALE: 999}  # The last lies behind the incomplete record.
    text = warnings(out)
    assert "not reported" in text and "CUPTI could not read" not in text and "client" not in text
    assert info(out)[0]["dropped"] == 1


def test_an_unseen_client_that_takes_the_buffers_is_noticed_while_the_program_runs(out):
    settings = {"LD_LIBRARY_PATH": STANDIN, "STANDIN_STEAL_BUFFERS_AFTER": 100}
    with recording(out, [SCENARIOS, "backlog"], **settings) as process:
        assert "GPU records are missing" in process.stderr.readline()


def test_kernels_queued_behind_a_long_one_do_not_pass_for_silence(out):
    result = trace(out, "paced", 300, 0, 0, STANDIN_KERNEL_NS=8_000_000)
    assert result.stderr == "" and counts(out, "kernels") == {SCALE: 300}


@pytest.mark.parametrize(
    ("fault", "message"),
    [("STANDIN_WARNING_AFTER", "CUPTI warns: "), ("STANDIN_ERROR_AFTER", "CUPTI had an error: ")],
)
def test_cuptis_lesser_complaints_are_passed_on_and_tracing_goes_on(out, fault, message):
    (line,) = trace(out, "many", 1000, **{fault: 300}).stderr.splitlines()
    assert message in line and message in warnings(out)
    assert counts(out, "kernels") == {SCALE: 1000}


def test_a_refused_kind_of_record_costs_only_its_own(out):
    memcpy = 1  # CUPTI_ACTIVITY_KIND_MEMCPY
    (line,) = trace(out, "copies", STANDIN_REFUSE_KIND=memcpy).stderr.splitlines()
    assert "CUPTI refused to record copies: " in line
    assert {row["kind"] for row in report(out, "memcpy")} == {"PtoP", "memset"}


def test_threads_have_their_own_buffers_with_cupti_12(out):
    trace(out, "threads", 1000, LD_LIBRARY_PATH=BUILD / "standin12")
    per_thread = 9  # CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER
    assert [(e["attribute"], e["value"]) for e in truth(out, "attribute")] == [(per_thread, 1)]
    assert counts(out, "kernels") == {SCALE: 4000}


def test_a_whole_graph_is_one_operation(out):
    trace(out, "graph", GPROF_GRAPHS="whole")
    assert counts(out, "kernels") == {"[graph]": 4}
    real = truth(out, "kernel") + truth(out, "memset")
    runs = [[e for e in real if e["correlation"] == id] for id in {e["correlation"] for e in real}]
    spans = sum(max(e["end"] for e in run) - min(e["start"] for e in run) for run in runs)
    assert gpu_time_under(out, "ReplayGraph") == spans
    assert warnings(out) == ""


def test_more_launches_than_the_buffers_hold_lose_nothing_and_take_no_more_memory(out):
    result = trace(out, "soak", 11, STANDIN_LOG="", STANDIN_KERNEL_NS=100, GPROF_TRACE="cuda")
    assert result.stderr == ""
    peaks = [int(line) for line in result.stdout.split()]
    # Keeping the buffers would take 25 MB a round. A backlog may take some, on a busy machine.
    assert peaks[-1] - peaks[2] < 50_000
    assert counts(out, "kernels") == {SCALE: 1_100_000}


def test_a_kernel_that_takes_an_unloaded_ones_handle_has_its_own_name(out):
    script = """
from ctypes import CDLL, byref, c_void_p
cuda, context, module, kernel = CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(context), 0), cuda.cuCtxSetCurrent(context)
for i in range(1, 21):
    cuda.cuModuleLoadData(byref(module), b"")
    cuda.cuModuleGetFunction(byref(kernel), module, b"tuned_%02d" % i)
    print(kernel.value)
    for _ in range(i):
        assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, None, None) == 0
    cuda.cuCtxSynchronize(), cuda.cuModuleUnload(module)
"""
    handles = record(out, [sys.executable, "-c", script], LD_LIBRARY_PATH=STANDIN).stdout.split()
    assert len(set(handles)) < len(handles)
    assert counts(out, "kernels") == {f"tuned_{i:02}": i for i in range(1, 21)}


@pytest.mark.parametrize("how", ["_exit", "wait"])
def test_why_cuda_is_not_traced_is_said_without_waiting_for_an_exit(out, how):
    settings = {"LD_LIBRARY_PATH": STANDIN, "GPROF_CUPTI": "/no/such/libcupti.so"} | NEVER_ENDS
    with recording(out, [SCENARIOS, "ending", how], **settings) as process:
        if how == "wait":
            assert "no usable libcupti" in process.stderr.readline()
        else:
            assert process.wait() == 0
    assert "no usable libcupti" in warnings(out)


def test_a_cupti_that_is_too_old_for_the_gpu_gives_way_to_a_newer_one(out, tmp_path):
    old = tmp_path / "old"
    old.mkdir()
    for name in ("libcuda.so.1", "libcudart.so.13"):
        shutil.copy(STANDIN / name, old)
    (old / "old.c").write_text(
        "int cuptiGetVersion(int* version) { *version = 18; return 0; }\n"
        "int cuptiSubscribe(void) { return 2; }\n"
    )
    rest = [
        "-Wl,--no-as-needed",
        BUILD / "standin12/libcupti.so.12",
        f"-Wl,-rpath,{BUILD}/standin12",
    ]
    run(["cc", "-shared", "-fPIC", "old.c", "-o", "libcupti.so.13", *rest], cwd=old)
    (tmp_path / "toolkit/lib").mkdir(parents=True)
    newer = shutil.copy(STANDIN / "libcupti.so.13", tmp_path / "toolkit/lib")
    variables = {"LD_LIBRARY_PATH": old, "CUDA_HOME": tmp_path / "toolkit", "GPROF_LOG": "debug"}
    log = trace(out, "many", 10, **variables).stderr
    assert f"{old}/libcupti.so.13 refused" in log and f"tracing CUDA with {newer}" in log
    assert counts(out, "kernels") == {SCALE: 10} and warnings(out) == ""


def test_closing_descriptors_under_cuda_loses_nothing(out):
    trace(out, "many", 1000, STANDIN_CLOSE_FDS_AFTER=10, STANDIN_LOG="/dev/null")
    assert counts(out, "kernels") == {SCALE: 1000}


@pytest.mark.parametrize(
    ("fault", "phrases"),
    [
        ({"GPROF_CUPTI": "/no/such/libcupti.so"}, ["/no/such/libcupti.so", "pip install"]),
        ({"STANDIN_SUBSCRIBE_ERROR": 15}, ["could not start", "NOT_INITIALIZED", str(STANDIN)]),
        ({"STANDIN_SUBSCRIBE_ERROR": 2}, ["too old for this GPU", str(STANDIN), "a newer one"]),
        ({"STANDIN_SUBSCRIBE_ERROR": 39}, ["another tool has subscribed"]),
    ],
)
def test_cuda_that_cannot_be_traced_is_explained_everywhere(out, fault, phrases):
    (message,) = trace(out, "many", 10, **fault).stderr.splitlines()
    assert all(phrase in message for phrase in ["CUDA is not traced", *phrases])
    for name in ("kernels", "nvtx", "cpu"):
        assert phrases[0] in gpuprof("summary", out, "--report", name).stderr
    assert_other_sources_recorded(out)


def test_cupti_is_found_in_pips_layout(out, tmp_path):
    runtime, cupti = tmp_path / "nvidia/cuda_runtime/lib", tmp_path / "nvidia/cuda_cupti/lib"
    shutil.copytree(BUILD / "standin12", runtime)
    cupti.mkdir(parents=True)
    (runtime / "libcupti.so.12").rename(cupti / "libcupti.so.12")
    result = trace(out, "many", 10, LD_LIBRARY_PATH=runtime, GPROF_LOG="debug")
    assert "cuda_cupti/lib/libcupti.so.12" in result.stderr
    assert counts(out, "kernels") == {SCALE: 10}


@pytest.mark.parametrize(
    "absence",
    [
        {"STANDIN_INIT_ERROR": 100},
        {"STANDIN_INIT_ERROR": 100, "GPROF_CUPTI": "/no/such/libcupti.so"},
        {"GPROF_TRACE": "-cuda"},
    ],
)
def test_without_cuda_the_rest_records_in_silence(out, absence):
    assert trace(out, "many", 10, **absence).stderr == warnings(out) == ""
    assert counts(out, "kernels") == {}
    assert_other_sources_recorded(out)
