"""transformer.py STEPS: trains a small transformer on one thread, and prints its median step."""

import json
import statistics
import sys
import time

import torch

WARM_UP = 20

torch.set_num_threads(1)
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(64, 4, dim_feedforward=128, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 4)
optimiser = torch.optim.AdamW(model.parameters(), foreach=False)
inputs, targets = torch.randn(4, 16, 64), torch.randn(4, 16, 64)


def timed_step() -> int:
    start = time.monotonic_ns()
    optimiser.zero_grad()
    torch.autograd.backward(torch.nn.functional.mse_loss(model(inputs), targets))
    optimiser.step()
    return time.monotonic_ns() - start


for _ in range(WARM_UP):
    timed_step()
cpu = time.thread_time_ns()
times = [timed_step() for _ in range(int(sys.argv[1]))]
cpu = time.thread_time_ns() - cpu
print(json.dumps({"ns": statistics.median(times), "cpu_ns": cpu / len(times)}))
