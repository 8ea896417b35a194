"""compute.py ROUNDS: a fixed amount of Python and native work, under 20 Python frames."""

import hashlib
import json
import sys
import time

DATA = bytes(range(256)) * 128


def work(depth: int) -> int:
    if depth > 0:
        return work(depth - 1)
    squares = sorted((i * i) % 1009 for i in range(2000))
    return len(hashlib.sha512(DATA).digest()) + len(json.dumps(squares))


rounds = int(sys.argv[1])
wall, process, thread = time.monotonic_ns(), time.process_time_ns(), time.thread_time_ns()
for _ in range(rounds):
    work(18)
wall = time.monotonic_ns() - wall
thread = time.thread_time_ns() - thread
others = time.process_time_ns() - process - thread
figures = {"ns": wall / rounds, "cpu_ns": thread / rounds, "other_threads_ns": others / rounds}
print(json.dumps(figures), flush=True)
