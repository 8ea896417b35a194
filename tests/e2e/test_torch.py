"""Real PyTorch on the CPU. TORCH_PYTHON names another interpreter, with another version of it."""

import collections
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import (
    GPUPROF,
    LIBRARY,
    ROOT,
    by,
    counts,
    environment,
    gpuprof,
    info,
    record,
    report,
    run,
    timeline,
    warnings,
)

pytestmark = pytest.mark.long

PYTHON = os.environ.get("TORCH_PYTHON", sys.executable)
EVERYTHING = "+torch,+shapes,+memory"
EXAMPLES = ROOT / "tools/example"


@pytest.fixture(autouse=True)
def quick_start(monkeypatch):
    """Spinning OpenMP threads make a loaded machine crawl."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="module")
def ranks_together(tmp_path_factory):
    """Three recorders that start at once with an empty cache: the cache, traces and stderr."""
    folder = tmp_path_factory.mktemp("together")
    command = [GPUPROF, "record", "--trace", "shapes", "--cache", folder / "cache"]
    command += ["-o", folder / "traces", "--", PYTHON, "-c", "import torch; torch.ones(7).neg()"]
    ranks = [
        subprocess.Popen(
            command,
            env=environment(PMI_RANK=rank, GPROF_RUN="job"),
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(3)
    ]
    said = "".join(rank.communicate()[1] for rank in ranks)
    assert [rank.returncode for rank in ranks] == [0, 0, 0], said
    return folder / "cache", folder / "traces", said


@pytest.fixture
def cache(ranks_together):
    return ranks_together[0]


def profile(out, text, *arguments, **variables):
    script = out.parent / "script.py"
    script.write_text(textwrap.dedent(text).lstrip())
    return record(out, [PYTHON, script, *arguments], **({"GPROF_TRACE": EVERYTHING} | variables))


def test_ranks_that_start_together_build_the_shim_once(ranks_together):
    cache, traces, said = ranks_together
    assert said.count("building the shape shim") == 1
    rows = [r for r in report(traces, "ops", "--by", "rank,shape") if r["name"] == "aten::neg"]
    assert sorted((r["rank"], r["shape"]) for r in rows) == [(rank, "[[7]]") for rank in range(3)]

    again = gpuprof("prepare", "--python", PYTHON, GPROF_CACHE=cache, CXX="false")
    assert [Path(again.stdout.strip())] == list(cache.glob("*.so"))


def test_prepare_says_why_it_fails(tmp_path):
    assert "has no PyTorch" in gpuprof("prepare", "--python", "true", status=1).stderr
    result = gpuprof("prepare", "--python", PYTHON, "--cache", tmp_path, CXX="false", status=1)
    assert "needs a C++ compiler" in result.stderr
    assert not list(tmp_path.glob("*.so"))


def test_operators_shapes_and_allocations_equal_those_of_torch_profiler(out, tmp_path, cache):
    script = """
        import sys, torch
        from torch import nn
        model = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5)
        )
        optimizer = torch.optim.Adam(model.parameters(), foreach=True)
        with torch.profiler.profile(record_shapes=True, profile_memory=True) as profiler:
            with torch.profiler.record_function("all"):
                for size in (2, 6, 6):
                    batch = torch.cat([torch.randn(size, 3, 8, 8), torch.ones(1, 3, 8, 8)])
                    labels = torch.zeros(size + 1, dtype=torch.long)
                    nn.functional.cross_entropy(model(batch), labels).backward()
                    optimizer.step()
        profiler.export_chrome_trace(sys.argv[1])
    """
    profile(out, script, tmp_path / "theirs.json", GPROF_CACHE=cache)
    theirs = json.loads((tmp_path / "theirs.json").read_text())["traceEvents"]
    ours = timeline(out)

    def inside(events):
        (whole,) = (e for e in events if e.get("name") == "all")
        return [e for e in events if 0 <= float(e.get("ts", 0)) - whole["ts"] <= whole["dur"]]

    def operators(events):
        def dims(event):
            # Older profilers give no shapes for a list of tensors.
            given = event["args"].get("Input Dims", [])
            return [[] if d and isinstance(d[0], list) and not lists else d for d in given]

        kept = (e for e in inside(events) if e.get("cat") in ("cpu_op", "user_annotation"))
        return collections.Counter((e["cat"], e["name"], str(dims(e))) for e in kept)

    lists = any(e.get("name") == "aten::cat" and e["args"]["Input Dims"][0] for e in theirs)
    assert operators(ours) == operators(theirs)
    assert sum(operators(ours).values()) > 300

    changes = [e["args"]["Bytes"] for e in inside(theirs) if e.get("name") == "[memory]"]
    allocated = [e["args"]["Bytes"] for e in inside(ours) if e.get("name") == "[allocate]"]
    assert allocated == [size for size in changes if size > 0]
    assert by(report(out, "ops"))["all"]["alloc_bytes"] == sum(allocated)


def test_ops_report_has_self_time_bytes_shapes_and_stacks_of_every_thread(out, cache):
    script = """
        import threading, torch
        def multiply(rows):
            return torch.ones(rows, 4) @ torch.ones(4, 5)
        with torch.profiler.record_function("outer"):
            multiply(2)
            multiply(2)
        thread = threading.Thread(target=multiply, args=(3,))
        thread.start()
        thread.join()
        block = torch.empty(123457, dtype=torch.uint8)
        del block
        torch.cat([torch.zeros(1)] * 2000)
        try:
            torch.empty(2**60, dtype=torch.uint8)
        except RuntimeError:
            print("refused")
    """
    assert profile(out, script, GPROF_CACHE=cache).stdout == "refused\n"
    rows = report(out, "ops", "--by", "shape,thread", "--stack-depth", "2")
    products = [row for row in rows if row["name"] == "aten::mm"]
    assert sorted((r["shape"], r["stack"], r["count"], r["alloc_bytes"]) for r in products) == [
        ("[[2, 4], [4, 5]]", "<module> (script.py:5) > multiply (script.py:3)", 1, 40),
        ("[[2, 4], [4, 5]]", "<module> (script.py:6) > multiply (script.py:3)", 1, 40),
        ("[[3, 4], [4, 5]]", "multiply (script.py:3)", 1, 60),
    ]
    assert len({row["thread"] for row in products}) == 2
    (outer,) = (row for row in rows if row["name"] == "outer")
    within = [
        r for r in rows if r["stack"].startswith(tuple(f"<module> (script.py:{n})" for n in "456"))
    ]
    assert sum(row["self_ns"] for row in within) == outer["total_ns"]

    events = timeline(out)
    memory = [e for e in events if e.get("cat") == "cpu_instant_event"]
    (index,) = (i for i, e in enumerate(memory) if e["args"].get("Bytes") == 123457)
    block, freed = memory[index : index + 2]
    assert block["args"]["site"] == "<module> (script.py:10)"
    assert (freed["name"], freed["args"]["Addr"]) == ("[free]", block["args"]["Addr"])
    (long,) = (e for e in events if e.get("name") == "aten::cat")
    assert long["args"]["Input Dims"].endswith("...")


def test_operators_that_call_back_into_python_keep_their_own_stacks(out):
    script = """
        import torch
        class Flip(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                y = x.neg()
                return y.square()
        def apply():
            Flip.apply(torch.ones(2, requires_grad=True))
        apply()
        apply()
    """
    profile(out, script, GPROF_TRACE="+torch")
    rows = report(out, "ops", "--stack-depth", 3)
    for name, inner in [("Flip", None), ("aten::neg", 5), ("aten::pow", 6)]:
        tail = f" > Flip.forward (script.py:{inner})" if inner else ""
        tail = tail if sys.version_info >= (3, 11) else tail.replace("Flip.", "")
        assert {row["stack"] for row in rows if row["name"] == name} == {
            f"<module> (script.py:{line}) > apply (script.py:8){tail}" for line in (9, 10)
        }


def test_range_that_ends_on_another_thread_takes_no_self_time_from_its_parent(out):
    script = """
        import threading, torch
        with torch.profiler.record_function("parent"):
            handed_over = torch.profiler.record_function("handed over").__enter__()
            thread = threading.Thread(target=handed_over.__exit__, args=(None, None, None))
            thread.start()
            thread.join()
    """
    profile(out, script, GPROF_TRACE="torch")
    rows = by(report(out, "ops"))
    parent, other = rows["parent"], rows["handed over"]
    assert (other["count"], other["self_ns"], other["open"]) == (1, 0, 0)
    assert parent["self_ns"] == parent["total_ns"] > other["total_ns"] > 0
    assert not warnings(out)


@pytest.mark.parametrize("damage", ["other build", "cut short"])
def test_unusable_shim_is_not_loaded_and_the_rest_is_recorded(out, tmp_path, cache, damage):
    (shim,) = cache.glob("*.so")
    content = shim.read_bytes()
    content = content[:-100] if damage == "cut short" else content.replace(b"shim:v", b"shim:w")
    (tmp_path / shim.name).write_bytes(content)
    script = """
        import subprocess, sys, torch
        torch.ones(3).neg()
        assert "/shapes-" not in open("/proc/self/maps").read()
        if sys.argv[1:] == ["other build"]:
            subprocess.run([sys.executable, __file__], check=True)
    """
    result = profile(out, script, damage, GPROF_CACHE=tmp_path)
    assert result.stderr.count("gpuprof prepare") == 1
    assert "no shapes" in warnings(out)
    row = by(report(out, "ops", "--by", "shape"))["aten::neg"]
    assert (row["shape"], row["alloc_bytes"]) == (None, 12 * row["count"])


def test_pytorch_is_not_observed_by_default(out):
    record(out, [PYTHON, "-c", "import torch; torch.ones(3).neg()"])
    assert report(out, "cpu") and not report(out, "ops")
    assert not [e for e in timeline(out) if e.get("cat") == "cpu_instant_event"]


def test_data_loader_workers_are_named_and_record_their_operators(out, cache):
    script = """
        import torch
        class Squares(torch.utils.data.Dataset):
            def __len__(self):
                return 12
            def __getitem__(self, index):
                return torch.full((9,), index).square()
        print(int(sum(b.sum() for b in torch.utils.data.DataLoader(Squares(), 3, num_workers=2))))
    """
    assert int(profile(out, script, GPROF_CACHE=cache).stdout) == 9 * sum(i * i for i in range(12))
    names = {row["pid"]: row["name"] for row in info(out)}
    rows = [r for r in report(out, "ops", "--by", "process,shape") if r["name"] == "aten::square"]
    assert sorted((names[r["process"]], r["shape"], r["count"]) for r in rows) == [
        ("DataLoader worker 0", "[[9]]", 6),
        ("DataLoader worker 1", "[[9]]", 6),
    ]


def test_annotated_workers_share_one_timeline(out):
    command = [PYTHON, EXAMPLES / "workers.py", "--matrices", 10]
    result = record(out, command, GPROF_TRACE="+osrt", timeout=280)
    assert result.stdout.startswith("largest eigenvalue")
    assert {(r["domain"] or "", r["name"]): r["count"] for r in report(out, "nvtx")} == {
        ("", "worker"): 2,
        ("Memory", "copy in"): 10,
        ("Memory", "copy out"): 10,
        ("Processing", "eigenvalues"): 10,
        ("Processing", "sort"): 10,
    }
    assert {"read", "waitpid"} <= set(counts(out, "osrt"))

    events = timeline(out)
    titles = {e["pid"]: e["args"]["name"] for e in events if e.get("name") == "process_name"}
    ranges = [e for e in events if e.get("cat") == "user_annotation"]
    owners = sorted(titles[e["pid"]].split(" (")[0] for e in ranges if e["name"] == "worker")
    assert owners == ["rank 0 solver-0", "rank 0 solver-1"]
    assert {e["args"]["color"] for e in ranges if e["name"] == "copy in"} == {"#0000ff"}


def test_timed_mpi_job_with_a_rank_blocked_in_a_collective(out, tmp_path, cache):
    if not shutil.which("mpirun.openmpi"):
        pytest.skip("mpirun.openmpi is not installed")
    launch = [
        "mpirun.openmpi",
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "btl",
        "self,vader",
    ]
    launch += ["-n", 2, "env", f"LD_PRELOAD={LIBRARY}", PYTHON, EXAMPLES / "train_mpi.py"]
    settings = {"GPROF_TRACE": EVERYTHING, "GPROF_CACHE": cache, "GPROF_ON_STOP": "exit"}
    # On a loaded machine the ranks may still be starting at the first deadline.
    for seconds in (12, 30, 90):
        shutil.rmtree(out, ignore_errors=True)
        timed = {"GPROF_OUTPUT": out, "GPROF_DURATION": seconds}
        run([*launch, "--stall-at", 20], status=None, **timed, **settings)
        if counts(out, "ops").get("allreduce") == 2 * 20 * 4 + 1:
            break

    ranks = [row for row in info(out) if "train_mpi.py" in row["command"]]
    assert sorted((r["rank"], r["ended"], r["dropped"]) for r in ranks) == [
        (0, "timer", 0),
        (1, "timer", 0),
    ]
    rows = [r for r in report(out, "ops", "--by", "rank") if r["name"] == "allreduce"]
    assert sorted((r["rank"], r["count"], r["open"]) for r in rows) == [(0, 81, 1), (1, 80, 0)]

    table = ["--sort", "self_ns", "--limit", 40, "--stack-depth", 5]
    gpuprof("convert", out, "-o", tmp_path, *table)
    for rank in (0, 1):
        events = json.loads((tmp_path / f"rank{rank}_trace.json").read_text())["traceEvents"]
        layers = [e["args"] for e in events if e.get("name") == "aten::linear"]
        first = [args for args in layers if args["Input Dims"] == [[32, 64], [128, 64], [128]]]
        assert [args["alloc_bytes"] for args in first] == [32 * 128 * 4] * 21
        assert "main (train_mpi.py:" in (tmp_path / f"rank{rank}_stacks.txt").read_text()
        summary = (tmp_path / f"rank{rank}_summary.txt").read_text()
        assert "PyTorch operators" in summary and "aten::addmm" in summary

    top = report(out, "ops", "--rank", 0, *table)
    assert len(top) == 40 and top == sorted(top, key=lambda row: -row["self_ns"])
    assert top[0]["name"] == "allreduce" and "> apply_mean_gradients (" in top[0]["stack"]
