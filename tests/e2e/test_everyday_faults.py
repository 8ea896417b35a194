"""Advice on ordinary Python programs, whose faults lie in how they use the standard library."""

import json
import shlex
import sys
import textwrap

import pytest
from support import gpuprof, record, report


def recorded(out, text, *arguments):
    script = out.with_name("app.py")
    script.write_text(textwrap.dedent(text).lstrip())
    return record(out, [sys.executable, script, *arguments]).stdout


POOLS = """
    import multiprocessing, sys, time
    import slow_to_load
    def work(seconds): time.sleep(seconds)
    if __name__ == "__main__":
        for _ in range(int(sys.argv[1])):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.map(work, [0.1])
"""


def pools(out, count):
    module = "import time\nend = time.monotonic() + 0.4\nwhile time.monotonic() < end: pass\n"
    out.with_name("slow_to_load.py").write_text(module)
    recorded(out, POOLS, str(count))
    return report(out, "advice")


def test_a_pool_that_kills_its_workers_is_no_unclean_end_of_the_run(out):
    text = """
        import multiprocessing, time
        def work(started):
            while time.process_time() < 0.3: pass
            started.set()
            time.sleep(100)
        while time.process_time() < 0.3: pass
        started = multiprocessing.get_context("fork").Event()
        with multiprocessing.get_context("fork").Pool(1, work, [started]):
            started.wait()
    """
    recorded(out, text)
    summary = gpuprof("summary", out).stdout
    assert "A child process was killed" in summary and "uncleanly" not in summary


@pytest.mark.alone
def test_a_pool_for_each_round_is_the_first_finding(out):
    first = pools(out, 5)[0]
    assert (first["rule"], first["site"]) == ("processes-in-loop", "<module> (app.py:6)")
    assert first["message"].startswith("At least 4 processes were started after others had ended.")
    # The first worker is needed anyway. Each of the others also starts an interpreter.
    assert 4 * 0.4e9 < first["saving_ns"] < 4 * 0.4e9 * 2
    options = shlex.split(first["whatif"])[1:]
    assert json.loads(gpuprof(*options, "--format", "json").stdout)["saving_ns"] == pytest.approx(
        first["saving_ns"], abs=1
    )


def test_one_pool_is_no_loop(out):
    assert "processes-in-loop" not in [finding["rule"] for finding in pools(out, 1)]


def test_a_script_that_only_hands_out_work_leaves_a_trace(out):
    text = """
        import multiprocessing, os, time
        def fit(seconds):
            end = time.thread_time() + seconds
            while time.thread_time() < end: pass
        with multiprocessing.get_context("fork").Pool(2) as pool:
            for _ in range(4): pool.map(fit, [0.2, 0.01], chunksize=1)
        print(os.getpid())
    """
    assert list(out.glob(f"*-{int(recorded(out, text))}.gprof"))
    assert not [row for row in report(out, "advice") if "Connection._recv" in row["site"]]


def test_a_comprehension_is_a_part_of_its_line(out):
    text = """
        def total(count): return sum(abs(i) for i in [j * j for j in range(count)])
        total(4_000_000)
    """
    recorded(out, text)
    sites = {row["site"] for row in report(out, "wall")}
    assert {site for site in sites if site and "app.py:1" in site} == {"total (app.py:1)"}


def test_each_flush_of_a_database_is_timed(out):
    script = "import os, sys\nfile = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)\n"
    script += "for _ in range(20): os.write(file, b'x'); os.fdatasync(file)"
    command = [sys.executable, "-c", script, out.with_name("journal")]
    record(out, command, GPROF_TRACE="+osrt", GPROF_OSRT_THRESHOLD="1ns")
    assert {row["name"]: row["count"] for row in report(out, "osrt")}["fdatasync"] == 20


@pytest.mark.alone
def test_no_findings_is_not_said_of_time_that_nothing_explains(out):
    """Nothing looks at a process while it is stopped."""
    text = """
        import os, subprocess, sys, time
        while time.process_time() < 0.15: pass
        stop = "sleep 0.1; kill -STOP $PPID; sleep 1; kill -CONT $PPID; touch $0"
        subprocess.Popen(["sh", "-c", stop, sys.argv[1]])
        while not os.path.exists(sys.argv[1]): sum(range(100_000))
    """
    recorded(out, text, out.with_name("done"))
    said = " ".join(gpuprof("summary", out, "--report", "advice").stdout.split())
    assert "No findings, but nothing shows what the program did for" in said


PRODUCER = """
    import multiprocessing, queue, sys, threading, time, zlib
    def burn(seconds):
        end = time.thread_time() + seconds
        while time.thread_time() < end: zlib.crc32(bytes(1 << 20))
    def produce():
        for item in range(40):
            burn(0.025 + item % 3 * 0.01); items.put(item)
    items = {items}
    {worker}(target=produce).start()
    for _ in range(40):
        {wait}
        items.get(); zlib.compress(bytes(range(256)) * 8000)
"""
THREAD = {"items": "queue.Queue()", "worker": "threading.Thread"}
CONSUMERS = {
    "blocks": THREAD | {"wait": "pass"},
    "polls": THREAD | {"wait": "while items.empty(): time.sleep(0.004)"},
    "process": {
        "items": "multiprocessing.Queue()",
        "worker": "multiprocessing.get_context('fork').Process",
        "wait": "pass",
    },
}


@pytest.mark.alone
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_slow_producer_is_named_although_it_ends_first(out, consumer):
    recorded(out, PRODUCER.format(**CONSUMERS[consumer]))
    first = report(out, "advice")[0]
    assert (first["rule"], first["site"]) == ("slow-worker", "burn (app.py:4)")


@pytest.mark.alone
def test_writing_a_file_is_a_loss_although_it_never_blocks(out):
    text = """
        import os, sys, time
        state, file, writing = bytes(20 << 20), os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT), 0
        while writing < 0.4e9:
            sum(range(500_000))
            start = time.monotonic_ns()
            os.pwrite(file, state, 0)
            writing += time.monotonic_ns() - start
        print(writing)
    """
    writing = int(recorded(out, text, out.with_name("checkpoint")))
    first = report(out, "advice")[0]
    assert (first["rule"], first["site"]) == ("blocked", "<module> (app.py:6)")
    assert first["saving_ns"] == pytest.approx(writing, rel=0.25)


@pytest.mark.alone
def test_calls_too_short_to_be_timed_are_a_loss_too(out):
    text = """
        import os, sys, time
        while time.process_time() < 0.5: pass
        start = time.monotonic_ns()
        while time.process_time() < 1.5:
            for _ in range(100): os.stat(sys.argv[1])
        print(time.monotonic_ns() - start)
    """
    asking = int(recorded(out, text, f"{out.parent}{'/.' * 1500}"))
    first = report(out, "advice")[0]
    assert (first["rule"], first["site"]) == ("blocked", "<module> (app.py:5)")
    assert asking / 2 < first["saving_ns"] < asking


def test_the_processes_of_joblib_are_helpers(out):
    text = """
        import time, joblib
        def fit():
            while time.process_time() < 1: pass
        joblib.Parallel(n_jobs=2)(joblib.delayed(fit)() for _ in range(2))
    """
    recorded(out, text)
    processes = json.loads(gpuprof("info", out, "--format", "json").stdout)
    assert {"LokyProcess-1", "LokyProcess-2"} <= {process["name"] for process in processes}
    assert "resource tracker" in {process["name"] for process in processes}
    assert " in the main thread\n" in gpuprof("summary", out).stdout


@pytest.mark.alone
def test_a_sleep_for_each_item_waits_for_no_busy_thread(out):
    text = """
        import threading, time, zlib
        def index():
            while True: zlib.crc32(bytes(1 << 20))
        threading.Thread(target=index, daemon=True).start()
        for _ in range(10):
            for _ in range(4): time.sleep(0.03)
            end = time.thread_time() + 0.03
            while time.thread_time() < end: zlib.crc32(bytes(1 << 20))
    """
    recorded(out, text)
    first = report(out, "advice")[0]
    assert (first["rule"], first["site"]) == ("blocked", "<module> (app.py:6)")
