"""Threads that spin on a shared core make each transfer or barrier take a time slice."""

import os
import sys

import pytest
from e2e.test_ranks import launcher
from support import LIBRARY, record, report, run

pytestmark = pytest.mark.alone
CORES = sorted(os.sched_getaffinity(0))

EXCHANGE = """\
import os, sys
from mpi4py import MPI
world, message = MPI.COMM_WORLD, bytearray(int(sys.argv[1]))
os.sched_setaffinity(0, [int(sys.argv[2 + world.rank])])
for _ in range(60):
    sum(range(20_000))
    world.Sendrecv_replace(message, 1 - world.rank, source=1 - world.rank)
"""

REGIONS = """\
#define _GNU_SOURCE
#include <omp.h>
#include <sched.h>
#include <stdlib.h>
int main(int count, char** cores) {
  for (int step = 0; step < 150; ++step) {
#pragma omp parallel num_threads(2)
    {
      cpu_set_t own = {0};
      CPU_SET(atoi(cores[1 + omp_get_thread_num()]), &own);
      if (step == 0) sched_setaffinity(0, sizeof own, &own);
      for (volatile long i = atol(cores[3 + omp_get_thread_num()]); i > 0; --i) {}
    }
  }
}
"""

needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="the machine has only one core")


@needs_two_cores
@pytest.mark.parametrize(
    ("size", "second", "rule"),
    [(50_000, 0, "too-few-cores"), (16 << 20, 1, "exposed-communication")],
)
def test_slow_transfers_are_told_from_ranks_on_one_core(out, tmp_path, size, second, rule):
    (tmp_path / "app.py").write_text(EXCHANGE)
    start = launcher("openmpi", 2, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out, OMPI_MCA_pml="ob1")
    run([*start, sys.executable, tmp_path / "app.py", size, CORES[0], CORES[second]])
    rules = [row["rule"] for row in report(out, "advice")]
    assert rules[0] == rule
    assert (rule == "exposed-communication") == ("exposed-communication" in rules)


@needs_two_cores
@pytest.mark.parametrize(
    ("work", "second", "rule"), [(200_000, 0, "too-few-cores"), (8_000_000, 1, "thread-imbalance")]
)
def test_uneven_regions_are_told_from_threads_on_one_core(out, tmp_path, work, second, rule):
    (tmp_path / "app.c").write_text(REGIONS)
    run(["cc", "-g", "-fopenmp", tmp_path / "app.c", "-o", tmp_path / "app"])
    command = [tmp_path / "app", CORES[0], CORES[second], 200_000, work]
    record(out, command, OMP_WAIT_POLICY="active")
    rules = [row["rule"] for row in report(out, "advice")]
    assert rules[0] == rule
    assert (rule == "thread-imbalance") == ("thread-imbalance" in rules)
