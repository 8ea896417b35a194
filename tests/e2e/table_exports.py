"""What the tests of the SQLite, pprof and stack files share."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

from support import PROGRAMS, STANDIN, gpuprof, record

HOSTILE_NAMES = ["semi;colon", "two\nlines", "</text><script>&", "\x1b[31mred", "é漢'\""]

# Names its functions after its arguments, and spins in each.
NAMED_FUNCTIONS = """\
import sys, time
def spin():
    end = time.thread_time() + 0.06
    while time.thread_time() < end: sum(range(5000))
for name in sys.argv[1:]:
    spin.__code__ = spin.__code__.replace(co_name=name, co_qualname=name)
    spin()
"""


def export(traces: Path, form: str, *arguments: object) -> Path:
    folder = Path(f"{traces}-{form}")
    gpuprof("convert", traces, "-o", folder, "--format", form, *arguments)
    return folder


def summed(rows: Iterable[Any], key: Callable[[Any], Hashable], column: Any) -> dict[Any, int]:
    """The sums of one column that are not 0."""
    sums: Counter[Hashable] = Counter()
    for row in rows:
        sums[key(row)] += row[column]
    return dict(+sums)


def record_mixed_job(folder: Path) -> Path:
    """Three ranks: launches from two functions; copies, and a second process; CPU work."""
    cuda, cpu = PROGRAMS / "cuda_scenarios", PROGRAMS / "cpu_scenarios"
    commands = [
        [cuda, "two-functions"],
        ["sh", "-c", f"{cuda} copies; {cuda} graph"],
        [cpu, "system-calls"],
    ]
    for rank, command in enumerate(commands):
        ranks = {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": 4, "GPROF_RUN": "job"}
        record(folder, command, LD_LIBRARY_PATH=STANDIN, GPROF_TRACE="+memory", **ranks)
    return folder
