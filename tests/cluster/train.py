"""Trains with DDP over gloo. The last rank's loader is slow, and each prints its time in that."""

import time

import torch
import torch.distributed as dist


def load_batch(is_slow):
    if is_slow:
        time.sleep(0.2)
    return torch.ones(8, 64)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
loading = 0
for _ in range(20):
    start = time.monotonic_ns()
    batch = load_batch(dist.get_rank() == dist.get_world_size() - 1)
    loading += time.monotonic_ns() - start
    model(batch).sum().backward()
print(loading)
dist.destroy_process_group()
