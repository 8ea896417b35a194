"""The state of each thread at each moment, against the programs' own clocks."""

import collections
import re
import sys
from pathlib import Path

import pytest
from support import PROGRAMS, gpuprof, info, record, report, run, stacks

pytestmark = pytest.mark.alone

SCENARIOS = PROGRAMS / "wall_scenarios"
MS = 1_000_000
Times = collections.namedtuple("Times", "wall cpu")


def own_times(result):
    lines = (line.split() for line in result.stdout.splitlines())
    return {name: Times(int(wall), int(cpu)) for name, wall, cpu in lines}


def function_of(site):
    return re.sub(r".*::| \(.*", "", site or "")


def time_in(rows, states, function=None):
    return sum(
        row["total_ns"]
        for row in rows
        if row["state"] in states.split() and function in (None, function_of(row["site"]))
    )


def near(expected, share=0.05):
    return pytest.approx(expected, rel=share)


def python(out, source):
    script = out.parent / "app.py"
    script.write_text(source)
    return record(out, [sys.executable, script])


def test_states_that_take_turns_are_told_apart(out):
    own = own_times(record(out, [SCENARIOS, "interleaved", 150]))
    rows = report(out, "wall")
    assert time_in(rows, "running kernel", "Computes") == near(own["Computes"].cpu)
    assert time_in(rows, "running kernel", "TouchesPages") == near(own["TouchesPages"].cpu)
    assert time_in(rows, "kernel", "TouchesPages") > own["TouchesPages"].cpu / 2
    # A program's clocks cannot tell a wait from the wait for a core that follows it.
    for state, function in [("sleep", "Sleeps"), ("io", "ReadsSocket"), ("lock", "AwaitsFutex")]:
        assert 0.95 * 150 * 3 * MS < time_in(rows, state, function) < 1.05 * own[function].wall
    assert time_in(rows, "unknown") < 0.02 * sum(times.wall for times in own.values())


def test_the_rows_of_a_thread_add_up_to_its_life(out):
    own = own_times(record(out, [SCENARIOS, "interleaved", 60]))
    (process,) = info(out)
    rows = report(out, "wall", "--by", "thread")
    main = [row for row in rows if row["thread"] == process["pid"]]
    assert sum(row["total_ns"] for row in main) == near(sum(t.wall for t in own.values()))
    folded = stacks(out, "rank0_wall_stacks.txt")
    for state in {row["state"] for row in rows}:
        assert sum(time for frames, time in folded if frames[-1] == state) == time_in(rows, state)
    window = report(out, "wall", "--by", "thread", "--from", "50ms", "--to", "250ms")
    assert sum(row["total_ns"] for row in window if row["thread"] == process["pid"]) == 200 * MS


def test_a_wait_stays_one_if_a_signal_handler_writes_during_it(out):
    """Python's handler writes to the wake-up descriptor, as do those of most event loops."""
    source = """if True:
        import os, signal, time
        while time.process_time() < 0.15: pass
        wake_up = os.pipe2(os.O_NONBLOCK)[1]
        signal.set_wakeup_fd(wake_up)
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        def nap(): time.sleep(1)
        nap()
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    python(out, source)
    assert time_in(report(out, "wall"), "sleep", "nap") == near(1000 * MS, 0.2)


def test_waits_shorter_than_a_period_count_and_cached_reads_do_not(out):
    own = own_times(record(out, [SCENARIOS, "short-calls", 150]))
    rows = report(out, "wall")
    assert 150 * 20 * 0.1 * MS < time_in(rows, "sleep", "Naps") < 1.05 * own["Naps"].wall
    assert time_in(rows, "io") < 0.05 * own["ReadsZeros"].wall
    assert time_in(rows, "kernel", "ReadsZeros") > own["ReadsZeros"].cpu / 2


def test_a_long_wait_leaves_its_short_neighbour_alone(out):
    own = own_times(record(out, [SCENARIOS, "neighbours"]))
    rows = report(out, "wall")
    assert time_in(rows, "lock", "AwaitsFutex") == near(own["AwaitsFutex"].wall)
    # Each of its 50 edges is known only to the few milliseconds between two looks.
    assert time_in(rows, "sleep", "AwaitsSignal") == near(own["AwaitsSignal"].wall, 0.25)


@pytest.mark.parametrize("jumps_out", [0, 1])
def test_a_handler_that_interrupts_a_wait_has_its_own_time(out, jumps_out):
    record(out, [SCENARIOS, "interrupted", jumps_out])
    rows = report(out, "wall")
    assert time_in(rows, "running", "Handles") > 0.8 * 200 * MS
    assert time_in(rows, "running", "Computes") > 0.8 * 180 * MS


def test_time_without_a_core_is_runnable(out):
    own = own_times(record(out, [SCENARIOS, "shared-core"]))["SharesCore"]
    (process,) = info(out)
    rows = [row for row in report(out, "wall", "--by", "thread") if row["thread"] == process["pid"]]
    assert time_in(rows, "runnable") == near(own.wall - own.cpu)
    assert time_in(rows, "runnable", "SharesCore") > 0.8 * (own.wall - own.cpu)
    assert "waiting for a core at" in gpuprof("summary", out).stdout


def test_each_wait_leads_to_the_work_that_ended_it(out):
    own = own_times(record(out, [SCENARIOS, "wakers"]))
    rows = {function_of(row["site"]): row for row in report(out, "blocked")}
    assert rows["AwaitsMutex"]["total_ns"] == near(own["AwaitsMutex"].wall)
    for waiter, state, work, is_inferred in [
        ("AwaitsMutex", "lock", "Holds", True),
        ("AwaitsCondition", "lock", "Notifies", False),
        ("AwaitsSemaphore", "lock", "Posts", False),
        ("AwaitsAtomic", "lock", "Stores", False),
        ("AwaitsThread", "lock", "Ends", False),
        ("AwaitsPipe", "io", "FillsPipe", True),
        ("AwaitsSharedSemaphore", "lock", "PostsFromChild", True),
        ("AwaitsChild", "child", "Exits", False),
    ]:
        row = rows[waiter]
        assert (row["state"], function_of(row["waited_for_site"])) == (state, work)
        assert row["waited_for_ns"] > row["total_ns"] / 2
        assert row["waited_for"].endswith("(inferred)") == is_inferred


@pytest.mark.parametrize(("busy_thread", "policy"), [(0, "active"), (1, "active"), (0, "passive")])
def test_an_unbalanced_region_waits_at_the_line_that_began_it(out, busy_thread, policy):
    result = record(out, [SCENARIOS, "openmp", busy_thread], OMP_WAIT_POLICY=policy)
    rows = report(out, "wall")
    # The runtime's own start and end of a region are in it too, and on a busy machine take long.
    waited = time_in(rows, "barrier", "Unbalanced")
    assert waited > 0.9 * own_times(result)["Unbalanced"].wall
    (idle,) = [row for row in rows if row["site"] == "[between parallel regions]"]
    assert idle["parked_ns"] == idle["total_ns"] > 0.8 * 24 * 20 * MS
    assert re.search(r"barriers: .*Unbalanced", gpuprof("summary", out, COLUMNS=200).stdout)


@pytest.mark.parametrize("busy_thread", [0, 1])
def test_even_shares_would_halve_a_region_in_which_one_of_two_threads_works(out, busy_thread):
    waited = own_times(record(out, [SCENARIOS, "openmp", busy_thread]))["Unbalanced"].wall
    first = report(out, "advice")[0]
    assert first["rule"] == "thread-imbalance" and "Unbalanced" in first["site"]
    assert first["saving_ns"] == pytest.approx(waited / 2, rel=0.25)


def test_a_critical_section_is_named_and_not_its_region(out):
    took = own_times(record(out, [SCENARIOS, "critical"]))["Critical"].wall
    source = (Path(__file__).parents[1] / "programs/wall_scenarios.cc").read_text().splitlines()
    (line,) = [n for n, text in enumerate(source, 1) if "omp critical" in text]
    first = report(out, "advice")[0]
    assert first["rule"] == "thread-imbalance" and first["site"].endswith(f":{line})")
    assert first["saving_ns"] == pytest.approx(took / 2, rel=0.25)


GIL = """
import os, threading, time
done = False
def hogs():
    while not done: sum(range(1000))
def naps():
    time.sleep(0.001)
threading.Thread(target=hogs, name="hog").start()
began = time.perf_counter_ns()
for _ in range(150): naps()
print(time.perf_counter_ns() - began)
done = True
"""


def test_a_wait_for_the_gil_names_its_holder(out):
    elapsed = int(python(out, GIL).stdout)
    rows = report(out, "wall")
    (row,) = [row for row in rows if (row["state"], function_of(row["site"])) == ("gil", "naps")]
    assert row["total_ns"] > 0.95 * 150 * 5 * MS
    assert time_in(rows, "gil sleep runnable kernel running", "naps") == near(elapsed)
    assert row["waited_for_site"] == "hogs (app.py:5)"
    assert row["waited_for_thread"].startswith("hog (thread ")
    assert re.search(r"GIL at naps .*\n +held by hog .* at hogs", gpuprof("summary", out).stdout)
    assert "hog" in {row["thread_name"] for row in report(out, "cpu", "--by", "thread")}


GC = """
import gc, os, time
kept, spent = [], 0
def times(phase, _):
    global spent
    spent += time.thread_time_ns() * (1 if phase == "stop" else -1)
def builds():
    kept.extend([[i] for i in range(20000)])
    gc.collect()
gc.callbacks.append(times)
for _ in range(40): builds()
print(spent, flush=True)
os._exit(0)
"""


def test_the_collector_has_its_time_at_the_line_that_set_it_off(out):
    spent = int(python(out, GC).stdout)
    rows = [row for row in report(out, "wall") if row["site"].startswith("builds")]
    assert time_in(rows, "gc") == near(spent)
    assert "collecting garbage at builds (app.py:9)" in gpuprof("summary", out).stdout


LOADER = """
import time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 12
    def __getitem__(self, index):
        time.sleep(0.25)
        end = time.thread_time() + 0.02
        while time.thread_time() < end: pass
        return index
def trains():
    for _ in torch.utils.data.DataLoader(Slow(), num_workers=2):
        pass
trains()
"""


def test_a_trainer_is_tied_to_its_slow_loader(out):
    python(out, LOADER)
    top = report(out, "blocked")[0]
    assert (top["site"], top["waited_for_site"]) == (
        "trains (app.py:11)",
        "Slow.__getitem__ (app.py:6)",
    )
    assert top["waited_for_ns"] > top["total_ns"] / 2
    # The workers were forked in that line, and do not wait in it.
    rows = report(out, "wall", "--by", "process")
    polls = [row for row in rows if (row["state"], row["site"]) == ("io", top["site"])]
    assert len(polls) == 1


LOCK = """
import threading, time
lock = threading.Lock()
def contends():
    with lock: time.sleep(0.1)
while time.thread_time() < 0.15: pass
threads = [threading.Thread(target=contends) for _ in range(5)]
for thread in threads: thread.start()
time.sleep(0.8)
"""


def test_threads_that_queue_for_a_python_lock_are_not_parked(out):
    python(out, LOCK)
    wait = ("lock", "contends (app.py:5)")
    (row,) = [r for r in report(out, "blocked") if (r["state"], r["site"]) == wait]
    assert row["count"] == 4 and row["unparked_ns"] > 800 * MS


IDLE = """
import queue, threading, time
work = queue.Queue()
def works(): work.get()
def beats():
    while True: time.sleep(0.01)
for target in [works] * 8 + [beats]: threading.Thread(target=target, daemon=True).start()
while time.thread_time() < 0.15: pass
def fetches(): time.sleep(0.003)
for _ in range(150): fetches()
"""


def test_idle_threads_head_no_table(out):
    python(out, IDLE)
    assert report(out, "blocked")[0]["site"] == "fetches (app.py:9)"
    assert time_in(report(out, "blocked"), "lock", "works") == 0
    assert time_in(report(out, "blocked"), "sleep", "beats") == 0
    rows = report(out, "wall")
    assert time_in(rows, "lock", "works") > 8 * 450 * MS
    assert rows[0]["parked_ns"] == 0
    verdict = gpuprof("summary", out).stdout.split("\n\n")[1]
    assert verdict.startswith("Wall time") and "sleeping at fetches (app.py:9)" in verdict
    assert "at works" not in verdict and "sleeping at beats" not in verdict


def test_a_usual_sample_makes_no_system_call(out, tmp_path):
    log = tmp_path / "calls"
    source = "def deep(n): return deep(n - 1) if n else sum(i for i in range(20_000_000))\ndeep(20)"
    script = tmp_path / "app.py"
    script.write_text(source)
    # Only the probes stop the thread: a tracer's delay would rightly make it read its clock.
    probes = "trace=rt_sigprocmask,rt_sigpending,prctl,rt_sigreturn"
    preload = [f"-ELD_PRELOAD={PROGRAMS.parent}/lib/libgprof.so", f"-EGPROF_OUTPUT={out}"]
    run(["strace", "-o", log, "-e", probes, "-e", "signal=none", *preload, sys.executable, script])
    calls = collections.Counter(line.split("(")[0] for line in log.read_text().splitlines())
    samples = calls.pop("rt_sigreturn")
    assert samples > 100 and calls.total() < samples / 2 + 200
