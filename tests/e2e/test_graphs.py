"""Work in CUDA graphs is charged to the line, range and operator that captured it."""

import re
from collections import Counter

import pytest
from e2e.standin_runs import database, on_standins, script_on_standins, truth
from support import BUILD, PROGRAMS, by, counts, report, stacks, warnings

pytestmark = pytest.mark.quick

MATMUL, SOFTMAX, REPLAYS = 70_000, 30_000, 5
TIMES = {"STANDIN_KERNEL_NS": f"Matmul={MATMUL},Softmax={SOFTMAX},1000"}
ALL_THE_TIME, ONLY_REPLAYS = {}, {"GPROF_CAPTURE": "profiler-api"}
CUPTI_12 = {"LD_LIBRARY_PATH": BUILD / "standin12"}


def trace(out, scenario, **variables):
    result = on_standins(out, [PROGRAMS / "graph_scenarios", scenario], **TIMES, **variables)
    assert result.stderr == ""


def function_of(site):
    return re.match(r"\w+", site)[0]


def by_function(out):
    """How often each kind of work ran, by the function that it is charged to."""
    found = Counter()
    for row in report(out, "launches"):
        found[function_of(row["site"]), function_of(row["name"])] += row["count"]
    return found


@pytest.mark.parametrize("settings", [ALL_THE_TIME, ONLY_REPLAYS, CUPTI_12], ids=str)
def test_each_node_has_the_line_and_ranges_that_captured_it(out, settings):
    trace(out, "model", **settings)
    assert by_function(out) == {
        ("Attention", "Matmul"): REPLAYS,
        ("Attention", "Softmax"): REPLAYS,
        ("FeedForward", "Matmul"): REPLAYS,
        ("MoveCache", "Memcpy"): REPLAYS,
        ("MoveCache", "Memset"): REPLAYS,
    }
    launched_at = {row["launch_site"] for row in report(out, "launches", "--by", "launch-site")}
    assert [function_of(site) for site in launched_at] == ["Serve"]

    whole = sum(e["end"] - e["start"] for e in truth(out, "kernel", "memcpy", "memset"))
    expected = {
        "main": whole,  # It holds both the capture and the launches, and counts the work once.
        "step": whole,
        "layer": REPLAYS * (2 * MATMUL + SOFTMAX),  # The copies were another thread's.
        "attention": REPLAYS * (MATMUL + SOFTMAX),
        "feed-forward": REPLAYS * MATMUL,
    }
    assert {row["name"]: row["gpu_ns"] for row in report(out, "nvtx")} == expected
    assert warnings(out) == ""


def test_a_window_that_opens_after_a_launch_has_its_work_in_the_tree(out):
    trace(out, "model")
    query = "SELECT max(start) FROM CUPTI_ACTIVITY_KIND_KERNEL"
    [(last_kernel,)] = database(out).execute(query).fetchall()
    window = ["--from", f"{last_kernel}ns"]
    assert by(report(out, "nvtx", *window), "name")["layer"]["gpu_ns"] == MATMUL
    tree = report(out, "tree", *window)
    assert [row["gpu_ns"] for row in tree if row["path"].endswith("layer")] == [MATMUL]


def test_exports_and_the_tree_follow_the_capture_too(out):
    trace(out, "model")
    under = Counter()
    for frames, weight in stacks(out, "rank0_gpu_stacks.txt"):
        under.update({function_of(frame): weight for frame in frames if frame[0].isalpha()})
    assert (under["Attention"], under["Serve"]) == (REPLAYS * (MATMUL + SOFTMAX), 0)

    paths = {row["path"]: row["gpu_ns"] for row in report(out, "tree")}
    [replayed] = [path for path in paths if re.search("step.*layer.*attention", path)]
    assert paths[replayed] == REPLAYS * (MATMUL + SOFTMAX)

    query = """
        SELECT count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL
        JOIN GPUPROF_GRAPH_NODES USING (globalPid, graphNodeId)
        JOIN CUDA_CALLCHAINS AS frame ON frame.id = callchainId
        JOIN StringIds AS name ON name.id = frame.symbol WHERE name.value LIKE 'FeedForward%'
    """
    assert database(out).execute(query).fetchall() == [(REPLAYS,)]


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("nested", {("FeedForward", "Matmul"): 2 * REPLAYS, ("AddByHand", "Softmax"): REPLAYS}),
        ("updated", {("FirstVersion", "Matmul"): REPLAYS, ("FeedForward", "Matmul"): 2 * REPLAYS}),
        ("rebuilt", {("FirstVersion", "Matmul"): 25, ("FeedForward", "Matmul"): 75}),
        ("beside", {("FeedForward", "Matmul"): REPLAYS, ("LaunchEagerly", "Eager"): 1}),
    ],
)
def test_origins_follow_clones_updates_and_reused_handles(out, scenario, expected):
    trace(out, scenario)
    assert by_function(out) == expected
    assert warnings(out) == ""


def test_threads_may_destroy_and_instantiate_at_once(out):
    trace(out, "threads", STANDIN_CALLBACK_NS=3000)
    assert by_function(out) == {("AddByHand", "Softmax"): 6000}


def test_a_flight_recording_has_no_work_from_the_time_that_it_discarded(out):
    # With a kernel always unfinished, CUPTI keeps its buffer, and the first records come last.
    script = """
        launch, events = kernel("work"), [new_event(), new_event()]
        for turn in range(100):
            launch()
            cuda.cuEventRecord(events[turn % 2], None)
            cuda.cuEventSynchronize(events[1 - turn % 2])
        cuda.cuCtxSynchronize()
    """
    script_on_standins(out, script, GPROF_KEEP_LAST="300ms", STANDIN_KERNEL_NS=20_000_000)
    by_site = {row["site"]: row["count"] for row in report(out, "launches")}
    assert by_site.pop("[no launch]", 0) <= 2  # Those that were in the queue.
    assert 0 < sum(by_site.values()) < 100


def test_a_launch_beside_a_capture_is_still_owed_its_record(out):
    trace_lost = {"STANDIN_ZERO_TIMES_EVERY": 1}
    on_standins(out, [PROGRAMS / "graph_scenarios", "beside"], **trace_lost)
    assert re.search(rf"launches not reported by the GPU.*: {REPLAYS + 1}\b", warnings(out))


def test_a_memset_that_runs_as_a_kernel_is_no_computation(out):
    trace(out, "model", STANDIN_MEMSET_KERNELS=1)
    assert counts(out, "kernels")["memset32"] == REPLAYS
    copies = [e for e in truth(out, "kernel", "memcpy", "memset") if "_Z" not in e.get("name", "")]
    [row] = report(out, "gpu")
    assert row["copy_ns"] == sum(e["end"] - e["start"] for e in copies)


def test_whole_graphs_give_one_operation_for_each_launch(out):
    trace(out, "model", GPROF_GRAPHS="whole")
    assert counts(out, "kernels") == {"[graph]": REPLAYS}
    [row] = report(out, "launches")
    assert function_of(row["site"]) == "Serve"
    assert row["total_ns"] >= REPLAYS * (2 * MATMUL + SOFTMAX)
    assert by(report(out, "nvtx"))["step"]["gpu_ns"] == row["total_ns"]
    assert warnings(out) == ""


@pytest.mark.parametrize("settings", [ALL_THE_TIME, ONLY_REPLAYS], ids=str)
def test_pytorch_operators_get_the_time_of_what_they_captured(out, settings):
    script = """
        import torch

        stream = new_stream()
        matmul = kernel("Matmul", stream)

        @torch.library.custom_op("app::project", mutates_args=())
        def project(x: torch.Tensor) -> torch.Tensor:
            matmul()
            return x.clone()

        def model():
            with torch.profiler.record_function("decoder"):
                project(torch.ones(1))

        graph = capture(stream, model)
        cuda.cuProfilerStart()
        for _ in range(5):
            cuda.cuGraphLaunch(graph, stream)
        cuda.cuCtxSynchronize()
        cuda.cuProfilerStop()
    """
    script_on_standins(out, script, GPROF_TRACE="+torch", **TIMES, **settings)
    on_gpu = {row["name"]: row["gpu_ns"] for row in report(out, "ops") if row["gpu_ns"]}
    assert on_gpu == {"decoder": 5 * MATMUL, "app::project": 5 * MATMUL}
    [row] = report(out, "launches")
    assert row["site"].startswith("project (app.py:10")
