"""Times `tail` on a quarter of a million requests and on a million, and takes its peak memory."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time

from serving.causes import BUILD, GPUPROF

CLIENTS, MOST_BYTES = 8, 150e6


async def serve(count: int) -> None:
    import nvtx

    async def client(first: int) -> None:
        for number in range(first, count, CLIENTS):
            with nvtx.annotate("request", payload=number):
                if number % 500 == 250:
                    time.sleep(0.001)
                await asyncio.sleep(0)

    await asyncio.gather(*map(client, range(CLIENTS)))


def measure(count: int) -> tuple[float, int]:
    """The seconds of CPU time, and the peak bytes."""
    with tempfile.TemporaryDirectory() as out:
        server = [str(BUILD / "deps/venv/bin/python"), "-B", "-m", "serving.million", str(count)]
        subprocess.run([GPUPROF, "record", "-o", out, "--", *server], check=True)
        reader = subprocess.Popen([GPUPROF, "summary", out, "--report", "tail", "--limit", "3"])
        _, status, usage = os.wait4(reader.pid, 0)
    if status != 0:
        sys.exit("gpuprof summary failed")
    return usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss


def main() -> int:
    results = {count: measure(count) for count in (250_000, 1_000_000)}
    for count, (seconds, peak) in results.items():
        print(f"{count:>9} requests: {seconds:.2f} s, {peak / 1e6:.0f} MB")
    (few, _), (many, peak) = results.values()
    return 0 if many < 5 * few and peak < MOST_BYTES else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(serve(int(sys.argv[1]))) if sys.argv[1:] else main())
