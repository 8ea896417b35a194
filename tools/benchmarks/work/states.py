"""states.py SCENARIO SECONDS: plants a state, and prints each function's wall and CPU time.

The lines have the form of wall_scenarios'.
"""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable

end = time.monotonic() + float(sys.argv[2])


def repeat(function: Callable[[], None]) -> None:
    wall, cpu = time.monotonic_ns(), time.thread_time_ns()
    while time.monotonic() < end:
        function()
    print(function.__name__, time.monotonic_ns() - wall, time.thread_time_ns() - cpu)


def computes() -> None:
    sum(range(100_000))


def awaits_gil() -> None:
    time.sleep(0)


def gil() -> None:
    def hogs() -> None:
        while time.monotonic() < end:
            sum(range(1000))

    threading.Thread(target=hogs).start()
    repeat(awaits_gil)


def lock() -> None:
    held, wanted = threading.Semaphore(0), threading.Semaphore(0)

    def releases() -> None:
        while wanted.acquire():
            time.sleep(0.003)
            held.release()

    def awaits_lock() -> None:
        wanted.release()
        held.acquire()

    threading.Thread(target=releases, daemon=True).start()
    repeat(awaits_lock)


def collection() -> None:
    kept, spent = [[i] for i in range(50_000)], 0

    def times(phase: str, _info: object) -> None:
        nonlocal spent
        spent += time.thread_time_ns() * (1 if phase == "stop" else -1)

    def collects() -> None:
        gc.collect()

    gc.callbacks.append(times)
    while time.monotonic() < end and kept:
        collects()
        computes()
    print("collects", spent, spent)


def shared_core() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if os.fork() == 0:
        while time.monotonic() < end:
            sum(range(1000))
        os._exit(0)
    repeat(computes)


globals()[sys.argv[1]]()
sys.stdout.flush()
os._exit(0)
