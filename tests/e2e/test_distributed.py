"""Real jobs of torch.distributed over gloo. TORCH_PYTHON names another version's interpreter."""

import json
import os
import socket
import sys
from pathlib import Path
from typing import Any

import pytest
from e2e.mpi_events import calls
from support import (
    LIBRARY,
    PROGRAMS,
    ROOT,
    STANDIN,
    by,
    counts,
    gpuprof,
    info,
    record,
    recording,
    report,
    run,
    wait_for,
    warnings,
)

pytestmark = pytest.mark.long

PYTHON = os.environ.get("TORCH_PYTHON", sys.executable)
JOBS = ROOT / "tests/programs/distributed_jobs.py"
STEPS = 4


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def job(start: object, ranks: int, folder: Path, *names: str) -> list[object]:
    if start != "torchrun":
        return [PYTHON, JOBS, start, ranks, folder, *names]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    where = ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", port]
    launcher = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", ranks, *where]
    return [*launcher, JOBS, start, ranks, folder, *names]


def answer(folder: Path, rank: int) -> Any:
    return json.loads((folder / f"{rank}.json").read_text())


def line(comment: str) -> str:
    lines = JOBS.read_text().splitlines()
    (number,) = (n for n, text in enumerate(lines, 1) if text.endswith(f"# {comment}"))
    return f"({JOBS.name}:{number})"


@pytest.mark.parametrize("start", ["torchrun", "spawn"])
def test_a_slow_loader_is_named_by_rank_and_line(out: Path, tmp_path: Path, start: str) -> None:
    record(out, job(start, 2, tmp_path, "slow_loader"))
    assert len({row["run"] for row in info(out)}) == 1
    early, late = answer(tmp_path, 0), answer(tmp_path, 1)
    planted = sum(b - a for a, b in zip(early["ready"], late["ready"], strict=True))
    held_up = sum(b - a for a, b in zip(early["ready"], early["done"], strict=True))
    rows = report(out, "mpi", "--by", "site", "--rank", 0)
    rows = by([row for row in rows if line("the wait") in row["site"]])
    start_row, wait_row = rows["gloo:all_reduce"], rows["gloo:all_reduce.wait"]
    assert start_row["count"] == wait_row["count"] == STEPS
    # On a busy machine, the thread that the start wakes takes the trainer's core for a while.
    assert 0.9 * planted - start_row["total_ns"] <= wait_row["wait_ns"] <= held_up
    ranks = by(report(out, "ranks"), "rank")
    assert ranks.keys() == {0, 1}
    assert ranks[1]["caused_wait_ns"] >= wait_row["wait_ns"]
    assert line("the slow loader") in ranks[1]["site"]


def test_calls_agree_with_torch_profiler_and_all_are_matched(out: Path, tmp_path: Path) -> None:
    record(out, job("fork", 3, tmp_path, "everything"))
    for rank in range(3):
        rows = by(report(out, "mpi", "--rank", rank))
        rows["gloo:barrier"]["count"] -= 1  # The last one follows the profile.
        found = {
            name: [row["count"], row["bytes"] + rows[f"{name}.wait"]["bytes"]]
            for name, row in rows.items()
            if not name.endswith((".wait", "is_completed"))
        }
        assert found == answer(tmp_path, rank)
        waits = [row for name, row in rows.items() if name.endswith(".wait")]
        assert sum(row["unexplained_ns"] for row in waits) == 0
        # A poll ends one all-reduce.
        assert rows["gloo:all_reduce.wait"]["count"] == rows["gloo:all_reduce"]["count"] - 1
    assert "match" not in warnings(out)

    gpuprof("convert", out, "--merge", "--format", "chrome", "-o", tmp_path / "merged")
    (merged,) = (tmp_path / "merged").glob("*trace.json")
    events = json.loads(merged.read_text())["traceEvents"]
    messages = [e for e in events if e.get("name") in ("gloo:send", "gloo:recv.wait")]
    assert sorted((e["args"]["bytes"], e["name"], e["args"]["peer"]) for e in messages) == [
        (4 * 37, "gloo:recv.wait", 1),
        (4 * 37, "gloo:send", 2),
        (4 * 41, "gloo:recv.wait", 1),
        (4 * 41, "gloo:send", 0),
    ]
    arrows = sorted((e["id"], e["ph"]) for e in events if e.get("cat") == "mpi_message")
    assert [ends for _, ends in arrows] == ["f", "s", "f", "s"] and len(dict(arrows)) == 2
    recorded, exported = (
        {row["name"]: (row["count"], row["bytes"], row["wait_ns"]) for row in report(path, "mpi")}
        for path in (out, merged)
    )
    del recorded["gloo:is_completed"], exported["gloo:is_completed"]  # Polls are folded anew.
    assert exported == recorded


def test_last_names_a_skipped_collective_while_the_job_hangs(out: Path, tmp_path: Path) -> None:
    def waiting() -> list[tuple]:
        result = gpuprof("summary", out, "--report", "last", "--format", "json", status=None)
        rows = json.loads(result.stdout or "[]")
        stuck = [r for r in rows if r["number"] == 3 or r["name"] == "gloo:recv.wait"]
        return [(r["name"], r["site"].split()[-1]) for r in stuck if r["name"].endswith(".wait")]

    with recording(out, job("fork", 3, tmp_path, "skipped_collective")):
        wait_for(lambda: len(waiting()) == 3, 100)
        assert waiting()[:2] == [
            ("gloo:all_reduce.wait", line("the skipped call")),
            ("gloo:broadcast.wait", line("the next call")),
        ]
        assert (
            "rank 0 in gloo:all_reduce.wait #3; rank 1 in gloo:broadcast.wait #3; "
            "rank 2 in gloo:recv.wait from rank 0 (tag 9)\n"
        ) in gpuprof("summary", out, "--report", "last", COLUMNS=200).stdout


def test_jobs_in_turn_are_runs_with_their_helpers_and_timeouts(out: Path, tmp_path: Path) -> None:
    record(out, job("fork", 2, tmp_path, "timeout", "helped"))
    rows = by(info(out), "pid")
    first, second = sorted({row["run"] for row in rows.values()})
    assert second == f"{first}+1"
    for rank in (0, 1):
        family = {(rows[pid]["run"], rows[pid]["rank"]) for pid in answer(tmp_path, rank)}
        assert family == {(second, rank)}
    # The exception ends the wait, and not the thread's next call.
    wait = by(report(out, "mpi", "--run", first, "--rank", 0))["gloo:all_reduce.wait"]
    assert (wait["count"], wait["open"]) == (1, 0)
    assert wait["total_ns"] <= int((tmp_path / "caught").read_text())


def test_a_poll_that_finds_a_failure_is_a_failed_call(out: Path, tmp_path: Path) -> None:
    record(out, job("fork", 2, tmp_path, "failed_poll"))
    (trace,) = out.glob(f"*-{answer(tmp_path, 0)}.gprof")
    trace.rename(tmp_path / "rank0-poller.gprof")
    polls = [call for call in calls(tmp_path, 0) if call.name == "gloo:is_completed"]
    assert [call.result for call in polls if not call.polls] == [1]


def test_chosen_ranks_are_those_that_processes_turn_out_to_be(out: Path, tmp_path: Path) -> None:
    record(out, job("fork", 2, tmp_path, "helped"), GPROF_RANKS=1, TORCH_GLOO_LAZY_INIT=1)
    assert {row["pid"]: row["rank"] for row in info(out)} == dict.fromkeys(answer(tmp_path, 1), 1)
    assert counts(out, "mpi")["gloo:all_reduce"] == 1


def test_over_the_stand_in_nccl_each_collective_counts_once(out: Path, tmp_path: Path) -> None:
    standins = {"LD_LIBRARY_PATH": STANDIN, "FAKE_NCCL": PROGRAMS / "libfake_nccl.so"}
    # Or else the real CUPTI, which PyTorch loads, would be used.
    standins["LD_PRELOAD"] = f"{LIBRARY}:{STANDIN}/libcupti.so.13"
    record(out, job("fork", 2, tmp_path, "over_nccl"), **standins)
    rows = report(out, "mpi", "--by", "rank")
    reductions = [row for row in rows if "reduce" in row["name"].lower()]
    weights = 64 * 256 + 256 + 256 * 8 + 8
    assert sorted((r["rank"], r["name"], r["count"], r["bytes"]) for r in reductions) == [
        (rank, "ncclAllReduce", STEPS, STEPS * 4 * weights) for rank in (0, 1)
    ]
    assert all(row["unexplained_ns"] == 0 for row in reductions)


def test_an_unknown_version_keeps_ranks_names_and_times(out: Path, tmp_path: Path) -> None:
    where = "import importlib.util as u; print(u.find_spec('torch').origin)"
    real = Path(run([PYTHON, "-c", where]).stdout.strip()).parent
    future = tmp_path / "future/torch"
    future.mkdir(parents=True)
    for entry in real.iterdir():
        if entry.name not in ("version.py", "__pycache__"):
            (future / entry.name).symlink_to(entry)
    (future / "version.py").write_text((real / "version.py").read_text().replace("'2.", "'9.", 1))
    (future.parent / "nvidia").symlink_to(real.parent / "nvidia")
    variables = {"PYTHONPATH": future.parent, "PYTHONDONTWRITEBYTECODE": 1}
    record(out, job("fork", 2, tmp_path, "helped"), **variables)
    assert report(out, "mpi") == []
    assert {(r["rank"], r["name"], r["count"]) for r in report(out, "ops", "--by", "rank")} == {
        (rank, name, 1) for rank in (0, 1) for name in ("gloo:all_reduce", "gloo:barrier")
    }
    assert "gloo's calls have only names and times" in warnings(out)
