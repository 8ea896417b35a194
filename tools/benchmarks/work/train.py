"""train.py STEPS [torch.profiler]: SGD on a model so small that operators' overhead dominates."""

import contextlib
import json
import resource
import sys
import time

import torch

WARM_UP = 50

torch.set_num_threads(1)
model = torch.nn.Sequential(
    torch.nn.Linear(64, 64),
    torch.nn.ReLU(),
    torch.nn.Linear(64, 64),
    torch.nn.ReLU(),
    torch.nn.Linear(64, 10),
)
optimiser = torch.optim.SGD(model.parameters(), lr=0.001)
inputs, labels = torch.randn(32, 64), torch.randint(10, (32,))


def train(steps: int) -> None:
    for _ in range(steps):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        torch.autograd.backward(loss)
        optimiser.step()


steps = int(sys.argv[1]) - WARM_UP
train(WARM_UP)
with contextlib.ExitStack() as stack:
    if sys.argv[2:]:
        stack.enter_context(
            torch.profiler.profile(record_shapes=True, profile_memory=True, with_stack=True)
        )
    wall, process, thread = time.monotonic_ns(), time.process_time_ns(), time.thread_time_ns()
    train(steps)
    wall = time.monotonic_ns() - wall
    thread = time.thread_time_ns() - thread
    others = time.process_time_ns() - process - thread
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
figures = {"ns": wall / steps, "cpu_ns": thread / steps, "other_threads_ns": others / steps}
print(json.dumps(figures | {"peak_bytes": peak}))
