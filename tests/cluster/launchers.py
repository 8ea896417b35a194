"""Jobs under Slurm, torchrun and MPICH on three hosts. tools/test-cluster runs these."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cluster.slurm import Slurm
from e2e.cluster import CLOCKS, several_hosts
from support import BUILD, GPUPROF, LIBRARY, PROGRAMS, gpuprof, info, report, run, wait_for

PMI = {"mpich": "--mpi=pmi2", "openmpi": "--mpi=pmix"}
ENV = {"mpich": ["env", f"LD_LIBRARY_PATH={BUILD}/deps/mpich/lib"], "openmpi": ["env"]}
TRAIN = Path(__file__).with_name("train.py")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with several_hosts(tmp_path_factory.mktemp("cluster")) as hosts:
        yield hosts


@pytest.fixture(scope="module")
def slurm(cluster, tmp_path_factory):
    return Slurm(cluster, tmp_path_factory.mktemp("slurm"))


def assert_one_run_blames_rank_2(out, site, delay):
    assert len({row["run"] for row in info(out)}) == 1
    rows = report(out, "ranks")
    assert {row["rank"]: row["host"] for row in rows} == dict(enumerate(CLOCKS))
    assert rows[0]["rank"] == 2 and rows[0]["site"].startswith(site)
    assert rows[0]["extra_ns"] == pytest.approx(delay, rel=0.2)


def test_mpichs_own_launcher_records_and_reads_across_hosts(cluster, out):
    # MPICH gives a job no id, and by the skewed wall clocks its ranks would not seem to overlap.
    recorder = [*ENV["mpich"], "GPROF_CLOCK=system", "GPROF_RUN=job", GPUPROF, "record"]
    recorder += ["-o", out, "--"]
    delay = int(cluster.mpirun("mpich", *recorder, PROGRAMS / "mpi_late_mpich", "halo").stdout)
    assert_one_run_blames_rank_2(out, "SlowSleep", delay)
    arguments = ["summary", out, "--report", "ranks,mpi", "--format", "json"]
    shared = cluster.mpirun("mpich", *ENV["mpich"], BUILD / "bin/gpuprof-mpi", *arguments)
    assert shared.stdout == gpuprof(*arguments).stdout


def test_srun_records_a_step_and_gpuprof_mpi_reads_it(slurm, mpi, out):
    srun = ["srun", "--nodes=3", PMI[mpi], *ENV[mpi]]
    program = PROGRAMS / f"mpi_late_{mpi}"
    delay = int(slurm.run(*srun, GPUPROF, "record", "-o", out, "--", program, "sleep").stdout)
    assert_one_run_blames_rank_2(out, "SlowSleep", delay)
    arguments = ["summary", out, "--report", "ranks,mpi", "--format", "json"]
    shared = slurm.run(*srun, BUILD / "bin/gpuprof-mpi", *arguments)
    assert json.loads(shared.stdout) == json.loads(gpuprof(*arguments).stdout)


def test_srun_without_pmi_is_refused_by_gpuprof_mpi(slurm, out):
    command = ["srun", "--nodes=3", BUILD / "bin/gpuprof-mpi", "summary", out]
    result = slurm.run(*command, status=1, GPUPROF_MPI_LIBRARY="libmpich.so.12")
    assert "--mpi=pmi2" in result.stderr


def test_each_srun_of_a_batch_script_is_a_run(slurm, out, tmp_path):
    step = f"srun --mpi=pmi2 {' '.join(ENV['mpich'])} {PROGRAMS}/mpi_ranks_mpich"
    script = f"export LD_PRELOAD={LIBRARY} GPROF_OUTPUT={out}; {step}; {step}"
    slurm.run("sbatch", "--wait", "--nodes=3", f"--output={tmp_path}/log", "--wrap", script)
    rows = info(out)
    assert all(re.fullmatch(r"slurm-\d+\.[01]", row["run"]) for row in rows)
    steps = sorted((int(row["run"][-1]), row["rank"]) for row in rows)
    assert steps == [(step, rank) for step in (0, 1) for rank in range(3)]


def test_srun_that_is_cancelled_keeps_its_traces(slurm, out, tmp_path):
    ranges = f"{PROGRAMS}/capture_script range=begun push=stuck hang"
    script = f"srun {GPUPROF} record -o {out} -- {ranges}"
    submit = ["sbatch", "--parsable", "--nodes=3", f"--output={tmp_path}/log", "--wrap", script]
    job = slurm.run(*submit).stdout.strip()
    wait_for(lambda: len(list(out.glob("*.gprof"))) == 3)
    wait_for(lambda: sum(row["open"] for row in report(out, "nvtx")) == 3)
    slurm.run("scancel", job)
    wait_for(lambda: not slurm.run("squeue", "--noheader").stdout)
    rows = {row["name"]: (row["count"], row["open"]) for row in report(out, "nvtx")}
    assert rows == {"begun": (3, 0), "stuck": (3, 3)}


def test_torchrun_on_each_host_gives_one_run_with_its_late_rank(cluster, out):
    def node(number):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=3"]
        torchrun += [f"--node-rank={number}", "--master-addr=node0", TRAIN]
        command = cluster.hosts[number].command(GPUPROF, "record", "-o", out, "--", *torchrun)
        return run(command, timeout=280, GLOO_SOCKET_IFNAME="eth0", OMP_NUM_THREADS=1).stdout

    with ThreadPoolExecutor() as pool:
        *_, printed = pool.map(node, range(3))
    assert_one_run_blames_rank_2(out, "load_batch (train.py:", int(printed.split()[-1]))
