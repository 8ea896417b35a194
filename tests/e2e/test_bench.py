"""tools/bench runs, and refuses figures from a run that lost events. No test here judges a time."""

import re
import shutil
import sys

import pytest
from support import BUILD, ROOT, run

BENCHMARKS = ROOT / "tools/benchmarks"


@pytest.mark.skipif(not shutil.which("mpicc"), reason="MPI is not installed")
def test_each_hook_is_measured_beside_its_peers():
    parts = ["nvtx", "launch", "mpi", "--runs", 1, "--events", 5000]
    result = run([sys.executable, "-B", BENCHMARKS / "compare.py", *parts], status=None)
    assert result.stderr == ""
    assert result.returncode == ("Not met:" in result.stdout)
    assert len(re.findall(r"events, none dropped", result.stdout)) == 5
    assert len(re.findall(r"nsys adds .* times gpuprof's", result.stdout)) == 3


def test_a_graph_launch_is_measured_at_each_size():
    command = [sys.executable, "-B", BENCHMARKS / "compare.py", "graph", "--runs", 1]
    result = run([*command, "--events", 1000], status=None)
    assert result.stderr == ""
    assert len(re.findall(r"\d nodes +[1-9][\d.]* [nu]s", result.stdout)) == 3


@pytest.mark.parametrize(
    ("expected", "variables", "complaint"),
    [
        ('{"nvtx": 12}', "", "counts 11, and 12 happened"),
        ('{"nvtx": 11}, "absent"', "", "counts 0 under absent"),
        ("{}", ', GPROF_TRACE="-nvtx"', "left no trace"),
    ],
)
def test_a_run_with_events_missing_does_not_count(expected, variables, complaint):
    command = [str(BUILD / "benchmarks/ranges"), 10]
    script = f"from side_by_side import lab; lab.run(lab.ours({command}, {expected}{variables}))"
    assert complaint in run([sys.executable, "-B", "-c", script], cwd=BENCHMARKS, status=1).stderr


SLOWED = """
import sys
from side_by_side import lab
from whole_programs import catalogue, measure
WORK = '''
import sys, time
from turns import turns
for steps in turns(): time.sleep(steps * float(sys.argv[1]))
'''
def sleeper(step):
    return lab.Contender([sys.executable, "-B", "-c", WORK, step], {"PYTHONPATH": lab.WORK})
contenders = {measure.ALONE: sleeper(0.001), "slow": sleeper(0.4)}
measure.size_of_turn = lambda *_: 1
results = measure.measure(catalogue.Program("", [], 0), contenders, 2, 0)
print(*results["slow"].ratios[""], *measure.interval([1.0, 1.1, 1.21]))
"""


def test_runs_that_take_turns_are_compared_set_by_set():
    printed = run([sys.executable, "-B", "-c", SLOWED], cwd=BENCHMARKS).stdout
    first, second, *interval = map(float, printed.split())
    assert first > 1.5 and second > 1.5  # It sleeps 400 times as long.
    # The logarithms have a deviation of ln 1.1, and Student's t for 2 degrees of freedom is 4.303.
    assert interval == pytest.approx([1.1, 0.8681, 1.3939], abs=0.001)
