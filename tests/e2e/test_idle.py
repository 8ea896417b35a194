"""Why the GPU is idle, for real programs on the stand-ins, and the verdict that says so."""

import json
import re
import sys

import pytest
from e2e.standin_runs import script_on_standins, truth
from support import PROGRAMS, ROOT, STANDIN, by, gpuprof, record, report

MS = 1_000_000
SOURCE = (ROOT / "tests/programs/cuda_scenarios.cu").read_text().splitlines()
NAP = f"NapsAndSpins (cuda_scenarios.cu:{SOURCE.index('  usleep(nap_us);') + 1})"


def starved(out, nap_ms):
    command = [PROGRAMS / "cuda_scenarios", "starved", nap_ms * 1000]
    record(out, command, LD_LIBRARY_PATH=STANDIN, STANDIN_LOG=f"{out}.log")


def host_idle(out):
    return [row for row in report(out, "idle") if row["cause"] == "host"]


@pytest.mark.alone
@pytest.mark.parametrize("nap_ms", [2, 80])
def test_a_sleep_with_no_range_around_it_is_charged_to_its_line(out, nap_ms):
    starved(out, nap_ms)
    rows = host_idle(out)
    (nap,) = [row for row in rows if row["name"] == "usleep"]
    assert (nap["site"], nap["count"]) == (NAP, 5)
    assert nap["idle_ns"] >= 5 * nap_ms * MS
    spin = sum(row["idle_ns"] for row in rows if re.match(r"Burn \(scenario.h", row["site"]))
    assert spin > 5 * 20 * MS * 0.7
    assert ("gpu-gaps", NAP) in [(row["rule"], row["site"]) for row in report(out, "advice")]

    with open(f"{out}.log") as log:
        kernels = [entry for entry in map(json.loads, log) if entry["event"] == "kernel"]
    (gpu,) = report(out, "gpu")
    assert gpu["busy_ns"] == sum(kernel["end"] - kernel["start"] for kernel in kernels)


@pytest.mark.alone
def test_python_waiting_for_its_input_is_charged_to_its_line(out, tmp_path):
    script = tmp_path / "feed.py"
    script.write_text("""\
import ctypes, queue, threading, time
cuda, batches, buffer = ctypes.CDLL("libcudart.so.13"), queue.Queue(), ctypes.c_void_p()
cuda.cudaMalloc(ctypes.byref(buffer), 64)
for _ in range(4):
    cuda.cudaMemset(buffer, 0, 64)
    time.sleep(0.01)
    threading.Timer(0.04, batches.put, [1]).start()
    batches.get()
""")
    record(out, [sys.executable, script], LD_LIBRARY_PATH=STANDIN)
    at = {
        line: sum(r["idle_ns"] for r in host_idle(out) if r["site"] == f"<module> (feed.py:{line})")
        for line in (6, 7, 8)
    }
    assert at[6] > 3 * 9 * MS
    assert at[8] > 0 and at[7] + at[8] > 3 * 38 * MS


@pytest.mark.parametrize("width", [80, 120])
def test_the_summary_opens_with_the_verdict_and_fits_the_terminal(out, width):
    starved(out, 400)  # The naps must outlast the time that a busy machine takes from the spins.
    lines = gpuprof("summary", out, "--limit", 1, COLUMNS=width).stdout.splitlines()
    (gpu,) = report(out, "gpu")
    assert lines[2].startswith(f"GPU busy {gpu['percent']:.1f}% of ")
    assert lines[3].endswith(f"idle, host in {NAP}")
    assert "idle, host " in lines[4]  # --limit is for the tables.
    assert max(len(line) for line in lines[1:] if "$ gpuprof whatif" not in line) <= width


def kernels_by_name(out, script, kernel_ns):
    script_on_standins(out, script, STANDIN_KERNEL_NS=kernel_ns)
    return by(truth(out, "kernel"))


def stream_waits(out, *arguments):
    return [row for row in report(out, "idle", *arguments) if row["cause"] == "stream_wait"]


def assert_waited(out, row, awaited, waiter):
    """On the stand-ins, work starts just as the last thing that it waited for ends."""
    assert waiter["start"] == awaited["end"]
    [launch] = [
        call
        for call in truth(out, "call")
        if call["correlation"] == waiter["correlation"] and not call["nested"]
    ]
    assert row["idle_ns"] == pytest.approx(awaited["end"] - launch["end"], rel=0.1)


@pytest.mark.parametrize("order", ["awaited, bystander", "bystander, awaited"])
def test_the_record_tells_the_awaited_kernel_from_one_that_ends_with_it(out, order):
    script = f"""
        awaited, bystander, gated, waiting = (new_stream() for _ in range(4))
        gate, done = new_event(), new_event()
        kernel("early", waiting)()
        kernel("gate", gated)()
        cuda.cuEventRecord(gate, gated)
        for stream in {order}:
            cuda.cuStreamWaitEvent(stream, gate, 0)
            kernel("producer" if stream is awaited else "unrelated", stream)()
        cuda.cuEventRecord(done, awaited)
        cuda.cuStreamWaitEvent(waiting, done, 0)
        kernel("consumer", waiting)()
        cuda.cuCtxSynchronize()
    """
    kernels = kernels_by_name(out, script, f"gate={500 * MS},1000")
    assert kernels["producer"]["end"] == kernels["unrelated"]["end"]
    [row] = stream_waits(out, "--by", "stream")
    waited_for = f"producer on stream {kernels['producer']['stream']}"
    assert (row["stream"], row["waited_for"]) == (kernels["consumer"]["stream"], waited_for)
    assert row["site"] == "<module> (app.py:13)"
    assert_waited(out, row, kernels["producer"], kernels["consumer"])
    text = gpuprof("summary", out, "--by", "stream").stdout
    assert f"\n  waited for {waited_for}\n" in text and "inferred" not in text


def test_a_gpu_that_waits_for_another_names_its_kernel(out):
    script = """
        done = new_event()
        kernel("producer")()
        cuda.cuEventRecord(done, None)
        cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 1))
        kernel("early")()
        cuda.cuStreamWaitEvent(None, done, 0)
        kernel("consumer")()
        cuda.cuCtxSynchronize()
    """
    kernels = kernels_by_name(out, script, f"producer={500 * MS},1000")
    [row] = stream_waits(out)
    assert row["waited_for"] == f"producer on stream {kernels['producer']['stream']} of device 0"
    assert_waited(out, row, kernels["producer"], kernels["consumer"])
    assert "idle, awaiting a stream for <module> (app.py:9)" in gpuprof("summary", out).stdout


def test_the_legacy_stream_and_a_blocking_one_wait_for_each_other(out):
    script = """
        blocking = new_stream(blocking=True)
        kernel("early", LEGACY)()
        kernel("first", blocking)()
        kernel("second", LEGACY)()
        kernel("third", blocking)()
        cuda.cuCtxSynchronize()
    """
    kernels = kernels_by_name(out, script, f"first={500 * MS},second={7 * MS},1000")
    rows = by(stream_waits(out, "--by", "stream"), "waited_for")
    first, second = (f"{name} on stream {kernels[name]['stream']}" for name in ("first", "second"))
    assert set(rows) == {first, second}
    assert_waited(out, rows[first], kernels["first"], kernels["second"])
    assert rows[second]["idle_ns"] == 7 * MS


def test_a_graph_is_late_at_its_launch_and_is_not_advised_to_become_one(out):
    script = """
        import time
        stream = new_stream()
        tiny = kernel("tiny", stream)
        graph = capture(stream, lambda: [tiny() for _ in range(50)])
        for _ in range(5):
            cuda.cuGraphLaunch(graph, stream)
            time.sleep(0.01)
        cuda.cuCtxSynchronize()
    """
    # A sample that fell in the capture would stand for later gaps that are too short to hold one.
    script_on_standins(out, script, STANDIN_KERNEL_NS=100, GPROF_TRACE="-cpu")
    rows = report(out, "idle", "--by", "launch-site")
    assert {row["launch_site"] for row in rows} == {"<module> (app.py:8)"}
    assert not [row for row in rows if "app.py:6" in row["site"]]
    assert {row["rule"] for row in report(out, "advice")} == {"gpu-gaps"}


def test_a_loop_that_polls_an_event_is_where_the_host_was(out):
    script = """
        stream, done = new_stream(), new_event()
        kernel("slow", stream)()
        cuda.cuEventRecord(done, stream)
        kernel("early")()
        while cuda.cuEventQuery(done) == NOT_READY: pass
        kernel("late")()
        cuda.cuCtxSynchronize()
    """
    script_on_standins(out, script, STANDIN_KERNEL_NS=f"slow={300 * MS},1000", GPROF_TRACE="-cpu")
    row = report(out, "idle", "--by", "stream")[0]
    assert (row["cause"], row["call"], row["site"]) == (
        "host",
        "cuEventQuery",
        "<module> (app.py:7)",
    )
