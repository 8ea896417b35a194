"""A small Kineto recording of two training steps, planned so that its timeline is known.

Times are in microseconds from the start of the first range.
"""

import json

MEMCPY, NCCL = "Memcpy HtoD (Pinned -> Device)", "ncclDevKernel_AllReduce"

RANGES = [  # Name, start and end.
    ("ProfilerStep#1", 0, 200),
    ("forward", 0, 60),
    ("layer", 10, 35),
    ("no work", 70, 80),
    ("ProfilerStep#2", 200, 400),
    ("forward", 200, 260),
]
WORK = [  # Its launch's start, and its own stream, name, start and end.
    (10, 7, "gemm", 20, 120),
    (25, 7, "relu", 125, 150),
    (40, 13, MEMCPY, 50, 90),
    (100, 20, NCCL, 130, 240),
    (110, 7, "sgd", 150, 230),
    (210, 7, "gemm", 300, 420),
    (220, 7, "beside gemm", 410, 450),
]
LAUNCH_TIME = 5


def launch_of(name):
    return "cudaMemcpyAsync" if name == MEMCPY else "cudaLaunchKernel"


def category_of(name):
    return "gpu_memcpy" if name == MEMCPY else "kernel"


def write(path):
    def event(category, name, start, end, pid=9, tid=9, **arguments):
        place = {"pid": pid, "tid": tid, "ts": 10**9 + start, "dur": end - start}
        return {"ph": "X", "cat": category, "name": name, **place, "args": arguments}

    events = [{"ph": "M", "name": "process_name", "pid": 9, "tid": 0, "ts": 10**9, "args": {}}]
    events += [event("user_annotation", *annotation) for annotation in RANGES]
    for correlation, (launch, stream, name, start, end) in enumerate(WORK, 1):
        call = launch_of(name), launch, launch + LAUNCH_TIME
        events.append(event("cuda_runtime", *call, correlation=correlation))
        details = {"device": 0, "stream": stream, "correlation": correlation, "bytes": 64}
        events.append(event(category_of(name), name, start, end, 0, stream, **details))
    path.write_text(json.dumps({"distributedInfo": {"rank": 0}, "traceEvents": events}, indent=1))
    return path
