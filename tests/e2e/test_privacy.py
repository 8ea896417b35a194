"""Traces and exports hold no secret of the command line, and exports have no more readers."""

import gzip
import os
import signal

import pytest
from support import PROGRAMS, gpuprof, info, record

pytestmark = pytest.mark.quick

KILLED = [PROGRAMS / "ending_scenarios", "ending", "sigkill"]
RANGES = [PROGRAMS / "nvtx_scenarios", "ranges", 10]
FORMATS = "chrome,perfetto,stacks,summary,html,sqlite,pprof"


def test_no_file_holds_a_secret(out, tmp_path):
    words = ["--api-key=MADEUP1", "--hf-token", "MADEUP2", "db://me:MADEUP3@host/x", "-pMADEUP4"]
    record(out, [*KILLED, *words], status=-signal.SIGKILL, API_TOKEN="MADEUP5")
    assert "--api-key=*** --hf-token ***" in info(out)[0]["command"]
    assert "MADEUP" not in info(out)[0]["command"]
    gpuprof("convert", out, "-o", tmp_path / "exports", "--format", FORMATS)
    files = [*out.iterdir(), *(tmp_path / "exports").iterdir()]
    assert {".spool", ".sqlite"} <= {file.suffix for file in files}
    for file in files:
        content = file.read_bytes()
        assert b"MADEUP" not in (gzip.decompress(content) if file.suffix == ".pprof" else content)


def test_all_arguments_are_kept_on_request(out):
    record(out, [*RANGES, "--key=mine"], GPROF_ARGUMENTS="all")
    assert info(out)[0]["command"].endswith(" ranges 10 --key=mine")


@pytest.mark.parametrize("command", ["convert", "diff"])
@pytest.mark.parametrize(
    ("trace_mode", "folder_mode", "expected"),
    [(0o644, 0o755, 0o644), (0o600, 0o755, 0o600), (0o640, 0o755, 0o640), (0o644, 0o700, 0o600)],
    ids=oct,
)
def test_exports_have_no_more_readers(out, tmp_path, command, trace_mode, folder_mode, expected):
    record(out, RANGES)
    next(out.iterdir()).chmod(trace_mode)
    out.chmod(folder_mode)
    inputs = [out, out] if command == "diff" else [out, "--format", FORMATS]
    before = os.umask(0o022)
    try:
        gpuprof(command, *inputs, "-o", tmp_path / "exports")
    finally:
        os.umask(before)
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "exports").iterdir()} == {expected}
