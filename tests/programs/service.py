"""service.py SCENARIO: requests in tasks, pools and greenlets. A line to blame ends with its name.

It prints, for each request, the clock inside and outside both ends of its range.
"""

import asyncio
import json
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import gpuprof

DELAY = 0.4
clocks: dict[int, tuple[int, int]] = {}


@contextmanager
def request(number: int) -> Iterator[None]:
    before = time.monotonic_ns()
    with gpuprof.range("request", number):
        start = time.monotonic_ns()
        yield
        inside = time.monotonic_ns() - start
    clocks[number] = inside, time.monotonic_ns() - before


async def overlapping(number: int) -> None:
    with request(number):
        for _ in range(1 + number * 7 % 5):
            with gpuprof.range("part"):
                await asyncio.sleep(0.001)


async def tasks() -> None:
    await asyncio.gather(*map(overlapping, range(20)))


async def crowd() -> None:
    for _ in range(10):
        await asyncio.gather(*map(overlapping, range(300)))


async def eager() -> None:
    asyncio.get_running_loop().set_task_factory(vars(asyncio)["eager_task_factory"])
    await tasks()


async def greenlets() -> None:
    from greenlet import getcurrent, greenlet  # type: ignore[import-untyped]

    hub = getcurrent()

    def serve(number: int) -> None:
        with request(number):
            for _ in range(1 + number * 7 % 5):
                with gpuprof.range("part"):
                    hub.switch()

    alive = [greenlet(lambda number=number: serve(number)) for number in range(20)]
    while alive := [one for one in alive if not one.dead]:
        for one in alive:
            one.switch()


async def gevent_awaits() -> None:
    import gevent  # type: ignore[import-untyped]

    def serve(number: int) -> None:
        with request(number):
            end = time.thread_time() + 0.005
            while time.thread_time() < end:  # spin
                pass
            gevent.sleep(DELAY if number == 30 else 0)  # switch

    for number in range(40):
        gevent.spawn(serve, number).join()


async def staggered() -> None:
    async def earlier() -> None:
        with gpuprof.range("earlier"):
            await asyncio.sleep(0)

    async def later() -> None:
        with request(0):
            await asyncio.sleep(0)
            with gpuprof.range("late"):
                pass

    await asyncio.gather(earlier(), later())


async def causes() -> None:
    """Each culprit strikes once a victim is in flight, and has the victim's number less one."""
    loop, pool, lock = asyncio.get_running_loop(), ThreadPoolExecutor(2), threading.Lock()
    is_held = threading.Event()

    async def serve(number: int, work: Callable[[], Awaitable[object]]) -> None:
        with request(number):
            await work()

    async def block() -> None:
        await asyncio.sleep(0)
        time.sleep(DELAY)  # loop

    async def pause() -> None:
        for _ in range(5):
            await asyncio.sleep(0)

    def sleep() -> None:
        time.sleep(DELAY)  # pool

    def hold() -> None:
        with lock:
            is_held.set()
            time.sleep(DELAY)  # lock

    def take() -> None:
        is_held.wait()
        with lock:
            pass

    for number in range(40):
        await asyncio.gather(
            *(serve(2 * number + i, lambda: asyncio.to_thread(time.sleep, 0.002)) for i in (0, 1))
        )
    await asyncio.gather(serve(100, block), serve(101, pause))
    await asyncio.gather(serve(111, pause), serve(110, lambda: asyncio.create_task(block())))
    await serve(120, lambda: loop.run_in_executor(pool, sleep))
    await asyncio.gather(
        serve(131, lambda: asyncio.to_thread(take)), serve(130, lambda: asyncio.to_thread(hold))
    )


async def awaits() -> None:
    """Requests that are slow in an await, beside others that keep the loop half busy."""

    async def beat() -> None:
        while True:
            await asyncio.sleep(0.005)

    async def fetch(seconds: float) -> None:
        await asyncio.sleep(seconds)  # child

    async def serve(number: int) -> None:
        with request(number):
            await asyncio.sleep(0.002)
            if number == 100:
                heart = asyncio.create_task(beat())
                await asyncio.sleep(DELAY)  # own
                heart.cancel()
            elif number == 101:
                await asyncio.gather(fetch(DELAY), asyncio.sleep(0.01))
            elif number == 102:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(asyncio.Event().wait(), DELAY)  # timeout
            else:
                end = time.monotonic() + 0.002
                while time.monotonic() < end:
                    pass

    async def load() -> None:
        for number in range(200, 400):
            await asyncio.create_task(serve(number))

    for number in range(10):
        await asyncio.create_task(serve(number))
    await asyncio.gather(load(), *map(serve, (100, 101, 102)))


if __name__ == "__main__":
    with gpuprof.range("all"):
        asyncio.run(globals()[sys.argv[1]]())
    print(json.dumps(clocks))
