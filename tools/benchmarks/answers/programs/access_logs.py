"""Downloads web server logs, parses them two at a time, and loads the totals into SQLite."""

import gc
import sqlite3
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

FAULTS = set(sys.argv[1:])
SHARDS, LINES, PAGES, CUSTOMERS = 40, 45_000, 40, 100_000
CONNECTIONS, LATENCY_S = 8, 0.05


def download(shard: int) -> range:
    """Stands in for a request to an object store."""
    time.sleep(LATENCY_S)  # fault: serial_downloads
    return range(shard * LINES, (shard + 1) * LINES)


def line_of(n: int) -> str:
    return f"10.0.{n % 251}.{n % 241} GET /page/{n % PAGES}?id={n} 200 {n % 9000}"  # fault: threads


def summarise(lines: range) -> dict[str, int]:
    totals: dict[str, int] = {}
    for n in lines:  # fault: threads
        _, _, url, status, size = line_of(n).split()  # fault: threads
        page = url.partition("?")[0]  # fault: threads
        if int(status) < 400:  # fault: threads
            totals[page] = totals.get(page, 0) + int(size)  # fault: threads
    return totals


def main() -> None:
    pool = ThreadPoolExecutor(2) if "threads" in FAULTS else ProcessPoolExecutor(2)
    with pool, ThreadPoolExecutor(CONNECTIONS) as connections:
        fetch_all = map if "serial_downloads" in FAULTS else connections.map
        summaries = pool.map(summarise, fetch_all(download, range(SHARDS)))
        customers = [{"name": f"customer{n}", "sites": [[n, "www"]]} for n in range(CUSTOMERS)]
        database = sqlite3.connect(":memory:")
        database.execute("CREATE TABLE traffic (customer, page, bytes)")
        for shard, totals in enumerate(summaries):
            rows = [(customers[shard]["name"], page, size) for page, size in totals.items()]
            database.executemany("INSERT INTO traffic VALUES (?, ?, ?)", rows)
            if "collections" in FAULTS:
                gc.collect()  # fault: collections
        print(*database.execute("SELECT count(*), sum(bytes) FROM traffic").fetchone())


if __name__ == "__main__":
    main()
