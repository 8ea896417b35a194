"""A run of a program that stays alive, and works only in its turn.

The speed of a shared machine changes from second to second by more than a profiler costs, so runs
take short turns. Between its turns a run is stopped, with its profiler, so that it pays for all of
its own background work and disturbs no other run.
"""

import abc
import contextlib
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from serving import load
from side_by_side import lab

PATIENCE = 180  # Seconds, for a start, a turn or an end.


class Run(abc.ABC):
    def __init__(self, contender: lab.Contender, cores: list[int]) -> None:
        self._cleanups = contextlib.ExitStack()
        self.folder = Path(self._cleanups.enter_context(lab.scratch())).resolve()
        self._prepare()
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

    @abc.abstractmethod
    def work(self, steps: int) -> list[float]:
        """Returns the seconds that the whole turn took, or those of each request in it."""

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
        self._ask_to_end()
        try:
            self._process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self._fail("did not end")

    def close(self) -> None:
        self._pids = self._find_processes()
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._cleanups.close()

    def _prepare(self) -> None:  # noqa: B027
        """Fills the folder, before the program starts."""

    @abc.abstractmethod
    def _ask_to_end(self) -> None: ...

    def _check_alive(self, since: float) -> None:
        if self._process.poll() is not None or time.monotonic() > since + PATIENCE:
            self._fail("gave no answer")

    def _log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def _find_processes(self) -> list[int]:
        """They are in the run's own folder, but for nsys's daemon, which names its client."""
        found, session = [], f"--session-name\0profile-{self._process.pid}\0".encode()
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_inside = (process / "cwd").readlink() == self.folder
                if is_inside or session in (process / "cmdline").read_bytes():
                    found.append(int(process.name))
        return sorted(found)

    def _signal(self, number: int) -> None:
        # A parent is stopped first and goes on last, so that it never finds its child stopped.
        for pid in self._pids[:: -1 if number == signal.SIGCONT else 1]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def _fail(self, what: str) -> None:
        sys.exit(f"{self._process.args!r} {what}:\n{self._log()[-2000:]}")


class BatchRun(Run):
    """It reads the size of a turn from the pipe `go`, and answers with a line in `done`."""

    REQUEST = "{}"

    def _prepare(self) -> None:
        for name in ("go", "done"):
            os.mkfifo(self.folder / name)
        self._go, self._done = (
            self._cleanups.enter_context((self.folder / name).open("r+b", buffering=0))
            for name in ("go", "done")
        )

    def work(self, steps: int) -> list[float]:
        began, line = time.monotonic(), b""
        self._go.write(f"{self.REQUEST.format(steps)}\n".encode())
        while not line.endswith(b"\n"):
            if select.select([self._done], [], [], 1)[0]:
                line += os.read(self._done.fileno(), 1 << 16)
            else:
                self._check_alive(began)
        return [time.monotonic() - began]

    def _ask_to_end(self) -> None:
        self._go.close()


class LammpsRun(BatchRun):
    REQUEST = 'run {} post no\nprint "done" append done screen no'


class ServerRun(Run):
    """A step is a request, from one of three clients."""

    UNTIMED = 6  # At the start of a turn, requests make connections and find cold caches.

    def work(self, steps: int) -> list[float]:
        began = time.monotonic()
        while not (port := re.search(r"^\d+(?=\n)", self._log(), re.MULTILINE)):
            self._check_alive(began)
            time.sleep(0.05)
        return load.send(int(port[0]), self.UNTIMED + steps, pause=0.005)[self.UNTIMED :]

    def _ask_to_end(self) -> None:
        for pid in self._pids:
            if Path(f"/proc/{pid}/cmdline").read_text().split("\0")[1:2] == [str(load.SERVER)]:
                os.kill(pid, signal.SIGTERM)
