"""Reading the traces of killed and running processes, and files that are cut or damaged."""

import json
import shutil
import signal
import struct
import subprocess

import pytest
from support import BUILD, GPUPROF, LIBRARY, environment, gpuprof, info, record, report, run

EMITTER = r"""
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
  const char* ending = argv[2];
  nvtxRangePushA("outer");
  for (int i = atoi(argv[1]); i > 0; --i) {
    nvtxRangePushA("step");
    nvtxRangePop();
  }
  if (strcmp(ending, "kill") == 0) raise(SIGKILL);
  if (strcmp(ending, "exec") == 0) execlp("true", "true", NULL);
  if (strcmp(ending, "wait") == 0 && write(1, "ready\n", 6) == 6) getchar();
  nvtxRangePop();
}
"""

FILE_HEADER, FRAME_HEADER = 12, 20
MANY = 1_500_000


@pytest.fixture(scope="module")
def emitter(tmp_path_factory):
    program = tmp_path_factory.mktemp("emitter") / "emitter"
    program.with_suffix(".c").write_text(EMITTER)
    run(["cc", "-O2", "-I", BUILD / "deps/cuda/include", f"{program}.c", "-o", program, "-ldl"])
    return program


@pytest.fixture(scope="module")
def long_trace(emitter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    record(folder, [emitter, MANY, "exit"], GPROF_TRACE="nvtx")
    (path,) = folder.iterdir()
    return path


def counts(path):
    return {row["name"]: (row["count"], row["open"]) for row in report(path, "nvtx")}


def frames_of(data):
    """The start and end of each frame."""
    spans, start = [], FILE_HEADER
    while start < len(data):
        end = start + FRAME_HEADER + struct.unpack_from("<I", data, start + 4)[0]
        spans.append((start, end))
        start = end
    return spans


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("ending", "status", "ended"), [("kill", -signal.SIGKILL, "unclean"), ("exec", 0, "exec")]
)
def test_the_spool_is_read_and_nothing_is_changed(emitter, tmp_path, ending, status, ended):
    record(tmp_path, [emitter, 1000, ending], status=status)
    before = contents(tmp_path)
    assert counts(tmp_path) == {"step": (1000, 0), "outer": (1, 1)}
    assert [(row["ended"], row["damaged_bytes"]) for row in info(tmp_path)] == [(ended, 0)]
    assert "missing" not in gpuprof("summary", tmp_path).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("spool", "message"), [(None, "not found"), (b"junk", "unusable")])
def test_without_its_spool_every_report_warns(emitter, tmp_path, spool, message):
    record(tmp_path, [emitter, 1000, "kill"], status=-signal.SIGKILL)
    (path,) = tmp_path.glob("*.spool")
    path.unlink()
    if spool:
        path.write_bytes(spool)
    assert info(tmp_path)[0]["ended"] == "unclean"
    for command in ("info", "summary", "convert"):
        warning = gpuprof(command, tmp_path).stderr
        assert message in warning
        assert "up to the last 250 ms" in warning
    assert "250 ms" in (tmp_path / "rank0_summary.txt").read_text()


def test_a_running_process_can_be_read(emitter, tmp_path):
    variables = environment(LD_PRELOAD=LIBRARY, GPROF_OUTPUT=tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([emitter, "200000", "wait"], env=variables, **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        assert info(tmp_path)[0]["ended"] == "running"
        assert counts(tmp_path) == {"step": (200000, 0), "outer": (1, 1)}
        assert "still running" in gpuprof("summary", tmp_path).stderr
        assert "its process is still running" in gpuprof("pack", tmp_path, status=1).stderr
    assert counts(tmp_path) == {"step": (200000, 0), "outer": (1, 0)}


def test_a_cut_trace_keeps_its_whole_frames(long_trace, tmp_path):
    data, cut = long_trace.read_bytes(), tmp_path / long_trace.name
    frames = frames_of(data)
    start, end = frames[len(frames) // 2]
    cut.write_bytes(data[:start])
    before_the_frame = counts(cut)
    assert 0 < before_the_frame["step"][0] < MANY

    cut.write_bytes(data[: end - 1])
    assert counts(cut) == before_the_frame
    assert info(cut)[0]["damaged_bytes"] == end - 1 - start
    assert f"last {end - 1 - start} bytes are unreadable" in gpuprof("summary", cut).stderr


def test_damage_in_the_middle_costs_one_frame(long_trace, tmp_path):
    data, copy = bytearray(long_trace.read_bytes()), tmp_path / long_trace.name
    start, end = max(frames_of(data)[:-1], key=lambda span: span[1] - span[0])

    def steps(content):
        copy.write_bytes(content)
        return counts(copy).get("step", (0,))[0]

    in_the_frame = steps(data[:end]) - steps(data[:start])
    data[(start + end) // 2] ^= 1
    # A range that crosses an edge of the frame is lost with it.
    assert MANY - in_the_frame - steps(data) in (0, 1)
    (row,) = info(copy)
    assert (row["ended"], row["damaged_bytes"]) == ("exit", end - start)
    assert "1 of" in gpuprof("summary", copy).stderr


def test_unusable_files_do_not_hide_the_rest(long_trace, tmp_path):
    data = long_trace.read_bytes()
    shutil.copy(long_trace, tmp_path)
    bad = {
        "empty.gprof": (b"", "no readable frame"),
        "header.gprof": (data[:FILE_HEADER], "killed as it started"),
        "foreign.gprof": (b"\x7fELF" * 100, "not a gpuprof trace"),
        "newer.gprof": (data[:8] + b"\x03" + data[9:], "format version 3"),
    }
    for name, (content, cause) in bad.items():
        (tmp_path / name).write_bytes(content)
        assert cause in gpuprof("summary", tmp_path / name, status=1).stderr
    (tmp_path / "folder.gprof").mkdir()
    result = gpuprof("info", tmp_path, "--format", "json")
    assert [row["events"] for row in json.loads(result.stdout)] == [MANY + 1]
    assert result.stderr.count("warning: skipped") == len(bad) + 1


def test_memory_does_not_grow_with_events(long_trace, tmp_path):
    # The timeline's slices alone would take 96 MB.
    limited = ["prlimit", f"--as={80 << 20}", GPUPROF, "convert", long_trace, "-o", tmp_path]
    run(limited)
    timeline = tmp_path / "rank0_trace.json"
    with open(timeline, "rb") as lines:
        assert sum(b'"name":"step"' in line for line in lines) == MANY
    timeline.unlink()
    assert "set TMPDIR" in run(limited, status=1, TMPDIR=tmp_path / "missing").stderr
