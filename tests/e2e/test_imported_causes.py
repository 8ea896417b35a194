"""Conclusions about torch.profiler's files, each from a pattern that a public recording has."""

from e2e.foreign_files import launch, span, write
from support import gpuprof, report


def text_of_summary(*arguments):
    return " ".join(gpuprof("summary", *arguments).stdout.split())


def test_a_wait_after_an_upload_is_that_copys(tmp_path):
    events = []
    for step in range(20):
        now, number = 2000 * step, 3 * step + 1
        copy = {"correlation": number + 1, "stream": 9, "bytes": 8}
        events += [
            *launch("gemm", now, now + 5, 1000, number),
            span("cpu_op", "aten::copy_", now + 10, 1010),
            span("cuda_runtime", "cudaMemcpyAsync", now + 11, 2, correlation=number + 1),
            span("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", now + 1006, 1, 0, 9, **copy),
            span("cuda_runtime", "cudaStreamSynchronize", now + 14, 1000, correlation=number + 2),
        ]
    findings = report(write(tmp_path / "t.json", events), "advice")
    [wait] = [row for row in findings if row["site"] == "[in aten::copy_]"]
    assert wait["rule"] == "sync-copies" and "a copy of 8 B to the GPU" in wait["message"]


def test_the_python_code_of_a_custom_operator_is_part_of_launching(tmp_path):
    events = []
    for layer in range(50):
        now = 100 * layer
        events += [
            span("python_function", "layer.py(7): forward", now, 99),
            span("cpu_op", "vllm::moe_forward", now + 1, 97),
            span("python_function", "experts.py(9): apply", now + 90, 6),
            *launch("gemm", now + 92, now + 97, 10, layer + 1),
        ]
    findings = report(write(tmp_path / "t.json", events), "advice")
    assert [row["rule"] for row in findings] == ["launch-bound"]


def test_the_line_that_opens_an_old_files_step_is_not_blamed_for_it(tmp_path):
    events = []
    for step in range(5):
        now = 10_000 * step
        stepping, forward = {"Call_stack": "a.py(54): main"}, {"Call_stack": "a.py(46): main"}
        events += [
            span("Operator", f"ProfilerStep#{step}", now, 10_000, **stepping),
            span("Operator", "aten::mm", now + 9000, 100, **forward),
            *launch("gemm", now + 9010, now + 9020, 500, step + 1),
        ]
    trace = write(tmp_path / "t.json", events)
    assert report(trace, "path")[0]["site"].startswith("main (a.py:46)")
    assert len(report(trace, "steps")) == 5


def test_work_that_the_gpu_starts_late_is_not_passed_over(tmp_path):
    events = [*launch("gemm", 0, 5000, 2000, 1), *launch("gemm", 10, 7000, 3000, 2)]
    said = text_of_summary(write(tmp_path / "t.json", events))
    assert "No findings, but nothing shows what the GPU did for 5.00 ms" in said


def test_waits_for_requests_within_a_few_steps_make_no_service(tmp_path):
    events = [span("user_annotation", f"ProfilerStep#{n}", 10_000 * n, 10_000) for n in range(3)]
    events += [span("user_annotation", "## Request wait() ##", 2000 * n + 5, 70) for n in range(15)]
    said = text_of_summary(write(tmp_path / "t.json", events))
    assert "3 steps" in said and "requests" not in said


def test_a_rank_whose_recording_begins_late_is_said_to(tmp_path):
    for rank, start in enumerate([0, 8000]):
        events = [
            span("user_annotation", "ProfilerStep#1", start, 10_000 - start),
            span("user_annotation", "gloo:all_reduce", start + 1000, 8100 - start),
        ]
        write(tmp_path / f"job/{rank}.json", events, distributedInfo={"rank": rank})
    said = text_of_summary(tmp_path / "job")
    assert "rank 1 caused 8.00 ms of that, but its recording began 8.00 ms late" in said
