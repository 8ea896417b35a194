"""A solver whose functions are timed by a decorator, and divided into phases by marks.

mpirun -n 2 gpuprof record -o out -- python solver_phases.py
gpuprof summary out --report tree

The annotations wait for neither the other ranks nor a GPU, and do nothing without a profiler.
"""

from __future__ import annotations

import argparse
import functools
import math
from typing import Any, Callable, TypeVar, cast

import nvtx
from mpi4py import MPI

Function = TypeVar("Function", bound=Callable[..., Any])
WORLD = MPI.COMM_WORLD


def timed(function: Function) -> Function:
    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        with nvtx.annotate(function.__name__):
            return function(*arguments, **keywords)

    return cast(Function, wrapper)


@timed
def exchange_edges(cells: list[float]) -> list[float]:
    """The cells between those of the neighbouring ranks, which form a ring."""
    before, after = (WORLD.rank - 1) % WORLD.size, (WORLD.rank + 1) % WORLD.size
    left = WORLD.sendrecv(cells[-1], dest=after, source=before)
    right = WORLD.sendrecv(cells[0], dest=before, source=after)
    return [left, *cells, right]


@timed
def relax(cells: list[float]) -> tuple[list[float], float]:
    padded = exchange_edges(cells)
    nvtx.mark("smooth")
    smoothed = [(padded[i] + padded[i + 2]) / 2 for i in range(len(cells))]
    nvtx.mark("residual")
    change = sum((new - old) ** 2 for new, old in zip(smoothed, cells))
    nvtx.mark("reduce")
    return smoothed, math.sqrt(WORLD.allreduce(change))


@timed
def report(residual: float) -> None:
    print(f"residual {residual:.6f}")


@timed
def solve(size: int, steps: int) -> None:
    # Higher ranks get more cells: the tree shows them slow in smoothing, and the rest waiting.
    cells = [math.sin(i) for i in range(size * (1 + WORLD.rank))]
    residual = math.inf
    for _ in range(steps):
        cells, residual = relax(cells)
    if WORLD.rank == 0:
        report(residual)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=20_000, help="cells of the first rank")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    solve(options.size, options.steps)


if __name__ == "__main__":
    main()
