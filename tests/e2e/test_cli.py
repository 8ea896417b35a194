"""The gpuprof command: recording, choosing what to read, and its messages."""

import csv
import io
import json
import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest
from support import (
    BUILD,
    GPUPROF,
    LIBRARY,
    PROGRAMS,
    counts,
    environment,
    gpuprof,
    info,
    record,
    recording,
    report,
    run,
    wait_for,
    warnings,
)

RANGES = r"""
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "kill") == 0) raise(SIGKILL);
    if (strcmp(argv[i], "raw-exit") == 0) {  // libc's own function, without the library's hook.
      ((long (*)(long, ...))dlsym(dlopen("libc.so.6", RTLD_NOW), "syscall"))(SYS_exit_group, 0);
    }
    nvtxRangePushA(argv[i]);
    if (strcmp(argv[i], "sleep") == 0) usleep(300000);
    nvtxRangePop();
  }
}
"""

# Prints the name of each signal that it gets, and ends at SIGTERM.
LISTENER = """
import signal
wanted = {signal.SIGINT, signal.SIGUSR1, signal.SIGHUP, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print(signal.Signals(number).name, flush=True)
raise SystemExit(7)
"""


@pytest.fixture(scope="module")
def ranges(tmp_path_factory):
    """A program that makes a range of each argument."""
    folder = tmp_path_factory.mktemp("ranges")
    (folder / "ranges.c").write_text(RANGES)
    run(["cc", "-O2", f"-I{BUILD}/deps/cuda/include", "ranges.c", "-o", "app", "-ldl"], cwd=folder)
    return folder / "app"


def as_rank(rank, size, job):
    return {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": size, "GPROF_RUN": job}


def names(folder, *arguments):
    return sorted(row["name"] for row in report(folder, "nvtx", *arguments))


def only_line(result):
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("gpuprof: ")
    return line


def test_record_says_where_the_traces_are(ranges, tmp_path):
    result = gpuprof("record", "-o", "my out", "--", ranges, "a", "a", cwd=tmp_path)
    assert "`gpuprof summary 'my out'`" in only_line(result)
    (process,) = info(tmp_path / "my out")
    assert (process["command"], process["ended"]) == (f"{ranges} *** ***", "exit")
    assert gpuprof("record", "--log", "quiet", ranges, "a", cwd=tmp_path).stderr == ""
    assert names(tmp_path / "gprof-out") == ["a"]
    assert "no trace was written" in only_line(gpuprof("record", "true", cwd=tmp_path))


def test_record_leaves_the_programs_words_alone(tmp_path):
    words = ["--help", "-o", "[a,b]", "", "--", "info", "++"]
    show = "import sys; print(sys.argv[1:])"
    result = gpuprof("record", "--trace", "-cpu", sys.executable, "-c", show, *words, cwd=tmp_path)
    assert result.stdout == f"{words}\n"


def test_record_sets_up_the_environment(tmp_path):
    def variables(*flags, **inherited):
        result = gpuprof("record", *flags, "--", "env", "-0", cwd=tmp_path, **inherited)
        return dict(entry.split("=", 1) for entry in result.stdout.split("\0") if entry)

    seen = variables(
        "--sample-hz=50", GPROF_SAMPLE_HZ="bad", LD_PRELOAD="libm.so.6", NVTX_INJECTION64_PATH="/x"
    )
    assert seen["GPROF_SAMPLE_HZ"] == "50"
    assert seen["LD_PRELOAD"] == f"{LIBRARY.resolve()}:libm.so.6"
    assert seen["NVTX_INJECTION64_PATH"] == "/x"
    assert seen["CUDA_INJECTION64_PATH"] == str(LIBRARY.resolve())
    assert "CUDA_INJECTION64_PATH" not in variables("--trace", "nvtx")


def test_record_keeps_inherited_descriptors(tmp_path):
    with open(tmp_path / "side", "w") as side:
        command = [GPUPROF, "record", "bash", "-c", f"echo hello >&{side.fileno()}"]
        subprocess.run(command, pass_fds=[side.fileno()], cwd=tmp_path, env=environment())
    assert (tmp_path / "side").read_text() == "hello\n"


def test_record_ends_as_the_program_did(ranges, tmp_path):
    gpuprof("record", "sh", "-c", "exit 42", status=42, cwd=tmp_path)
    gpuprof("record", "sh", "-c", "kill -SEGV $$", status=-signal.SIGSEGV, cwd=tmp_path)
    gpuprof("record", ranges, "a", "kill", status=-signal.SIGKILL, cwd=tmp_path)
    assert "cannot run ./nothing" in only_line(gpuprof("record", "./nothing", status=127))
    assert "Permission denied" in only_line(gpuprof("record", tmp_path, status=126))


def test_record_passes_on_signals_but_not_the_terminals(tmp_path):
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", GPUPROF, "record", sys.executable, "-c", LISTENER]
    options = {"cwd": tmp_path, "env": environment(), "text": True}
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, **options) as recorder:
        try:
            assert recorder.stdout.readline() == "ready\n"
            # Stopped, it cannot pass Ctrl-C on so soon that the two would merge into one.
            recorder.send_signal(signal.SIGSTOP)
            os.waitpid(recorder.pid, os.WUNTRACED)
            os.write(keyboard, b"\x03")
            assert recorder.stdout.readline() == "SIGINT\n"
            recorder.send_signal(signal.SIGCONT)
            for number in (signal.SIGUSR1, signal.SIGHUP, signal.SIGINT):
                recorder.send_signal(number)
                assert recorder.stdout.readline() == f"{number.name}\n"
            recorder.terminate()
            assert (recorder.stdout.read(), recorder.wait()) == ("", 7)
        finally:
            recorder.kill()
            os.close(keyboard)
            os.close(terminal)


@pytest.mark.parametrize("target", ["group", "each process"])
def test_a_signal_to_the_whole_job_arrives_once(tmp_path, target):
    command = [GPUPROF, "record", sys.executable, "-c", LISTENER]
    options = {"cwd": tmp_path, "env": environment(), "text": True, "start_new_session": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as recorder:
        try:
            assert recorder.stdout.readline() == "ready\n"
            children = ["pgrep", "-P", recorder.pid]
            wait_for(lambda: len(run(children).stdout.split()) == 2)
            # Stopped, it cannot pass the signal on so soon that the two would merge into one.
            recorder.send_signal(signal.SIGSTOP)
            os.waitpid(recorder.pid, os.WUNTRACED)
            each = [recorder.pid, *map(int, run(children).stdout.split())]
            for pid in [-recorder.pid] if target == "group" else each:
                os.kill(pid, signal.SIGINT)
            assert recorder.stdout.readline() == "SIGINT\n"
            recorder.send_signal(signal.SIGCONT)
            # As pkill would find it by name, which must not reach its other child.
            run(["pkill", "-USR1", "-s", recorder.pid, "-f", "gpuprof record"])
            assert recorder.stdout.readline() == "SIGUSR1\n"
            recorder.terminate()
            assert (recorder.stdout.read(), recorder.wait()) == ("", 7)
        finally:
            recorder.kill()


def test_an_exit_by_the_system_call_is_no_crash(ranges, tmp_path):
    gpuprof("record", "-o", tmp_path, ranges, "a", "raw-exit")
    assert (info(tmp_path)[0]["ended"], names(tmp_path), warnings(tmp_path)) == ("exit", ["a"], "")


def test_a_tilde_is_the_home_folder(ranges, tmp_path):
    home = {"HOME": tmp_path / "home", "cwd": tmp_path}
    gpuprof("record", "--output=~/a", ranges, "x", **home)
    record("~/b", [ranges, "y"], **home)
    gpuprof("convert", tmp_path / "home/a", "--output=~/c", **home)
    assert "full path" in gpuprof("record", "--output=~me/d", "true", status=2, **home).stderr
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["a", "b", "c"]
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_killing_the_recorder_kills_the_program(tmp_path):
    command = [GPUPROF, "record", "sh", "-c", "echo ready; exec sleep 100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path, env=environment()) as job:
        assert job.stdout.readline() == b"ready\n"
        job.kill()
        assert job.communicate(timeout=30)[0] == b""


def test_record_needs_its_library(tmp_path):
    (tmp_path / "bin").mkdir()
    alone = shutil.copy(GPUPROF, tmp_path / "bin")
    assert "lib/libgprof.so is missing" in only_line(run([alone, "record", "true"], status=1))


def test_only_one_rank_speaks(ranges, tmp_path):
    def messages(*command):
        return [
            gpuprof("record", *command, cwd=tmp_path, **as_rank(rank, 2, "job")).stderr != ""
            for rank in (0, 1)
        ]

    assert messages(ranges, "a") == messages("true") == [True, False]
    assert messages("--ranks", "1", ranges, "a") == [False, True]


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["record", "--duration", "soon", "touch", "ran"], {}, "--duration 'soon' is not valid"),
        (["record", "touch", "ran"], {"GPROF_SAMPLE_HZ": "0"}, "GPROF_SAMPLE_HZ=0 is not valid"),
        (["record", "touch", "ran"], {"GPROF_DURATON": "1"}, "did you mean GPROF_DURATION?"),
        (["record", "--duraton", "1", "touch", "ran"], {}, "did you mean --duration?"),
        (["record"], {}, "needs a program"),
        ([], {}, "expected a command"),
        (["sumary", "."], {}, "did you mean summary?"),
        (["summary"], {}, "is required"),
        (["summary", ".", "--report", "kernel"], {}, "did you mean kernels?"),
        (["summary", ".", "--report", "cpu", "--sort", "bytes"], {}, "choose from name, self_"),
        (["summary", ".", "--by", "rank,colour"], {}, "'colour'"),
        (["summary", ".", "--limit", "-1"], {}, "a whole number"),
        (["summary", ".", "--format", "csv"], {}, "--report"),
        (["info", ".", "--rank", "3-1"], {}, "0,4-7"),
        (["info", ".", "--from", "2s", "--to", "1s"], {}, "earlier"),
        (["convert", ".", "--format", "chrom"], {}, "did you mean chrome?"),
        (["pack", ".", "--symbols", "nowhere"], {}, "expected a folder"),
    ],
)
def test_wrong_usage_gets_one_line(tmp_path, arguments, variables, message):
    assert message in only_line(gpuprof(*arguments, status=2, cwd=tmp_path, **variables))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", ["info", "summary", "convert", "pack"])
def test_unusable_input_gets_one_line(tmp_path, command):
    assert "No such file" in only_line(gpuprof(command, tmp_path / "missing", status=1))
    assert "no traces in" in only_line(gpuprof(command, tmp_path, status=1))
    (tmp_path / "notes.txt").write_text("not a trace at all\n")
    assert "not a gpuprof trace" in only_line(gpuprof(command, tmp_path / "notes.txt", status=1))
    assert "Example: " in gpuprof(command, "--help").stdout


def test_runs_and_ranks_are_chosen(ranges, tmp_path):
    for job, rank in [("first", 0), ("first", 1), ("first", 2), ("second", 0), ("second", 2)]:
        record(tmp_path, [ranges, f"{job}{rank}"], **as_rank(rank, 3, job))
    assert [row["run"] for row in info(tmp_path)] == ["first"] * 3 + ["second"] * 2
    assert [row["rank"] for row in info(tmp_path, "--run", "second")] == [0, 2]
    assert names(tmp_path) == ["second0", "second2"]
    assert names(tmp_path, "--run", "first", "--rank", "1-5") == ["first1", "first2"]

    said = gpuprof("summary", tmp_path).stderr
    assert "newest of 2 runs, second" in said
    assert "no trace of rank 1" in said
    assert "the runs are first, second" in gpuprof("info", tmp_path, "--run", "x", status=1).stderr
    assert "ranks 0,2" in gpuprof("summary", tmp_path, "--rank", "1", status=1).stderr


def test_a_rerun_under_the_same_launcher_is_a_run_of_its_own(ranges, tmp_path):
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}
    record(tmp_path, [ranges, "first"], **step)
    record(tmp_path, ["sh", "-c", f"{ranges} second; {ranges} third; true"], **step)
    first, second, third = (row["run"] for row in info(tmp_path))
    assert second == third == f"{first}+1"
    assert names(tmp_path) == ["second", "third"]
    assert names(tmp_path, "--run", first) == ["first"]


def test_commands_stay_one_run_while_another_rank_lives(ranges, tmp_path):
    def step(rank):
        job = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}
        return job | {"SLURM_PROCID": rank}

    with recording(tmp_path, [PROGRAMS / "resource_scenarios", "on-request"], **step(1)) as other:
        print(1, file=other.stdin, flush=True)
        assert other.stdout.readline() == "done\n"
        record(tmp_path, [ranges, "prepare"], **step(0))
        record(tmp_path, [ranges, "train"], **step(0))
        other.communicate()
    assert len({row["run"] for row in info(tmp_path)}) == 1


def test_a_copy_of_a_trace_counts_once_and_the_fuller_one_is_read(ranges, tmp_path):
    record(tmp_path, [ranges, "a", "sleep", "sleep", "b"])
    (trace,) = tmp_path.iterdir()
    shutil.copy(trace, tmp_path / "whole.gprof")
    (tmp_path / "early.gprof").write_bytes(trace.read_bytes()[:-10])
    assert counts(tmp_path, "nvtx") == {"a": 1, "sleep": 2, "b": 1}
    assert warnings(tmp_path).count("counts once") == 2


def test_messages_name_a_compressed_trace_and_a_window_after_the_end(ranges, tmp_path):
    record(tmp_path, [ranges, "a"])
    assert "after the end" in gpuprof("summary", tmp_path, "--from", "1h").stderr
    run(["gzip", *tmp_path.iterdir()])
    assert "is compressed" in gpuprof("summary", tmp_path, status=1).stderr


def test_a_file_named_twice_counts_once(ranges, tmp_path):
    record(tmp_path, [ranges, "a"])
    assert [row["count"] for row in report(tmp_path, "nvtx", *tmp_path.glob("*.gprof"))] == [1]


def test_table_options(ranges, tmp_path):
    record(tmp_path, [ranges, "b", "b", "sleep", "c", *(f"n{i}" for i in range(50))])
    rows = report(tmp_path, "nvtx")
    assert len(rows) == 53
    assert [row["total_ns"] for row in rows] == sorted((r["total_ns"] for r in rows), reverse=True)
    assert names(tmp_path, "--sort", "count", "--limit", "1") == ["b"]
    assert names(tmp_path, "--sort", "name", "--limit", "2") == ["b", "c"]
    assert "... 13 more" in gpuprof("summary", tmp_path, "--all").stdout
    assert json.loads(gpuprof("summary", tmp_path, "--format", "json").stdout)["nvtx"] == rows
    # Whatever follows the sleep begins at least 300 ms into the run.
    assert set(names(tmp_path, "--to", "300ms")) <= {"b", "sleep"}
    assert "c" in names(tmp_path, "--from", "300ms")

    text = gpuprof("summary", tmp_path, "--report", "nvtx", "--format", "csv").stdout
    table = list(csv.DictReader(io.StringIO(text)))
    assert list(table[0]) == list(rows[0])
    assert [int(row["total_ns"]) for row in table] == [row["total_ns"] for row in rows]


@pytest.mark.parametrize("width", [80, 120])
def test_tables_fit_the_terminal(ranges, tmp_path, width):
    record(tmp_path, [ranges, "a long name " * 30], GPROF_ARGUMENTS="all")
    for command in ("info", "summary"):
        lines = gpuprof(command, tmp_path, COLUMNS=width).stdout.splitlines()
        assert width - 10 < max(map(len, lines)) <= width


def test_many_files_need_few_descriptors(ranges, tmp_path):
    for rank in range(100):
        record(tmp_path, [ranges, "a"], **as_rank(rank, 100, "job"))
    limited = ["prlimit", "--nofile=64", GPUPROF]
    result = run([*limited, "summary", tmp_path, "--report", "nvtx", "--format", "json"])
    assert json.loads(result.stdout)[0]["count"] == 100
    run([*limited, "convert", tmp_path])
    assert len(list(tmp_path.glob("rank*_trace.json"))) == 100
