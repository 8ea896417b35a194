"""Real libraries whose hot code has no unwind tables. Usage: workloads.py NAME SECONDS SIZE"""

import ctypes
import os
import sys
import time
from collections.abc import Callable


def numpy_openblas(size: int) -> Callable[[], object]:
    import numpy

    a = numpy.random.default_rng(1).random((size, size))
    single, hermitian = a.astype(numpy.float32), a + a.T
    return lambda: (a @ a, single @ single, numpy.linalg.inv(a), numpy.linalg.eigvalsh(hermitian))


def torch_matmul(size: int) -> Callable[[], object]:
    import torch

    a = torch.rand(size, size)
    double, short = a.double(), a.bfloat16()
    return lambda: (a @ a, double @ double, short @ short)


def torch_convolution(size: int) -> Callable[[], object]:
    import torch

    layers = torch.nn.Sequential(
        torch.nn.Conv2d(16, 32, 3), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3)
    )
    images = torch.rand(4, 16, 6 + size // 10, 6 + size // 10)
    return lambda: layers(images).sum().backward()


def numba_loops(size: int) -> Callable[[], object]:
    import numba
    import numpy

    @numba.njit
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @numba.njit
    def work(values):
        total = 0.0
        for value in numpy.sort(values):
            total += numpy.sin(value) * numpy.sqrt(value)
        return total + fibonacci(int(numpy.log2(len(values))) + 8)

    values = numpy.random.default_rng(1).random(size * size // 16)
    return lambda: work(values)


def python_modules(size: int) -> Callable[[], object]:
    import json
    import re
    import sqlite3
    import zlib

    rows = [{"key": str(i * 7919 % 1000), "values": [i, i / 3]} for i in range(size)]
    database = sqlite3.connect(":memory:")
    database.execute("create table t (key, value)")
    database.executemany("insert into t values (?, ?)", ((row["key"], 1) for row in rows))

    def step() -> object:
        text = json.dumps(sorted(rows, key=str))
        database.execute("select key, sum(value) from t group by key order by 2").fetchall()
        return json.loads(text), re.findall(r"\d+\.\d+", text), zlib.compress(text.encode())

    return step


def main(name: str, seconds: float, size: int) -> None:
    step = globals()[name](size)
    step()
    if "CHECK_BY" in os.environ:
        ctypes.CDLL(None).StartCheckingInference()
    end = time.process_time() + seconds
    while time.process_time() < end:
        step()


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
