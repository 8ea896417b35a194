"""Data-parallel training on the CPU with mpi4py, which runs until it is stopped.

mpirun -n 2 gpuprof record --trace +torch,+shapes,+memory --duration 30s --on-stop exit -o out \\
    -- python train_mpi.py
gpuprof convert out --sort self_ns --limit 40 --stack-depth 5
"""

import argparse
import itertools
import time

import torch
from mpi4py import MPI


def compute_gradients(model: torch.nn.Module) -> None:
    batch = torch.randn(32, 64)
    with torch.autograd.profiler.record_function("forward"):
        loss = (model(batch) - batch.sum(dim=1, keepdim=True)).square().mean()
    loss.backward()


def apply_mean_gradients(model: torch.nn.Module) -> None:
    with torch.no_grad():
        for parameter in model.parameters():
            assert parameter.grad is not None
            with torch.autograd.profiler.record_function("allreduce"):
                MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, parameter.grad.numpy())
            parameter.sub_(parameter.grad, alpha=0.001 / MPI.COMM_WORLD.size)
            parameter.grad = None


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--stall-at", type=int, help="the last rank hangs at this step")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 1))
    torch.manual_seed(1 + MPI.COMM_WORLD.rank)
    for step in itertools.count():
        compute_gradients(model)
        while step == options.stall_at and MPI.COMM_WORLD.rank == MPI.COMM_WORLD.size - 1:
            time.sleep(60)
        apply_mean_gradients(model)


if __name__ == "__main__":
    main()
