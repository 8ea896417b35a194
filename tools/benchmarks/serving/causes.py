"""Plants five causes of slow requests in a real server, one at a time, and checks the reports."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from serving import load

BUILD = Path(__file__).resolve().parents[3] / "build"
GPUPROF = BUILD / "bin/gpuprof"
CAUSES = ["gil", "sleep", "loop", "lock", "recompile", "none"]


def report(traces: Path, name: str, *options: str) -> list[dict[str, Any]]:
    command = [str(GPUPROF), "summary", str(traces), "--report", name, "--format", "json"]
    rows: list[dict[str, Any]] = json.loads(
        subprocess.check_output([*command, "--limit", "0", *options], stderr=subprocess.DEVNULL)
    )
    return rows


def record(folder: Path, cause: str, options: argparse.Namespace) -> None:
    server = [options.python, load.SERVER, "--cause", cause, "--timers", folder / "timers.json"]
    server += ["--pool", options.pool, "--loop", options.loop]
    with load.serving([GPUPROF, "record", "-o", folder, "--", *server]) as port:
        load.send(port, options.requests, options.clients)


def check(folder: Path, cause: str) -> bool:
    timers = {int(n): ns for n, ns in json.loads((folder / "timers.json").read_text()).items()}
    ranges = {row["payload"]: row["total_ns"] for row in report(folder, "nvtx", "--by", "payload")}
    exact = sum(abs(ranges[n] - ns) <= max(ns / 100, 50_000) for n, (ns, _) in timers.items())
    # Whatever stalls a thread between a range's edge and a timer's parts the two timers as well.
    between = sum(inside <= ranges[n] <= around for n, (inside, around) in timers.items())
    findings = report(folder, "advice")
    first = findings[0]["site"] if findings else "no finding"
    summary = f"{cause:<10} {exact} of {len(timers)} durations agree, {between} lie between the"
    summary += f" timers; first: {first}"
    if cause == "none":
        print(summary, flush=True)
        return not findings and exact == len(timers)

    lines = load.SERVER.read_text().splitlines()
    line = next(n for n, text in enumerate(lines, 1) if text.endswith(f"# cause: {cause}"))
    place = f"(server.py:{line})"
    planted = {number for number in timers if number % 50 == 25}
    rows = [row for row in report(folder, "tail") if place in row["site"]]
    culprits = {row["payload"] for row in rows if row["caused_by"] is None}
    victims = [row["caused_by"] for row in rows if row["caused_by"] is not None]
    print(
        f"{summary}; {len(culprits & planted)} of {len(planted)} culprits, "
        f"{len(culprits - planted)} wrongly; {sum(v in planted for v in victims)} of "
        f"{len(victims)} victims name one",
        flush=True,
    )
    return (
        place in first and len(culprits & planted) >= 0.95 * len(planted) and exact == len(timers)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("causes", nargs="*", default=CAUSES, help=f"of {', '.join(CAUSES)}")
    parser.add_argument("--python", default=BUILD / "deps/venv/bin/python", help="has FastAPI")
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=3)
    parser.add_argument("--pool", default="executor", choices=["executor", "anyio"])
    parser.add_argument("--loop", default="asyncio", choices=["asyncio", "uvloop"])
    parser.add_argument("--keep", type=Path, help="a folder for the traces; reads those it has")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        passed = []
        for cause in options.causes:
            folder = (options.keep or Path(scratch)) / cause
            if not (folder / "timers.json").exists():
                record(folder, cause, options)
            passed.append(check(folder, cause))
    print(f"{sum(passed)} of {len(passed)} pass")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
