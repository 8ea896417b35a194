"""The GPROF_ variables, as the preloaded library reads them."""

import os
import re
import socket

import pytest
from support import LIBRARY, PROGRAMS, counts, info, record, run, warnings

RANGES = [PROGRAMS / "nvtx_scenarios", "ranges", 10]


@pytest.mark.parametrize(
    ("variable", "value", "hint"),
    [
        ("GPROF_DURATION", "soon", "500ms"),
        ("GPROF_DURATION", "0", "above zero"),
        ("GPROF_DELAY", "-1", "500ms"),
        ("GPROF_SAMPLE_HZ", "1e9", "1 to 20000"),
        ("GPROF_TRACE", "cuda,nvxt", "nvtx"),
        ("GPROF_ON_STOP", "stop", "continue or exit"),
        ("GPROF_ON_STOP", "exit", "GPROF_DURATION"),
        ("GPROF_RANKS", "3-1", "0,4-7"),
        ("GPROF_MAX_SIZE", "big", "4G"),
        ("GPROF_RANK_FROM", "NO_SUCH_VARIABLE", "holds a rank"),
        ("GPROF_CLOCK", "tsc\nrm", "auto or system"),
        ("GPROF_DURATON", "1s", "did you mean GPROF_DURATION"),
    ],
)
def test_bad_setting_gets_one_message_and_the_default(out, variable, value, hint):
    twice = " ".join(map(str, RANGES))
    result = record(out, ["sh", "-c", f"{twice}; {twice}"], **{variable: value})
    (message,) = result.stderr.splitlines()
    assert message.startswith("gprof: ") and variable in message and hint in message
    assert counts(out, "nvtx") == {"work": 20}


def test_quiet_prints_nothing_but_reports_still_tell(out):
    assert record(out, RANGES, GPROF_LOG="QUIET", GPROF_DELAY="x").stderr == ""
    assert "GPROF_DELAY" in warnings(out)


def test_file_name_and_description(out):
    record(out / "a" / "b", RANGES, SOME_SECRET="hunter2")
    (row,) = info(out / "a" / "b")
    (file,) = (out / "a" / "b").iterdir()
    assert file.name == f"rank0-{socket.gethostname()}-{row['pid']}.gprof"
    assert (row["parent_pid"], row["ended"]) == (os.getpid(), "exit")
    assert "nvtx_scenarios *** 10" in row["command"]


def test_output_folder_does_not_move_with_the_directory(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    command = f"cd elsewhere && {RANGES[0]} ranges 10"
    run(["bash", "-c", command], cwd=tmp_path, LD_PRELOAD=LIBRARY, GPROF_OUTPUT="here")
    assert counts(tmp_path / "here", "nvtx") == {"work": 10}


def test_idle_processes_leave_nothing(out):
    record(out, ["bash", "-c", "ls | wc -l; sleep 0.3"])
    assert not out.exists()


@pytest.mark.parametrize("variable", ["NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH"])
def test_another_tools_injection_is_kept(out, variable):
    script = f"printenv {variable}; {PROGRAMS}/cpu_scenarios burn 150"
    result = record(out, ["sh", "-c", script], **{variable: "/opt/other/libtool.so"})
    assert result.stdout == "/opt/other/libtool.so\n"
    assert len(re.findall(f"{variable} names another tool", result.stderr)) == 1
    assert "another tool" in warnings(out)


def test_a_child_without_the_preload_is_not_recorded(out):
    record(out, ["env", "-u", "LD_PRELOAD", *RANGES])
    assert not out.exists()
