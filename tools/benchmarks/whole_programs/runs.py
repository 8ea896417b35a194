"""A run of a program that stays alive, and works only in its turn.

The speed of a shared machine changes from second to second by more than a profiler costs, so runs
take short turns. Between its turns a run is stopped, with its profiler, so that it pays for all of
its own background work and disturbs no other run.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from side_by_side import lab

PATIENCE = 180  # Seconds, for a start, a turn or an end.


class Run:
    """It reads the size of a turn from the pipe `go`, and answers with a line in `done`."""

    def __init__(self, contender: lab.Contender, cores: list[int]) -> None:
        self._scratch = lab.scratch()
        self.folder = Path(self._scratch.name).resolve()
        self._pipes = {}
        for name in ("go", "done"):
            os.mkfifo(self.folder / name)
            self._pipes[name] = os.open(self.folder / name, os.O_RDWR)
        self._pids: list[int] = []
        self.began = time.monotonic()
        with open(self.folder / "log", "w") as log:
            self._process = subprocess.Popen(
                [str(word) for word in contender.command],
                cwd=self.folder,
                env=lab.environment(contender.variables),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: os.sched_setaffinity(0, cores),
            )

    def ask(self, text: str) -> None:
        os.write(self._pipes["go"], f"{text}\n".encode())

    def answer(self) -> str:
        deadline, line = time.monotonic() + PATIENCE, b""
        while not line.endswith(b"\n"):
            if select.select([self._pipes["done"]], [], [], 1)[0]:
                line += os.read(self._pipes["done"], 1 << 16)
            elif self._process.poll() is not None or time.monotonic() > deadline:
                self._fail("gave no answer")
        return line.decode()

    def pause(self) -> None:
        self._pids = self._pids or self._find_processes()
        self._signal(signal.SIGSTOP)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._signal(signal.SIGCONT)
        yield
        self.pause()

    def own_threads_ns(self) -> int:
        """The CPU time of gpuprof's threads so far."""
        tasks = (task for pid in self._pids for task in Path(f"/proc/{pid}/task").glob("*"))
        own = (task for task in tasks if (task / "comm").read_text().startswith("gprof-"))
        return sum(int((task / "schedstat").read_text().split()[0]) for task in own)

    def trace_bytes(self) -> int:
        return sum(trace.stat().st_size for trace in self.folder.glob("gprof-out/*.gprof"))

    def finish(self) -> None:
        self._signal(signal.SIGCONT)
        os.close(self._pipes.pop("go"))
        try:
            self._process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self._fail("did not end")

    def close(self) -> None:
        self._pids = self._find_processes()
        self._signal(signal.SIGKILL)
        self._process.wait()
        for pipe in self._pipes.values():
            os.close(pipe)
        self._scratch.cleanup()

    def _find_processes(self) -> list[int]:
        """Profilers start daemons, which are not our descendants but keep the run's own folder."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cwd").readlink() == self.folder:
                    found.append(int(process.name))
        return sorted(found)

    def _signal(self, number: int) -> None:
        # A parent is stopped first and goes on last, so that it never finds its child stopped.
        for pid in self._pids[:: -1 if number == signal.SIGCONT else 1]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def _fail(self, what: str) -> None:
        log = (self.folder / "log").read_text(errors="replace")
        sys.exit(f"{self._process.args!r} {what}:\n{log[-2000:]}")
