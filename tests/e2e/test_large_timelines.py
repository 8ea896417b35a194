"""What `convert` does about large timelines: its warning, gzip, its memory and interruptions."""

import contextlib
import gzip
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import GPUPROF, PROGRAMS, gpuprof, record, run, wait_for

LIMIT = 200_000_000
PEAK_KIB = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def ranges(folder, count):
    record(folder, [PROGRAMS / "nvtx_scenarios", "ranges", count], GPROF_TRACE="nvtx")
    return folder


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return ranges(tmp_path_factory.mktemp("large"), 2_400_000)


@pytest.fixture(scope="module")
def smaller(tmp_path_factory):
    return ranges(tmp_path_factory.mktemp("smaller"), 1_200_000)  # It fills the memory for sorting.


@pytest.fixture
def exports(tmp_path):
    """A folder that is emptied afterwards, since pytest would keep its large files."""
    yield tmp_path
    for file in tmp_path.iterdir():
        file.unlink()


def test_large_json_gets_a_warning_with_its_size_and_remedies(large, smaller, exports):
    assert "of JSON" not in gpuprof("convert", smaller, "-o", exports, "--format", "chrome").stderr
    said = gpuprof("convert", large, "-o", exports, "--format", "chrome").stderr
    size = (exports / "rank0_trace.json").stat().st_size
    assert size > LIMIT
    stated = re.search(r"warning: rank0_trace.json holds ([\d.]+) MB of JSON", said)[1]
    assert float(stated) == pytest.approx(size / 1e6, abs=1)
    assert all(remedy in said for remedy in ("--format perfetto", "--rank", "--from", "--to"))

    # A viewer has to unpack it, so gzip does not help.
    said = gpuprof("convert", large, "-o", exports, "--format", "chrome", "--gzip").stderr
    assert f"rank0_trace.json.gz holds {stated} MB of JSON" in said
    assert (exports / "rank0_trace.json.gz").stat().st_size < LIMIT / 5


@pytest.mark.parametrize("form", ["chrome", "perfetto"])
def test_memory_does_not_grow_with_the_trace(large, smaller, exports, form):
    def peak(traces):
        command = [GPUPROF, "convert", traces, "-o", exports, "--format", form]
        return int(run([sys.executable, "-c", PEAK_KIB, *command]).stdout)

    assert peak(large) < peak(smaller) + 8 * 1024


def test_gzip_compresses_the_timelines_and_nothing_else(out, tmp_path):
    ranges(out, 20_000)
    formats = ["--format", "chrome,perfetto,summary"]
    gpuprof("convert", out, "-o", tmp_path / "plain", *formats)
    gpuprof("convert", out, "-o", tmp_path / "packed", *formats, "--gzip")
    timelines = ["rank0_trace.json", "rank0_trace.pftrace"]
    written = sorted(file.name for file in (tmp_path / "packed").iterdir())
    assert written == ["rank0_summary.txt", *(f"{name}.gz" for name in timelines)]
    for name in timelines:
        unpacked = gzip.decompress((tmp_path / f"packed/{name}.gz").read_bytes())
        assert unpacked == (tmp_path / "plain" / name).read_bytes()

    refused = gpuprof("convert", out, "--format", "summary", "--gzip", status=2)
    assert "add chrome or perfetto" in refused.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_convert_leaves_only_the_earlier_file(large, tmp_path, ending):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    (tmp_path / "rank0_trace.json").write_text("earlier")

    def is_writing():
        with contextlib.suppress(FileNotFoundError):  # It closed a file meanwhile.
            return any(
                file.readlink().parent == tmp_path and file.stat().st_size > 0
                for file in Path(f"/proc/{process.pid}/fd").iterdir()
            )

    with subprocess.Popen(
        [GPUPROF, "convert", large, "-o", tmp_path, "--format", "chrome,perfetto", "--gzip"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for(is_writing)
        process.send_signal(ending)
    assert process.returncode == -ending
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "rank0_trace.json": "earlier"
    }
