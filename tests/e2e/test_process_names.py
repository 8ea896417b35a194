"""The workers of multiprocessing appear under their names."""

import sys

import pytest
from support import by, gpuprof, info, record, timeline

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
    """On a slow machine, those that serve them are charged enough CPU time to leave traces too."""
    servants = ("resource tracker", "fork server")
    return [row for row in info(out) if row["name"] and row["name"] not in servants]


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


@pytest.mark.parametrize("preload", [[], ["burn"]], ids=["idle", "with a trace"])
def test_a_fork_server_and_its_workers_are_helpers(out, tmp_path, preload):
    (tmp_path / "burn.py").write_text("import time\nwhile time.process_time() < 0.2: pass\n")
    source = f"""if True:
        import burn, multiprocessing, time
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload({preload})
        with context.Pool(2) as pool: pool.map(time.sleep, [0.5, 0.5])
    """
    record(out, [sys.executable, "-c", source], PYTHONPATH=tmp_path)
    names = {row["name"] for row in info(out)}
    assert "ForkServerPoolWorker-1" in names and ("fork server" in names or not preload)
    assert " in the main thread\n" in gpuprof("summary", out).stdout


def test_workers_keep_the_rank_of_their_parent(out, tmp_path):
    script = tmp_path / "pool.py"
    script.write_text(SCRIPT)
    record(out, [sys.executable, script, "spawn"], OMPI_COMM_WORLD_RANK=3, PYTHONUTF8=1)
    assert [row["rank"] for row in workers(out)] == [3, 3, 3]
