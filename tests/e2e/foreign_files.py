"""Small files in the formats of torch.profiler and Nsight Systems, for the tests of importing."""

import json
from collections import defaultdict

from support import report

EPOCH = 1_700_000_000_000_000  # In microseconds, as Kineto's times are.


def span(category, name, start, duration, pid=7, tid=7, **args):
    args = {key.replace("_", " "): value for key, value in args.items()}
    times = {"ts": EPOCH + start, "dur": duration}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def launch(name, called, start, duration, number, pid=7, tid=7, **args):
    """A kernel and its call."""
    return [
        span("cuda_runtime", "cudaLaunchKernel", called, 2, pid, tid, correlation=number),
        span("kernel", name, start, duration, 0, 9, correlation=number, stream=9, **args),
    ]


def step(start=0, number=1, pid=7, kernel=30):
    """One step, with an operator that launches a kernel."""
    return [
        span("user_annotation", f"ProfilerStep#{number}", start, 100, pid),
        span("cpu_op", "aten::mm", start + 10, 20, pid, Input_Dims=[[2, 3], [3, 4]]),
        *launch("gemm", start + 12, start + 20, kernel, number, pid),
    ]


def text_of(events, **members):
    """Laid out as Kineto does it, with each event on lines of its own."""
    head = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in members.items())
    body = ",\n".join(f"  {{\n    {json.dumps(event)[1:-1]}\n  }}" for event in events)
    return f'{{\n{head}  "traceEvents": [\n{body}\n  ],\n  "traceName": "t.json"\n}}'


def write(path, events, **members):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text_of(events, **members))
    return path


def totals(path, name, *arguments):
    """The count and the time for each name, or kind of copy, in a report."""
    sums = defaultdict(lambda: (0, 0))
    for row in report(path, name, *arguments):
        key = row["kind" if name == "memcpy" else "name"]
        sums[key] = (sums[key][0] + row["count"], sums[key][1] + row["total_ns"])
    return dict(sums)
