"""One-sided calls, files, and neighbourhood and persistent collectives, under both MPIs."""

import contextlib
import os
import signal
from collections import Counter, defaultdict

import pytest
from e2e.mpi_events import RECEIVE, SEND, calls, transfers
from e2e.test_mpi_calls import launch
from e2e.test_ranks import launcher
from e2e.test_scale import GPUPROF_MPI, assert_same
from support import (
    LIBRARY,
    PROGRAMS,
    by,
    counts,
    gpuprof,
    info,
    record,
    recording,
    report,
    wait_for,
)


def operations(mpi, *arguments):
    return [PROGRAMS / f"mpi_operations_{mpi}", *arguments]


def bytes_by(out, *keys):
    rows = report(out, "mpi", "--by", ",".join(keys))
    return {(r["name"][4:], *(r[key] for key in keys)): r["bytes"] for r in rows if r["bytes"]}


def assert_all_is_matched(out):
    assert "match" not in (said := gpuprof("summary", out).stderr) and "not in the" not in said
    assert not any(row["unexplained_ns"] for row in report(out, "mpi") if not row["folded"])


def test_one_sided_calls_have_bytes_and_targets(mpi, out):
    # With its usual component, Open MPI 4.1 crashes in a compare-and-swap on one host.
    assert launch(mpi, 2, out, operations(mpi, "one-sided"), OMPI_MCA_osc="sm").stderr == ""
    sizes = {"Get": 12, "Accumulate": 16, "Get_accumulate": 20, "Fetch_and_op": 4}
    sizes |= {"Compare_and_swap": 8, "Rput": 24, "Rget_accumulate": 28}
    assert bytes_by(out, "rank", "peer") == {
        (name, rank, 1 - rank): size
        for rank in (0, 1)
        for name, size in (sizes | {"Put": 4 + 4 * rank}).items()
    }
    assert all(call.has_stack for call in calls(out))
    assert_all_is_matched(out)
    rows = report(out, "mpi", "--by", "communicator")
    (window,) = {row["communicator"] for row in rows if row["name"] == "MPI_Win_fence"}
    assert {row["communicator"] for row in rows if row["name"] == "MPI_Get"} == {window}
    assert [row["communicator"] for row in rows if row["name"] == "MPI_Barrier"] == ["world"]


@pytest.mark.parametrize(
    ("mpi", "io"), [("openmpi", "ompio"), ("openmpi", "^ompio"), ("mpich", "")], indirect=["mpi"]
)
def test_files_have_bytes_and_none_of_mpis_own_calls(mpi, io, out, tmp_path):
    launch(mpi, 2, out, operations(mpi, "files", tmp_path / "data"), OMPI_MCA_io=io)
    ints = {"write_ordered": 1, "write_at": 2, "write_at_all": 3, "iwrite_at": 4}
    ints |= {"write_at_all_begin": 5, "read_at": 6, "read_all": 7, "read_at_all_end": 9}
    others = ["set_size", "write_at_all_end", "sync", "read_at_all_begin"]
    others += ["get_position_shared", "close", "iread_at_all" if mpi == "mpich" else "iread_at"]
    rows = by(report(out, "mpi"))
    assert {name: (row["count"], row["bytes"]) for name, row in rows.items()} == {
        **{f"MPI_File_{name}": (2, 8 * ints.get(name, 0)) for name in [*ints, *others]},
        **{"MPI_Init": (2, 0), "MPI_Wait": (4, 8 * 8), "MPI_Finalize": (2, 0)},
        **{"MPI_File_open": (4, 0), "MPI_Barrier": (2, 0)},
    }
    written = rows["MPI_File_write_at_all"]
    assert written["gb_per_s"] == pytest.approx(24 / written["total_ns"], abs=1e-6)
    assert rows["MPI_File_iwrite_at"]["gb_per_s"] is None
    assert_all_is_matched(out)


def test_neighbourhood_and_persistent_collectives(mpi, out):
    launch(mpi, 3, out, operations(mpi, "collectives"))
    assert bytes_by(out, "rank", "peer") == {
        **{("Neighbor_allgather", *pair): 8 for pair in [(0, 1), (1, 0), (1, 2), (2, 1)]},
        **{("Ineighbor_alltoallv", rank, rank + 1): 12 for rank in (0, 1)},
        **{("Start", rank, (rank + 2) % 3): 2 * 40 for rank in range(3)},
        **{("Start", rank, None): 2 * (28 + 36) for rank in range(3)},
    }
    sides = {SEND: Counter(), RECEIVE: Counter()}
    for rank in range(3):
        for t in transfers(out, rank):
            if t.type in sides and t.starts:
                pair = (rank, t.peer) if t.type == SEND else (t.peer, rank)
                sides[t.type][pair, t.communicator, t.number] += 1
    assert sides[SEND] == sides[RECEIVE] and set(sides[SEND].values()) == {1}
    assert counts(out, "mpi")["MPI_Allreduce_init"] == 3
    assert_all_is_matched(out)


def test_a_partitioned_send_starts_with_its_last_partition(out):
    launch("mpich", 2, out, operations("mpich", "partitions"))
    assert bytes_by(out, "peer") == {("Pready", 1): 160, ("Wait", 0): 160}
    assert_all_is_matched(out)


def test_windows_and_files_in_fortran(mpi, out, tmp_path):
    launch(mpi, 2, out, [PROGRAMS / f"mpi_fortran_windows_{mpi}", tmp_path / "data"])
    assert bytes_by(out, "size", "module") == {
        (name, size, f"mpi_fortran_windows_{mpi}"): 2 * size
        for name in ("Put", "File_write_at_all")
        for size in (4, 8, 12)
    }
    assert_all_is_matched(out)


@pytest.mark.alone
def test_planted_waits_lie_between_the_programs_own_readings(mpi, out, tmp_path):
    launch(mpi, 2, out, operations(mpi, "waits", log := tmp_path / "log"))
    times = defaultdict(Counter)
    for way, moment, time in map(str.split, log.read_text().splitlines()):
        times[way][moment] += int(time)
    rows = report(out, "mpi", "--rank", 0, "--by", "site")
    rows = [row for row in rows if not row["site"].startswith("PutAfterFence")]

    def of(names):  # MPI may take a lock in either call.
        return max((row for row in rows if row["name"] in names), key=lambda row: row["wait_ns"])

    for way, names in [
        ("fence", ["MPI_Win_fence"]),
        ("epoch", ["MPI_Win_wait"]),
        ("lock", ["MPI_Win_lock", "MPI_Win_flush"]),
    ]:
        row, own = of(names), times[way]
        assert row["wait_ns"] <= max(own["arrived"] - own["from"], 0) + 100_000, way
        assert row["total_ns"] - row["wait_ns"] <= own["to"] - own["arrives"] + 100_000, way
    for way, name in [("spin", "MPI_Test"), ("sleep", "MPI_Iprobe")]:
        own = times[way]
        wait = sum(row["wait_ns"] for row in rows if row["name"] == name)
        assert (own["arrives"] - own["from"]) / 2 < wait < own["to"] - own["from"], way
    late = report(out, "ranks")[0]
    assert late["rank"] == 1 and late["site"].startswith("Dawdle (")
    if GPUPROF_MPI.exists():
        assert_same(2, "summary", out, "--report", "mpi,ranks", "--by", "peer", "--format", "json")


def test_a_split_that_no_row_has_gets_a_warning(out):
    record(out, [PROGRAMS / "mpi_ranks_mpich"])
    said = gpuprof("summary", out, "--report", "mpi,nvtx", "--by", "communicator,stream").stderr
    assert said.splitlines() == [
        "gpuprof: warning: --by stream splits nothing: no row of these reports has a stream"
    ]


def test_last_names_the_holder_of_a_lock_and_the_origin_of_an_epoch(mpi, out):
    def states():
        if "rank 2 in" not in gpuprof("summary", out, "--report", "last", status=None).stdout:
            return []
        main = (row for row in report(out, "last") if row["thread"] == row["pid"])
        return [(row["name"], row["waits_for"], row["holds"]) for row in main]

    start = launcher(mpi, 3, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out)
    with recording(out, [*start, *operations(mpi, "hang")], LD_PRELOAD="") as job:
        try:
            expected = [
                ("MPI_Win_lock", "for the lock on rank 0", None),
                ("MPI_Win_wait", "from rank 2", None),
                ("MPI_Barrier", None, "the lock on rank 0"),
            ]
            wait_for(lambda: states() == expected)
        finally:
            for row in info(out):  # Ranks have process groups of their own.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(row["pid"], signal.SIGKILL)
        job.communicate(timeout=60)
