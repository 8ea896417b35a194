"""What ranges hold, how they are named and listed, and what counts as communication."""

import json

import pytest
from e2e.foreign_files import launch, span, write
from support import by, counts, gpuprof, report

US = 1000


def gpu_times(path, name):
    return {row["name"]: row["gpu_ns"] // US for row in report(path, name)}


@pytest.mark.parametrize(
    ("inner", "node"),
    [("gradients", "autograd::engine::evaluate_function: MmBackward0"), ("## backward ##", None)],
)
def test_a_range_holds_the_work_of_the_autograd_thread_and_of_no_other(tmp_path, inner, node):
    """Thread 8 runs the backward pass, and thread 9 loads ahead."""
    events = [
        span("user_annotation", "whole", 0, 1000),
        *launch("forward", 10, 20, 1, 1),
        span("user_annotation", inner, 100, 500),
        *launch("backward", 200, 210, 20, 2, tid=8),
        *launch("decode", 300, 310, 300, 3, tid=9),
        *launch("decode", 700, 710, 300, 4, tid=9),
    ]
    events += [span("cpu_op", node, 190, 30, tid=8)] if node else []
    path = write(tmp_path / "t.json", events)
    assert gpu_times(path, "nvtx") == gpu_times(path, "tree") == {"whole": 21, inner: 20}


def test_counters_are_grouped_and_other_numbers_are_not(tmp_path):
    names = ["phase 1", "phase 2", "phase 3", *(f"conv{n}" for n in range(5))]
    for step in range(8):
        names += [f"all2all {step}", f"req{step}", *(f"layer {n}" for n in range(5))]
    events = [span("user_annotation", name, 10 * i, 5) for i, name in enumerate(names)]
    path = write(tmp_path / "t.json", events)
    wanted = dict.fromkeys(names[:8], 1) | dict.fromkeys(["all2all N", "reqN", *names[-5:]], 8)
    assert counts(path, "nvtx") == counts(path, "tree") == wanted
    assert counts(path, "nvtx", "--raw-names").keys() == set(names)


COMMUNICATION = [
    "ncclDevKernel_Generic_4(ncclDevKernelArgsStorage<4096ul>)",
    "rccl_main_kernel(ncclDevComm*, unsigned long, ncclWork*)",
    "void vllm::cross_device_reduce_1stage<__half, 8>(vllm::RankData*)",
    "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)",
    "void tensorrt_llm::kernels::oneShotAllReduceKernel<__half, 2>(AllReduceParams)",
    "void deep_ep::intranode::dispatch<8, 768>(int4*)",
]
COMPUTATION = [
    "small_reduce_kernel(float*)",
    "void scale<AllReduceParams>(ncclDevComm*)",
    "triton_poi_fused_all_reduce_add_0",
    "all_gather_gemm_kernel",
    "void at::native::_scatter_gather_elementwise_kernel<128, 4>(int)",
    "pack_halo(float*)",
]


def test_communication_kernels_and_the_time_that_they_are_exposed(tmp_path):
    """Each lasts a power of two, so the sum tells which ones counted."""
    events = []
    for number, name in enumerate(COMMUNICATION + COMPUTATION):
        events += launch(name, number, 100 * 2**number, 100 * 2**number, number + 1)
    hiding = launch("gemm", 20, 3200, 1000, 99)
    hiding[1]["tid"] = hiding[1]["args"]["stream"] = 10
    path = write(tmp_path / "t.json", events + hiding)
    [row] = report(path, "gpu")
    assert (row["comm_ns"], row["exposed_comm_ns"]) == (6300 * US, 5300 * US)
    assert "1.3% of the time (5.30 ms) is exposed communication" in gpuprof("summary", path).stdout
    [row] = report(path, "gpu", "--comm-kernels", "^pack_h|nothing", "--comm-kernels", "*small*")
    assert row["comm_ns"] == (6300 + 6400 + 204800) * US
    assert (
        "a regular expression" in gpuprof("summary", path, "--comm-kernels", "(", status=2).stderr
    )


def test_each_event_has_its_depth_self_time_and_idle_time(tmp_path):
    """Three launches and then their three kernels, with an operator after each of the six."""
    events = [span("user_annotation", "all", 0, 1000), span("cpu_op", "before", 1, 2)]
    for number in range(3):
        called, started = 10 + 20 * number, 100 + 100 * number
        events += launch(f"k{number}", called, started, 60, number + 1)
        events += [span("cpu_op", "op", called + 5, 5), span("cpu_op", "op", started + 10, 80)]
        events += [span("cpu_op", "child", started + 20, 10)]
    path = write(tmp_path / "t.json", events)

    def each(name, *columns, options=()):
        rows = report(path, name, "--each", *options)
        scale = [US if key.endswith("_ns") else 1 for key in columns]
        rows = [row for row in rows if row["name"] != "child"]
        return [tuple(row[key] // unit for key, unit in zip(columns, scale)) for row in rows]

    assert each("ops", "start_ns", "depth", "self_ns", "idle_ns") == [
        (1, 0, 2, 0),
        (15, 1, 5, 0),
        (35, 2, 5, 0),
        (55, 3, 5, 0),
        (110, 2, 70, 30),
        (210, 1, 70, 30),
        (310, 0, 70, 0),
    ]
    assert each("kernels", "start_ns", "depth", "idle_ns", "queued_ns") == [
        (100, 2, 0, 90),
        (200, 1, 40, 170),
        (300, 0, 40, 250),
    ]
    assert each("nvtx", "duration_ns", "gpu_ns", "idle_ns") == [(1000, 180, 80)]
    assert each("ops", "depth", options=("--sort", "depth", "--limit", 2)) == [(3,), (2,)]
    assert "kernels, ops or nvtx" in gpuprof("summary", path, "--each", status=2).stderr


@pytest.mark.parametrize("width", [40, 80, 120])
def test_different_names_never_print_alike(tmp_path, width):
    filler = "_".join(["GRVW8"] * 30)
    names = [f"Cijk_{filler}_MT{size}_{filler}" for size in ("32x64", "64x64", "128x64")]
    names += [
        f"void ns::scale<float>({', '.join(['long'] * 30)}, {last})" for last in ("int", "char")
    ]
    names += [f"k({'x' * 200}{mark})" for mark in "+-/"]
    events = [e for n, name in enumerate(names) for e in launch(name, n, 100 * n + 50, 10, n + 1)]
    path = write(tmp_path / "t.json", events)
    lines = gpuprof("summary", path, "--report", "kernels", COLUMNS=width).stdout.splitlines()[3:]
    assert len(set(lines)) == len(names)
    assert max(map(len, lines)) <= width
    assert width == 40 or all(word in "".join(lines) for word in ("[MT128x64]", "[char]"))


def test_empty_reports_do_not_call_the_run_empty(tmp_path):
    path = write(tmp_path / "t.json", launch("k", 0, 5, 10, 1))
    gpuprof("convert", path, "-o", tmp_path, "--format", "summary", "--report", "nvtx,ops")
    assert (tmp_path / "rank0_summary.txt").read_text().endswith("No rows.\n")


def test_diff_shows_idle_time_and_communication_and_gates_them_on_request(tmp_path):
    def run_with(folder, load, first):
        events = []
        for number in range(3):
            start = 200_000 * number
            events += [
                *launch("k", start, start + 5, 200_000 - load - 10, number + 1),
                span("user_annotation", f"load {first + number}", start + 200_000 - load, load),
                span("user_annotation", "gloo:all_reduce", start, load, tid=8),
            ]
        return write(tmp_path / folder / "t.json", events)

    a, b = run_with("a", 10_000, 0), run_with("b", 60_000, 50)
    tables = json.loads(gpuprof("diff", a, b, "--format", "json").stdout)
    totals = by(tables["totals"])
    assert (totals["idle"]["change_ns"], totals["idle"]["verdict"]) == (100_000 * US, "slower")
    idle, mpi = tables["idle"][0], tables["mpi"][0]
    assert (idle["cause"], idle["name"], idle["change_ns"]) == ("host", "load N", 100_000 * US)
    assert (mpi["name"], mpi["change_ns"]) == ("gloo:all_reduce", 150_000 * US)
    assert by(tables["nvtx"])["load N"]["verdict"] == "slower"
    failed = gpuprof("diff", a, b, "--fail-above", "5%", status=3).stderr
    assert "idle time" not in failed
    failed = gpuprof("diff", a, b, "--fail-above", "5%", "--report", "idle", status=3).stderr
    assert "failed: GPU idle time grew by 100 ms" in failed
