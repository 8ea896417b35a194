"""The `last` report, on real MPI jobs that hang."""

import contextlib
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from e2e.test_ranks import launcher
from support import LIBRARY, PROGRAMS, ROOT, gpuprof, info, record, recording, report, wait_for

SOURCE = (ROOT / "tests/programs/mpi_absent.c").read_text().splitlines()
REDUCE_LINE = 1 + next(n for n, line in enumerate(SOURCE) if line.endswith("// reduce"))
HEADLINE = "ranks 0-1 in MPI_Allreduce #3; rank 2 in load_batch"


def outline(out: Path) -> list[str]:
    return gpuprof("summary", out, "--report", "last", status=None).stdout.splitlines()


def check(out: Path, state: str) -> None:
    assert outline(out)[1:3] == [HEADLINE, "Odd one out: rank 2, in no MPI or NCCL call."]
    main = [row for row in report(out, "last") if row["thread"] == row["pid"]]
    assert [(row["rank"], row["state"], row["name"]) for row in main] == [
        (0, "mpi", "MPI_Allreduce"),
        (1, "mpi", "MPI_Allreduce"),
        (2, state, "load_batch"),
    ]
    assert main[0]["stack"].endswith(f"main (mpi_absent.c:{REDUCE_LINE}) > MPI_Allreduce")
    assert "> load_batch (mpi_absent.c:" in main[2]["stack"]
    assert main[2]["last_collective"] == "MPI_Allreduce #2"
    assert "--report last" in gpuprof("summary", out).stdout


@pytest.mark.parametrize(
    ("mpi", "absence", "state"), [("openmpi", "spin", "running"), ("mpich", "sleep", "blocked")]
)
def test_names_the_rank_that_never_joins(mpi: str, absence: str, state: str, out: Path) -> None:
    if not shutil.which(f"mpirun.{mpi}"):
        pytest.skip(f"mpirun.{mpi} is not installed")
    start = launcher(mpi, 3, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out)
    with recording(out, [*start, PROGRAMS / f"mpi_absent_{mpi}", absence], LD_PRELOAD="") as job:
        try:
            wait_for(lambda: {HEADLINE, f"  is {state}"} <= set(outline(out)))
            check(out, state)
        finally:
            # Ranks have process groups of their own. All stop first, so that none sees another die.
            pids = [row["pid"] for row in info(out)]
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in pids:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, number)
        job.communicate(timeout=60)
    assert {row["ended"] for row in info(out)} == {"unclean"}
    check(out, state)


def hang_until_all_else_is_discarded(out: Path, scenario: str) -> None:
    with recording(out, [PROGRAMS / "mpi_scenarios_mpich", scenario], GPROF_KEEP_LAST="1ms"):

        def has_only_the_wait() -> bool:
            text = gpuprof("summary", out, "--report", "mpi", status=None).stdout
            return "MPI_Waitall" in text and "MPI_Barrier" not in text

        wait_for(has_only_the_wait)


def test_a_flight_recorder_keeps_what_a_long_wait_is_for(out: Path) -> None:
    hang_until_all_else_is_discarded(out, "hang")
    main = report(out, "last")[0]
    assert main["waits_for"] == "from rank 0 (tag 5), for MPI_Iallreduce #2"
    assert main["last_collective"] == "MPI_Barrier #3"
    assert [(row["name"], row["count"]) for row in report(out, "mpi")] == [("MPI_Waitall", 1)]


def test_a_flight_recorder_follows_requests_across_threads_and_forgets_ended_ones(
    out: Path,
) -> None:
    hang_until_all_else_is_discarded(out, "hang-after-threads")
    main, *others = report(out, "last")
    assert main["waits_for"] == "from rank 0 and any rank (tag 7)"
    assert [row["last_collective"] for row in (main, *others) if row["last_collective"]] == []


def test_a_clean_run_has_only_its_exit(out: Path) -> None:
    record(out, [PROGRAMS / "nvtx_scenarios", "ranges", 10])
    assert outline(out)[1] == "rank 0 exited"
    assert "--report last" not in gpuprof("summary", out).stdout
    refused = gpuprof("summary", out, "--report", "last", "--from", "1s", status=2)
    assert "takes no --from" in refused.stderr


def test_threads_that_have_ended_are_left_out(out: Path) -> None:
    script = (
        "import os, threading, time\n"
        "def work():\n"
        "    while time.thread_time() < 0.2: pass\n"
        "worker = threading.Thread(target=work)\n"
        "worker.start()\n"
        "worker.join()\n"
        "while os.path.exists(f'/proc/self/task/{worker.native_id}'): time.sleep(0.01)\n"
        "os.kill(os.getpid(), 9)\n"
    )
    record(out, [sys.executable, "-c", script], status=-signal.SIGKILL)
    assert len({row["thread"] for row in report(out, "cpu", "--by", "thread")}) == 2
    assert [row["thread"] == row["pid"] for row in report(out, "last")] == [True]


def test_a_blocked_main_thread_is_shown_when_another_ends_the_process(out: Path) -> None:
    script = (
        "import os, sys, threading, time\n"
        "while time.thread_time() < 0.15: pass\n"
        "threading.Thread(target=lambda: os._exit(len(sys.stdin.read(1)) - 1)).start()\n"
        "def hangs(): time.sleep(1000)\n"
        "hangs()\n"
    )
    with recording(out, [sys.executable, "-c", script]) as process:
        wait_for(lambda: "hangs" in "".join(outline(out)[1:2]) and "  is blocked" in outline(out))
        process.communicate("x", timeout=60)
    assert [row["ended"] for row in info(out)] == ["exit"]
    (main,) = report(out, "last")
    assert (main["state"], main["name"]) == ("blocked", "hangs")
