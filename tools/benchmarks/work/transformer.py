"""Trains a small transformer on one thread. With RANK and WORLD_SIZE set, as DDP over gloo."""

import os

import torch
import torch.distributed as dist
from turns import turns

torch.set_num_threads(1)
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(64, 4, dim_feedforward=128, batch_first=True)
model: torch.nn.Module = torch.nn.TransformerEncoder(layer, 4)
if "RANK" in os.environ:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=ranks)
    model = torch.nn.parallel.DistributedDataParallel(model)
optimiser = torch.optim.AdamW(model.parameters(), foreach=False)
inputs, targets = torch.randn(4, 16, 64), torch.randn(4, 16, 64)


def train(steps: int) -> None:
    for _ in range(steps):
        optimiser.zero_grad()
        torch.autograd.backward(torch.nn.functional.mse_loss(model(inputs), targets))
        optimiser.step()


def from_first_rank(steps: int) -> int:
    shared = torch.tensor(steps)
    if dist.is_initialized():
        dist.broadcast(shared, 0)
    return int(shared)


if dist.is_initialized() and dist.get_rank() != 0:
    while steps := from_first_rank(0):
        train(steps)
else:
    for steps in turns():
        train(from_first_rank(steps))
    from_first_rank(0)
if dist.is_initialized():
    dist.destroy_process_group()
