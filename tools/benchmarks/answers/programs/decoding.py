"""Generates text token by token, streams it to clients, and offloads the cache to the host."""

import ctypes
import json
import sys
from typing import Any

FAULTS = set(sys.argv[1:])
TOKENS, LAYERS, HEADS, CLIENTS = 330, 48, 64, 650
TOKENS_PER_CHECK, END_OF_TEXT = 30, 2
PAGE_BYTES = 2 << 20
GEOMETRY = (1, 1, 1, 128, 1, 1, 0)

cuda = ctypes.CDLL("libcuda.so.1")


def check(result: int) -> None:
    if result != 0:
        raise RuntimeError(f"CUDA error {result}")


def made(function: Any, *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    check(function(ctypes.byref(handle), *arguments))
    return handle


class Model:
    def __init__(self) -> None:
        check(cuda.cuInit(0))
        check(cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 0)))
        module = made(cuda.cuModuleLoadData, b"")
        names = ["attention", "head_scores", "head_softmax", "head_values", "mlp", "sample"]
        self.kernels = {n: made(cuda.cuModuleGetFunction, module, n.encode()) for n in names}
        self.stream = made(cuda.cuStreamCreate, 1)
        self.token = made(cuda.cuMemAlloc_v2, ctypes.c_size_t(4))
        self.page_size = ctypes.c_size_t(PAGE_BYTES)
        self.page = made(cuda.cuMemAlloc_v2, self.page_size)
        self.host_page: object
        if "pageable_offload" in FAULTS:
            self.host_page = ctypes.create_string_buffer(PAGE_BYTES)
        else:
            self.host_page = made(cuda.cuMemAllocHost_v2, self.page_size)

    def launch(self, name: str) -> None:
        check(cuda.cuLaunchKernel(self.kernels[name], *GEOMETRY, self.stream, None, None))

    def attend_by_head(self) -> None:
        run, kernels, rest = cuda.cuLaunchKernel, self.kernels, (*GEOMETRY, self.stream, None, None)
        for _ in range(HEADS):
            check(run(kernels["head_scores"], *rest))  # fault: head_loop
            check(run(kernels["head_softmax"], *rest))  # fault: head_loop
            check(run(kernels["head_values"], *rest))  # fault: head_loop

    def step(self) -> None:
        for _ in range(LAYERS):
            if "head_loop" in FAULTS:
                self.attend_by_head()  # fault: head_loop
            else:
                self.launch("attention")
            self.launch("mlp")
        self.launch("sample")

    def offload(self) -> None:
        copy = (self.host_page, self.page, self.page_size, self.stream)
        check(cuda.cuMemcpyDtoHAsync_v2(*copy))  # fault: pageable_offload

    def has_ended(self) -> bool:
        token, size = ctypes.c_int(), ctypes.c_size_t(4)
        copy = (ctypes.byref(token), self.token, size, self.stream)
        check(cuda.cuMemcpyDtoHAsync_v2(*copy))  # fault: stop_check
        check(cuda.cuStreamSynchronize(self.stream))  # fault: stop_check
        return token.value == END_OF_TEXT


def send_events(position: int) -> int:
    sent = 0
    for client in range(CLIENTS):
        choice = {"index": 0, "delta": {"content": f"word{position}"}, "finish_reason": None}
        sent += len(json.dumps({"id": f"request-{client}", "choices": [choice]}).encode())
    return sent


def main() -> None:
    model = Model()
    sent = 0
    for position in range(1, TOKENS + 1):
        model.step()
        model.offload()
        is_due = "stop_check" in FAULTS or position % TOKENS_PER_CHECK == 0
        if is_due and model.has_ended():  # fault: stop_check
            break
        sent += send_events(position)
    print(sent, "bytes sent")


if __name__ == "__main__":
    main()
