"""Trains through CUDA's driver, with the host a step ahead. The arguments name its faults."""

import ctypes
import functools
import pickle
import sys
import threading
import time
import zlib
from collections.abc import Callable

FAULTS = set(sys.argv[1:])
STEPS, LAYERS, BATCH = 50, 20, 64 << 20
cuda = ctypes.CDLL("libcuda.so.1")
size = ctypes.c_size_t


def made(function: Callable[..., int], *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    assert function(ctypes.byref(handle), *arguments) == 0
    return handle


cuda.cuInit(0)
cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 0))
module = made(cuda.cuModuleLoadData, b"")
stream, side_stream = made(cuda.cuStreamCreate, 1), made(cuda.cuStreamCreate, 1)
step_done = [made(cuda.cuEventCreate, 0) for _ in range(2)]
uploaded = made(cuda.cuEventCreate, 0)
device, pinned = made(cuda.cuMemAlloc_v2, size(BATCH)), made(cuda.cuMemAllocHost_v2, size(BATCH))
upload = functools.partial(cuda.cuMemcpyHtoDAsync_v2, device)


def kernel(name: bytes) -> Callable[[], int]:
    function = made(cuda.cuModuleGetFunction, module, name)
    shape = (1, 1, 1, 32, 1, 1, 0)
    return functools.partial(cuda.cuLaunchKernel, function, *shape, stream, None, None)


layer, update = kernel(b"layer"), kernel(b"update")


def dispatch() -> None:
    """What a framework does between two launches."""
    if "no-dispatch" not in FAULTS:
        sum(range(8000))


def augment() -> None:
    sorted(range(300_000), key=str)  # fault: augment


def load_batch(pageable: bytes) -> None:
    if "slow-read" in FAULTS:
        time.sleep(0.02)  # fault: slow-read
    if "augment" in FAULTS:
        augment()
    if "pageable" in FAULTS:
        upload(pageable, size(BATCH), stream)  # fault: pageable
    elif "tiny-copies" in FAULTS:
        for _ in range(3000):
            upload(pinned, size(256), stream)  # fault: tiny-copies
    elif "prefetch" in FAULTS:
        cuda.cuStreamWaitEvent(stream, uploaded, 0)
        upload(pinned, size(1 << 20), side_stream)
        cuda.cuEventRecord(uploaded, side_stream)
    else:
        upload(pinned, size(64 << 10), stream)


def forward() -> None:
    for _ in range(LAYERS):
        dispatch()
        if "malloc" in FAULTS:
            scratch = ctypes.c_void_p()
            cuda.cuMemAlloc_v2(ctypes.byref(scratch), size(1 << 20))  # fault: malloc
            layer()
            cuda.cuMemFree_v2(scratch)  # fault: malloc
            continue
        layer()
        if "item" in FAULTS:
            cuda.cuMemcpyDtoHAsync_v2(pinned, device, size(4), stream)
            cuda.cuStreamSynchronize(stream)  # fault: item
        if "synchronize" in FAULTS:
            cuda.cuCtxSynchronize()  # fault: synchronize


def optimise() -> None:
    for _ in range(15_000 if "tiny-launches" in FAULTS else 1):
        update()  # fault: tiny-launches


def tokenise(stop: threading.Event) -> None:
    while not stop.is_set():
        sum(word * word for word in range(100_000))  # fault: gil


def captured() -> ctypes.c_void_p:
    graph = ctypes.c_void_p()
    cuda.cuStreamBeginCapture_v2(stream, 0)
    forward()
    cuda.cuStreamEndCapture(stream, ctypes.byref(graph))
    return made(cuda.cuGraphInstantiateWithFlags, graph, ctypes.c_ulonglong(0))


def main() -> None:
    pageable = bytes(BATCH if "pageable" in FAULTS else 0)
    graph = captured() if "graph" in FAULTS else None
    stop = threading.Event()
    if "gil" in FAULTS:
        threading.Thread(target=tokenise, args=[stop]).start()
    for step in range(10 if "gil" in FAULTS else STEPS):
        load_batch(pageable)
        cuda.cuGraphLaunch(graph, stream) if graph else forward()
        optimise()
        cuda.cuEventRecord(step_done[step % 2], stream)
        cuda.cuEventSynchronize(step_done[(step + 1) % 2])
        if "checkpoint" in FAULTS and step % 20 == 10:
            zlib.compress(pickle.dumps(list(range(400_000))))  # fault: checkpoint
    cuda.cuCtxSynchronize()
    stop.set()


main()
