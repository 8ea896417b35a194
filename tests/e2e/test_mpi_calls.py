"""What the `mpi` source records, under both MPIs. The programs are in tests/programs/mpi_*."""

import sys
from collections import defaultdict

import pytest
from e2e.mpi_events import COLLECTIVE, RECEIVE, SEND, SYNCHRONISING, calls, transfers
from e2e.test_ranks import communicators, launcher
from support import (
    LIBRARY,
    PROGRAMS,
    by,
    counts,
    info,
    record,
    recording,
    report,
    run,
    wait_for,
    warnings,
)

# Lets a program start without a launcher, and without Open MPI's daemon.
ALONE = {"OMPI_MCA_ess_singleton_isolated": 1, "OMPI_MCA_btl": "self", "OMPI_MCA_pml": "ob1"}


def scenario(mpi, *arguments):
    return [PROGRAMS / f"mpi_scenarios_{mpi}", *arguments]


def launch(mpi, ranks, out, command, status=0, **variables):
    variables = {"LD_PRELOAD": LIBRARY, "GPROF_OUTPUT": out} | variables
    return run([*launcher(mpi, ranks, **variables), *command], status=status)


def sent(out, rank=0):
    found = (t for t in transfers(out, rank) if t.type == SEND and t.starts)
    return sorted((t.peer, t.tag, t.number, t.bytes) for t in found)


def received(out, rank=0):
    found = (t for t in transfers(out, rank) if t.type == RECEIVE and not t.starts)
    return sorted((t.peer, t.tag, t.number, t.bytes) for t in found if "robe" not in t.call)


def numbered(peer, sizes_by_tag):
    return [
        (peer, tag, number, size)
        for tag, sizes in sizes_by_tag.items()
        for number, size in enumerate(sizes, 1)
    ]


def test_both_sides_agree_on_every_message(mpi, out):
    assert launch(mpi, 2, out, scenario(mpi, "messages")).stderr == ""
    sizes = {1: [12, 16, 17], 2: range(18, 22), 3: range(100, 140), 4: range(30, 34)}
    sizes |= {5: [40] * 3, 6: [50], 7: [60, 70]}
    assert sent(out, 0) == numbered(1, sizes) and received(out, 1) == numbered(0, sizes)
    assert sent(out, 1) == numbered(0, {7: [61, 70]})
    assert received(out, 0) == numbered(1, {7: [61, 70]})

    ended = [t.bytes for t in transfers(out, 0) if t.type == SEND and not t.starts]
    assert len(ended) == 3 + 39 + 3  # One request was freed.
    probes = [t for t in transfers(out, 1) if "robe" in t.call and t.number]
    assert [(t.call, t.peer, t.number, t.bytes) for t in probes] == [
        ("MPI_Probe", 0, 1, 0),
        ("MPI_Iprobe", 0, 1, 0),
        ("MPI_Mprobe", 0, 2, 0),
        ("MPI_Improbe", 0, 4, 0),
    ]
    both = calls(out, 0) + calls(out, 1)
    assert all(call.result == 0 for call in both if not call.polls)
    assert all(call.has_stack for call in both)
    iprobes = [call.polls for call in both if call.name == "MPI_Iprobe"]
    assert iprobes[0] == 0 and sum(iprobes) == 999
    rows = by(report(out, "mpi"))
    assert (rows["MPI_Send"]["count"], rows["MPI_Send"]["bytes"]) == (8, 12 + 126 + 50)


def test_collectives_have_bytes_roots_and_numbers(mpi, out):
    launch(mpi, 3, out, scenario(mpi, "collectives"))
    for rank in range(3):
        own = rank + 1
        # The name, the ints, the root, and whether every member needs every other.
        expected = [
            ("Barrier", 0, None, True),
            ("Bcast", 5, 1, False),
            ("Reduce", 6, 1, False),
            ("Allreduce", 7, None, True),
            ("Allreduce", 0, None, False),
            ("Scan", 8, None, False),
            ("Exscan", 9, None, False),
            ("Reduce_scatter", 6, None, True),
            ("Reduce_scatter", 2, None, False),
            ("Reduce_scatter_block", 12, None, True),
            ("Gather", 2, 1, False),
            ("Gatherv", own, 1, False),
            ("Scatter", 3, 1, False),
            ("Scatterv", own, 1, False),
            ("Allgather", 4, None, True),
            ("Allgatherv", own, None, True),
            ("Allgatherv", own % 2, None, False),
            ("Alltoall", 15, None, True),
            ("Alltoallv", 3 * own, None, False),
            ("Alltoallw", 3 * own, None, False),
        ]
        *found, last = transfers(out, rank)
        assert [(t.call, t.number, t.blocking, t.bytes, t.peer, t.type) for t in found] == [
            (call, number, blocking, 4 * ints, root, SYNCHRONISING if needs_all else COLLECTIVE)
            for i, (name, ints, root, needs_all) in enumerate(expected)
            for call, number, blocking in [
                (f"MPI_{name}", 2 * i + 1, True),
                (f"MPI_I{name.lower()}", 2 * i + 2, False),
                ("MPI_Wait", 2 * i + 2, False),
            ]
        ]
        assert (last.call, last.number, last.type) == ("MPI_Finalize", 41, COLLECTIVE)
        assert {(t.communicator, t.members) for t in found} == {(1, 3)}
        assert all(call.has_stack for call in calls(out, rank))


def test_members_give_a_communicator_the_same_id(mpi, out):
    launch(mpi, 3, out, scenario(mpi, "communicators"))
    broadcasts = defaultdict(dict)
    for rank in range(3):
        for t in transfers(out, rank):
            if t.call == "MPI_Bcast":
                broadcasts[t.communicator, t.members, t.number][rank] = (t.bytes, t.peer)
    assert len({communicator for communicator, _, _ in broadcasts} - {0, 1}) == len(broadcasts)
    assert all(len(ranks) == members for (_, members, _), ranks in broadcasts.items())

    def among(ranks, mark):
        return sorted((rank, (mark, ranks[0])) for rank in ranks)

    assert sorted(sorted(ranks.items()) for ranks in broadcasts.values()) == sorted(
        [
            *(among([0, 1, 2], mark) for mark in (1, 2)),
            *(among([2, 1], mark) for mark in (3, 4, 5)),
            *(among([0, 1], 6), among([2, 0], 7), among([1], 7), among([1, 2, 0], 9)),
            [(0, (8, 0)), (1, (8, 0)), (2, (0, None))],
            *(among([rank], 10) for rank in range(3)),
        ]
    )
    assert (sent(out, 1), received(out, 0)) == ([(0, 0, 1, 11)], [(1, 0, 1, 11)])
    # That of the intercommunicator. The one inside MPI_Comm_free is not recorded.
    assert [t.type for t in transfers(out) if t.call == "MPI_Barrier"] == [COLLECTIVE]
    assert "not in the traces" not in warnings(out)


@pytest.mark.parametrize("has_tool", [False, True], ids=["no-tool", "tool-last"])
def test_transfers_in_a_callback_take_their_numbers(mpi, out, has_tool):
    preloads = [LIBRARY, PROGRAMS / f"libmpi_tool_{mpi}.so"] if has_tool else [LIBRARY]
    launch(mpi, 2, out, scenario(mpi, "callback"), LD_PRELOAD=":".join(map(str, preloads)))
    assert sent(out, 0) == received(out, 0) == [(1, 0, 2, 2)]
    assert sent(out, 1) == received(out, 1) == [(0, 0, 1, 1), (0, 0, 2, 2)]
    assert [transfers(out, rank)[-1].number for rank in (0, 1)] == [2, 2]  # MPI_Finalize


def test_threads_share_handles_without_mixing_them(mpi, out):
    record(out, scenario(mpi, "threads"), **ALONE)
    sizes = {tag: range(100 * tag + 1, 100 * tag + 101) for tag in range(4)}
    assert sent(out) == received(out) == numbered(0, sizes)
    assert counts(out, "mpi")["MPI_Iprobe"] == 4000


def test_errors_stay_the_programs_own_and_end_the_numbering(mpi, out):
    record(out, scenario(mpi, "errors"), **ALONE)
    assert [call.name[4:] for call in calls(out) if call.result] == ["Send"] * 2 + ["Bcast", "Send"]
    sends = [t for t in transfers(out) if t.call == "MPI_Sendrecv" and t.type == SEND]
    assert [(t.tag, t.number) for t in sends] == [(1, 1), (1, None), (2, 1), (2, None)]
    assert "left by an exception or a jump" in warnings(out)


def test_beyond_the_counters_a_message_has_no_number(out):
    record(out, scenario("mpich", "many-tags"))
    numbers = [t.number for t in transfers(out) if t.type == SEND]
    assert numbers == [1] * 32768 + [2, None, None]


def test_a_receive_beyond_the_requests_leaves_later_ones_without_numbers(out):
    record(out, scenario("openmpi", "many-requests"), **ALONE)
    assert [t.number for t in transfers(out) if t.type == RECEIVE and not t.starts] == [1, None]
    assert "too many MPI requests" in warnings(out)


def test_polls_are_folded_and_all_counted(mpi, out):
    rounds = int(record(out, scenario(mpi, "spin"), **ALONE).stdout)
    rows = by(report(out, "mpi"))
    assert rows["MPI_Test"]["count"] == rows["MPI_Iprobe"]["count"] == rounds
    folds = [call for call in calls(out) if call.polls]
    assert len(folds) <= 2 * 6 and all(call.has_stack for call in folds)


@pytest.mark.parametrize("capture", ["all", "nvtx:step"])
def test_no_threads_polls_are_lost_at_an_edge_or_the_exit(out, capture):
    record(out, scenario("mpich", "polling-threads"), GPROF_CAPTURE=capture)
    found = counts(out, "mpi")
    assert (found["MPI_Iprobe"], found["MPI_Test"]) == (5000, 500)


def test_the_thread_that_closes_a_capture_records_its_polls_at_once(out):
    command = scenario("mpich", "polling-threads", "killed")
    record(out, command, status=-9, GPROF_CAPTURE="nvtx:step")
    assert counts(out, "mpi")["MPI_Iprobe"] == 5000


def test_a_spinning_thread_shows_while_it_spins_and_after_a_kill(out):
    with recording(out, scenario("mpich", "spin", "for-ever")) as process:
        rounds = int(process.stdout.readline())
        wait_for(lambda: counts(out, "mpi").get("MPI_Test", 0) > rounds)
    rows = [row for row in report(out, "mpi", "--by", "site") if row["name"] == "MPI_Test"]
    assert sum(row["count"] for row in rows) > rounds
    assert len(rows) == 2 and all("mpi_scenarios.c" in row["site"] for row in rows)


def test_a_window_that_opens_late_has_the_same_numbers(mpi, out):
    job = scenario(mpi, "late", out / "rank1-*.gprof")
    preload = ["env", f"LD_PRELOAD={LIBRARY}", f"GPROF_OUTPUT={out}"]
    late = [":", "-n", 1, *preload, "GPROF_DELAY=700ms", *job]
    rounds = int(run([*launcher(mpi, 1), *preload, *job, *late]).stdout)
    last = [[t for t in transfers(out, r) if t.call == "MPI_Allreduce"][-1] for r in (0, 1)]
    assert last[0] == last[1] and last[1].number == rounds
    assert received(out, 1)[-2:] == [(0, 0, rounds, 1), (0, 1, 1, 5)]
    assert not any(call.name.startswith("MPI_Init") for call in calls(out, 1))


def test_a_job_completes_with_only_some_ranks_preloaded(mpi, out):
    job = scenario(mpi, "communicators")
    preloaded = ["env", f"LD_PRELOAD={LIBRARY}", f"GPROF_OUTPUT={out}", *job]
    run([*launcher(mpi, 1), *preloaded, ":", "-n", 1, *job, ":", "-n", 1, *preloaded])
    assert sorted(row["rank"] for row in info(out)) == [0, 2]


def test_fortran_through_all_three_bindings(mpi, out):
    launch(mpi, 2, out, [PROGRAMS / f"mpi_fortran_{mpi}"])
    each = ["Comm_dup", "Irecv", "Isend", "Waitall", "Allreduce", "Barrier"]
    for rank in (0, 1):
        assert [call.name[4:] for call in calls(out, rank)] == ["Init", *each * 3, "Finalize"]
        assert (
            sent(out, rank) == received(out, rank) == numbered(1 - rank, {1: [4], 2: [8], 3: [12]})
        )
    rows = report(out, "mpi", "--by", "site")
    assert sum(row["bytes"] for row in rows if row["name"] == "MPI_Allreduce") == 2 * 24
    assert all("mpi_fortran.F90" in row["site"] for row in rows if row["name"] == "MPI_Barrier")


PYTHON = """\
import ctypes, pickle, sys
stub_user = ctypes.CDLL(sys.argv[1])
assert stub_user.Run() == 42
from mpi4py import MPI
world = MPI.COMM_WORLD
def exchange():
    if world.rank == 0:
        world.Send(bytearray(24), 1, tag=1)
        world.send("text", 1, tag=2)
        print(MPI.get_vendor()[0], len(pickle.dumps("text", pickle.HIGHEST_PROTOCOL)))
    else:
        world.Recv(bytearray(99), 0, tag=1)
        assert world.recv() == "text"
    world.Allgatherv(MPI.IN_PLACE, [bytearray(7), [3, 4]])
exchange()
assert stub_user.Run() == 42
"""


def test_mpi4py_beside_a_module_with_serial_stubs(mpi, out, tmp_path):
    (script := tmp_path / "job.py").write_text(PYTHON)
    variables = {}
    if mpi == "mpich":  # Debian gives it another name than the one that mpi4py's wheel needs.
        libraries = run(["ldd", *scenario(mpi)]).stdout.split()
        (tmp_path / "libmpi.so.12").symlink_to(next(w for w in libraries if "/libmpich.so" in w))
        variables = {"LD_LIBRARY_PATH": tmp_path, "MPI4PY_LIBMPI": "libmpi.so.12"}
    command = [sys.executable, script, PROGRAMS / "libmpi_stub_user.so"]
    result = launch(mpi, 2, out, command, **variables)
    vendor, pickled = result.stdout.rsplit(maxsplit=1)
    assert vendor == {"mpich": "MPICH", "openmpi": "Open MPI"}[mpi] and result.stderr == ""
    sizes = {1: [24], 2: [int(pickled)]}
    assert (sent(out, 0), received(out, 1)) == (numbered(1, sizes), numbered(0, sizes))
    (row,) = (r for r in report(out, "mpi", "--by", "site") if r["name"] == "MPI_Allgatherv")
    assert (row["count"], row["bytes"]) == (2, 7) and "job.py:14" in row["site"]


@pytest.mark.parametrize("order", [1, -1], ids=["tool-first", "tool-last"])
def test_another_profiling_tool_keeps_working(mpi, out, order):
    preloads = ":".join(map(str, [PROGRAMS / f"libmpi_tool_{mpi}.so", LIBRARY][::order]))
    result = record(out, [PROGRAMS / f"mpi_ranks_{mpi}"], LD_PRELOAD=preloads, **ALONE)
    assert result.stdout == "the tool saw 2 barriers\n"
    assert counts(out, "mpi") == {"MPI_Init": 1, "MPI_Barrier": 2, "MPI_Finalize": 1}


@pytest.mark.parametrize("sources", ["+mpi", "-mpi"])
@pytest.mark.parametrize(
    ("library", "output"), [(None, "-1 0 0\n"), ("stubs", "42 0 0\n"), ("unknown", "42 0 0\n")]
)
def test_a_program_finds_only_the_mpi_that_it_has(out, library, output, sources):
    others = [str(PROGRAMS / f"libmpi_{library}.so")] if library else []
    program = [PROGRAMS / "mpi_lookalikes"]
    assert run(program, LD_PRELOAD=":".join(others)).stdout == output
    preloads = ":".join([str(LIBRARY), *others])
    result = record(out, program, LD_PRELOAD=preloads, GPROF_TRACE=sources)
    assert result.stdout == output
    warned = library == "unknown" and sources == "+mpi"
    assert ["libmpi_unknown.so has the ABI" in line for line in result.stderr.splitlines()] == (
        [True] if warned else []
    )


def test_with_the_source_off_calls_pass_and_abort_keeps_its_status(mpi, out):
    command = [PROGRAMS / f"mpi_ranks_{mpi}", "abort"]
    record(out, command, status=7, GPROF_TRACE="-mpi", **ALONE)
    assert counts(out, "nvtx") == {"rank 0": 1000} and counts(out, "mpi") == {}


def test_mpi_corrects_the_rank_of_a_process_and_its_children(out):
    # With this option, MPICH's launcher sets no variable that tells the rank.
    start = launcher("mpich", 2, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out)
    child = [PROGRAMS / "nvtx_scenarios", "ranges", 10]
    run([*start, "-pmi-port", *scenario("mpich", "parent", *child)], status=None)
    assert len(list(out.glob("rank0-*.gprof"))) == 4
    rows = info(out)
    assert sorted(row["rank"] for row in rows) == [0, 0, 1, 1]
    assert len({row["run"] for row in rows}) == 1


def test_a_program_with_only_sessions_is_recorded_and_matched(out):
    assert launch("mpich", 2, out, scenario("mpich", "session")).stderr == ""
    names = ["Session_init", "Comm_create_from_group", "Barrier", "Sendrecv_replace", "Comm_free"]
    assert counts(out, "mpi") == {f"MPI_{name}": 2 for name in [*names, "Session_finalize"]}
    assert transfers(out, 0)[0] == transfers(out, 1)[0] and transfers(out)[0].number == 1
    assert (sent(out, 0), received(out, 1)) == ([(1, 0, 1, 3)], [(0, 0, 1, 3)])


def test_a_session_after_finalize_is_reported_as_missing(out):
    record(out, scenario("mpich", "late-session"), status=None)  # Some MPIs refuse it.
    assert "session that begins after MPI_Finalize" in warnings(out)


EARLY_LIBRARY = """
#include <mpi.h>
#include <stdio.h>
__attribute__((constructor)) static void Start(void) {
  MPI_Init(NULL, NULL);
  MPI_Send_c(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
  MPI_Finalize();
  puts("done");
}
"""


def test_a_library_may_call_mpi_4_from_its_constructor(out, tmp_path):
    source, library = tmp_path / "early.c", tmp_path / "libearly.so"
    source.write_text(EARLY_LIBRARY)
    run(["mpicc.mpich", "-shared", "-fPIC", source, "-o", library])
    # The loader runs constructors from the end of this list, so each order has another first.
    for turn, order in enumerate([(library, LIBRARY), (LIBRARY, library)]):
        preload = " ".join(map(str, order))
        assert record(out / str(turn), ["true"], LD_PRELOAD=preload).stdout == "done\n"
        assert counts(out / str(turn), "mpi")["MPI_Send"] == 1


def test_a_world_of_one_leaves_the_launchers_rank(out):
    record(out, [PROGRAMS / "mpi_ranks_mpich"], RANK=2, WORLD_SIZE=4)
    assert [row["rank"] for row in info(out)] == [2]
    assert "world" not in communicators(out, 2, "MPI_Barrier")
