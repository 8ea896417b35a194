"""Forks in each of Python's ways, at the start and again once the profiler has begun a trace."""

import multiprocessing
import os
import time


def fork_in_each_way() -> None:
    for fork in (os.fork, lambda: os.forkpty()[0]):
        pid = fork()
        if pid == 0:
            os._exit(7)
        print(os.waitpid(pid, 0)[1], flush=True)
    process = multiprocessing.get_context("fork").Process(target=print, args=["child"])
    process.start()
    process.join()


fork_in_each_way()
while time.process_time() < 0.5:
    pass
fork_in_each_way()
