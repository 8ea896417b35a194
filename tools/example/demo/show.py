"""`gpuprof demo`: finds the fault in train.py, fixes it, and checks the predicted gain.

Its arguments are the gpuprof command and the folder to work in.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any, NoReturn

FAULT = "gc.collect()"


def fail(message: str) -> NoReturn:
    sys.exit(f"gpuprof: {message}")


def say(text: str) -> None:
    print(f"\n{textwrap.fill(text, 80)}", flush=True)


class Shell:
    """Runs gpuprof in a folder, with none of the user's settings."""

    def __init__(self, command: str, folder: Path) -> None:
        self.command, self.folder = command, folder
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("GPROF_")}

    def run(self, line: str, capture: bool) -> str:
        words = [sys.executable if word == "python3" else word for word in line.split()]
        result = subprocess.run(
            [self.command, *words],
            cwd=self.folder,
            env=self.variables,
            capture_output=capture,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            fail(f"{result.stderr or ''}`gpuprof {line}` failed; `gpuprof doctor` may say why")
        return result.stdout

    def show(self, line: str) -> None:
        print(f"\n$ gpuprof {line}", flush=True)
        self.run(line, capture=False)

    def row(self, line: str, column: str, value: str) -> dict[str, Any] | None:
        rows = json.loads(self.run(f"{line} --format json", capture=True))
        return next((row for row in rows if row[column] == value), None)


def write_new(files: dict[Path, str]) -> None:
    """Writes the files, unless that would lose what one of them holds."""
    try:
        for path, text in files.items():
            if path.exists() and path.read_bytes() != text.encode():
                fail(f"{path} is not the demo's own; move it, or choose another folder with -o")
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    except OSError as error:
        fail(f"cannot write {error.filename}: {error.strerror}; choose another folder with -o")


def conclusion(predicted_ns: int, measured_ns: int, noise_ns: int, cpu_ns: int) -> str:
    figures = f"Predicted gain {predicted_ns / 1e9:.2f} s, measured {measured_ns / 1e9:.2f} s"
    noise = f"the noise of {noise_ns / 1e9:.2f} s"
    if abs(predicted_ns - measured_ns) <= noise_ns:
        return f"{figures}: they agree within {noise}."
    return (
        f"{figures}: they differ by more than {noise}. That happens when other programs compete "
        "for the cores, since a prediction keeps the time that was spent waiting for one. The CPU "
        f"time, which leaves that out, fell by {cpu_ns / 1e9:.2f} s."
    )


def main(command: str, folder: Path) -> None:
    lines = Path(__file__).with_name("train.py").read_text().splitlines(keepends=True)
    (number,) = (i for i, line in enumerate(lines, 1) if FAULT in line)
    fixed = lines[: number - 1] + lines[number:]
    write_new({folder / "train.py": "".join(lines), folder / "fixed/train.py": "".join(fixed)})
    shell = Shell(command, folder)

    say(f"A small training job, {folder / 'train.py'}, is slower than it should be. Record it:")
    print(f"\n$ cd {shlex.quote(str(folder))}", end="")
    shell.show("record -o before -- python3 train.py")

    say("Ask what to change:")
    advice = "summary before --report advice"
    shell.show(advice)
    finding = shell.row(advice, "rule", "garbage-collection")
    if finding is None:
        fail("the fault was not found; `gpuprof doctor` says what this machine withholds")

    say(f"Line {number} of train.py is:")
    print(f"\n    {lines[number - 1].strip()}")
    say("Each step searches all of the data for garbage. Run the job without that line:")
    shell.show("record -o after -- python3 fixed/train.py")

    say("Compare the two runs:")
    totals = "diff before after --report totals"
    shell.show(totals)
    elapsed, cpu = (shell.row(totals, "name", name) for name in ("elapsed", "cpu"))
    if elapsed is None or cpu is None:
        fail("the runs could not be compared")
    gain, cpu_gain = -elapsed["change_ns"], -cpu["change_ns"]
    say(conclusion(finding["saving_ns"], gain, elapsed["noise_ns"], cpu_gain))
    say("Now try your own program: gpuprof record -- ./app")


if __name__ == "__main__":
    try:
        main(sys.argv[1], Path(sys.argv[2]))
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(1)
