"""The critical path and predictions, on real processes and on recordings of real GPUs."""

import json
import shlex
import sys
import textwrap

import pytest
from e2e.standin_runs import script_on_standins
from support import GPUPROF, RECORDINGS, gpuprof, record, report, run, timeline

# Each `timed` function sleeps, and the program prints by its own clock how long each took in all.
TIMED = """\
import atexit, collections, json, queue, threading, time
took = collections.Counter()
atexit.register(lambda: print(json.dumps(took)))
def timed(name, seconds):
    start = time.monotonic_ns()
    time.sleep(seconds)
    took[name] += time.monotonic_ns() - start
def slow(seconds): timed("slow", seconds)
def quick(seconds): timed("quick", seconds)
while time.process_time() < 0.15: pass  # A process that uses less CPU time leaves no trace.
"""


def whatif(traces, *options):
    return json.loads(gpuprof("whatif", traces, *options, "--format", "json").stdout)


def saving(traces, *options):
    return whatif(traces, *options)["saving_ns"]


def threads(out, text):
    script = out.with_name("app.py")
    script.write_text(TIMED + textwrap.dedent(text))
    return json.loads(record(out, [sys.executable, script]).stdout)


def about(time):
    """A stall of the machine may fall outside the program's timers."""
    return pytest.approx(time, abs=150e6)


@pytest.mark.alone
def test_a_join_that_never_waited_still_limits_the_gain(out):
    text = """
        worker = threading.Thread(target=quick, args=[0.6])
        worker.start()
        slow(1.2)
        worker.join()
    """
    took = threads(out, text)
    assert saving(out, "--scale", "slow=0") == about(took["slow"] - took["quick"])
    assert saving(out, "--scale", "quick=0") == about(0)
    assert saving(out, "--scale", "quick=3") == about(took["slow"] - 3 * took["quick"])


@pytest.mark.alone
def test_the_path_follows_a_queue_to_its_producer_and_then_moves(out):
    text = """
        items = queue.Queue(1)
        def produce():
            for _ in range(6):
                slow(0.2)
                items.put(None)
        threading.Thread(target=produce).start()
        for step in range(6):
            items.get()
            quick(0.1) if step < 5 else timed("last", 0.1)
    """
    took = threads(out, text)
    assert saving(out, "--scale", "quick=0") == about(0)
    assert saving(out, "--scale", "slow=0") == about(took["slow"] - took["quick"])


@pytest.mark.alone
def test_the_path_follows_an_event_loop_to_its_pool_and_not_to_a_bystander(out):
    text = """
        import asyncio, os, socket
        def chatter():
            sink = os.open(os.devnull, os.O_WRONLY)
            while True:
                quick(0.06)
                os.write(sink, b".")
        threading.Thread(target=chatter, daemon=True).start()
        near, far = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))  # No connection.
        near.bind(("127.0.0.1", 0))
        near.setblocking(False)
        async def main():
            for _ in range(20):
                await asyncio.to_thread(slow, 0.04)
                threading.Timer(0.03, far.sendto, [b"an answer", near.getsockname()]).start()
                await asyncio.get_running_loop().sock_recv(near, 100)
        asyncio.run(main())
    """
    took = threads(out, text)
    assert saving(out, "--scale", "slow=0") == about(took["slow"])
    assert saving(out, "--scale", "quick=0") == about(0)
    words = gpuprof("whatif", out, "--scale", "slow=0").stdout.split()
    assert "waits whose cause no trace shows" in " ".join(words)  # Those for the answers.


RETRY_LOOPS = {
    "future": """
        future = pool.submit(slow, 0.3)
        while not future.done(): time.sleep(0.02)
    """,
    "thread": """
        (worker := threading.Thread(target=slow, args=[0.3])).start()
        while worker.is_alive(): time.sleep(0.02)
    """,
    "timeout": """
        future = pool.submit(slow, 0.3)
        while not concurrent.futures.wait([future], timeout=0.04).done: pass
    """,
}


@pytest.mark.alone
@pytest.mark.parametrize("loop", RETRY_LOOPS)
def test_a_loop_that_polls_waits_for_its_helper(out, loop):
    text = f"""
    import concurrent.futures
    pool = concurrent.futures.ThreadPoolExecutor(1)
    for _ in range(4):
        {RETRY_LOOPS[loop].strip()}
        while time.thread_time() < 0.25 + 0.1 * _: pass  # It does not only look on.
    """
    took = threads(out, text)
    assert saving(out, "--scale", "slow=0") == about(took["slow"])
    # The loop itself loses only the rest of each last sleep, which is 80 ms at most.
    blocked = [row for row in report(out, "advice") if row["rule"] == "blocked"]
    assert sum(row["cost_ns"] for row in blocked if row["site"] != "timed (app.py:6)") == about(0)


@pytest.mark.alone
def test_a_loop_that_polls_waits_for_a_child_process(out):
    text = """
        import multiprocessing
        def work():
            while time.process_time() < 0.15: pass
            slow(0.6)
        for _ in range(2):
            (child := multiprocessing.get_context("fork").Process(target=work)).start()
            while child.is_alive(): time.sleep(0.05)
    """
    threads(out, text)
    assert saving(out, "--scale", "slow=0") == about(1.2e9)


@pytest.mark.alone
def test_a_loop_that_polls_without_sleeps_waits_as_long(out):
    text = """
        (worker := threading.Thread(target=slow, args=[1])).start()
        while worker.is_alive(): time.sleep(0.02)
    """
    threads(out, text)
    assert saving(out, "--scale", "sleep@app.py:13=0") == about(0)


@pytest.mark.alone
def test_sleeps_that_pace_a_program_wait_for_no_busy_helper(out):
    text = """
        items = queue.Queue()
        def produce():
            while True: items.put(quick(0.007))
        def consume():
            while True: items.get()
        for helper in produce, consume: threading.Thread(target=helper, daemon=True).start()
        for _ in range(40): slow(0.02)
    """
    took = threads(out, text)
    assert saving(out, "--scale", "slow=0") == about(took["slow"])


@pytest.mark.alone
@pytest.mark.parametrize("pause", ["time.sleep(0.05)", "stop.wait(0.05)"])
def test_a_heartbeat_holds_nothing_up(out, pause):
    text = f"""
        stop = threading.Event()
        def beat():
            while not stop.is_set(): {pause}
        heart = threading.Thread(target=beat)
        heart.start()
        slow(0.8)
        stop.set()
        heart.join()
    """
    took = threads(out, text)
    assert saving(out, "--scale", "slow=0") == about(took["slow"])
    # The main thread does wait for the other to start, which may be asleep by the time it wakes.
    sleeps = {r["site"]: r["total_ns"] for r in report(out, "path") if r["name"] == "sleep"}
    assert sleeps["timed (app.py:6)"] == about(took["slow"])


@pytest.mark.alone
def test_the_path_comes_back_from_a_program_that_a_shell_started(out):
    text = """
        import subprocess, sys
        slow(0.6)
        child = "import time\\nwhile time.process_time() < 0.3: pass"
        subprocess.run(["sh", "-c", '"$0" -c "$1"; true', sys.executable, child], check=True)
    """
    took = threads(out, text)
    assert saving(out, "--scale", "slow=0") == about(took["slow"])
    sleeps = [row["total_ns"] for row in report(out, "path") if row["name"] == "sleep"]
    assert sum(sleeps) == about(took["slow"])


@pytest.mark.alone
def test_a_producer_that_starves_the_gpu_is_a_slow_worker(out):
    text = """
        import queue, threading, time
        step, batches = kernel("step"), queue.Queue(2)
        def produce():
            for _ in range(20):
                time.sleep(0.04)
                batches.put(None)
        threading.Thread(target=produce).start()
        for _ in range(20):
            batches.get()
            step()
        cuda.cuCtxSynchronize()
    """
    script_on_standins(out, text, STANDIN_KERNEL_NS=10_000_000)
    first = report(out, "advice")[0]
    assert (first["rule"], first["site"]) == ("slow-worker", "produce (app.py:7)")
    assert first["saving_ns"] == about(19 * 30e6)


@pytest.fixture(scope="module")
def synchronous(tmp_path_factory):
    """The host and the GPU take turns, for 20 and 30 ms."""
    out = tmp_path_factory.mktemp("synchronous") / "traces"
    text = """
        import time
        step = kernel("step")
        step(); cuda.cuCtxSynchronize()
        for _ in range(20):
            time.sleep(0.02)
            step()
            cuda.cuCtxSynchronize()
    """
    script_on_standins(out, text, STANDIN_KERNEL_NS=30_000_000)
    return out


def test_the_path_adds_up_and_has_each_kernel_that_was_waited_for(synchronous):
    rows = report(synchronous, "path")
    assert sum(row["total_ns"] for row in rows) == whatif(synchronous)["recorded_ns"]
    assert saving(synchronous) == 0
    on_line = saving(synchronous, "--scale", "app.py:7=0")
    # A name, unlike a site, also gets its share of the gaps between calls that have no sample.
    assert on_line == pytest.approx(saving(synchronous, "--scale", "host@app.py:7=0"), rel=0.02)
    assert on_line > 0
    kernels = sum(row["total_ns"] for row in rows if row["kind"] == "kernel")
    # After a stall a kernel may be over before its host begins to wait.
    assert 15 * 30e6 < kernels <= 21 * 30e6
    assert saving(synchronous, "--scale", "step=0.5") == pytest.approx(kernels / 2, rel=0.1)


def test_each_findings_command_gives_its_saving(synchronous):
    findings = report(synchronous, "advice")
    assert {("needless-sync", "app.py:9"), ("gpu-gaps", "app.py:7")} <= {
        (row["rule"], row["site"].removeprefix("<module> (").rstrip(")")) for row in findings
    }
    savings = [row["saving_ns"] for row in findings]
    assert savings == sorted(savings, reverse=True)
    for row in findings:
        command = [GPUPROF, *shlex.split(row["whatif"])[1:], "--format", "json"]
        assert json.loads(run(command).stdout)["saving_ns"] == row["saving_ns"]


def test_the_timeline_marks_the_path(synchronous):
    events = [event for event in timeline(synchronous) if event.get("cat") == "critical_path"]
    assert [event["ph"] for event in events] == ["b", "e"] * (len(events) // 2)
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    on_gpu = [event["args"] for event in events[::2] if event["args"]["kind"] == "kernel"]
    assert len(on_gpu) > 15 and {stay["mostly"] for stay in on_gpu} == {"step"}


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--scale stpe=0.5", 1, "did you mean step?"),
        ("--scale step@other.py:1=0", 1, "(app.py:8)"),
        ("--scale step", 2, "NAME=FACTOR"),
        ("--scale step=-1", 2, "NAME=FACTOR"),
        ("--scale step=nan", 2, "NAME=FACTOR"),
        ("--no-sync app.py:7", 1, "(app.py:9)"),
        ("--scale step=0 --on-rank 3", 1, "there are traces of rank 0"),
        ("--ideal gpu", 2, "host, network"),
    ],
)
def test_a_change_that_means_nothing_is_an_error(synchronous, option, status, message):
    assert message in gpuprof("whatif", synchronous, *option.split(), status=status).stderr


@pytest.mark.parametrize(
    ("file", "rule", "site", "least_percent"),
    [
        # The GPU is 14% busy, with short kernels.
        ("kineto/b200_driver_api.json.gz", "launch-bound", "", 40),
        # It idles for 644 ms in the ranges "IO 0", "IO 10" and so on.
        ("nsys/cupy_power_iteration.sqlite.gz", "gpu-gaps", "[in IO N]", 35),
        # 185 ms of NCCL overlaps no other kernel.
        ("kineto/graphs_triton_nccl.json.gz", "exposed-communication", "nccl:", 10),
    ],
)
def test_the_first_finding_on_real_recordings(file, rule, site, least_percent):
    if not (RECORDINGS / file).exists():
        pytest.skip(f"no recordings in {RECORDINGS}")
    first = report(RECORDINGS / file, "advice")[0]
    assert first["rule"] == rule and site in first["site"] and first["percent"] > least_percent


def test_the_path_has_what_htas_critical_path_has():
    """The figures are HTA's, in microseconds. It gives no weight to the time between operators."""
    if not (file := RECORDINGS / "kineto/event_sync_3streams.json.gz").exists():
        pytest.skip(f"no recordings in {RECORDINGS}")
    rows = report(file, "path")
    for name, time in [("ampere_sgemm_128x64_nn", 123), ("cudaMalloc", 692)]:
        assert sum(row["total_ns"] for row in rows if row["name"] == name) == time * 1000
    explained = sum(row["total_ns"] for row in rows if row["name"] != "unknown")
    assert explained == pytest.approx(1178 * 1000, rel=0.03)


@pytest.mark.alone
def test_a_wait_that_is_told_to_stay_does_not_follow_its_holder(out):
    text = """
        lock = threading.Lock()
        def hold():
            with lock: held.set(); slow(1)
        held = threading.Event()
        threading.Thread(target=hold).start()
        held.wait()
        with lock: pass
    """
    threads(out, text)
    assert saving(out, "--scale", "slow=0") > 0.5e9
    assert saving(out, "--scale", "slow=0", "--scale", "lock@app.py:18=1") < 0.5e9


@pytest.mark.alone
def test_a_helper_that_a_worker_shares_counts_only_as_the_workers(out):
    text = """
        import hashlib
        def digest(name, rounds):
            start = time.monotonic_ns()
            hashlib.pbkdf2_hmac("sha256", b"a", b"b", rounds)  # It lets go of the GIL.
            took[name] += time.monotonic_ns() - start
        items = queue.Queue(1)
        def load():
            for _ in range(10):
                digest("worker", 900_000)
                items.put(None)
        threading.Thread(target=load).start()
        for step in range(10):
            items.get()
            if step < 9: digest("main", 450_000)
    """
    took = threads(out, text)
    (finding,) = (row for row in report(out, "advice") if row["rule"] == "slow-worker")
    assert finding["site"] == "digest (app.py:15)"
    assert "called from load (app.py:20)" in finding["message"]
    assert finding["saving_ns"] == about(took["worker"] - took["main"])
    assert saving(out, *shlex.split(finding["whatif"])[3:]) == finding["saving_ns"]
    gpuprof("whatif", out, "--scale", "host@app.py:21 > app.py:15=0", status=1)


@pytest.mark.alone
def test_a_lock_around_input_costs_what_the_threads_would_overlap(out):
    text = """
        lock, items = threading.Lock(), queue.Queue(8)
        def load():
            for _ in range(25):
                with lock:
                    time.sleep(0.02)
                items.put(None)
        for _ in range(4): threading.Thread(target=load).start()
        for _ in range(100): items.get()
    """
    threads(out, text)
    finding = report(out, "advice")[0]
    assert (finding["rule"], finding["site"]) == ("lock-contention", "load (app.py:15)")
    assert "holder was in load (app.py:16)" in finding["message"]
    # Four threads would take 0.5 s in place of 2. Those that finish early no longer wait.
    assert 1e9 < finding["saving_ns"] < 1.7e9
    assert saving(out, "--scale", "sleep@app.py:16=0") > 1.5e9


def test_a_task_that_blocks_is_told_from_a_thread_that_does(out):
    text = """
        import asyncio
        async def handle(): time.sleep(0.4)
        asyncio.run(handle())
        time.sleep(0.4)
    """
    threads(out, text)
    blocks_loop = {row["site"]: "event loop" in row["message"] for row in report(out, "advice")}
    assert (blocks_loop["handle (app.py:13)"], blocks_loop["<module> (app.py:15)"]) == (True, False)


@pytest.mark.parametrize("graphs", [1, 20])
def test_graphs_that_are_made_again_for_each_launch_are_named(out, graphs):
    text = f"""
        import time
        stream = new_stream()
        step = kernel("step", stream)
        for i in range(20):
            time.sleep(0.02)
            if i < {graphs}: graph = capture(stream, step)
            cuda.cuGraphLaunch(graph, stream)
        cuda.cuCtxSynchronize()
    """
    script_on_standins(out, text)
    assert ("20 graphs for 20 launches" in report(out, "advice")[0]["message"]) == (graphs == 20)
