"""Findings on real processes name the cause, where a helper, a framework or a symptom hides it."""

import json
import sys
import textwrap

import pytest
from e2e.standin_runs import script_on_standins
from e2e.test_ranks import launcher
from e2e.test_whatif import about, saving
from support import LIBRARY, by, gpuprof, record, report, run

FRAMEWORK = """\
import time
def save(): time.sleep(0.2)
def fit(step, steps):
    for number in range(steps):
        step()
        if number % (steps // 3) == 1: save()
"""


def install(folder, name, text, record=True):
    """As `pip install --target` does, or without a record as a checkout is."""
    (folder / name).mkdir(parents=True)
    (folder / name / "__init__.py").write_text(text)
    if record:
        (folder / f"{name}_dist-1.0.dist-info").mkdir()
        (folder / f"{name}_dist-1.0.dist-info/RECORD").write_text(f"{name}/__init__.py,,\n")


def script(out, text, **variables):
    file = out.with_name("app.py")
    busy = "import time\nwhile time.process_time() < 0.15: pass\n"  # Or it would leave no trace.
    file.write_text(busy + textwrap.dedent(text))
    return record(out, [sys.executable, file], **variables)


def on_two_ranks(out, text):
    file = out.with_name("app.py")
    imports = "import time\nfrom mpi4py import MPI\nworld = MPI.COMM_WORLD\n"
    file.write_text(imports + textwrap.dedent(text))
    run([*launcher("openmpi", 2, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out), sys.executable, file])


@pytest.mark.parametrize("folder", ["site-packages", "vendor"])
def test_a_finding_has_the_users_line_and_the_frameworks(out, tmp_path, folder):
    install(tmp_path / folder, "framework", FRAMEWORK)
    script(out, "import framework\nframework.fit(int, 9)\n", PYTHONPATH=tmp_path / folder)
    finding = by(report(out, "advice"), "site")["<module> (app.py:4)"]
    assert "inside save (__init__.py:2)" in finding["message"]
    assert saving(out, "--scale", "sleep@__init__.py:2=0") == about(600e6)


def test_a_checkout_beside_installed_packages_is_the_users(out, tmp_path):
    install(tmp_path / "vendor", "other", "")
    install(tmp_path / "vendor", "framework", FRAMEWORK, record=False)
    script(out, "import framework\nframework.fit(int, 9)\n", PYTHONPATH=tmp_path / "vendor")
    finding = by(report(out, "advice"), "site")["save (__init__.py:2)"]
    assert "called from <module> (app.py:4)" in finding["message"]
    # A line stands for all that it calls.
    assert saving(out, "--scale", "app.py:4=0") == about(600e6)


def test_a_checkpoint_is_found_within_a_line_that_launches(out, tmp_path):
    install(tmp_path, "framework", FRAMEWORK)
    text = """
        import framework
        framework.fit(kernel("step"), 12_000)
        cuda.cuCtxSynchronize()
    """
    script_on_standins(out, text)
    [finding] = [row for row in report(out, "advice") if "sleep@app.py:4=0" in row["whatif"]]
    assert (finding["rule"], finding["saving_ns"]) == ("gpu-gaps", about(600e6))


@pytest.mark.alone
def test_a_wait_that_lays_a_collection_bare_is_no_finding_itself(out):
    text = """
        import gc
        step, heap = kernel("step"), [[] for _ in range(600_000)]
        for _ in range(20):
            step()
            cuda.cuCtxSynchronize()
            gc.collect()
    """
    script_on_standins(out, text, STANDIN_KERNEL_NS=60_000_000)
    findings = by(report(out, "advice"), "rule")
    assert "needless-sync" not in findings
    # Without the wait, the kernels would have hidden the collections.
    assert 2 * saving(out, "--no-sync", "app.py:7") > findings["garbage-collection"]["saving_ns"]


@pytest.mark.alone
def test_large_arguments_of_a_pool_are_named(out):
    text = """
        import concurrent.futures
        data = bytes(8 << 20)
        with concurrent.futures.ProcessPoolExecutor(1) as pool:
            print(sum(pool.map(len, [data] * 150)))
    """
    assert json.loads(script(out, text).stdout) == 150 << 23
    finding = report(out, "advice")[0]
    assert (finding["rule"], finding["site"]) == ("pickling", "<module> (app.py:7)")


@pytest.mark.alone
def test_passing_the_descriptors_of_shared_tensors_is_no_pickling(out):
    text = """
        import torch
        batches = torch.utils.data.DataLoader(torch.zeros(1500, 4), num_workers=1)
        print(sum(len(batch) for batch in batches))
    """
    assert json.loads(script(out, text).stdout) == 1500
    # Those calls take over five times as long as the little pickling that there is.
    path = report(out, "path", "--limit", 0)
    time = {row["name"]: row["total_ns"] for row in path if row["site"] == "<module> (app.py:6)"}
    assert time.get("[pickling]", 0) < time["io"]


@pytest.mark.alone
def test_a_wait_for_a_small_answer_is_no_pickling(out):
    text = """
        import multiprocessing
        near, far = multiprocessing.Pipe()
        multiprocessing.Process(target=lambda: far.send(time.sleep(1))).start()
        near.recv()
    """
    script(out, text)
    longest = report(out, "path")[0]
    assert longest["total_ns"] == about(1e9)
    assert longest["name"] != "[pickling]"


@pytest.mark.alone
def test_a_pool_that_gets_one_task_at_a_time_is_named_by_the_line_that_waits(out):
    text = """
        import concurrent.futures
        def work():
            end = time.process_time() + 0.1
            while time.process_time() < end: sum(range(1000))
        with concurrent.futures.ProcessPoolExecutor(2) as pool:
            for _ in range(12): pool.submit(work).result()
    """
    script(out, text)
    finding = by(report(out, "advice"), "rule")["serialisation"]
    assert finding["site"] == "<module> (app.py:9)"
    assert finding["saving_ns"] == about(600e6)


@pytest.mark.alone
def test_a_write_to_a_full_pipe_waits_for_the_reader(out):
    text = """
        import subprocess, sys
        reader = "import os, time\\nwhile time.process_time() < 0.15: pass\\n"
        reader += "while os.read(0, 1 << 16): time.sleep(0.01)"
        child = subprocess.Popen([sys.executable, "-c", reader], stdin=subprocess.PIPE, bufsize=0)
        for _ in range(100):
            sum(range(200_000))
            child.stdin.write(bytes(1 << 16))
        child.communicate()
    """
    script(out, text)
    assert report(out, "path")[0]["site"] == "<module> (<string>:3)"
    finding = report(out, "advice")[0]
    assert (finding["rule"], finding["site"]) == ("slow-worker", "<module> (<string>:3)")
    assert finding["saving_ns"] > 400e6


@pytest.mark.alone
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_wait_on_a_duplex_pipe_is_for_the_child_at_its_other_end(out, method):
    """That is a socket pair. The pairs have neighbouring inodes, and only one child is slow."""
    text = f"""
        import multiprocessing
        def quick(): time.sleep(0.005)
        def slow(): time.sleep(0.05)
        def serve(pipe, work):
            start = time.process_time()
            while time.process_time() < start + 0.15: pass
            while pipe.recv(): pipe.send(work())
        if __name__ == "__main__":
            multiprocessing.set_start_method("{method}")
            pipes = [multiprocessing.Pipe() for _ in range(3)]
            for pipe, work in zip(pipes, [quick, slow, quick]):
                multiprocessing.Process(target=serve, args=[pipe[1], work]).start()
            for step in range(21):
                for pipe, _ in pipes: pipe.send(step < 20)
                for pipe, _ in pipes: step < 20 and pipe.recv()
    """
    script(out, text)
    finding = report(out, "advice")[0]
    assert (finding["rule"], finding["site"]) == ("blocked", "slow (app.py:6)")
    assert saving(out, "--scale", "slow=0") == about(20 * 45e6)
    assert saving(out, "--scale", "quick=0") < 50e6


@pytest.mark.alone
@pytest.mark.parametrize(("own", "childs"), [(1, 60), (0.3, 1)])
def test_the_path_does_not_stay_in_a_fork_server(out, tmp_path, own, childs):
    """The parent hears of its child's end from the server, which has a trace for its imports."""
    (tmp_path / "heavy.py").write_text("import time\nwhile time.process_time() < 0.15: pass\n")
    text = f"""
        import multiprocessing
        def child(): time.sleep({childs})
        if __name__ == "__main__":
            multiprocessing.set_start_method("forkserver")
            multiprocessing.set_forkserver_preload(["heavy"])
            worker = multiprocessing.Process(target=child)
            worker.start()
            time.sleep({own})
            if {childs} > 1: worker.terminate()
            worker.join()
    """
    script(out, text, PYTHONPATH=tmp_path)
    longest = report(out, "path")[0]
    assert longest["site"] == ("<module> (app.py:11)" if childs > 1 else "child (app.py:5)")


@pytest.mark.alone
def test_a_rank_that_writes_to_a_slow_reader_without_a_trace_is_late(out):
    text = """
        import subprocess, sys
        reader = "import os, time\\nwhile os.read(0, 1 << 16): time.sleep(0.02)"
        child = subprocess.Popen([sys.executable, "-c", reader], stdin=-1, bufsize=0, env={})
        for _ in range(50):
            if world.rank == 1: child.stdin.write(bytes(1 << 16))
            world.Barrier()
        child.communicate()
    """
    on_two_ranks(out, text)
    assert by(report(out, "advice"), "rule")["straggler"]["site"] == "<module> (app.py:9)"


@pytest.mark.alone
def test_a_line_that_blocks_and_computes_has_both_savings(out):
    text = """
        import os, select
        def save(): select.select([os.pipe()[0]], [], [], 0.03), sum(range(3_000_000))
        start = time.perf_counter()
        for _ in range(20): save()
        print(time.perf_counter() - start)
    """
    elapsed = float(script(out, text).stdout)
    finding = by(report(out, "advice"), "rule")["blocked"]
    assert finding["saving_ns"] == about(600e6)
    amount, unit = finding["message"].rstrip(".").split("as well would save ")[1].split()
    assert float(amount) / {"s": 1, "ms": 1000}[unit] == about(elapsed)


@pytest.mark.alone
def test_computing_under_a_lock_saves_what_a_second_core_would(out):
    text = """
        import concurrent.futures, hashlib, threading
        lock, data = threading.Lock(), bytes(16 << 20)
        def work(_):
            with lock:
                start = time.perf_counter_ns()
                hashlib.sha512(data)
                end = time.perf_counter_ns()
            time.sleep(0.0001)
            return end - start - (time.perf_counter_ns() - end)
        with concurrent.futures.ThreadPoolExecutor(2) as pool: print(sum(pool.map(work, range(60))))
    """
    # With the lock, the run lasts as long as all hashing. Without, half of that and of the sleeps.
    gain = int(script(out, text).stdout) / 2
    finding = by(report(out, "advice"), "rule")["lock-contention"]
    assert finding["saving_ns"] == pytest.approx(gain, rel=0.2)


def test_a_collection_at_exit_is_no_line_of_the_programs(out):
    script(out, "import gc\ngc.set_threshold(0)\nheap = [[] for _ in range(5_000_000)]\n")
    assert "collecting garbage as Python starts or exits" in gpuprof("summary", out).stdout


@pytest.mark.alone
def test_ranks_that_collect_garbage_in_turn_are_told_so(out):
    text = """
        import gc
        heap = [[] for _ in range(500_000)]
        for step in range(40):
            if step % 2 == world.rank: gc.collect()
            world.Barrier()
    """
    on_two_ranks(out, text)
    findings = report(out, "advice")
    assert findings[0]["rule"] == "garbage-collection"
    assert not any("equal work" in row["message"] for row in findings)


@pytest.mark.alone
@pytest.mark.parametrize(("every", "is_the_cause"), [(1, True), (10, False)])
def test_a_wait_is_the_cause_beside_regular_work_but_not_a_stall(out, every, is_the_cause):
    text = f"""
        import time
        step = kernel("step")
        for number in range(40):
            step()
            cuda.cuCtxSynchronize()
            if number % {every} == 0: time.sleep(0.01 * {every})
    """
    script_on_standins(out, text, STANDIN_KERNEL_NS=20_000_000)
    rules = {row["rule"] for row in report(out, "advice")}
    assert ("gpu-gaps" in rules, "needless-sync" in rules) == (True, is_the_cause)


def test_a_saving_is_a_share_of_the_time_that_was_recorded(out):
    text = """
        time.sleep(3)
        while time.process_time() < 0.4: pass
        for _ in range(20): time.sleep(0.05)
    """
    script(out, text, GPROF_DELAY="3s")
    assert by(report(out, "advice"), "site")["<module> (app.py:6)"]["percent"] > 45


@pytest.mark.alone
@pytest.mark.parametrize(("sizes", "is_uneven"), [([1, 12], True), ([1] * 24, False)])
def test_a_pool_whose_work_is_uneven_is_named(out, sizes, is_uneven):
    text = f"""
        import multiprocessing
        def work(size):
            end = time.process_time() + (0.15 if {is_uneven} else 0.08) * size
            while time.process_time() < end: sum(range(1000))
        with multiprocessing.Pool(2) as pool:
            pool.map(work, {sizes}, chunksize=1)
            pool.close()
            pool.join()
    """
    script(out, text)
    savings = [row["saving_ns"] for row in report(out, "advice") if row["rule"] == "imbalance"]
    assert savings == ([pytest.approx((1.8e9 - 0.15e9) / 2, rel=0.3)] if is_uneven else [])


@pytest.mark.alone
def test_the_path_does_not_stay_with_a_server_that_waits_for_its_parent(out):
    text = """
        import multiprocessing
        with multiprocessing.Manager() as manager:
            shared = manager.dict(key=1)
            for _ in range(10_000): shared["key"]
            time.sleep(2)
    """
    script(out, text)
    first = report(out, "path")[0]
    assert (first["name"], first["site"]) == ("sleep", "<module> (app.py:8)")


def test_an_event_loop_whose_tasks_all_wait_is_told_to_run_more(out):
    script(out, "import asyncio\nasyncio.run(asyncio.sleep(1))\n")
    assert "Let more of them run at once" in report(out, "advice")[0]["message"]


@pytest.mark.alone
@pytest.mark.parametrize(("late", "gain"), [("1 - world.rank", 1000e6), ("world.rank", 0)])
def test_a_barrier_costs_only_what_ranks_could_make_up(out, late, gain):
    text = f"""
        for step in range(20):
            time.sleep(0.05 * world.rank)
            world.Barrier()
            time.sleep(0.05 * ({late}))
            world.Allreduce(MPI.IN_PLACE, [bytearray(8), MPI.DOUBLE])
    """
    on_two_ranks(out, text)
    assert saving(out, "--no-sync", "app.py:7") == about(gain)
    found = [row["site"] for row in report(out, "advice") if row["rule"] == "needless-barrier"]
    assert found == (["<module> (app.py:7)"] if gain else [])


@pytest.mark.alone
@pytest.mark.parametrize(
    ("size", "after", "gain"), [(1 << 20, 0.05, 1000e6), (100_000, 0.05, 1000e6), (1 << 20, 0, 0)]
)
def test_a_late_receiver_costs_what_the_sender_could_have_done(out, size, after, gain):
    text = f"""
        for step in range(20):
            if world.rank == 0:
                world.Send(bytearray({size}), 1)
                time.sleep({after})
            else:
                time.sleep(0.05)
                world.Recv(bytearray({size}), 0)
            world.Allreduce(MPI.IN_PLACE, [bytearray(8), MPI.DOUBLE])
    """
    on_two_ranks(out, text)
    assert saving(out, "--no-sync", "MPI_Send@app.py:7") == about(gain)
    found = [row for row in report(out, "advice") if row["rule"] == "late-receiver"]
    assert {row["site"] for row in found} <= {"<module> (app.py:7)"}
    assert sum(row["saving_ns"] for row in found) == about(gain)


@pytest.mark.alone
@pytest.mark.parametrize(
    ("first", "second", "rule"),
    [("send", "work", "late-receiver"), ("work", "send", "serialisation")],
)
def test_ranks_with_equal_work_in_different_functions_have_no_straggler(out, first, second, rule):
    text = f"""
        def work(): sum(range(2_000_000))
        def other_work(): sum(range(2_000_000))
        def send(): world.Send(bytearray(1 << 20), 1)
        def receive(): world.Recv(bytearray(1 << 20), 0)
        of_rank_1 = {{"send": other_work, "work": receive}}
        for step in range(30):
            for name in "{first}", "{second}":
                (globals() if world.rank == 0 else of_rank_1)[name]()
            world.Allreduce(MPI.IN_PLACE, [bytearray(8), MPI.DOUBLE])
    """
    on_two_ranks(out, text)
    assert report(out, "advice")[0]["rule"] == rule


@pytest.mark.alone
def test_objects_that_mpi4py_pickles_are_named(out):
    text = """
        items = [str(number) for number in range(100_000)]
        for step in range(60):
            world.sendrecv(items, 1 - world.rank)
    """
    on_two_ranks(out, text)
    finding = report(out, "advice")[0]
    assert (finding["rule"], finding["site"]) == ("pickling", "<module> (app.py:7)")
    assert "upper-case" in finding["message"]


@pytest.mark.alone
def test_objects_that_pytorch_pickles_are_named(out):
    text = """
        import torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        items = [str(number) for number in range(100_000)]
        for step in range(60): dist.all_gather_object([None], items)
        dist.destroy_process_group()
    """
    script(out, text, GLOO_SOCKET_IFNAME="lo")
    assert by(report(out, "advice"), "rule")["pickling"]["site"] == "<module> (app.py:7)"


@pytest.mark.alone
def test_a_send_is_not_blamed_for_a_barrier_on_its_line(out):
    text = """
        for step in range(20):
            time.sleep(0.05 * world.rank)
            world.send(0, 1) if world.rank == 0 else world.recv(); world.Barrier()
            time.sleep(0.05 * (1 - world.rank))
            world.Allreduce(MPI.IN_PLACE, [bytearray(8), MPI.DOUBLE])
    """
    on_two_ranks(out, text)
    rules = by(report(out, "advice"), "rule")
    assert "needless-barrier" in rules and "late-receiver" not in rules


@pytest.mark.alone
def test_barriers_that_are_the_only_communication_are_no_finding(out):
    text = """
        for step in range(20):
            time.sleep(0.05 * world.rank)
            world.Barrier()
            time.sleep(0.05 * (1 - world.rank))
            world.Barrier()
    """
    on_two_ranks(out, text)
    assert saving(out, "--no-sync", "app.py:7") == about(1000e6)
    rules = {row["rule"] for row in report(out, "advice")}
    assert "imbalance" in rules and "needless-barrier" not in rules


@pytest.mark.alone
def test_work_under_the_lock_of_a_window_names_that_lock(out):
    text = """
        window = MPI.Win.Allocate(8, comm=world)
        for step in range(20):
            window.Lock(0)
            time.sleep(0.03)
            window.Put(bytearray(8), 0)
            window.Unlock(0)
            world.Barrier()
    """
    on_two_ranks(out, text)
    finding = by(report(out, "advice"), "rule")["serialisation"]
    assert finding["site"] == "<module> (app.py:8)"
    assert "the lock in <module> (app.py:7)" in finding["message"]
    assert finding["saving_ns"] == about(600e6)


@pytest.mark.alone
def test_a_range_has_only_its_own_lines_in_steps_shorter_than_a_sample(out):
    text = """
        import nvtx
        def load(): sum(range(150_000))
        def train(): sum(range(50_000))
        for _ in range(800):
            load()
            with nvtx.annotate("step"): train()
    """
    script(out, text, GPROF_SAMPLE_HZ=100)
    inside = [row for row in report(out, "path") if row["name"] == "step"]
    loading = sum(row["total_ns"] for row in inside if row["site"].startswith("load "))
    # By samples alone, three quarters of it would seem to be loading.
    assert loading < sum(row["total_ns"] for row in inside) / 4


@pytest.mark.alone
def test_messages_that_are_large_already_are_not_to_be_larger(out):
    text = """
        data = bytearray(32_000_000)
        for step in range(60): world.Bcast(data)
    """
    on_two_ranks(out, text)
    finding = by(report(out, "advice"), "rule")["exposed-communication"]
    assert "send less than these 32.0 MB a call" in finding["message"]


@pytest.mark.alone
def test_work_that_is_slow_only_for_want_of_a_core_is_no_finding_itself(out):
    text = """
        import hashlib, os, threading, time
        step, done, data = kernel("step"), [], bytes(50_000_000)
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        def compress():
            while not done: hashlib.sha256(data)
        for _ in range(5): threading.Thread(target=compress).start()
        for _ in range(40):
            end = time.thread_time() + 0.008
            while time.thread_time() < end: sum(range(1000))
            step()
        done.append(cuda.cuCtxSynchronize())
    """
    script_on_standins(out, text, STANDIN_KERNEL_NS=20_000_000)
    findings = by(report(out, "advice"), "rule")
    assert "while compress (app.py) had" in findings["too-few-cores"]["message"]
    assert "gpu-gaps" not in findings
