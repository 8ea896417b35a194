"""Times four ways of copying the same bytes to the GPU, then ends by sending itself SIGKILL.

gpuprof record -o out -- python copies.py
gpuprof summary out --report memcpy,advice --by size,site
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import os
import signal
import statistics
from collections.abc import Callable
from ctypes import POINTER, byref, c_float, c_int, c_size_t, c_void_p
from typing import Any

ARRAYS = 6
HOST_TO_DEVICE = 1
RUNTIMES = ("libcudart.so.13", "libcudart.so.12", "libcudart.so")
SIGNATURES: dict[str, list[Any]] = {
    "cudaMalloc": [POINTER(c_void_p), c_size_t],
    "cudaMallocHost": [POINTER(c_void_p), c_size_t],
    "cudaMemcpyAsync": [c_void_p, c_void_p, c_size_t, c_int, c_void_p],
    "cudaEventCreate": [POINTER(c_void_p)],
    "cudaEventRecord": [c_void_p, c_void_p],
    "cudaEventSynchronize": [c_void_p],
    "cudaEventElapsedTime": [POINTER(c_float), c_void_p, c_void_p],
}


def open_runtime() -> ctypes.CDLL:
    for name in RUNTIMES:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    raise SystemExit(f"cannot load {' or '.join(RUNTIMES)}; add its folder to LD_LIBRARY_PATH")


def load_cuda() -> ctypes.CDLL:
    """The CUDA runtime, with calls that end the program if they fail."""
    cuda = open_runtime()
    cuda.cudaGetErrorString.restype = ctypes.c_char_p

    def check(status: Any, function: Any, _arguments: Any) -> Any:
        if status != 0:
            raise SystemExit(f"{function.__name__}: {cuda.cudaGetErrorString(status).decode()}")
        return status

    for name, parameters in SIGNATURES.items():
        function = getattr(cuda, name)
        function.argtypes, function.errcheck = parameters, check
    return cuda


def created(create: Callable[..., int], *arguments: int) -> int:
    """The address or handle that a CUDA call gives back through its first parameter."""
    result = c_void_p()
    create(byref(result), *arguments)
    return result.value or 0


class Copies:
    """Each way has its own call, so that the profile tells them apart by line."""

    def __init__(self, cuda: ctypes.CDLL, array_bytes: int) -> None:
        self.copy = cuda.cudaMemcpyAsync
        self.array = array_bytes
        self.matrix = ARRAYS * array_bytes
        self.offsets = range(0, self.matrix, array_bytes)
        self.buffer = ctypes.create_string_buffer(self.matrix)
        self.pageable = ctypes.addressof(self.buffer)
        self.pinned = created(cuda.cudaMallocHost, self.matrix)
        self.device = created(cuda.cudaMalloc, self.matrix)

    def pageable_arrays(self) -> None:
        for at in self.offsets:
            self.copy(self.device + at, self.pageable + at, self.array, HOST_TO_DEVICE, None)

    def pageable_matrix(self) -> None:
        self.copy(self.device, self.pageable, self.matrix, HOST_TO_DEVICE, None)

    def pinned_arrays(self) -> None:
        for at in self.offsets:
            self.copy(self.device + at, self.pinned + at, self.array, HOST_TO_DEVICE, None)

    def pinned_matrix(self) -> None:
        self.copy(self.device, self.pinned, self.matrix, HOST_TO_DEVICE, None)


def microseconds(cuda: ctypes.CDLL, way: Callable[[], None], rounds: int) -> list[float]:
    start, stop = created(cuda.cudaEventCreate), created(cuda.cudaEventCreate)
    milliseconds = c_float()
    times = []
    for _ in range(rounds):
        cuda.cudaEventRecord(start, None)
        way()
        cuda.cudaEventRecord(stop, None)
        cuda.cudaEventSynchronize(stop)
        cuda.cudaEventElapsedTime(byref(milliseconds), start, stop)
        times.append(milliseconds.value * 1000)
    return times


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--bytes", type=int, default=4096, help="in each of the six arrays")
    options = parser.parse_args()
    if options.rounds < 2 or options.bytes < 1:
        parser.error("--rounds must be at least 2, and --bytes at least 1")

    cuda = load_cuda()
    ways = Copies(cuda, options.bytes)
    print(f"{'microseconds':16}{'count':>8}{'mean':>10}{'stddev':>10}{'min':>10}{'max':>10}")
    for way in (ways.pageable_arrays, ways.pageable_matrix, ways.pinned_arrays, ways.pinned_matrix):
        times = microseconds(cuda, way, options.rounds)
        figures = (statistics.fmean(times), statistics.stdev(times), min(times), max(times))
        print(f"{way.__name__:16}{len(times):8}", *(f"{x:9.1f}" for x in figures), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
