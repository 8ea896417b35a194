"""The workers of multiprocessing appear under their names."""

import sys

import pytest
from support import by, info, record, timeline

SCRIPT = """
import multiprocessing, os, sys

def work():
    open(os.devnull).close()

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    for name in ("reader", "écrivain", None):
        worker = context.Process(target=work, name=name)
        worker.start()
        worker.join()
        print(worker.name, worker.pid, worker.exitcode)
    if os.fork() == 0:
        work()
        os._exit(0)
    os.wait()
"""


def workers(out):
    """On a slow machine, the tracker is charged enough CPU time to leave a trace too."""
    return [row for row in info(out) if row["name"] and row["name"] != "resource tracker"]


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_workers_are_named_processes_of_their_rank(out, tmp_path, method):
    script = tmp_path / "pool.py"
    script.write_text(SCRIPT)
    result = record(out, [sys.executable, script, method], OMPI_COMM_WORLD_RANK=0, PYTHONUTF8=1)
    started = sorted(set(result.stdout.splitlines()))
    assert len(started) == 3 and not result.stderr

    named = by(workers(out))
    assert sorted(f"{name} {row['pid']} 0" for name, row in named.items()) == started
    titles = [e["args"]["name"] for e in timeline(out) if e.get("name") == "process_name"]
    for name, row in named.items():
        assert any(title.startswith(f"rank 0 {name} (pid {row['pid']} ") for title in titles)


def test_workers_keep_the_rank_of_their_parent(out, tmp_path):
    script = tmp_path / "pool.py"
    script.write_text(SCRIPT)
    record(out, [sys.executable, script, "spawn"], OMPI_COMM_WORLD_RANK=3, PYTHONUTF8=1)
    assert [row["rank"] for row in workers(out)] == [3, 3, 3]
