"""Real MPI jobs on several hosts, whose clocks disagree by seconds and drift.

They use Open MPI, since MPICH 4.0 over TCP now and then hangs in MPI_Finalize by itself.
"""

import json
import time

import pytest
from e2e.cluster import CLOCKS, several_hosts
from support import BUILD, GPUPROF, PROGRAMS, gpuprof, info, report, run


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with several_hosts(tmp_path_factory.mktemp("cluster")) as hosts:
        yield hosts


def launch(cluster, out, scenario):
    """What the program prints. SKEW reaches the library only through clock_gettime."""
    recorder = ["env", "GPROF_CLOCK=system", GPUPROF, "record", "-o", out, "--"]
    return cluster.mpirun("openmpi", *recorder, PROGRAMS / "mpi_late_openmpi", scenario).stdout


def assert_clocks_are_within_their_bounds(rows, age):
    for row in rows:
        # The drift has added 0.1 ms for each second since the hosts began.
        tolerance = row["clock_error_ns"] + 1e-4 * age
        assert row["clock_offset_ns"] == pytest.approx(CLOCKS[row["host"]][1] * 1e9, abs=tolerance)


@pytest.mark.parametrize("scenario", ["halo", "sleep"])
def test_the_late_rank_is_named_with_or_without_collectives(cluster, out, scenario):
    delay = int(launch(cluster, out, scenario))
    assert len({row["run"] for row in info(out)}) == 1
    rows = report(out, "ranks")
    assert {row["rank"]: row["host"] for row in rows} == dict(enumerate(CLOCKS))
    assert_clocks_are_within_their_bounds(rows, time.monotonic_ns() - cluster.began_ns)
    late = rows[0]
    assert late["rank"] == 2 and late["site"].startswith("SlowSleep (mpi_late.c:")
    # A busy machine adds waits of its own, but the other two cannot have waited much less.
    assert late["root_wait_ns"] > delay
    assert 0.5 * delay < late["extra_ns"] < 1.01 * delay


def test_messages_in_one_direction_name_the_late_sender_but_bound_no_clock(cluster, out):
    launch(cluster, out, "stream")
    sender, *receivers = report(out, "ranks")
    assert sender["rank"] == 0 and sender["site"].startswith("SlowSleep")
    assert [row["clock_error_ns"] for row in receivers] == [None, None]


def test_the_installed_gpuprof_mpi_reads_across_hosts(cluster, out, tmp_path):
    launch(cluster, out, "halo")
    run(["cmake", "--install", BUILD, "--prefix", tmp_path / "prefix"])
    arguments = ["summary", out, "--report", "ranks,mpi,efficiency", "--format", "json"]
    shared = cluster.mpirun("openmpi", tmp_path / "prefix/bin/gpuprof-mpi", *arguments)
    assert shared.stdout == gpuprof(*arguments).stdout
    assert len(json.loads(shared.stdout)["ranks"]) == 3
