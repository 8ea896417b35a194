"""Serves 500 requests. With `faulty`, one in 50 sleeps while it holds a lock."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gpuprof

lock = threading.Lock()
pool = ThreadPoolExecutor(8)


def infer(number):
    with lock:
        if number % 50 == 25 and "faulty" in sys.argv:
            time.sleep(0.03)
    time.sleep(0.004)  # Stands for the work.


async def handle(number):
    with gpuprof.range("request", payload=number):
        await asyncio.get_running_loop().run_in_executor(pool, infer, number)


async def main():
    requests = []
    for number in range(500):
        requests.append(asyncio.create_task(handle(number)))
        await asyncio.sleep(0.01)
    await asyncio.gather(*requests)


asyncio.run(main())
