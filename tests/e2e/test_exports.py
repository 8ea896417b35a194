"""The files of `gpuprof convert`, from an nvcc-built program on the stand-ins."""

import csv
import io
import json
import re
from collections import Counter

import pytest
from support import BUILD, GPUPROF, STANDIN, gpuprof, record, report, run

PROGRAM = r"""
#include <nvtx3/nvToolsExt.h>

template <typename T>
__global__ void scale(T* data) { data[threadIdx.x] *= 2; }

__attribute__((noinline)) void forward(float* data) {
  for (int i = 0; i < 30; ++i) scale<<<4, 64, 128>>>(data);  // forward's launch
}

static void backward(float* data) {
  for (int i = 0; i < 10; ++i) scale<<<4, 64, 128>>>(data);  // backward's launch
}

int main(int argc, char** argv) {
  float host[64] = {}, *data;
  cudaMalloc(&data, sizeof host);
  nvtxRangePushA("step");
  cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice);  // the copy
  forward(data);
  backward(data);
  nvtxRangePop();
  cudaDeviceSynchronize();
  for (int i = 1; i < argc; ++i) nvtxRangeEnd(nvtxRangeStartA(argv[i]));
}
"""

SUFFIXES = ["gpu_stacks.txt", "stacks.txt", "summary.txt", "trace.json", "wall_stacks.txt"]


def site(function, comment):
    line = PROGRAM[: PROGRAM.index(comment)].count("\n") + 1
    return f"{function} (net.cu:{line})"


def record_rank(folder, command, rank):
    ranks = {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": 2, "GPROF_RUN": "job"}
    record(folder, command, LD_LIBRARY_PATH=STANDIN, **ranks)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("net")
    (folder / "net.cu").write_text(PROGRAM)
    nvcc = (BUILD / "deps/cuda").resolve() / "bin/nvcc"
    run([nvcc, "-O2", "-g", "-cudart", "shared", "net.cu", "-o", "net"], cwd=folder)
    return folder / "net"


@pytest.fixture(scope="module")
def traces(program, tmp_path_factory):
    """Rank 0 has one process and rank 1 has two."""
    folder = tmp_path_factory.mktemp("traces")
    record_rank(folder, [program], 0)
    record_rank(folder, ["sh", "-c", f"{program}; {program}"], 1)
    return folder


def events_of(path):
    return json.loads(path.read_text())["traceEvents"]


def test_each_rank_gets_its_files_with_its_children(traces, tmp_path):
    gpuprof("convert", traces, "-o", tmp_path / "new/folder")
    written = sorted(path.name for path in (tmp_path / "new/folder").iterdir())
    assert written == [f"rank{rank}_{suffix}" for rank in (0, 1) for suffix in SUFFIXES]
    for rank, kernels in [(0, 40), (1, 80)]:
        events = events_of(tmp_path / f"new/folder/rank{rank}_trace.json")
        assert sum(event.get("cat") == "kernel" for event in events) == kernels
        summary = (tmp_path / f"new/folder/rank{rank}_summary.txt").read_text()
        assert re.search(rf"void scale<float>\(float\*\) +{kernels} ", summary)


def test_merge_and_format_choose_the_files(traces, tmp_path):
    gpuprof("convert", traces, "-o", tmp_path, "--merge", "--format", "chrome,summary", "--by=rank")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all_summary.txt", "all_trace.json"]
    events = events_of(tmp_path / "all_trace.json")
    assert len({event["pid"] for event in events if event.get("cat") == "kernel"}) == 3
    assert re.search(r"\n +1  void scale.* 80 ", (tmp_path / "all_summary.txt").read_text())


def test_each_function_has_its_own_launches(traces, tmp_path):
    rows = report(traces, "launches", "--rank", "0")
    assert {row["site"]: row["count"] for row in rows} == {
        site("forward", "forward's launch"): 30,
        site("backward", "backward's launch"): 10,
        site("main", "the copy"): 1,
    }

    gpuprof("convert", traces, "-o", tmp_path, "--rank", "0")
    weights = Counter()
    for line in (tmp_path / "rank0_gpu_stacks.txt").read_text().splitlines():
        stack, weight = line.rsplit(" ", 1)
        frames = stack.split(";")
        if frames[-2:] == ["cudaMemcpy", "Memcpy HtoD (Pageable -> Device)"]:
            weights[frames[-3]] += int(weight)
        else:
            assert frames[-2:] == ["cudaLaunchKernel", "void scale<float>(float*)"]
            weights[frames[frames.index("main") + 1]] += int(weight)
    assert weights == {row["site"].split()[0]: row["total_ns"] for row in rows}


def test_the_timeline_agrees_with_the_tables(traces, tmp_path):
    gpuprof("convert", traces, "-o", tmp_path, "--merge")
    events = events_of(tmp_path / "all_trace.json")
    totals = Counter()
    for event in events:
        totals[event.get("cat")] += round(event.get("dur", 0) * 1000)
    totals["calls"] = totals["cuda_runtime"] + totals["cuda_driver"]
    tables = {"kernel": "kernels", "gpu_memcpy": "memcpy", "calls": "api"}
    for category, name in (tables | {"user_annotation": "nvtx"}).items():
        assert totals[category] == sum(row["total_ns"] for row in report(traces, name)) > 0
    assert report(traces, "nvtx")[0]["gpu_ns"] == totals["kernel"] + totals["gpu_memcpy"]

    launches = {e["args"]["correlation"]: e for e in events if e.get("cat") == "cuda_runtime"}
    starts = {event["id"]: event for event in events if event["ph"] == "s"}
    ends = {(e["pid"], e["tid"], e["ts"]): e["id"] for e in events if e["ph"] == "f"}
    for kernel in (event for event in events if event.get("cat") == "kernel"):
        arguments = kernel["args"]
        assert (arguments["grid"], arguments["block"]) == ([4, 1, 1], [64, 1, 1])
        assert arguments["shared memory"] >= 128
        launch = launches[arguments["correlation"]]
        arrow = starts[ends[kernel["pid"], kernel["tid"], kernel["ts"]]]
        assert all(arrow[key] == launch[key] for key in ("pid", "tid", "ts"))
        assert re.search(";main;(for|back)ward;", launch["args"]["stack"])


def test_names_stay_text(program, tmp_path):
    text = ['"q", \\ ;', "two\nlines", "</script>", "=1+1", "\x1b[31mred", "é漢"]
    record_rank(tmp_path, [program, *text, "bad\udcff"], 0)
    expected = {*text, "bad\ufffd", "step"}
    assert {row["name"] for row in report(tmp_path, "nvtx")} == expected

    gpuprof("convert", tmp_path)
    events = events_of(tmp_path / "rank0_trace.json")
    assert {event["name"] for event in events if event.get("cat") == "user_annotation"} == expected
    for table in [(tmp_path / "rank0_summary.txt").read_text(), gpuprof("info", tmp_path).stdout]:
        assert "\x1b" not in table
        assert not any(line.startswith("lines") for line in table.splitlines())

    sheet = gpuprof("summary", tmp_path, "--report", "nvtx", "--format", "csv").stdout
    cells = {row["name"] for row in csv.DictReader(io.StringIO(sheet))}
    assert cells ^ expected == {"=1+1", "'=1+1", "\x1b[31mred", "\ufffd[31mred"}


def test_a_failed_export_leaves_the_old_file(traces, tmp_path):
    (tmp_path / "rank0_trace.json").write_text("earlier")
    result = run(["prlimit", "--fsize=2000", GPUPROF, "convert", traces, "-o", tmp_path], status=1)
    assert re.fullmatch(r"gpuprof: cannot write .*_trace.json: File too large\n", result.stderr)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]

    result = gpuprof("convert", traces, "-o", tmp_path / "rank0_trace.json/x", status=1)
    assert "choose another with -o" in result.stderr
    result = run(["sh", "-c", f"{GPUPROF} summary {traces} >/dev/full"], status=1)
    assert "No space left" in result.stderr
