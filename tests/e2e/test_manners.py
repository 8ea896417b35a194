"""How gpuprof behaves at a terminal and in a pipe."""

import contextlib
import fcntl
import os
import pty
import re
import shlex
import signal
import struct
import subprocess
import termios

import pytest
from support import GPUPROF, LIBRARY, PROGRAMS, environment, gpuprof, info, record, run

# Makes a small trace take as long to read as a large one.
SLOW_DISK = r"""
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread(int file, void* bytes, size_t size, off_t at) {
  usleep(120000);
  return syscall(SYS_pread64, file, bytes, size, at);
}
"""
ERASE = "\r\x1b[K"


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """Of rank 0 in a job of two, so that reading them gives a warning."""
    folder = tmp_path_factory.mktemp("traces")
    record(folder, [PROGRAMS / "cpu_scenarios", "burn", 400], PMI_RANK=0, PMI_SIZE=2)
    return folder


@pytest.fixture(scope="module")
def slow_disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slow")
    (folder / "slow.c").write_text(SLOW_DISK)
    run(["cc", "-shared", "-fPIC", "slow.c", "-o", "slow.so"], cwd=folder)
    return folder / "slow.so"


def at_terminal(*arguments, columns=80, **variables):
    """All that gpuprof writes to a terminal."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    settings = environment(**({"TERM": "xterm", "NO_COLOR": ""} | variables))
    with subprocess.Popen([GPUPROF, *arguments], stdout=theirs, stderr=theirs, env=settings):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # EIO is how a terminal ends.
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize("command", ["summary", "convert"])
def test_long_work_shows_a_bar_that_fits_and_is_erased(traces, slow_disk, tmp_path, command):
    more = ["-o", tmp_path] if command == "convert" else []
    shown = at_terminal(command, traces, *more, columns=50, LD_PRELOAD=slow_disk)
    *bars, rest = shown.split(ERASE)
    percents = [int(re.fullmatch(r"\w+ \[[# ]{30}\] +(\d+)%[ \ds]*", bar)[1]) for bar in bars]
    assert percents == sorted(percents) and percents[0] < percents[-1]
    assert max(map(len, bars)) < 50
    assert rest.startswith("gpuprof: ") and "[#" not in rest


def test_there_is_no_bar_in_a_file_or_on_a_dumb_terminal(traces, slow_disk):
    assert gpuprof("info", traces, LD_PRELOAD=slow_disk).stderr == gpuprof("info", traces).stderr
    assert "\x1b" not in at_terminal("info", traces, LD_PRELOAD=slow_disk, TERM="dumb")


def test_colour_is_for_terminals_without_no_color(traces):
    colour = re.compile("\x1b\\[\\d+m")
    assert "\x1b[33mwarning:\x1b[0m" in at_terminal("info", traces)
    plain = at_terminal("info", traces, NO_COLOR=1)
    assert "warning:" in plain and not colour.search(plain)
    assert not colour.search(gpuprof("info", traces, TERM="xterm").stderr)


@pytest.mark.parametrize("inherited", [signal.SIG_DFL, signal.SIG_IGN])
@pytest.mark.parametrize("command", ["info", "summary"])
def test_a_closed_pipe_ends_it_quietly(traces, command, inherited):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [GPUPROF, command, traces, "--rank", "0"],
        stdout=writer,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGPIPE, inherited),
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")


def test_version_is_the_one_that_the_library_has():
    version = re.fullmatch(r"gpuprof (\d+\.\d+\.\d+)\n", gpuprof("--version").stdout)[1]
    assert f"libgprof.so, version {version}" in gpuprof("doctor", status=None).stdout


def test_library_path_can_be_preloaded(tmp_path):
    (tmp_path / "gpuprof").symlink_to(GPUPROF)
    assert run([tmp_path / "gpuprof", "--library-path"]).stdout == f"{LIBRARY.resolve()}\n"
    line = f"LD_PRELOAD=$(./gpuprof --library-path) {PROGRAMS}/cpu_scenarios burn 150"
    run(["sh", "-c", line], cwd=tmp_path)
    assert len(info(tmp_path / "gprof-out")) == 1


def test_a_misspelt_first_flag_gets_a_suggestion():
    assert "did you mean --version?" in gpuprof("--verison", status=2).stderr


def test_every_command_has_examples_with_flags_that_it_knows():
    overview = gpuprof("--help").stdout
    assert gpuprof("help").stdout == overview
    commands = re.findall(r"^  (\w+) {2,}", overview.split("Subcommands:")[1], re.MULTILINE)
    assert {"record", "summary", "convert", "doctor"} <= set(commands)
    for command in commands:
        options, examples = gpuprof("help", command).stdout.split("Example: ")
        for example in examples.strip().split("or: "):
            words = shlex.split(example.split(f"gpuprof {command}")[1].split(" -- ")[0])
            flags = {word for word in words if word.startswith("-")}
            assert flags <= set(re.findall(r"-[\w-]+", options))
