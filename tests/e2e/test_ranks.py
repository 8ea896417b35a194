"""Ranks and runs, under real MPI launchers and from other launchers' variables."""

import json

import pytest
from support import GPUPROF, LIBRARY, PROGRAMS, by, converted, gpuprof, info, record, report, run

RANGES = [PROGRAMS / "nvtx_scenarios", "ranges", 10]


def launcher(mpi, ranks, **variables):
    """The start of a command line that gives `variables` to the ranks alone."""
    if mpi == "mpich":
        passed = [word for name, value in variables.items() for word in ("-genv", name, value)]
        return ["mpirun.mpich", "-launcher", "fork", "-n", ranks, *passed]
    passed = [word for name, value in variables.items() for word in ("-x", f"{name}={value}")]
    local = ["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
    return ["mpirun.openmpi", *local, "-n", ranks, *passed]


def launch(mpi, out, *arguments, status=0, **settings):
    start = launcher(mpi, 4, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out, **settings)
    return run([*start, PROGRAMS / f"mpi_ranks_{mpi}", *arguments], status=status)


def ranges_by_rank(out, *arguments):
    rows = report(out, "nvtx", "--by", "rank", *arguments)
    return sorted((row["rank"], row["name"], row["count"]) for row in rows)


def communicators(out, rank, call):
    events = json.loads(converted(out, f"rank{rank}_trace.json"))["traceEvents"]
    calls = [event for event in events if event.get("cat") == "mpi" and event["name"] == call]
    return {event["args"]["communicator"] for event in calls}


def expected(ranks):
    return [(rank, f"rank {rank}", 1000) for rank in ranks]


def test_four_ranks_give_four_sets_of_files(mpi, out, tmp_path):
    launch(mpi, out)
    assert ranges_by_rank(out) == expected(range(4))
    assert sorted(file.name[:6] for file in out.iterdir()) == [f"rank{n}-" for n in range(4)]
    gpuprof("convert", out, "-o", tmp_path / "exports")
    kinds = ["trace.json", "stacks.txt", "gpu_stacks.txt", "wall_stacks.txt", "summary.txt"]
    files = {file.name for file in (tmp_path / "exports").iterdir()}
    assert files == {f"rank{rank}_{kind}" for rank in range(4) for kind in kinds}
    for rank in range(4):
        assert f"rank {rank}" in (tmp_path / f"exports/rank{rank}_trace.json").read_text()


def test_two_jobs_in_one_folder_are_two_runs(mpi, out):
    launch(mpi, out)
    first = {row["run"] for row in info(out)}
    launch(mpi, out)
    runs = {row["run"] for row in info(out)}
    assert len(first) == 1 and len(runs) == 2
    assert (runs - first).pop() in gpuprof("summary", out).stderr
    for name in runs:
        assert ranges_by_rank(out, "--run", name) == expected(range(4))


def test_launchers_record_nothing_when_the_preload_is_exported(mpi, out):
    job = " ".join(map(str, [*launcher(mpi, 2), PROGRAMS / f"mpi_ranks_{mpi}"]))
    # The script's window is over before the jobs start; the ranks must get their own.
    record(out, ["sh", "-c", f"sleep 1.6; {job}; {job}"], GPROF_DURATION="1.5s")
    rows = info(out)
    assert sorted(row["rank"] for row in rows) == [0, 0, 1, 1]
    assert len({row["run"] for row in rows}) == 2


def test_record_under_a_launcher(mpi, out):
    run([*launcher(mpi, 2), GPUPROF, "record", "-o", out, "--", PROGRAMS / f"mpi_ranks_{mpi}"])
    assert ranges_by_rank(out) == expected(range(2))


def test_only_the_chosen_ranks_record(mpi, out):
    launch(mpi, out, GPROF_RANKS="0, 2-3")
    assert ranges_by_rank(out) == expected([0, 2, 3])


@pytest.mark.parametrize(("chosen", "ranks"), [("all", [0, 1, 2, 3]), ("0,2", [0, 2])])
def test_spawned_processes_are_further_ranks(out, chosen, ranks):
    # Debian's MPICH cannot spawn.
    start = launcher("openmpi", 2, LD_PRELOAD=LIBRARY, GPROF_OUTPUT=out, GPROF_RANKS=chosen)
    start[start.index("self,vader")] = "self,tcp"  # Shared memory does not join two worlds.
    run([*start, "--mca", "btl_tcp_if_include", "lo", PROGRAMS / "mpi_ranks_openmpi", "spawn"])
    assert ranges_by_rank(out) == [(rank, f"rank {rank % 2}", 1000) for rank in ranks]
    parents, spawned = (communicators(out, rank, "MPI_Barrier") for rank in (0, 2))
    assert parents == {"world"} and len(spawned) == 1 and spawned != parents
    assert (by(report(out, "mpi"))["MPI_Barrier"]["unexplained_ns"] == 0) == (chosen == "all")


@pytest.mark.parametrize("ending", ["abort", "no-finalize"])
def test_bad_endings_lose_nothing(mpi, out, ending):
    result = launch(mpi, out, ending, status=None)
    assert ending != "abort" or result.returncode == 7
    assert ranges_by_rank(out) == expected(range(4))


SLURM = {"SLURM_PROCID": 5, "SLURM_STEP_NUM_TASKS": 8, "SLURM_JOB_ID": 42, "SLURM_STEP_ID": 1}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 4, "PMIX_NAMESPACE": "abc"}
TORCHRUN = {"RANK": 9, "WORLD_SIZE": 16, "TORCHELASTIC_RUN_ID": "exp"}


@pytest.mark.parametrize(
    ("variables", "rank", "run_id"),
    [
        (SLURM, 5, "slurm-42.1"),
        (SLURM | {"SLURM_RESTART_COUNT": 2}, 5, "slurm-42.1-r2"),
        (SLURM | {"PMI_RANK": 5, "PMI_SIZE": 8}, 5, "slurm-42.1"),
        (SLURM | OPEN_MPI, 2, "pmix-abc"),
        (SLURM | OPEN_MPI | TORCHRUN, 9, "torchrun-exp"),
        (SLURM | {"GPROF_RUN": "Mine"}, 5, "Mine"),
        (SLURM | {"GPROF_RANK_FROM": "WORKER", "WORKER": 7}, 7, "slurm-42.1"),
        ({"PMIX_RANK": 3, "PMIX_NAMESPACE": "n"}, 3, "pmix-n"),
        ({"PALS_RANKID": 6, "PALS_APID": "p"}, 6, "pals-p"),
        ({"FLUX_TASK_RANK": 4, "FLUX_JOB_ID": "f"}, 4, "flux-f"),
        ({"MV2_COMM_WORLD_RANK": 1}, 1, None),
        ({"RANK": 9}, 0, None),
    ],
)
def test_the_innermost_launcher_names_rank_and_run(out, variables, rank, run_id):
    record(out, RANGES, **variables)
    (row,) = info(out)
    assert row["rank"] == rank
    assert run_id in (None, row["run"])


def test_torchrun_itself_records_nothing(out, tmp_path):
    script = tmp_path / "torchrun"
    script.write_text("i=0; while [ $i -lt 300000 ]; do i=$((i + 1)); done")
    record(out, ["sh", script])
    assert not out.exists()
    record(out, ["sh", script.rename(tmp_path / "train")])
    assert out.exists()
