"""NVIDIA's real driver and CUPTI, and PyTorch's CUDA build, on a machine with no device.

The driver calls us before it looks for one, so the search for CUPTI and its loading are real. Each
copy then refuses to start, and no callback or record is seen.
"""

import re
import sys
import sysconfig
from pathlib import Path

import pytest
from e2e.test_doctor import Chart
from support import BUILD, record, run, warnings

DEPS = BUILD / "deps"
OLDEST, CURRENT = DEPS / "drivers/575.57.08", DEPS / "drivers/595.45.04"  # CUDA 12.9 and 13.2
PACKAGES = Path(sysconfig.get_path("purelib"))
PIP_LAYOUT = "nvidia/cuda_cupti/lib/libcupti.so.12"
CUPTI_12_4, CUPTI_OF_TORCH = DEPS / "cuda12" / PIP_LAYOUT, PACKAGES / PIP_LAYOUT
CUPTI_13 = next((DEPS / "cuda").glob("**/libcupti.so.13"), None)
BARE_PYTHON = Path(sys.executable).resolve()  # Outside the virtual environment.
PYTHON_NAME = f"python{sysconfig.get_python_version()}"
START_CUDA = "import ctypes; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 100\n"

pytestmark = pytest.mark.skipif(
    not (OLDEST.exists() and CURRENT.exists()), reason="fetching the drivers needs micromamba"
)


@pytest.fixture(autouse=True)
def no_device(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    if Path("/proc/driver/nvidia").exists():
        pytest.skip("these drivers do not match this machine's kernel module")


def python(out, script, *, driver=OLDEST, program=sys.executable, **variables):
    return record(out, [program, "-c", script], **({"LD_LIBRARY_PATH": driver} | variables))


def place(cupti, path):
    path.parent.mkdir(parents=True)
    path.symlink_to(cupti)
    return path


def copies_tried(out, **options):
    log = python(out, START_CUDA, GPROF_LOG="debug", **options).stderr
    return [Path(path) for path in re.findall(r"gprof: (\S+) refused: ", log)]


@pytest.mark.parametrize("driver", [OLDEST, CURRENT], ids=lambda path: path.name)
def test_the_driver_finds_us_in_an_empty_environment(out, driver):
    script = f"import os; os.environ.clear()\n{START_CUDA}"
    assert " refused: " in python(out, script, driver=driver, GPROF_LOG="debug").stderr


@pytest.fixture
def old_toolkit(tmp_path):
    place(CUPTI_12_4, tmp_path / "toolkit/extras/CUPTI/lib64/libcupti.so.12")
    return tmp_path / "toolkit"


@pytest.mark.parametrize("driver", [OLDEST, CURRENT], ids=lambda path: path.name)
@pytest.mark.parametrize("cupti", [CUPTI_12_4, CUPTI_OF_TORCH, CUPTI_13, "/no/such/libcupti.so"])
def test_a_node_with_no_device_gets_no_diagnosis(out, driver, cupti):
    result = python(out, START_CUDA, driver=driver, GPROF_CUPTI=cupti)
    assert result.stderr == warnings(out) == ""


@pytest.mark.parametrize("driver", [OLDEST, CURRENT], ids=lambda path: path.name)
def test_doctor_says_that_there_is_no_device_and_blames_no_cupti(tmp_path, driver):
    chart = Chart(tmp_path, LD_LIBRARY_PATH=driver, PATH=tmp_path)
    state, text, _ = chart["driver"]
    assert state == "note" and "no CUDA-capable device" in text
    assert f"for CUDA {'12.9' if driver == OLDEST else '13.2'}" in text
    assert chart["CUPTI"][0] == "note" and chart["CUPTI"][1].startswith("not checked")


@pytest.mark.parametrize(
    ("driver", "cupti", "message"),
    [
        (OLDEST, CUPTI_13, "is too new for the driver (CUPTI 13."),
        (OLDEST, CUPTI_OF_TORCH, "could not start (CUPTI 12.8, a driver for CUDA 12.9: "),
        (CURRENT, CUPTI_12_4, "could not start (CUPTI 12.4, a driver for CUDA 13.2: "),
    ],
)
def test_only_a_newer_cupti_is_called_too_new(out, tmp_path, driver, cupti, message):
    """A library in front of the driver claims that CUDA has started, so the refusal is reported."""
    (tmp_path / "running.c").write_text("int cuDeviceGetCount(void) { return 0; }")
    front = tmp_path / "libcuda.so.running"
    needs = ["-Wl,--no-as-needed", driver / "libcuda.so.1"]
    run(["cc", "-shared", "-fPIC", "running.c", "-o", front, *needs], cwd=tmp_path)
    script = f"import ctypes; ctypes.CDLL('{front}').cuInit(0)"
    (line,) = python(out, script, driver=driver, GPROF_CUPTI=cupti).stderr.splitlines()
    assert f"CUDA is not traced: {cupti} {message}" in line and line.endswith(f"Tried {cupti}")
    assert message in warnings(out)


def test_pythons_own_copy_comes_before_a_toolkits(out, old_toolkit):
    first, second, *_ = copies_tried(out, CUDA_HOME=old_toolkit)
    assert first.samefile(CUPTI_OF_TORCH) and second.is_relative_to(old_toolkit)


@pytest.mark.parametrize(
    ("variable", "folder"),
    [("PYTHONPATH", "."), ("PYTHONUSERBASE", f"lib/{PYTHON_NAME}/site-packages")],
)
def test_pythons_other_packages_come_before_a_toolkit(out, tmp_path, old_toolkit, variable, folder):
    cupti = place(CUPTI_OF_TORCH, tmp_path / "base" / folder / PIP_LAYOUT)
    variables = {variable: tmp_path / "base", "CUDA_HOME": old_toolkit, "PYTHONNOUSERSITE": ""}
    assert copies_tried(out, program=BARE_PYTHON, **variables)[0] == cupti


def test_the_programs_copy_is_the_only_one_tried(out, old_toolkit):
    script = f"import ctypes; ctypes.CDLL('{CUPTI_12_4}')\n{START_CUDA}"
    log = python(out, script, GPROF_LOG="debug", GPROF_CUPTI=CUPTI_13).stderr
    assert re.findall(r"gprof: (\S+) refused: ", log) == [str(CUPTI_12_4)]


@pytest.mark.parametrize("how", ["toolkit", "chosen", "unforeseen"])
def test_torch_imports_after_cuda_has_started_beside_an_older_cupti(out, old_toolkit, how):
    """PyTorch needs functions that 12.4 lacks. It must get its own copy, whichever we loaded."""
    options = {
        "toolkit": {"CUDA_HOME": old_toolkit},
        "chosen": {"GPROF_CUPTI": CUPTI_12_4},
        # Nothing says where PyTorch is until CUDA has started, and the loader's path has 12.4.
        "unforeseen": {"program": BARE_PYTHON, "LD_LIBRARY_PATH": f"{OLDEST}:{CUPTI_12_4.parent}"},
    }[how]
    script = f"""{START_CUDA}
import sys; sys.path.append("{PACKAGES}")
import torch
print(torch.ones(3).sum().item(), open("/proc/self/maps").read())
"""
    result = python(out, script, **options)
    assert result.stdout.startswith("3.0 ") and result.stderr == ""
    assert str(CUPTI_12_4.resolve()) in result.stdout  # The danger was there.


def test_pytorch_starts_and_profiles_itself_as_without_us(out):
    script = """
import sys, torch
print(torch.version.cuda, torch.cuda.is_available(), torch._C._cuda_getDeviceCount())
with torch.profiler.profile() as profile:
    torch.ones(3).sum()
print(sum(event.name == "aten::sum" for event in profile.events()))
"""
    result = python(out, script, driver=CURRENT, GPROF_LOG="debug")
    assert result.stdout == "12.8 False 0\n1\n"
    assert re.findall(r"gprof: (\S+) refused: ", result.stderr) != []  # The driver did call us.
    assert "not traced" not in result.stderr and "own CUPTI client" not in result.stderr
    assert warnings(out) == ""


REAL_CLIENTS = {
    # torch.profiler's, which is linked with CUPTI. PyTorch itself starts it only if there is a GPU.
    "kineto": f"ctypes.CDLL('{PACKAGES}/torch/lib/libtorch_cpu.so').libkineto_init(False, False)",
    # Triton's, which opens a copy of its own, and throws when that finds no device.
    "proton": f"""
sys.path.append("{PACKAGES}/triton/_C")
import libproton
with contextlib.suppress(RuntimeError):
    cupti = "{PACKAGES}/triton/backends/nvidia/lib/cupti"
    libproton.proton.start(sys.argv[0], "shadow", "tree", "cupti", "", cupti)
""",
}


@pytest.mark.parametrize("client", REAL_CLIENTS)
def test_real_profilers_are_seen_to_start(out, tmp_path, client):
    script = f"import contextlib, ctypes, sys\n{REAL_CLIENTS[client]}\n{START_CUDA}"
    result = python(out, script, cwd=tmp_path)
    assert "the program has its own CUPTI client (it called cuptiSubscribe)" in result.stderr
