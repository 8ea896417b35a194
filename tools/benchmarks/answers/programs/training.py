"""Trains a small convolutional network on the CPU. The arguments name its faults."""

import gc
import os
import sys
import tempfile
import threading
import time
import zlib

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

FAULTS = set(sys.argv[1:])
STEPS, BATCH = 60, 16


class Images(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return STEPS * BATCH

    def __getitem__(self, index: int) -> torch.Tensor:
        if "slow-read" in FAULTS:
            time.sleep(0.004)  # fault: slow-read
        if "slow-decode" in FAULTS:
            zlib.compress(os.urandom(150_000))  # fault: slow-decode
        return torch.full((3, 48, 48), float(index % 7))


def read_shard(rank: int) -> None:
    if "late-rank" in FAULTS and rank == 1:
        time.sleep(0.04)  # fault: late-rank


def report_metrics(stop: threading.Event) -> None:
    while not stop.is_set():
        sum(value * value for value in range(100_000))  # fault: gil


def train(rank: int, store: str) -> None:
    layers = [torch.nn.Conv2d(3 if i == 0 else 16, 16, 3) for i in range(3)]
    model: torch.nn.Module = torch.nn.Sequential(*layers)
    if store:
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
        model = DistributedDataParallel(model)
    workers = 0 if store or "no-workers" in FAULTS else 1
    statistics = torch.zeros(8_000_000 if "all-reduce" in FAULTS else 0)
    stop = threading.Event()
    if "gil" in FAULTS:
        threading.Thread(target=report_metrics, args=[stop]).start()
    for step, batch in enumerate(DataLoader(Images(), BATCH, num_workers=workers)):
        read_shard(rank)
        if isinstance(model, DistributedDataParallel) and "accumulate" in FAULTS:
            model.require_backward_grad_sync = step % 8 == 7  # As in no_sync().
        model(batch).square().mean().backward()
        if "accumulate" not in FAULTS or step % 8 == 7:
            model.zero_grad()
        if "all-reduce" in FAULTS:
            dist.all_reduce(statistics)  # fault: all-reduce
        if "collect" in FAULTS and step % 4 == 0:
            gc.collect()  # fault: collect
        if "upload" in FAULTS and step % 20 == 10:
            time.sleep(0.3)  # fault: upload
    stop.set()
    if store:
        dist.destroy_process_group()


if __name__ == "__main__":
    if "few-cores" in FAULTS:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        torch.set_num_threads(4)
    with tempfile.TemporaryDirectory() as folder:
        if "ddp" in FAULTS:
            start_processes(train, (f"{folder}/store",), 2, start_method="fork")
        else:
            train(0, "")
