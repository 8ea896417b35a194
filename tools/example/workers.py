"""Worker processes that take matrices from a queue, with their steps in coloured NVTX ranges.

gpuprof record --trace +osrt -o out -- python workers.py
gpuprof summary out --report nvtx,api,kernels,memcpy,osrt
"""

from __future__ import annotations

import argparse
import multiprocessing
from multiprocessing.queues import Queue

import nvtx
import torch


def largest_eigenvalue(seed: int, size: int, device: str) -> float:
    matrix = torch.rand(size, size, generator=torch.Generator().manual_seed(seed))
    with nvtx.annotate("copy in", color="blue", domain="Memory"):
        matrix = matrix.to(device)
    with nvtx.annotate("eigenvalues", color="red", domain="Processing"):
        values = torch.linalg.eigvalsh(matrix + matrix.T)
    with nvtx.annotate("sort", color="yellow", domain="Processing"):
        values = values.abs().sort().values
    with nvtx.annotate("copy out", color="green", domain="Memory"):
        values = values.cpu()
    return float(values[-1])


def work(seeds: Queue[int | None], results: Queue[float], size: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with nvtx.annotate("worker", color="purple"):
        while (seed := seeds.get()) is not None:
            results.put(largest_eigenvalue(seed, size, device))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--matrices", type=int, default=40)
    parser.add_argument("--size", type=int, default=200)
    options = parser.parse_args()

    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    seeds: Queue[int | None] = context.Queue()
    results: Queue[float] = context.Queue()
    workers = [
        context.Process(target=work, args=(seeds, results, options.size), name=f"solver-{index}")
        for index in range(options.workers)
    ]
    for worker in workers:
        worker.start()
    for seed in [*range(options.matrices), *[None] * options.workers]:
        seeds.put(seed)
    print(f"largest eigenvalue: {max(results.get() for _ in range(options.matrices)):.3f}")
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
