"""Runs the packed GPU suite on a GPU, if there is one, and rehearses it on the stand-ins."""

import json
import shutil
import sys
import tarfile

import pytest
from support import BUILD, ROOT, STANDIN, run

NO_GPU = 77


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu") / "pack"
    run([ROOT / "tests/gpu/pack.py", folder])
    return folder


def suite(pack, output, *arguments, **options):
    command = [sys.executable, pack / "suite", "-o", output, *arguments]
    return run(command, CUDA_HOME=BUILD / "deps/cuda", timeout=600, **options)


@pytest.mark.timeout(660)
def test_on_a_gpu(pack, tmp_path):
    result = suite(pack, tmp_path, status=None)
    if result.returncode == NO_GPU:
        pytest.skip(result.stdout.strip().removeprefix("skipped: "))
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_stand_ins_are_never_taken_for_a_gpu(pack, tmp_path):
    result = suite(pack, tmp_path / "out", status=NO_GPU, LD_LIBRARY_PATH=STANDIN)
    assert "stand-in" in result.stdout
    assert not (tmp_path / "out").exists()


def test_the_pack_carries_what_gpuprof_needs_beyond_glibc(pack):
    listing = run(["ldd", pack / "bin/gpuprof"], LD_LIBRARY_PATH=pack / "bin/lib").stdout
    outside = {
        line.split()[0] for line in listing.splitlines() if "=>" in line and str(pack) not in line
    }
    assert outside <= {"libc.so.6", "libm.so.6"}


def test_rehearsal_on_the_stand_ins(pack, tmp_path):
    """Exercises the suite's own logic. The answers are the simulation's, not a GPU's."""
    suite(pack, tmp_path, "--rehearse", STANDIN)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["simulated"] and "STAND-INS" in report["hardware"]
    skipped = [name for name, result in report["results"].items() if result["outcome"] == "skipped"]
    assert all("torch" in name for name in skipped)
    answers = {name: result["detail"] for name, result in report["results"].items()}
    assert (
        "211 cudaLaunchKernel" in answers["which_callbacks_does_a_chevron_launch_fire"]["callbacks"]
    )
    assert answers["does_a_running_kernel_withhold_its_buffer"] == {
        "max_records_0": {"delivered_of_100": 0},
        "max_records_16": {"delivered_of_100": 93},
    }
    assert "finalize-in-capture" in answers["does_finalize_break_a_capture"]["ended"]
    with tarfile.open(tmp_path / "fixtures.tar.gz") as archive:
        events = map(json.loads, archive.extractfile("simulated-fixtures/launch.jsonl"))
        delivered = sum(event["bytes"] for event in events if event["event"] == "buffer")
        assert archive.getmember("simulated-fixtures/launch.buffers").size == delivered > 0


def test_the_suite_fails_when_a_count_is_wrong(pack, tmp_path):
    changed = shutil.copytree(pack, tmp_path / "pack")
    source = changed / "programs/known_work.cu"
    source.write_text(source.read_text().replace("i < 70", "i < 69"))
    result = suite(changed, tmp_path, "--rehearse", STANDIN, "--only", "counts_are_exact", status=1)
    assert "'tick': 99" in result.stdout
