"""Trains torch.nn's transformer encoder to repeat its input, on a GPU or, smaller, on the CPU.

training.py DEVICE SCENARIO [ARGUMENT...] runs one of the functions in SCENARIOS, and prints what
that returns as JSON.
"""

# ruff: noqa: E402
import gc
import time

STARTED = time.monotonic()
gc.disable()  # Collecting among PyTorch's modules takes a second of each run, and disturbs timings.

import contextlib
import json
import statistics
import sys

import torch
from torch import nn

DEVICE = sys.argv[1]
ON_GPU = DEVICE == "cuda"
WORDS, WIDTH, LAYERS, LENGTH = (1000, 512, 4, 128) if ON_GPU else (20, 16, 1, 8)


class Trainer:
    def __init__(self, batch, capturable=False):
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True)
        encoder = nn.TransformerEncoder(layer, LAYERS)
        parts = [nn.Embedding(WORDS, WIDTH), encoder, nn.Linear(WIDTH, WORDS)]
        self.model = nn.Sequential(*parts).to(DEVICE)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-4, capturable=capturable)
        self.words = torch.randint(WORDS, (batch, LENGTH)).to(DEVICE)

    def step(self):
        self.optimizer.zero_grad()
        scores = self.model(self.words)
        loss = nn.functional.cross_entropy(scores.flatten(0, 1), self.words.flatten())
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def step_in_range(self):
        with torch.cuda.nvtx.range("step"):
            return self.step().item()


def synchronize():
    if ON_GPU:
        torch.cuda.synchronize()


def profiler():
    kinds = torch.profiler.ProfilerActivity
    return torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA] if ON_GPU else [kinds.CPU])


def totals(profile):
    """The count, time and bytes of each name in each category of the profiler's own export."""
    profile.export_chrome_trace("torch_profile.json")
    with open("torch_profile.json") as file:
        events = json.load(file)["traceEvents"]
    found = {"kernel": {}, "gpu_memcpy": {}, "cpu_op": {}}
    for event in events:
        if event.get("ph") == "X" and event.get("cat") in found:
            row = found[event["cat"]].setdefault(event["name"], dict(count=0, total_ns=0, bytes=0))
            row["count"] += 1
            row["total_ns"] += event["dur"] * 1000
            row["bytes"] += event.get("args", {}).get("bytes", 0)
    return found


def graphed(function):
    """Runs it three times, and gives a function that replays it. The CPU has no graphs."""
    if not ON_GPU:
        return function
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph.replay


def across_a_stop(window):
    """Trains from 1.5 s before the end of a window of that many seconds until 1.5 s after it."""
    stop = STARTED + float(window)
    trainer = Trainer(32)
    losses, ends = [trainer.step_in_range()], [time.monotonic()]
    if ends[0] < stop - 1.5:
        time.sleep(max(stop - 1.5 - time.monotonic(), 0))
        while time.monotonic() < stop + 1.5:
            losses.append(trainer.step_in_range())
            ends.append(time.monotonic())
    return {"started": STARTED, "ends": ends, "losses": [losses[0], losses[-1]]}


def steps(count):
    trainer = Trainer(32)
    losses = [trainer.step_in_range() for _ in range(int(count))]
    peak = torch.cuda.max_memory_allocated() if ON_GPU else 0
    weights = sum(weight.nbytes for weight in trainer.model.parameters())
    return {"losses": losses, "peak_bytes": peak, "weight_bytes": weights}


def loaded_steps(count, reads):
    """Each step first sleeps, as for a batch. The GPU hides that, unless the host waits."""
    trainer = Trainer(128)
    for index in range(int(count)):
        if index == 1:
            synchronize()
            start = time.monotonic_ns()
        with torch.cuda.nvtx.range("step"):
            time.sleep(0.01)
            loss = trainer.step()
            if reads == "item":
                loss.item()
    synchronize()
    return {"loop_ns": time.monotonic_ns() - start}


def unwatched_steps(count):
    """The batch is large and the host seldom waits, so it runs ahead of the GPU."""
    trainer = Trainer(512 if ON_GPU else 8)
    trainer.step()
    synchronize()
    start = time.monotonic_ns()
    for index in range(int(count)):
        with torch.cuda.nvtx.range("step"):
            trainer.step()
            if index % 3 == 2:
                synchronize()
    synchronize()
    return {"loop_ns": time.monotonic_ns() - start}


def profiled_steps(count):
    synchronize()  # Starts CUDA, which runs no kernel yet.
    with profiler() as profile:
        result = steps(count)
    return result | totals(profile)


def steps_then_profiler(count):
    trainer = Trainer(32)
    losses = [trainer.step_in_range() for _ in range(int(count))]
    with profiler() as profile:
        losses.append(trainer.step_in_range())
    losses.append(trainer.step_in_range())
    return {"losses": losses} | totals(profile)


def step_costs(count, watcher=""):
    """The batch is small, so that the host holds the GPU up and a profiler's cost shows."""
    trainer = Trainer(8, capturable=ON_GPU)

    def median_ns(step):
        times = []
        for _ in range(5 + int(count)):
            start = time.perf_counter_ns()
            step()
            synchronize()
            times.append(time.perf_counter_ns() - start)
        return statistics.median(times[5:])

    # The profiler starts first, since it traces only the graphs that are instantiated under it.
    with profiler() if watcher == "torch.profiler" else contextlib.nullcontext():
        replay = graphed(trainer.step)
        return {"costs_ns": {"eager": median_ns(trainer.step), "graph": median_ns(replay)}}


def replays(count):
    """Replays a graph of two operators, and times that with CUDA events."""
    matrix = torch.rand(4096 if ON_GPU else 8, 4096 if ON_GPU else 8, device=DEVICE)

    def work():
        with torch.cuda.nvtx.range("captured"):
            product = torch.mm(matrix, matrix)
            return torch.tanh(product)

    replay = graphed(work)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2 * ON_GPU)]
    for event in events[:1]:
        event.record()
    for _ in range(int(count)):
        replay()
    for event in events[1:]:
        event.record()
    synchronize()
    return {"replays_ns": events[0].elapsed_time(events[1]) * 1e6 if events else 0}


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        with torch.cuda.nvtx.range("load"):
            return torch.full((1024,), float(index))


def loader():
    """Workers are forked after CUDA has started, once for each of two epochs."""
    total = torch.zeros((), device=DEVICE)
    options = dict(num_workers=2, multiprocessing_context="fork", pin_memory=ON_GPU)
    batches = torch.utils.data.DataLoader(Rows(), batch_size=4, **options)
    for _ in range(2):
        for batch in batches:
            total += batch.to(DEVICE, non_blocking=True).sum()
    return {"total": total.item()}


def distributed():
    """One rank, in the world and in a group that PyTorch makes by splitting it."""
    job = torch.distributed
    bound = {"device_id": torch.device("cuda", 0)} if ON_GPU else {}
    backend = "nccl" if ON_GPU else "gloo"
    job.init_process_group(backend, store=job.HashStore(), rank=0, world_size=1, **bound)
    for group, times, length in ((None, 5, 1000), (job.new_group([0]), 3, 10)):
        for _ in range(times):
            job.all_reduce(torch.ones(length, device=DEVICE), group=group)
    synchronize()
    job.destroy_process_group()
    return {}


def data_parallel():
    """Three steps of DDP with one rank, and then two all-reduces over gloo. Returns how many of
    each backend's torch.profiler counted, on the host alone."""
    job = torch.distributed
    backend = "nccl" if ON_GPU else "gloo"
    job.init_process_group(backend, store=job.HashStore(), rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(nn.Linear(100, 10).to(DEVICE))
    over_gloo = job.new_group(backend="gloo")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        for _ in range(3):
            model(torch.ones(4, 100, device=DEVICE)).sum().backward()
        for _ in range(2):
            job.all_reduce(torch.ones(10, device=DEVICE), group=over_gloo)
        synchronize()
    job.destroy_process_group()
    names = [event.name for event in profile.events()]
    return {name: names.count(f"{name}:all_reduce") for name in ("nccl", "gloo")}


def compiled(count):
    """Inductor's kernels, which it runs in a CUDA graph. The CPU gets a backend that is quick."""

    def function(numbers):
        return (numbers.sin() * numbers.cos() + 1).relu()

    fused = torch.compile(
        function, **{"mode": "reduce-overhead"} if ON_GPU else {"backend": "eager"}
    )
    numbers = torch.arange(1 << 24 if ON_GPU else 8, dtype=torch.float32, device=DEVICE) % 7
    for _ in range(5):
        fused(numbers)
    with torch.cuda.nvtx.range("steady"):
        for _ in range(int(count)):
            fused(numbers)
    return {"error": (fused(numbers) - function(numbers)).abs().max().item()}


def beside_probe(path):
    """Ten kernels before, under and after torch.profiler, with the probe at that path injected."""
    import ctypes

    probe = ctypes.CDLL(path)
    numbers = torch.ones(16, device=DEVICE)

    def phase(name):
        for _ in range(10):
            numbers.add_(1)
        synchronize()
        probe.ProbeFlush()
        probe.ProbeNote(name.encode(), ctypes.c_int64(0))

    phase("warm")
    phase("before")
    with profiler():
        phase("during")
    phase("after")
    return {}


SCENARIOS = [
    across_a_stop,
    steps,
    loaded_steps,
    unwatched_steps,
    profiled_steps,
    steps_then_profiler,
    step_costs,
    replays,
    loader,
    distributed,
    data_parallel,
    compiled,
    beside_probe,
]

if __name__ == "__main__":
    scenario = {function.__name__: function for function in SCENARIOS}[sys.argv[2]]
    print(json.dumps(scenario(*sys.argv[3:])))
    gc.freeze()
