"""Runs the `gpuprof` command, and turns its messages into warnings and exceptions."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Union

Traces = Union[str, os.PathLike[str], Iterable[Union[str, os.PathLike[str]]]]

# These flags are given once for each value. Every other list is one word, with commas.
REPEATED = {"comm_kernels", "no_sync", "scale", "symbols", "user_code"}


class Error(Exception):
    """The command failed. `status` is 1 for bad input, 2 for bad usage and 3 for a failed gate."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class TraceWarning(UserWarning):
    """A warning of the command, such as that events were lost."""


class TraceNote(UserWarning):
    """Any other remark of the command, such as which run it chose or why a report is empty."""


def find_command() -> str:
    """The command that was installed with this package, which lies under PREFIX/lib."""
    for folder in Path(os.path.abspath(__file__)).parents:
        if folder.name in ("lib", "lib64"):
            if found := shutil.which("gpuprof", path=folder.parent / "bin"):
                return found
            break
    if found := shutil.which("gpuprof"):
        return found
    raise Error("the gpuprof command is neither beside this package nor in PATH; install it again")


def word_of(value: object) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def words_of(value: object) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, (str, bytes)):
        return [word_of(item) for item in value]
    return [word_of(value)]


def flags_of(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + name.rstrip("_").replace("_", "-")  # `from` is a keyword, so it is `from_`.
        if value is True:
            yield flag
        elif value is not None and value is not False:
            words = words_of(value)
            for word in [",".join(words)] if words and name not in REPEATED else words:
                yield from (flag, word)


def warn(line: str) -> None:
    frame: Any = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    category = TraceWarning if line.startswith("warning: ") else TraceNote
    # warnings.warn shows a text once for each line, and so would hide the same loss in the next
    # trace that a loop reads.
    warnings.warn_explicit(
        line.removeprefix("warning: "),
        category,
        frame.f_code.co_filename,
        frame.f_lineno,
        frame.f_globals.get("__name__", "__main__"),
    )


def execute(command: str, traces: Traces, /, **options: object) -> tuple[str, list[str]]:
    """What `gpuprof COMMAND TRACES OPTIONS` prints, and its messages."""
    paths = [f"./{p}" if p.startswith("-") else os.path.expanduser(p) for p in words_of(traces)]
    result = subprocess.run(
        [find_command(), command, *paths, *flags_of(options)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="backslashreplace",
        check=False,
    )
    status = result.returncode
    lines = [line.removeprefix("gpuprof: ") for line in result.stderr.split("\n") if line]
    if status < 0:
        lines.append(f"gpuprof was ended by: {signal.strsignal(-status)}")
    if status != 0:
        raise Error("\n".join(lines), status)
    return result.stdout, lines


def run(command: str, traces: Traces, /, **options: object) -> str:
    """What the command prints. Its messages are issued as warnings."""
    output, messages = execute(command, traces, **options)
    for message in messages:
        warn(message)
    return output
