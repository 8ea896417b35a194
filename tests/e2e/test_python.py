"""Python frames in samples and launch stacks, and the names of Python's threads.

PYTHONS, a list of interpreters separated by colons, replaces the two that are tested by default.
"""

import collections
import json
import os
import re
import shutil
import signal
import sys
import textwrap

import pytest
from support import (
    LIBRARY,
    PROGRAMS,
    STANDIN,
    by,
    gpuprof,
    record,
    report,
    run,
    stacks,
    timeline,
    warnings,
)

PYTHONS = os.environ.get("PYTHONS", f"{sys.executable}:/usr/bin/python3").split(":")
# Spins in the calling function itself, on one line.
SPIN = "end = time.thread_time() + {}\n{indent}while time.thread_time() < end: sum(range(20000))"


@pytest.fixture(params=PYTHONS)
def python(request):
    if not os.path.exists(request.param):
        pytest.skip(f"{request.param} is not installed")
    return request.param


class Script:
    """A script in which `spin SECONDS` stands for a busy loop, and `# NAME` names a line."""

    def __init__(self, python, out, name="job.py"):
        self.python, self.out, self.path = python, out, out.parent / name

    def record(self, source, **options):
        def spin(match):
            return match[1] + SPIN.format(match[2], indent=match[1]) + match[3]

        body = re.sub(r"( *)spin ([\d.]+)(.*)", spin, textwrap.dedent(source))
        self.path.write_text(f"import ctypes, sys, time\n{body}", encoding="utf-8")
        return record(self.out, [self.python, self.path], **options)

    def frame(self, function, label):
        lines = self.path.read_text(encoding="utf-8").splitlines()
        (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {label}"))
        return f"{function} ({self.path.name}:{number})"


@pytest.fixture
def script(python, out):
    return Script(python, out)


def share(folded, *path):
    """The part of the weight whose stacks hold these frames, in this order."""

    def holds(frames):
        rest = iter(frames)
        return all(frame in rest for frame in path)

    return sum(ns for frames, ns in folded if holds(frames)) / sum(ns for _, ns in folded)


def seconds(folded, *path):
    return share(folded, *path) * sum(ns for _, ns in folded) / 1e9


def test_split_by_function_and_line(script):
    result = script.record("""
        def heavy():
            spin 0.15  # heavy
        def light():
            spin 0.05  # light
        for _ in range(6):
            heavy()  # calls heavy
            light()
    """)
    assert result.stderr == ""
    rows = by(report(script.out, "cpu"))
    heavy, light = (rows[f"{name} (job.py)"]["total_ns"] for name in ("heavy", "light"))
    assert heavy / (heavy + light) == pytest.approx(0.75, abs=0.05)
    path = script.frame("<module>", "calls heavy"), script.frame("heavy", "heavy")
    assert seconds(stacks(script.out), *path) == pytest.approx(0.9, rel=0.1)


def test_python_calls_c_calls_python_calls_c_in_order(script):
    script.record(f"""
        library = ctypes.CDLL("{PROGRAMS}/libfirst_plugin.so")
        def inner():
            library.PluginMain(400)  # inner
        def middle():
            inner()  # middle
        def outer():
            library.CallBack(ctypes.CFUNCTYPE(None)(middle))  # outer
        outer()
    """)
    outer, middle, inner = (script.frame(name, name) for name in ("outer", "middle", "inner"))
    folded = stacks(script.out)
    path = outer, "CallBack", middle, inner, "PluginMain", "InFirstPlugin"
    assert seconds(folded, *path) == pytest.approx(0.4, rel=0.1)
    assert seconds(folded, outer, "_PyEval_EvalFrameDefault") == 0
    rows = by(report(script.out, "cpu", "--interpreter-frames"))
    assert rows["_PyEval_EvalFrameDefault"]["total_ns"] > 0.35e9


def test_threads_generators_and_coroutines(script):
    script.record("""
        import asyncio, threading
        def produce():
            spin 0.2  # produce
            yield
        def consume():
            list(produce())  # consume
        async def task():
            await asyncio.sleep(0)
            spin 0.2  # task
        async def waiter():
            await task()  # waiter
        thread = threading.Thread(target=consume)
        thread.start()
        thread.join()
        asyncio.run(waiter())
    """)
    folded = stacks(script.out)
    for names in (("consume", "produce"), ("waiter", "task")):
        path = (script.frame(name, name) for name in names)
        assert seconds(folded, *path) == pytest.approx(0.2, rel=0.2)


def test_code_that_is_freed_and_replaced_keeps_its_own_name(script):
    script.record("""
        for i in range(10):
            scope = {"now": time.thread_time}
            loop = "end = now() + 0.1\\n while now() < end: sum(range(20000))"
            exec(compile(f"def f{i}():\\n {loop}\\nf{i}()", f"made{i}.py", "exec"), scope)
            scope.clear()
    """)
    folded = stacks(script.out)
    for i in range(10):
        assert seconds(folded, f"f{i} (made{i}.py:3)") == pytest.approx(0.1, rel=0.4)


def test_lines_far_apart_and_names_of_every_width(python, out):
    script = Script(python, out, "größe_😀.py")
    gap = "\n" * 400
    script.record(f"def 計算():\n x = 1{gap}\n for _ in [0]:{gap}\n  spin 0.3  # far\n計算()")
    assert seconds(stacks(out), script.frame("計算", "far")) == pytest.approx(0.3, rel=0.15)


def test_deep_recursion_is_cut_and_says_so(script):
    script.record("""
        def descend(depth):
            if depth:
                return descend(depth - 1)
            spin 0.3  # bottom
        descend(900)
    """)
    frames, _ = max(stacks(script.out), key=lambda line: line[1])
    assert frames[0] == "[truncated]" and script.frame("descend", "bottom") in frames


def test_half_built_frames_and_shutdown_at_a_high_rate(script):
    source = """
        import threading
        class Thing:
            def __init__(self): self.items = list(map(lambda x: x, range(2)))
            def __del__(self): sorted(self.items, key=lambda x: -x)
        def fail(depth): return 1 / depth + fail(depth - 1)
        def churn(until):
            while time.monotonic() < until:
                Thing(), sum(x for x in range(3)), eval("1 + 1")
                try: fail(20)
                except ZeroDivisionError: pass
        threading.Thread(target=churn, args=(time.monotonic() + 99,), daemon=True).start()
        for _ in range(100):
            thread = threading.Thread(target=churn, args=(time.monotonic() + 0.01,))
            thread.start()
            thread.join()
        print("done")
    """
    assert script.record(source, GPROF_SAMPLE_HZ=20_000).stdout == "done\n"
    rows = by(report(script.out, "cpu"))
    assert rows["fail (job.py)"]["total_samples"] > 0
    ours = {name.split(" ")[0].split(".")[-1] for name in rows if name.endswith("(job.py)")}
    known = {"<module>", "Thing", "__init__", "__del__", "<lambda>", "<genexpr>", "fail", "churn"}
    assert ours <= known


def test_frames_that_were_seen_before_are_read_without_probes(script, tmp_path):
    # The frames are in several chunks, in generators and under calls from C.
    script.path.write_text(
        textwrap.dedent(f"""
        import ctypes, os
        library = ctypes.CDLL("{PROGRAMS}/libfirst_plugin.so")
        def produce(depth): yield descend(depth - 1)
        def descend(depth):
            if depth < 0: print({"depth, " * 25})  # This makes its frame large.
            if depth % 20: return descend(depth - 1)
            if depth: return list(produce(depth))
            for _ in range(2):
                os.getsid(0)
                library.PluginMain(300)
            os.getsid(0)
        descend(100)
        """)
    )
    log = tmp_path / "strace"
    options = ["-qo", log, "-e", "rt_sigprocmask,getsid", "-E", f"LD_PRELOAD={LIBRARY}"]
    run(["strace", *options, script.python, script.path], GPROF_OUTPUT=script.out)
    second_round = log.read_text().split("getsid")[2]
    samples = second_round.count("--- SIGURG")
    assert samples > 20 and second_round.count("EINVAL") < samples / 2
    frames, _ = max(stacks(script.out), key=lambda line: line[1])
    assert sum(frame.startswith("produce ") for frame in frames) == 5


def thread_names(out):
    titles = (e["args"]["name"] for e in timeline(out) if e.get("name") == "thread_name")
    found = (re.match(r"thread (\d+) \((.*)\)", title) for title in titles)
    return {match[1]: match[2] for match in found if match}


@pytest.mark.parametrize(
    ("ending", "status"), [("", 0), ("os._exit(3)", 3), ("os.kill(os.getpid(), 9)", -9)]
)
def test_threads_have_their_names(script, ending, status):
    source = f"""
        import concurrent.futures, json, os, threading
        names = {{}}
        def work(rename=None, then=None):
            thread = threading.current_thread()
            thread.name = rename or thread.name
            spin 0.025
            names[threading.get_native_id()] = thread.name
            if then: then()
        class Loader(threading.Thread):
            def __init__(self):
                for i in range(40): setattr(self, f"field{{i}}", i)
                super().__init__(name="chargé 😀 with a name of over 15 bytes")
            def run(self): work()
        # These end before the process has a trace.
        early = [threading.Thread(target=work, name="early"), Loader()]
        for thread in early: thread.start()
        for thread in early: thread.join()
        with concurrent.futures.ThreadPoolExecutor(2, "pool") as pool:
            list(pool.map(work, [None] * 4))
        done = threading.Event()
        def stay(): done.set(), time.sleep(99)
        threading.Thread(target=work, args=("renamed", stay), daemon=True).start()
        done.wait()
        work("boss")
        time.sleep(0.6)
        print(json.dumps(names), flush=True)
        {ending}
    """
    expected = json.loads(script.record(source, status=status).stdout)
    assert len(expected) >= 5 and thread_names(script.out) == expected


def test_a_forked_thread_keeps_its_name(script):
    source = """
        import os, threading, warnings
        warnings.simplefilter("ignore")
        def fork():
            if child := os.fork():
                return print(child), os.wait()
            spin 0.15
            os._exit(0)
        threading.Thread(target=fork, name="forker").start()
    """
    child = script.record(source).stdout.strip()
    assert thread_names(script.out)[child] == "forker"


def test_names_give_no_trace_to_a_short_process(python, out):
    source = "import threading; threading.Thread(name='brief').start()"
    record(out, [python, "-S", "-c", source])
    assert not list(out.glob("*.gprof"))


def test_a_name_from_nvtx_outranks_pythons(out):
    source = """
        import glob, threading
        (path,) = glob.glob(f"{sys.prefix}/lib/*/site-packages/nvidia/nvtx/lib/libnvToolsExt.so*")
        def work():
            ctypes.CDLL(path).nvtxNameOsThreadA(threading.get_native_id(), b"from NVTX")
            threading.current_thread().name = "later"
            spin 0.15
        threading.Thread(target=work).start()
        work()
    """
    Script(sys.executable, out).record(source)
    assert list(thread_names(out).values()) == ["from NVTX"] * 2


@pytest.mark.parametrize("way", ["file", "-c", "stdin"])
def test_generated_code_is_not_the_users(python, out, tmp_path, way):
    (tmp_path / "site-packages").mkdir()
    library = shutil.copy(PROGRAMS / "libcuda_library.so", tmp_path / "site-packages")
    source = f"""if True:
        import ctypes, dataclasses, functools
        launch = ctypes.CDLL("{library}").Launch
        @dataclasses.dataclass
        class Batch:
            size: int = dataclasses.field(default_factory=functools.partial(launch, 1))
        def made(file): exec(compile("launch(1)", file, "exec"))
        def step(): Batch()
        step()
        made("<eval_with_key>.7"), made("/anywhere/ab/c{"ab234" * 10}z.py")
        made("<ipython-input-3-1f2e>"), made("<dynamic-code>")
    """
    path = tmp_path / "job.py"
    path.write_text(source)
    command, file = {
        "file": ([python, path], "job.py"),
        "-c": ([python, "-c", source], "<string>"),
        "stdin": (["sh", "-c", f"exec {python} < {path}"], "<stdin>"),
    }[way]
    record(out, command, LD_LIBRARY_PATH=STANDIN)
    assert {row["site"]: row["count"] for row in report(out, "launches")} == {
        f"step ({file}:8)": 1,
        f"made ({file}:7)": 2,
        "<module> (<dynamic-code>:1)": 1,
        "<module> (<ipython-input-3-1f2e>:1)": 1,
    }


def test_a_launch_through_ctypes_shows_its_line_even_after_a_kill(script):
    source = f"""
        import os
        library = ctypes.CDLL("{PROGRAMS}/libcuda_library.so")
        def train():
            library.Launch(3)  # first
            library.Launch(5)  # second
        train()
        os.kill(os.getpid(), 9)
    """
    script.record(source, LD_LIBRARY_PATH=STANDIN, status=-signal.SIGKILL)
    folded = stacks(script.out, "rank0_gpu_stacks.txt")
    first, second = script.frame("train", "first"), script.frame("train", "second")
    assert share(folded, first, "Launch", "cudaLaunchKernel", "Step()") == 3 / 8
    assert share(folded, second, "Launch", "cudaLaunchKernel", "Step()") == 5 / 8
    rows = report(script.out, "launches", "--user-code", script.path)
    assert {row["site"]: row["count"] for row in rows} == {first: 3, second: 5}


def test_launches_keep_their_own_sites_when_code_is_freed_and_replaced(script):
    # Each function gets the address of the one before it, and has the same instructions.
    source = f"""
        library = ctypes.CDLL("{PROGRAMS}/libcuda_library.so")
        import gc
        addresses = set()
        gc.freeze()
        for i in range(300):
            scope = {{"launch": library.Launch}}
            text = "\\n" * (i % 7) + f"def f{{i % 100}}(): launch(4)"
            exec(compile(text, "/made.py", "exec"), scope)
            function = scope.pop(f"f{{i % 100}}")
            addresses.add(id(function.__code__))
            function()
            del function
            gc.collect()  # Without the GIL, only the collector frees code.
        print(len(addresses))
    """
    assert int(script.record(source, LD_LIBRARY_PATH=STANDIN).stdout) < 100
    rows = report(script.out, "launches", "--user-code", "/made.py")
    assert {row["site"]: row["count"] for row in rows} == {
        f"f{i % 100} (made.py:{i % 7 + 1})": 4 for i in range(300)
    }


def test_launches_from_many_paths_and_threads_are_counted_by_path(script):
    source = f"""
        import collections, json, random, threading
        library = ctypes.CDLL("{PROGRAMS}/libcuda_library.so")
        def a(path): step(path)
        def b(path): step(path)
        def c(path): list(map(step, [path]))
        def step(path): globals()[path[0]](path[1:]) if path else library.Launch(1)
        random.seed(1)
        paths = ["".join(random.choices("abc", k=random.randint(1, 5))) for _ in range(6000)]
        def walk(share):
            for path in share: step(path)
        threads = [threading.Thread(target=walk, args=(paths[i::6],)) for i in range(6)]
        library.Launch(0)
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        print(json.dumps(collections.Counter(paths)))
    """
    expected = json.loads(
        script.record(source, LD_LIBRARY_PATH=STANDIN, STANDIN_KERNEL_NS=1).stdout
    )
    counted = collections.Counter()
    for frames, ns in stacks(script.out, "rank0_gpu_stacks.txt"):
        counted["".join(f[0] for f in frames if re.match(r"[abc] \(job.py", f))] += ns
    assert counted == expected


def test_an_autograd_threads_work_gets_the_site_that_waits_for_it(script, tmp_path):
    # A model of PyTorch: without a GPU, the real one runs backward() on the calling thread.
    packages = tmp_path / "site-packages"
    (packages / "torch/autograd").mkdir(parents=True)
    (packages / "torch/__init__.py").touch()
    library = shutil.copy(PROGRAMS / "libcuda_library.so", packages / "torch/libtorch_python.so")
    (packages / "torch/autograd/__init__.py").write_text(
        f"import ctypes\nengine = ctypes.CDLL('{library}')\n"
        "def backward(): engine.LaunchOnAnotherThread(4)\n"
        "def other(): engine.LaunchOnAnotherThread(2)\n"
    )
    source = """
        import torch.autograd
        torch.autograd.backward()  # backward
        for _ in range(2): torch.autograd.backward()  # again
        torch.autograd.other()
    """
    script.record(source, LD_LIBRARY_PATH=STANDIN, PYTHONPATH=packages)
    sites = {row["count"]: row["site"] for row in report(script.out, "launches")}
    assert sites[4] == script.frame("<module>", "backward") + " [inferred]"
    assert sites[8] == script.frame("<module>", "again") + " [inferred]"
    assert "job.py" not in sites[2]


def test_blocked_threads_and_os_calls_show_their_lines(script):
    source = """
        import threading
        def nap():
            time.sleep(0.5)  # nap
        thread = threading.Thread(target=nap)
        spin 0.15
        thread.start()
        thread.join()  # join
    """
    script.record(source, GPROF_TRACE="+osrt")
    for name, arguments in (("blocked", []), ("osrt", ["--by", "site"])):
        sites = {
            row["site"] for row in report(script.out, name, *arguments) if row["total_ns"] > 3e8
        }
        assert sites == {script.frame("nap", "nap"), script.frame("<module>", "join")}


def test_the_source_can_be_turned_off(script):
    script.record("spin 0.2", GPROF_TRACE="-python")
    names = by(report(script.out, "cpu"))
    assert "_PyEval_EvalFrameDefault" in names and not any(".py" in name for name in names)


def test_packed_traces_keep_python_frames(script):
    script.record("spin 0.2  # loop")
    assert "job.py" not in gpuprof("pack", script.out).stderr
    assert seconds(stacks(script.out), script.frame("<module>", "loop")) > 0.15


@pytest.mark.parametrize("version", ["3.8.1", "3.12.0", "3.99.0"])
def test_an_unreadable_interpreter_gives_native_frames_and_one_warning(out, tmp_path, version):
    source = tmp_path / "pretend.c"
    source.write_text(
        f'const char* Py_GetVersion(void) {{ return "{version} (test)"; }}\n#include <time.h>\n'
        "int main(void) { while (clock() < 200000) for (volatile int i = 0; i < 999999; ++i); }"
    )
    run(["cc", "-rdynamic", source, "-o", tmp_path / "pretend"])
    (message,) = record(out, [tmp_path / "pretend"]).stderr.splitlines()
    assert version in message and version in warnings(out)
    assert by(report(out, "cpu"))["main"]["total_samples"] > 0
