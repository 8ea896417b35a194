"""`gpuprof doctor`, on machines that are made to lack one thing each. CUDA is the stand-ins'."""

import importlib.metadata
import os
import platform
import re
import shutil
import sys

import pytest
from e2e.test_cpu import perf_is_allowed
from e2e.test_hosts import build, number
from support import BUILD, GPUPROF, PROGRAMS, STANDIN, require_namespaces, run


class Chart:
    """What doctor printed: (state, text, remedy) by subject, the last if there are several."""

    def __init__(self, folder, *arguments, before=(), program=GPUPROF, **variables):
        result = run([*before, program, "doctor", *arguments], status=None, cwd=folder, **variables)
        assert result.stderr == ""
        self.lines = re.findall(
            r"^(ok|note|problem) +(\w+) +(.*)\n(?: {19}(.*)\n)?", result.stdout, re.MULTILINE
        )
        assert all((state == "ok") == (remedy == "") for state, _, _, remedy in self.lines)
        assert result.returncode == any(state == "problem" for state, *_ in self.lines)

    def __getitem__(self, subject):
        return {line[1]: (line[0], *line[2:]) for line in self.lines}[subject]


@pytest.fixture
def driver_alone(tmp_path):
    """The variables for a machine with the stand-in's driver, and no CUPTI that it would accept."""
    (tmp_path / "driver").mkdir()
    shutil.copy(STANDIN / "libcuda.so.1", tmp_path / "driver")
    return {"LD_LIBRARY_PATH": tmp_path / "driver"}


def test_a_healthy_machine_passes_and_nothing_is_left_behind(tmp_path):
    # Settings that would keep a trial from recording must not reach it.
    variables = {"GPROF_DELAY": "1h", "GPROF_TRACE": "none", "GPROF_SAMPLE_HZ": 500}
    chart = Chart(
        tmp_path, "--python", sys.executable, LD_LIBRARY_PATH=STANDIN, TMPDIR=tmp_path, **variables
    )
    for subject in ("library", "output", "driver", "CUPTI", "Python"):
        assert chart[subject][0] == "ok"
    assert "for CUDA 13.0, with 2 GPUs" in chart["driver"][1]
    assert chart["CUPTI"][1].startswith(f"{STANDIN}/libcupti.so.13")
    assert chart["Python"][1].startswith(platform.python_version())
    assert chart["output"][1].startswith(f"{tmp_path}/gprof-out")
    if perf_is_allowed():
        rate = re.match(r"perf events, at (\d+) Hz for the 500 Hz", chart["sampling"][1])
        assert int(rate[1]) == pytest.approx(500, rel=0.2)
    for launcher, name in (("mpirun.openmpi", "Open MPI"), ("mpirun.mpich", "MPICH")):
        if shutil.which(launcher):
            assert any(line[:2] == ("ok", "MPI") and name in line[2] for line in chart.lines)
    assert list(tmp_path.iterdir()) == []


def test_a_login_node_in_a_container_gets_notes_but_passes(tmp_path):
    restrict = [PROGRAMS / "restrict", "perf_event_open"]
    variables = {"STANDIN_INIT_ERROR": 100, "GPROF_SAMPLE_HZ": 4000, "PATH": tmp_path}
    chart = Chart(tmp_path, before=restrict, LD_LIBRARY_PATH=STANDIN, **variables)
    assert "CPU timer" in chart["sampling"][1] and "perf_event_paranoid" in chart["sampling"][2]
    assert [chart[s][0] for s in ("sampling", "driver", "CUPTI", "Python")] == ["note"] * 4
    assert "problem" not in [state for state, *_ in chart.lines]


@pytest.mark.parametrize(
    ("variables", "subject", "cause", "remedy"),
    [
        ({"STANDIN_SUBSCRIBE_ERROR": 15}, "CUPTI", "could not start", "pip install"),
        ({"STANDIN_SUBSCRIBE_ERROR": 2}, "CUPTI", "too old for this GPU", "a newer one"),
        ({"GPROF_CUPTI": "/nowhere/libcupti.so"}, "CUPTI", "no usable libcupti", "pip install"),
        ({"CUDA_INJECTION64_PATH": "/other/tool.so"}, "CUPTI", "CUDA_INJECTION64_PATH", "without"),
        ({"STANDIN_KILL_AFTER": 1}, "driver", "Killed", "nvidia-smi"),
    ],
)
def test_cuda_trouble_has_a_cause_and_a_remedy(tmp_path, variables, subject, cause, remedy):
    state, text, advice = Chart(tmp_path, LD_LIBRARY_PATH=STANDIN, **variables)[subject]
    assert (state, cause in text, remedy in advice) == ("problem", True, True), (text, advice)


def test_a_cupti_among_pythons_packages_is_offered(tmp_path, driver_alone):
    folder = tmp_path / "packages/nvidia/cuda_cupti/lib"
    folder.mkdir(parents=True)
    cupti = shutil.copy(BUILD / "standin12/libcupti.so.12", folder)
    chart = Chart(tmp_path, PYTHONPATH=tmp_path / "packages", **driver_alone)
    state, _, remedy = chart["CUPTI"]
    assert state == "note" and remedy.endswith(f"GPROF_CUPTI={cupti}")
    assert Chart(tmp_path, GPROF_CUPTI=cupti, **driver_alone)["CUPTI"][0] == "ok"


def test_each_of_several_problems_is_named(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "mpi.c").write_text("int PMPI_Init(void) { return 0; }\n")
    run(["cc", "-shared", "-fPIC", "mpi.c", "-o", "libmpi.so"], cwd=tmp_path)
    arguments = ["-o", "file/out", "--python", "/bin/false", "--mpi", "./libmpi.so"]
    restrict = [PROGRAMS / "restrict", "timer_create"]
    chart = Chart(tmp_path, *arguments, before=restrict, GPROF_DURATON=1)
    causes = {
        "settings": "did you mean GPROF_DURATION",
        "sampling": "refused a timer",
        "output": "Not a directory",
        "Python": "exited with 1",
        "MPI": "neither Open MPI nor MPICH",
    }
    for subject, cause in causes.items():
        assert chart[subject][0] == "problem" and cause in chart[subject][1]


@pytest.mark.parametrize(
    ("action", "call", "state", "loss"),
    [
        ("error", "shmget", "note", "a capture opens only"),
        ("kill", "getrusage", "note", "has no core"),
        ("kill", "ftruncate", "problem", "a seccomp filter forbids"),
    ],
)
def test_a_filter_is_named_with_what_it_withholds(tmp_path, action, call, state, loss):
    filtered = [build(tmp_path, "filters.c"), "prctl", action, number(call)]
    chart = Chart(tmp_path, "--python", "/nowhere", "--mpi", "/nowhere", before=filtered)
    ((found, _, text, _),) = (line for line in chart.lines if call in line[2])
    assert (found, loss in text) == (state, True), text


def test_an_old_nccl_is_told_from_a_new_one(tmp_path):
    old = BUILD / "deps/oldest-nccl/nvidia/nccl/lib"
    chart = Chart(tmp_path, "--python", sys.executable, LD_LIBRARY_PATH=old)
    of_python, of_loader = (line for line in chart.lines if line[1] == "NCCL")
    version = importlib.metadata.version("nvidia-nccl-cu12")
    assert of_python[0] == "ok" and of_python[2].startswith(f"{version} at ")
    assert of_loader[0] == "note" and of_loader[2].startswith(f"2.21.5 at {old}")
    assert "2.25 or later" in of_loader[3]


def test_a_nearly_full_folder_is_noticed(tmp_path):
    require_namespaces()
    script = 'mount -t tmpfs -o size=20m none "$0" && exec "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    state, text, _ = Chart(tmp_path, "-o", tmp_path / "out", before=mounted)["output"]
    assert state == "note" and "21.0 MB free" in text


@pytest.mark.parametrize("content", [None, b"not a library"])
def test_a_missing_or_broken_library_is_the_only_finding(tmp_path, content):
    os.makedirs(tmp_path / "bin")
    if content:
        os.makedirs(tmp_path / "lib")
        (tmp_path / "lib/libgprof.so").write_bytes(content)
    chart = Chart(tmp_path, program=shutil.copy(GPUPROF, tmp_path / "bin"))
    assert [line[:2] for line in chart.lines] == [("problem", "library")]
