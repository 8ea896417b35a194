"""A fixed amount of PyTorch work on the GPU.

plain        just does it, for a preloaded profiler to watch
reference    does it under torch.profiler, and prints that profiler's totals as JSON
beside PATH  does it before, under and after torch.profiler, with the probe at PATH injected
"""

import ctypes
import json
import sys

import torch


def work():
    """Includes 20 products, 5 copies each way and 10 launches of a graph of two kernels."""
    host = torch.ones(2048, 2048).pin_memory()
    matrix = torch.empty(2048, 2048, device="cuda")
    for _ in range(5):
        matrix.copy_(host, non_blocking=True)
        with torch.cuda.nvtx.range("products"):
            for _ in range(4):
                product = matrix @ matrix
        product.cpu()
    matrix.mul_(0.5).add_(1)  # Loads both kernels before the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        matrix.mul_(0.5).add_(1)
    for _ in range(10):
        graph.replay()
    torch.cuda.synchronize()


def profiler():
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])


def reference():
    torch.cuda.init()
    with profiler() as profile:
        work()
    profile.export_chrome_trace("torch_reference.json")
    totals = {"kernel": {}, "gpu_memcpy": {}}
    with open("torch_reference.json") as file:
        for event in json.load(file)["traceEvents"]:
            if event.get("ph") == "X" and event.get("cat") in totals:
                key = event["name"] if event["cat"] == "kernel" else event["name"].split()[1]
                row = totals[event["cat"]].setdefault(key, {"count": 0, "total_ns": 0, "bytes": 0})
                row["count"] += 1
                row["total_ns"] += event["dur"] * 1000
                row["bytes"] += event["args"].get("bytes", 0)
    print(json.dumps(totals))


def beside(path):
    probe = ctypes.CDLL(path)
    numbers = torch.ones(16, device="cuda")

    def phase(name):
        for _ in range(10):
            numbers.add_(1)
        torch.cuda.synchronize()
        probe.ProbeFlush()
        probe.ProbeNote(name.encode(), ctypes.c_int64(0))

    phase("warm")
    phase("before")
    with profiler():
        phase("during")
    phase("after")


if __name__ == "__main__":
    {"plain": work, "reference": reference, "beside": beside}[sys.argv[1]](*sys.argv[2:])
