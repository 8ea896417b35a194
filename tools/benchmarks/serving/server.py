"""A small transformer behind FastAPI and uvicorn, on loopback.

It prints its port once it is warm, answers GET /infer/NUMBER, and stops on SIGTERM. With --cause,
one request in 50 is slow; the line to blame ends with a comment that names the cause.
"""

import argparse
import asyncio
import json
import signal
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nvtx
import torch
import uvicorn
from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool

WIDTH, TOKENS, DELAY = 128, 48, 0.1


class Service:
    def __init__(self, cause: str, pool: str) -> None:
        self.cause = cause
        self.executor = ThreadPoolExecutor(4) if pool == "executor" else None
        layer = torch.nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
        self.model = torch.nn.TransformerEncoder(layer, 2).eval()
        self.head: Callable[[torch.Tensor], torch.Tensor] = lambda hidden: hidden.mean(1).softmax(
            -1
        )
        if cause == "recompile":
            torch._dynamo.config.recompile_limit = 1 << 20
            torch._dynamo.config.accumulated_recompile_limit = 1 << 20
            torch._dynamo.config.automatic_dynamic_shapes = False
            self.head = torch.compile(self.pool_heads, backend="eager")
        self.cache_lock = threading.Lock()
        self.timers: dict[int, tuple[int, int]] = {}  # Inside the range, and around it.

    @staticmethod
    def pool_heads(hidden: torch.Tensor) -> torch.Tensor:
        for _ in range(12):
            hidden = torch.tanh(hidden) + hidden.mean(1, keepdim=True)
        return hidden.mean(1).softmax(-1)

    def has(self, cause: str, number: int) -> bool:
        return cause == self.cause and number % 50 == 25

    def infer(self, number: int) -> int:
        if self.has("gil", number):
            sum(range(8_000_000))  # cause: gil
        if self.has("sleep", number):
            time.sleep(DELAY)  # cause: sleep
        with self.cache_lock:
            if self.has("lock", number):
                time.sleep(DELAY)  # cause: lock
        tokens = TOKENS + (1 + number // 50 if self.has("recompile", number) else 0)
        with torch.no_grad():
            hidden = self.model(torch.ones(1, tokens, WIDTH))
            return int(self.head(hidden).argmax())  # cause: recompile

    async def answer(self, number: int) -> int:
        if self.has("loop", number):
            time.sleep(DELAY)  # cause: loop
        if self.executor is None:
            return int(await run_in_threadpool(self.infer, number))
        return await asyncio.get_running_loop().run_in_executor(self.executor, self.infer, number)

    async def handle(self, number: int) -> dict[str, int]:
        before = time.perf_counter_ns()
        with nvtx.annotate("request", payload=number):
            start = time.perf_counter_ns()
            label = await self.answer(number)
            end = time.perf_counter_ns()
        self.timers[number] = end - start, time.perf_counter_ns() - before
        return {"label": label}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cause", default="none", choices=["none", "gil", "sleep", "loop", "lock", "recompile"]
    )
    parser.add_argument("--pool", default="executor", choices=["executor", "anyio"])
    parser.add_argument("--loop", default="asyncio", choices=["asyncio", "uvloop"])
    parser.add_argument("--timers", type=Path, help="write each request's nanoseconds here")
    options = parser.parse_args()

    torch.set_num_threads(1)
    service = Service(options.cause, options.pool)
    service.infer(0)
    app = FastAPI()
    app.get("/infer/{number}")(service.handle)
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    print(listener.getsockname()[1], flush=True)
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again once it has stopped.
    uvicorn.Server(uvicorn.Config(app, loop=options.loop, log_level="warning")).run([listener])
    if options.timers:
        options.timers.write_text(json.dumps(service.timers))


if __name__ == "__main__":
    main()
