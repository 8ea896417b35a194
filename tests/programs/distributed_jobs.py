"""Jobs of torch.distributed over gloo: `distributed_jobs.py START RANKS FOLDER JOB...`.

START is `spawn` or `fork`, which run the jobs in turn, or `torchrun`, if that started this.
Each rank writes what it measured to FOLDER/RANK.json.
"""

import collections
import ctypes
import datetime
import importlib
import json
import math
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS = 4


def small_model() -> torch.nn.Sequential:
    return torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 8))


def batches(delay: float) -> Iterator[torch.Tensor]:
    for _ in range(STEPS):
        time.sleep(delay)  # the slow loader
        yield torch.ones(4, 64)


def slow_loader(rank: int) -> object:
    """When each step's gradients were ready, and when they were reduced. They fit in one bucket."""
    model = DistributedDataParallel(small_model())
    for _ in range(2):  # DDP makes its buckets anew in the second pass.
        model(torch.ones(4, 64)).sum().backward()
    ready, done = [], []
    next(model.parameters()).register_hook(lambda _: ready.append(time.monotonic_ns()))
    for batch in batches(0.5 * rank):
        loss = model(batch).sum()
        loss.backward()  # the wait
        done.append(time.monotonic_ns())
    return {"ready": ready, "done": done}


def train_with_ddp_and_fsdp() -> None:
    try:
        from torch.distributed.fsdp import fully_shard
    except ImportError:
        from torch.distributed._composable.fsdp import fully_shard

    replicated = DistributedDataParallel(small_model(), bucket_cap_mb=0.001)
    models = [replicated, DistributedDataParallel(small_model(), find_unused_parameters=True)]
    if torch.__version__ >= "2.6":  # Before that, FSDP needs a GPU.
        mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
        models.append(sharded := small_model())
        for part in (sharded[0], sharded):
            fully_shard(part, mesh=mesh)
    for model in models * 3:
        model(torch.ones(4, 64)).sum().backward()


def call_every_collective(rank: int, size: int) -> None:
    def parts(length: int) -> list[torch.Tensor]:
        return [torch.ones(length) for _ in range(size)]

    dist.all_reduce(torch.ones(3, dtype=torch.bfloat16))
    dist.broadcast(torch.ones(5, dtype=torch.int64), size - 1)
    dist.reduce(torch.ones(7), 1)
    dist.all_gather(parts(11), torch.ones(11))
    dist.all_gather_into_tensor(torch.ones(13 * size), torch.ones(13))
    dist.reduce_scatter_tensor(torch.ones(17), torch.ones(17 * size))
    dist.gather(torch.ones(19), parts(19) if rank == 0 else None, 0)
    dist.scatter(torch.ones(23), parts(23) if rank == 0 else None, 0)
    dist.all_to_all_single(torch.ones(29 * size), torch.ones(29 * size))
    dist.barrier()
    polled = dist.all_reduce(torch.ones(31), async_op=True)
    while not polled.is_completed():
        time.sleep(0.001)
    polled.wait()


def everything(rank: int) -> object:
    """torch.profiler's count and bytes of each of gloo's operations."""
    sizes = {"float": 4, "int": 4, "long int": 8, "c10::BFloat16": 2, "unsigned char": 1}
    size = dist.get_world_size()
    with torch.profiler.profile(record_shapes=True) as profile:
        train_with_ddp_and_fsdp()
        call_every_collective(rank, size)
        # The ranks of this group are not those of the job.
        pair = dist.new_group([1, 2])
        if rank == 1:
            dist.send(torch.ones(37), 2, group=pair, tag=5)
            dist.send(torch.ones(41), 0)
        elif rank == 2:
            dist.irecv(torch.ones(37), 1, group=pair, tag=5).wait()
        else:
            dist.recv(torch.ones(41))
    path = FOLDER / f"profile{rank}"
    profile.export_chrome_trace(str(path))
    seen = collections.defaultdict(lambda: [0, 0])
    for event in json.loads(path.read_text())["traceEvents"]:
        if event["name"].startswith("gloo:"):
            totals = seen[event["name"].removesuffix("AnySource")]
            inputs = zip(*(event["args"].get(key, []) for key in ("Input Dims", "Input type")))
            totals[0] += 1
            totals[1] += sum(math.prod(shape) * sizes[kind] for shape, kind in inputs)
    return seen


def skipped_collective(rank: int) -> None:
    """Rank 1 goes on to the next step's broadcast, and rank 2 to a receive."""
    for step in range(3):
        if (rank, step) == (2, 1):
            dist.recv(torch.ones(4), 0, tag=9)
        if (rank, step) != (1, 1):
            dist.all_reduce(torch.ones(4))  # the skipped call
        dist.broadcast(torch.ones(4), 0)  # the next call


def timeout(rank: int) -> None:
    """Rank 0 notes how long it took to catch the exception. Rank 1 comes only after that."""
    if rank == 1:
        while not (FOLDER / "caught").exists():
            time.sleep(0.01)
    began = time.monotonic_ns()
    work = dist.all_reduce(torch.ones(4), async_op=True)
    try:
        work.wait(datetime.timedelta(seconds=60 if rank else 0.1))
    except RuntimeError:
        (FOLDER / "caught").write_text(str(time.monotonic_ns() - began))
        time.sleep(0.1)


def failed_poll(rank: int) -> int:
    """Rank 0 polls a collective until it fails, since rank 1 never comes to it."""
    # PyTorch 2.5 ignores the timeout of a single call.
    group = dist.new_group(timeout=datetime.timedelta(seconds=5))
    if rank == 0:
        options = dist.AllreduceOptions()
        options.timeout = datetime.timedelta(seconds=0.1)
        work = group.allreduce([torch.ones(4)], options)
        while not work.is_completed():
            time.sleep(0.01)
    dist.barrier()
    return os.getpid()


def helped(rank: int) -> object:
    """The pids of a rank, and of the helpers that it forks, and starts through a shell."""
    work = "import time\nwhile time.process_time() < 0.15: pass"
    forked = multiprocessing.get_context("fork").Process(target=exec, args=(work, {}))
    forked.start()
    script = work + "\nimport os; print(os.getpid())"
    shell = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-S", "-c", script]
    started = int(subprocess.check_output(shell))
    forked.join()
    dist.all_reduce(torch.ones(4))
    return [os.getpid(), forked.pid, started]


class StandInNccl(dist.ProcessGroup):
    """A backend that calls the fake NCCL as PyTorch's calls the real one. It moves no data."""

    def __init__(self, rank: int, size: int) -> None:
        super().__init__(rank, size)
        self.nccl = ctypes.CDLL(os.environ["FAKE_NCCL"])
        driver, context, self.stream = (
            ctypes.CDLL("libcuda.so.1"),
            ctypes.c_void_p(),
            ctypes.c_void_p(),
        )
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        driver.cuCtxSetCurrent(context)
        driver.cuStreamCreate(ctypes.byref(self.stream), 1)
        self.synchronize = lambda: driver.cuStreamSynchronize(self.stream)
        self.communicator = (ctypes.c_uint32 * 6)(0x77, 0, size, rank, 0)
        self.nccl._ZN9fake_nccl12CommInitRankERKNS_12CommunicatorE(self.communicator)

    def allreduce(self, tensors: list[torch.Tensor], _options: object = None) -> dist.Work:
        size = ctypes.c_size_t(tensors[0].nbytes)
        call = self.nccl._ZN9fake_nccl9AllReduceERKNS_12CommunicatorEmP11CUstream_st
        call(self.communicator, size, self.stream)
        future = torch.futures.Future()
        future.set_result(tensors)
        return torch._C._distributed_c10d._create_work_from_future(future)


def over_nccl(rank: int) -> None:
    """Gradients go over NCCL, and DDP's first broadcasts over gloo."""
    group = StandInNccl(rank, dist.get_world_size())

    def reduce(_state: None, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        return group.allreduce([bucket.buffer()]).get_future().then(lambda f: f.value()[0])

    model = DistributedDataParallel(small_model())
    model.register_comm_hook(None, reduce)
    for batch in batches(0):
        model(batch).sum().backward()
    group.synchronize()


def be_rank(rank: int | None, job: str, index: int = 0) -> None:
    if rank is None:
        dist.init_process_group("gloo")
    else:
        store = f"file://{FOLDER}/store{index}"
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=RANKS)
    rank = dist.get_rank()
    (FOLDER / f"{rank}.json").write_text(json.dumps(globals()[job](rank)))
    dist.barrier()
    dist.destroy_process_group()


START, RANKS, FOLDER, JOBS = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:]

if __name__ == "__main__":
    # Imported here, they take their seconds once and not in each rank.
    if "everything" in JOBS:
        importlib.import_module("torch.distributed._composable.fsdp")
    if {"everything", "over_nccl"} & set(JOBS):
        importlib.import_module("torch._dynamo")
    if START in ("spawn", "fork"):
        for number, name in enumerate(JOBS):
            torch.multiprocessing.start_processes(
                be_rank, (name, number), nprocs=RANKS, start_method=START
            )
    else:
        be_rank(None, JOBS[0])
