"""Starts server.py, and sends it requests. It needs only the standard library."""

import http.client
import random
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

SERVER = Path(__file__).with_name("server.py")


@contextmanager
def serving(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Iterator[int]:
    """Runs a command that starts the server, and gives its port."""
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        try:
            yield int(server.stdout.readline())
        finally:
            server.terminate()


def send(
    port: int, count: int, clients: int = 3, pause: float = 0.01, first: int = 0
) -> list[float]:
    """Returns the seconds that each request took. A client pauses for `pause` on average."""
    numbers = iter(range(first, first + count))
    latencies = [0.0] * count

    def client(seed: int) -> None:
        chance = random.Random(seed)
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for number in numbers:
            start = time.perf_counter()
            connection.request("GET", f"/infer/{number}")
            response = connection.getresponse()
            body = response.read()
            latencies[number - first] = time.perf_counter() - start
            if response.status != http.HTTPStatus.OK:
                raise RuntimeError(f"request {number} failed: {response.status} {body!r}")
            time.sleep(chance.uniform(0, 2 * pause))
        connection.close()

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return latencies
